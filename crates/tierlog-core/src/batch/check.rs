//! The one pass over an incoming batch: it checks the batch and collects what the indexes need.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::control::check_marker;
use super::sift::MAX_SPAN;
use super::{
    APPEND_TIME_BIT, ATTRIBUTES_AT, Batch, LENGTH_END, MAX_TIMESTAMP_AT, PLACE_BYTES, renumber,
    write_checksum,
};
use crate::{Epoch, Offset, Result, err, limits};

/// The hash of a key or a tag. It is stored, so the function never changes. Hashes may collide, so a hit is
/// always checked against the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term(pub u64);

impl Term {
    /// The term that a record with this key is indexed under.
    pub fn key(key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(key, 0))
    }

    /// The 48 bits of it that index runs keep.
    #[doc(hidden)]
    pub fn short(self) -> u64 {
        self.0 >> 16
    }

    /// The term that a record with this tag is indexed under.
    pub fn tag(tag: &[u8]) -> Self {
        Self(xxh3_64_with_seed(tag, 1))
    }
}

/// A span of record times, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    /// The earliest.
    pub min_ms: i64,
    /// The latest.
    pub max_ms: i64,
}

impl TimeRange {
    /// No time at all.
    pub const EMPTY: Self = Self { min_ms: i64::MAX, max_ms: i64::MIN };
    /// Every time.
    pub const ALL: Self = Self { min_ms: i64::MIN, max_ms: i64::MAX };

    /// Just this time.
    pub fn at(ms: i64) -> Self {
        Self { min_ms: ms, max_ms: ms }
    }

    /// This time and all later ones.
    pub fn since(ms: i64) -> Self {
        Self { min_ms: ms, ..Self::ALL }
    }

    /// The least range that holds both.
    pub fn join(self, other: Self) -> Self {
        Self { min_ms: self.min_ms.min(other.min_ms), max_ms: self.max_ms.max(other.max_ms) }
    }

    /// Whether some time is in both.
    pub fn overlaps(self, other: Self) -> bool {
        self.min_ms.max(other.min_ms) <= self.max_ms.min(other.max_ms)
    }
}

/// A batch that is fit to store: every consumer can read it to its end.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    pub(super) bytes: Bytes,
    pub(super) times: TimeRange,
    pub(super) terms: Vec<Term>,
    pub(super) lacks_a_key: bool,
}

/// Where a batch comes from, which decides what it may be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// It is in no transaction.
    Program,
    /// It may be in a transaction, and its offset deltas need not be 0, 1, 2 and so on.
    KafkaProducer,
    /// It may be a marker too, or have lost any of its records to the compaction of a mirror's source.
    Log,
}

impl CheckedBatch {
    /// Checks that `bytes` is exactly one valid batch. For a compressed one this is slow enough to keep off
    /// threads that serve the network.
    pub fn check(bytes: Bytes) -> Result<Self> {
        Self::check_with(bytes, Source::Program)
    }

    /// The same for a batch from a Kafka producer. If its records are not numbered from 0, the result is a copy in
    /// which they are.
    #[doc(hidden)]
    pub fn check_and_number(bytes: Bytes) -> Result<Self> {
        Self::check_with(bytes, Source::KafkaProducer)
    }

    /// The same for a batch that a leader has stored, here or in a mirror's source.
    #[doc(hidden)]
    pub fn check_stored(bytes: Bytes) -> Result<Self> {
        Self::check_with(bytes, Source::Log)
    }

    fn check_with(bytes: Bytes, source: Source) -> Result<Self> {
        let batch = Batch::first_of(&bytes)?;
        check_header(batch, bytes.len(), source)?;
        let mut times = TimeRange::EMPTY;
        let mut terms = Vec::new();
        let mut last_tag = None;
        let mut lacks_a_key = false;
        let mut count = 0u32;
        let mut next_delta = 0;
        let records = batch.records(&bytes)?;
        for record in records.iter() {
            let record = record?;
            let delta = record.offset.0.wrapping_sub(batch.base_offset().0);
            if delta != next_delta {
                match source {
                    Source::KafkaProducer => {
                        return Self::check_stored(renumber::renumber(batch, &records)?.into());
                    }
                    Source::Log if delta > next_delta => {}
                    _ => return Err(err!(InvalidBatch, "record {count} of the batch is out of order")),
                }
            }
            next_delta = delta + 1;
            count += 1;
            times = times.join(TimeRange::at(record.timestamp_ms));
            match record.key {
                Some(key) => terms.push(Term::key(key)),
                None => lacks_a_key = true,
            }
            if let Some(tag) = record.tag.filter(|_| record.tag != last_tag) {
                terms.push(Term::tag(tag));
                last_tag = record.tag;
            }
        }
        if count != batch.count() {
            return Err(err!(CorruptBatch, "a batch of {count} records says it has {}", batch.count()));
        }
        if next_delta > u64::from(batch.span()) {
            return Err(err!(InvalidBatch, "the batch has a record past its last offset"));
        }
        if batch.is_control() {
            check_marker(batch, &records)?;
            // A marker's key and time are no record's.
            terms.clear();
            times = TimeRange::EMPTY;
        }
        Ok(Self { bytes, times, terms, lacks_a_key })
    }

    /// The batch as it was sent.
    pub fn batch(&self) -> Batch<'_> {
        Batch(&self.bytes)
    }

    /// The true range of its records' times. Some producers leave the header's maximum at -1.
    pub fn times(&self) -> TimeRange {
        self.times
    }

    /// The terms of its keys and tags, perhaps with repeats.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// Whether any of its records has no key.
    pub(crate) fn lacks_a_key(&self) -> bool {
        self.lacks_a_key
    }

    /// The batch as it is stored, in two pieces: a new front, and the rest unchanged.
    pub fn placed(&self, base_offset: Offset, epoch: Epoch) -> ([u8; PLACE_BYTES], &[u8]) {
        let mut front: [u8; PLACE_BYTES] = self.batch().field(0);
        front[..8].copy_from_slice(&base_offset.0.to_be_bytes());
        front[LENGTH_END..].copy_from_slice(&epoch.0.to_be_bytes());
        (front, &self.bytes[PLACE_BYTES..])
    }

    /// A copy in which every record has this time, for a topic with `message.timestamp.type=LogAppendTime`.
    pub fn with_append_time(&self, now_ms: i64) -> Self {
        let mut bytes = self.bytes.to_vec();
        let attributes = self.batch().attributes() | APPEND_TIME_BIT;
        bytes[ATTRIBUTES_AT..][..2].copy_from_slice(&attributes.to_be_bytes());
        bytes[MAX_TIMESTAMP_AT..][..8].copy_from_slice(&now_ms.to_be_bytes());
        write_checksum(&mut bytes);
        Self { bytes: bytes.into(), times: TimeRange::at(now_ms), ..self.clone() }
    }
}

fn check_header(batch: Batch<'_>, sent_bytes: usize, source: Source) -> Result<()> {
    if sent_bytes > limits::BATCH_BYTES {
        return Err(err!(
            TooLarge,
            "a batch of {sent_bytes} bytes is over the limit of {}",
            limits::BATCH_BYTES
        ));
    }
    if !batch.has_its_checksum() {
        return Err(err!(CorruptBatch, "the batch fails its checksum"));
    }
    let problem = if batch.bytes().len() != sent_bytes {
        "a write holds one batch for each partition, but bytes follow this one"
    } else if batch.is_control() && source != Source::Log {
        "only a broker writes a transaction's marker"
    } else if batch.is_transactional() && source == Source::Program {
        "transactions are for Kafka's clients only"
    } else if batch.is_transactional() && batch.sequence().is_none() {
        "the batch is in a transaction, but has no producer id"
    } else if !(1..=MAX_SPAN).contains(&batch.span().into())
        || (source != Source::Log && batch.count() != batch.span())
    {
        "the batch is empty, or its record count and its last offset disagree"
    } else if source != Source::Log
        && batch.sequence().is_some_and(|sequence| sequence.epoch < 0 || sequence.first < 0)
    {
        "the batch has a producer id, but a negative epoch or sequence"
    } else {
        return Ok(());
    };
    Err(err!(InvalidBatch, "{problem}"))
}
