//! Random batches, with keys and tags that repeat and whose hashes collide.

use tierlog_core::batch::{BatchBuilder, CheckedBatch, Codec, Sequence, Term};
use tierlog_core::{ProducerId, Record};

use crate::simulation::model::RecordId;

/// Numbers records, commits and producers from one counter, so that no two are alike.
#[derive(Default)]
pub struct Generator {
    count: u64,
}

/// The only batch of an idempotent producer.
pub struct Batch {
    pub first_id: RecordId,
    pub records: Vec<Record>,
    pub encoded: CheckedBatch,
}

impl Generator {
    pub fn next_number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// The time that the records' timestamps have reached. Each is up to 200 ms ahead, so they are not in order.
    pub fn present_ms(&self) -> i64 {
        self.count as i64 * 10
    }

    pub fn batch(&mut self, random: &mut fastrand::Rng) -> Batch {
        self.padded_batch(random, |random| {
            if random.u8(..40) == 0 { random.usize(..150_000) } else { random.usize(..2000) }
        })
    }

    /// A few of these give a partition blocks of its own in a tail chunk.
    pub fn large_batch(&mut self, random: &mut fastrand::Rng) -> Batch {
        self.padded_batch(random, |random| random.usize(30_000..60_000))
    }

    fn padded_batch(
        &mut self,
        random: &mut fastrand::Rng,
        padding: fn(&mut fastrand::Rng) -> usize,
    ) -> Batch {
        let mut records = Vec::new();
        let mut builder = BatchBuilder::new(0);
        for _ in 0..random.u8(1..5) {
            let mut value = self.next_number().to_le_bytes().to_vec();
            value.resize(value.len() + padding(random), random.u8(..));
            let timestamp_ms = self.present_ms() + random.i64(0..200);
            let key = term(random.u8(..11));
            let tag = term(random.u8(7..10));
            let record = Record::new(value).with_key(key).with_tag(tag).at(timestamp_ms);
            assert!(builder.push(&record, usize::MAX));
            records.push(record);
        }
        let producer = ProducerId(self.count as i64);
        let sequence = Sequence { producer, epoch: 0, first: 0 };
        let encoded = builder.finish_with(Codec::None, Some(sequence)).unwrap();
        Batch { first_id: RecordId { producer, sequence: 0 }, records, encoded }
    }

    /// A record like those that are written, whose key and tag can be looked up.
    pub fn record(&mut self, random: &mut fastrand::Rng) -> Record {
        self.batch(random).records.remove(0)
    }
}

/// A key or a tag. Those from 8 on have the same hash: XXH3 multiplies by zero after these first eight bytes.
fn term(number: u8) -> Vec<u8> {
    if number < 8 {
        vec![number]
    } else {
        [*b"\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe", [number; 8], [0; 8], [0; 8]].concat()
    }
}

#[test]
fn the_keys_collide() {
    assert_eq!(Term::key(&term(8)), Term::key(&term(9)));
}
