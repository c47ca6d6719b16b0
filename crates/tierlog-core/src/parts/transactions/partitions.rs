//! Each partition's open transactions, and so its last stable offset, and its source if a mirror writes to it.
//!
//! The two are kept together because a source's batches open and end transactions with no coordinator.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::parts::mirroring::{MirrorEvent, Source};
use crate::{Aborted, Offset, OpenTransaction, PartitionId, ProducerId, Result, TransactionKey, err, limits};

/// What format 2 adds to one partition's state. It takes this along when it moves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionsAndSource {
    open: BTreeMap<ProducerId, OpenTransaction>,
    /// No aborted transaction reaches this offset, so a read from there on need not look in the abort index.
    aborted_until: Offset,
    /// Whether any transaction has begun in it, a key has been erased, or its source had gaps.
    has_gaps: bool,
    /// Where its batches come from, and so its transactions, if it is or was a mirror's copy.
    source: Option<Source>,
}

impl TransactionsAndSource {
    /// Whether it has never had a transaction or an erasure, nor been a copy.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The same for every partition, within [`limits::OPEN_TRANSACTIONS`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct PartitionTable {
    partitions: BTreeMap<PartitionId, TransactionsAndSource>,
    /// The open transactions of them all.
    #[serde(skip)]
    count: u64,
}

#[derive(Deserialize)]
struct Stored {
    partitions: BTreeMap<PartitionId, TransactionsAndSource>,
}

impl From<Stored> for PartitionTable {
    fn from(Stored { partitions }: Stored) -> Self {
        Self { count: count_open(&partitions), partitions }
    }
}

fn count_open(partitions: &BTreeMap<PartitionId, TransactionsAndSource>) -> u64 {
    partitions.values().map(|partition| partition.open.len() as u64).sum()
}

impl PartitionTable {
    pub(super) fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// A producer's open transaction in a partition.
    pub fn get(&self, partition: PartitionId, producer: ProducerId) -> Option<&OpenTransaction> {
        self.partitions.get(&partition)?.open.get(&producer)
    }

    /// All those in a partition.
    pub fn of(&self, partition: PartitionId) -> impl Iterator<Item = &OpenTransaction> {
        self.partitions.get(&partition).into_iter().flat_map(|state| state.open.values())
    }

    /// Each one in each partition.
    pub fn iter(&self) -> impl Iterator<Item = (PartitionId, &OpenTransaction)> {
        self.partitions.keys().flat_map(|partition| self.of(*partition).map(|open| (*partition, open)))
    }

    /// Where a partition's oldest open transaction starts.
    pub fn first_open(&self, partition: PartitionId) -> Option<Offset> {
        self.of(partition).map(|open| open.first).min()
    }

    /// The offset after a partition's last aborted transaction.
    pub fn aborted_until(&self, partition: PartitionId) -> Offset {
        self.partitions.get(&partition).map_or(Offset(0), |state| state.aborted_until)
    }

    /// Whether some of a partition's offsets may hold no committed record.
    pub fn has_gaps(&self, partition: PartitionId) -> bool {
        self.partitions.get(&partition).is_some_and(|state| state.has_gaps)
    }

    /// Checks that one more may begin.
    pub fn check_room(&self) -> Result<()> {
        if self.count < limits::OPEN_TRANSACTIONS as u64 {
            return Ok(());
        }
        Err(err!(LimitReached, "{} pairs of transaction and partition are open", limits::OPEN_TRANSACTIONS))
    }

    pub(super) fn begin(&mut self, partition: PartitionId, open: OpenTransaction) {
        self.change(partition, |state| {
            state.has_gaps = true;
            state.open.insert(open.key.producer, open);
        });
    }

    /// Notes that some of a partition's offsets may hold no record, for another reason than a transaction.
    pub fn note_gaps(&mut self, partition: PartitionId) {
        self.change(partition, |state| state.has_gaps = true);
    }

    /// Notes an entry of a partition's abort index.
    pub fn note_aborted(&mut self, partition: PartitionId, aborted: Aborted) {
        self.change(partition, |state| {
            state.aborted_until = state.aborted_until.max(aborted.last + 1);
            // A repair may write the entry of an earlier transaction again, while its producer has another open.
            if let Some(open) = state.open.get_mut(&aborted.producer)
                && open.first <= aborted.first
            {
                open.is_aborted = true;
            }
        });
    }

    /// Notes a marker.
    pub fn end(&mut self, partition: PartitionId, producer: ProducerId) {
        self.change(partition, |state| {
            state.open.remove(&producer);
        });
    }

    /// What a partition takes to its next log.
    pub fn hand_over(&self, partition: PartitionId) -> TransactionsAndSource {
        self.partitions.get(&partition).cloned().unwrap_or_default()
    }

    /// Replaces what is known of a partition with what moved here with it.
    pub fn take_over(&mut self, partition: PartitionId, arrived: TransactionsAndSource) {
        self.change(partition, |state| *state = arrived);
    }

    /// Forgets the partitions for which `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(PartitionId) -> bool) {
        self.partitions.retain(|partition, _| keep(*partition));
        self.count = count_open(&self.partitions);
    }

    fn change(&mut self, partition: PartitionId, change: impl FnOnce(&mut TransactionsAndSource)) {
        let state = self.partitions.entry(partition).or_default();
        let others = self.count.saturating_sub(state.open.len() as u64);
        change(state);
        self.count = others.saturating_add(state.open.len() as u64);
        if state.is_empty() {
            self.partitions.remove(&partition);
        }
    }
}

/// Copies. No coordinator here knows of their transactions, which begin with their first batch.
impl PartitionTable {
    /// Whether a partition takes only its source's batches.
    pub fn is_mirrored(&self, partition: PartitionId) -> bool {
        self.source(partition).is_some_and(|source| !source.is_promoted())
    }

    pub(in crate::parts) fn source(&self, partition: PartitionId) -> Option<&Source> {
        self.partitions.get(&partition)?.source.as_ref()
    }

    /// Applies an event.
    pub fn apply_mirror_event(&mut self, partition: PartitionId, event: MirrorEvent) {
        self.change(partition, |state| state.source.get_or_insert_default().apply(event));
    }

    /// Notes a batch that a [mirrored](Self::is_mirrored) partition has stored at `base`. A marker's
    /// [`end`](Self::end) follows.
    pub fn add_mirrored_batch(&mut self, partition: PartitionId, batch: Batch<'_>, base: Offset) {
        self.change(partition, |TransactionsAndSource { open, has_gaps, source, .. }| {
            let sequence = batch.sequence().filter(|_| batch.is_transactional());
            *has_gaps |= sequence.is_some() || batch.count() != batch.span();
            source.get_or_insert_default().add_batch(batch, sequence.and_then(|it| open.get(&it.producer)));
            if let Some(sequence) = sequence.filter(|_| !batch.is_control()) {
                open.entry(sequence.producer).or_insert(OpenTransaction {
                    key: TransactionKey::mirrored(sequence.producer),
                    producer_epoch: sequence.epoch,
                    first: base,
                    began_ms: batch.max_timestamp_ms(),
                    is_aborted: false,
                });
            }
        });
    }
}
