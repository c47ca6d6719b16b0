//! Gaps in an idempotent producer's sequence after a restart or a failover.
//!
//! A gap has two possible causes. The batches in it may have been lost with the log's tail, and then the producer
//! must be let through. Or they failed while no broker was up, and a later batch has overtaken their retry. Taking
//! that later batch would make the retry fail for good, and lose its records. So the first batch after a gap gets
//! a retriable error. A producer retries from its earliest unacknowledged batch, so a gap that remains is real.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Producers, Verdict};
use crate::batch::{Batch, Sequence};
use crate::{Epoch, ErrorKind, ProducerId, Result, ShardId, err, limits};

/// The last sequence with which each producer has tried to skip ahead. Only producers of earlier epochs can.
#[derive(Debug, Default)]
pub struct Skips(Mutex<BTreeMap<(ShardId, ProducerId), Sequence>>);

impl Skips {
    /// As [`Producers::judge`], but a producer may skip ahead only on a retry. A retry starts with its earliest
    /// unacknowledged batch, whereas its first batch after a restart may have overtaken one that failed.
    pub fn judge(
        &self,
        producers: &Producers,
        shard: ShardId,
        batch: Batch<'_>,
        lossy: Epoch,
    ) -> Result<Verdict> {
        let strict = producers.judge(shard, batch, Epoch(0));
        let is_gap = strict.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfOrderSequence);
        let Some(sequence) = batch.sequence().filter(|_| is_gap) else { return strict };
        let verdict = producers.judge(shard, batch, lossy)?;
        let mut tried = self.0.lock();
        // Each partition that moves here brings more such producers. Forgetting one only costs it another retry.
        if tried.len() >= limits::PRODUCERS {
            tried.clear();
        }
        let last = tried.insert((shard, sequence.producer), sequence);
        if last.is_some_and(|last| last == sequence || last.is_later_than(sequence)) {
            return Ok(verdict);
        }
        Err(err!(Unavailable, "an earlier batch of producer {} is missing; send again", sequence.producer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, Codec};
    use crate::{Offset, Record};

    #[test]
    fn producers_that_skip_ahead_are_remembered_within_a_bound() {
        let [stored, ahead] = [0, 5].map(|first| {
            let mut builder = BatchBuilder::new(0);
            assert!(builder.push(&Record::new("a"), usize::MAX));
            builder
                .finish_with(Codec::None, Some(Sequence { producer: ProducerId(7), epoch: 0, first }))
                .unwrap()
        });
        let skips = Skips::default();
        for shard in (0..=limits::PRODUCERS as u64).map(ShardId) {
            let mut producers = Producers::default();
            producers.record(shard, stored.batch(), Offset(0), Epoch(1), 0);
            let refusal = skips.judge(&producers, shard, ahead.batch(), Epoch(2)).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        }
        assert!(skips.0.lock().len() <= limits::PRODUCERS);
    }
}
