//! What each partition remembers of idempotent producers, so that a batch sent twice is stored once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Sequence};
use crate::{Epoch, Offset, PartitionId, PartitionMap, ProducerId, Result, ShardId, err, limits};

/// Kafka's clients have at most this many batches in flight for a partition.
const WINDOW: usize = 5;
/// A partition that moves takes this many along, so that they fit in a frame of the smallest segment.
const MAX_HANDED_OVER: usize = 4096;
const SWEEP_INTERVAL_MS: i64 = 10 * 60 * 1000;

/// The last batches of every producer in every partition, within [`limits::PRODUCERS`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producers {
    #[serde(rename = "shards")]
    pub(crate) partitions: PartitionMap<PartitionProducers>,
    pub(crate) count: usize,
    pub(crate) last_sweep_ms: i64,
}

/// One partition's producers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionProducers(pub(crate) BTreeMap<ProducerId, State>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) epoch: i16,
    pub(crate) leader_epoch: Epoch,
    pub(crate) last_write_ms: i64,
    /// Oldest first, and never empty.
    pub(crate) recent: Vec<Sent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub(crate) first: i32,
    pub(crate) span: u32,
    pub(crate) base_offset: Offset,
}

/// An idempotent producer as one partition remembers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerDetails {
    /// Its id.
    pub id: ProducerId,
    /// Its epoch.
    pub epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// When it last wrote, by the broker's clock.
    pub last_write_ms: i64,
}

/// What to do with a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Store it.
    New,
    /// Acknowledge it with this offset, once the original is durable.
    Duplicate(Offset),
}

impl State {
    fn next_sequence(&self) -> i32 {
        self.recent.last().map_or(0, |last| last.first.wrapping_add_unsigned(last.span) & i32::MAX)
    }
}

impl Producers {
    /// Judges a batch. `lossy` is the last leader epoch that may have begun with a loss of acknowledged records.
    ///
    /// A producer that is not known may start at any sequence. One whose last batch is from before that epoch may
    /// skip ahead, because the batches in between may have gone with a lost tail, and clients treat the refusal as
    /// fatal.
    pub fn judge(&self, shard: ShardId, batch: Batch<'_>, lossy: Epoch) -> Result<Verdict> {
        let Some(sequence) = batch.sequence() else { return Ok(Verdict::New) };
        let known = self.partitions.get(&shard).and_then(|producers| producers.0.get(&sequence.producer));
        let Some(state) = known else { return Ok(Verdict::New) };
        let producer = sequence.producer;
        let first = sequence.first;
        if sequence.epoch < state.epoch {
            let old = sequence.epoch;
            let present = state.epoch;
            return Err(err!(StaleProducerEpoch, "producer {producer} has left epoch {old} for {present}"));
        }
        let same_epoch = sequence.epoch == state.epoch;
        let original = state.recent.iter().find(|sent| (sent.first, sent.span) == (first, batch.span()));
        if let Some(original) = original.filter(|_| same_epoch) {
            return Ok(Verdict::Duplicate(original.base_offset));
        }
        let expected = if same_epoch { state.next_sequence() } else { 0 };
        let skips_ahead = sequence.is_later_than(Sequence { first: expected, ..sequence });
        if first == expected || (state.leader_epoch < lossy && skips_ahead) {
            return Ok(Verdict::New);
        }
        Err(err!(OutOfOrderSequence, "producer {producer} sent sequence {first} where {expected} is next"))
    }

    /// Notes a batch that was stored at `base_offset` in `leader_epoch`.
    pub fn record(
        &mut self,
        shard: ShardId,
        batch: Batch<'_>,
        base_offset: Offset,
        leader_epoch: Epoch,
        now_ms: i64,
    ) {
        // A marker has its producer's id, but no sequence number.
        let Some(sequence) = batch.sequence().filter(|_| !batch.is_control()) else { return };
        let fresh =
            || State { epoch: sequence.epoch, leader_epoch, last_write_ms: now_ms, recent: Vec::new() };
        let PartitionProducers(producers) = self.partitions.entry(shard).or_default();
        let state = producers.entry(sequence.producer).or_insert_with(fresh);
        let is_new_producer = state.recent.is_empty();
        if is_new_producer {
            self.count = self.count.saturating_add(1);
        }
        if state.epoch != sequence.epoch {
            *state = fresh();
        }
        if state.recent.len() >= WINDOW {
            state.recent.remove(0);
        }
        state.recent.push(Sent { first: sequence.first, span: batch.span(), base_offset });
        state.leader_epoch = leader_epoch;
        state.last_write_ms = now_ms;
        if self.count > limits::PRODUCERS || now_ms.saturating_sub(self.last_sweep_ms) > SWEEP_INTERVAL_MS {
            self.sweep(now_ms);
        }
    }

    /// The producers that a partition remembers.
    pub fn describe(&self, shard: ShardId) -> Vec<ProducerDetails> {
        let of_partition = self.partitions.get(&shard).into_iter().flat_map(|producers| &producers.0);
        of_partition
            .map(|(&id, state)| ProducerDetails {
                id,
                epoch: state.epoch,
                last_sequence: state.next_sequence().wrapping_sub(1) & i32::MAX,
                last_write_ms: state.last_write_ms,
            })
            .collect()
    }

    /// The producers that have written to a partition most recently, for the log that it moves to.
    #[doc(hidden)]
    pub fn hand_over(&self, partition: PartitionId) -> PartitionProducers {
        let mut all = Vec::from_iter(self.partitions.get(&partition).cloned().unwrap_or_default().0);
        all.sort_by_key(|(_, state)| std::cmp::Reverse(state.last_write_ms));
        PartitionProducers(all.into_iter().take(MAX_HANDED_OVER).collect())
    }

    /// Replaces what is known of a partition with the producers that moved here with it.
    #[doc(hidden)]
    pub fn take_over(&mut self, partition: PartitionId, producers: PartitionProducers) {
        self.count = self.count.saturating_add(producers.0.len());
        let old = self.partitions.insert(partition, producers).unwrap_or_default();
        self.count = self.count.saturating_sub(old.0.len());
    }

    /// Forgets the partitions for which `keep` is false.
    pub fn retain_shards(&mut self, keep: impl Fn(ShardId) -> bool) {
        self.retain(|partition, _, _| keep(partition));
    }

    fn retain(&mut self, keep: impl Fn(PartitionId, ProducerId, &State) -> bool) {
        self.partitions.retain(|partition, producers| {
            producers.0.retain(|id, state| keep(*partition, *id, state));
            !producers.0.is_empty()
        });
        self.count = self.partitions.values().map(|producers| producers.0.len()).sum();
    }

    /// Forgets idle producers and, if there are still too many, the quarter that has been quiet for longest.
    fn sweep(&mut self, now_ms: i64) {
        self.last_sweep_ms = now_ms;
        self.retain(|_, _, state| now_ms.saturating_sub(state.last_write_ms) <= limits::PRODUCER_IDLE_MS);
        if self.count > limits::PRODUCERS {
            let ages = self.partitions.iter().flat_map(|(partition, producers)| {
                producers.0.iter().map(|(id, state)| (state.last_write_ms, *partition, *id))
            });
            let mut ages = Vec::from_iter(ages);
            let (_, &mut cutoff, _) = ages.select_nth_unstable(limits::PRODUCERS / 4);
            self.retain(|partition, id, state| (state.last_write_ms, partition, id) >= cutoff);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, CheckedBatch, Codec};
    use crate::{ErrorKind, Record};

    const PARTITION: ShardId = ShardId(1);

    /// A batch of two records.
    fn batch(epoch: i16, first: i32) -> CheckedBatch {
        let mut builder = BatchBuilder::new(0);
        assert!(builder.push(&Record::new("a"), usize::MAX) && builder.push(&Record::new("b"), usize::MAX));
        builder.finish_with(Codec::None, Some(Sequence { producer: ProducerId(7), epoch, first })).unwrap()
    }

    fn after(firsts: impl IntoIterator<Item = i32>) -> Producers {
        let mut producers = Producers::default();
        for (index, first) in firsts.into_iter().enumerate() {
            producers.record(PARTITION, batch(1, first).batch(), Offset(index as u64 * 2), Epoch(1), 0);
        }
        producers
    }

    fn judge(producers: &Producers, epoch: i16, first: i32, leader_epoch: u32) -> Result<Verdict, ErrorKind> {
        producers
            .judge(PARTITION, batch(epoch, first).batch(), Epoch(leader_epoch))
            .map_err(|error| error.kind())
    }

    #[test]
    fn the_last_five_batches_are_duplicates() {
        let producers = after([0, 2, 4, 6, 8, 10]);
        assert_eq!(judge(&producers, 1, 0, 1), Err(ErrorKind::OutOfOrderSequence));
        assert_eq!(judge(&producers, 1, 2, 1), Ok(Verdict::Duplicate(Offset(2))));
        assert_eq!(judge(&producers, 1, 10, 2), Ok(Verdict::Duplicate(Offset(10))));
        assert_eq!(judge(&producers, 1, 12, 1), Ok(Verdict::New));
    }

    #[test]
    fn a_gap_is_allowed_only_forwards_and_across_leader_epochs() {
        let producers = after([100]);
        assert_eq!(judge(&producers, 1, 200, 1), Err(ErrorKind::OutOfOrderSequence));
        assert_eq!(judge(&producers, 1, 200, 2), Ok(Verdict::New));
        assert_eq!(judge(&producers, 1, 50, 2), Err(ErrorKind::OutOfOrderSequence));
    }

    #[test]
    fn a_new_producer_epoch_starts_at_zero_and_fences_the_old() {
        let producers = after([0]);
        assert_eq!(judge(&producers, 2, 0, 1), Ok(Verdict::New));
        assert_eq!(judge(&producers, 2, 2, 1), Err(ErrorKind::OutOfOrderSequence));
        assert_eq!(judge(&producers, 0, 2, 1), Err(ErrorKind::StaleProducerEpoch));
    }

    #[test]
    fn sequences_wrap_to_zero() {
        assert_eq!(judge(&after([i32::MAX]), 1, 1, 1), Ok(Verdict::New));
    }

    #[test]
    fn an_idle_producer_is_forgotten_and_may_then_send_anything() {
        let mut producers = after([0]);
        producers.record(ShardId(2), batch(1, 0).batch(), Offset(0), Epoch(1), limits::PRODUCER_IDLE_MS + 1);
        assert_eq!(producers.describe(PARTITION), []);
        assert_eq!(judge(&producers, 1, 999, 1), Ok(Verdict::New));
    }

    #[test]
    fn a_million_producers_stay_within_the_bound() {
        let mut producers = Producers::default();
        let batch = batch(1, 0);
        for shard in 0..1_000_000 {
            producers.record(ShardId(shard), batch.batch(), Offset(0), Epoch(1), shard as i64 / 1000);
            assert!(producers.partitions.len() <= limits::PRODUCERS);
        }
        assert_eq!(producers.describe(ShardId(999_999)).len(), 1);
    }
}
