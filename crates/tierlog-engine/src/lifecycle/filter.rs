//! What a rewrite takes out of blocks. Compaction, erasure and purging each have a [`Filter`].

use std::collections::BTreeSet;
use std::ops::Range;

use tierlog_bucket::tree::Extent;
use tierlog_core::batch::{Batch, RecordView, Sifter};
use tierlog_core::{Bytes, Offset, PartitionId, Result, async_trait};

#[async_trait]
pub(super) trait Filter: Send + Sync + 'static {
    /// Whether it may take anything out of these offsets. Other blocks are copied unopened.
    fn may_change(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool;

    fn rules(&self, partition: PartitionId) -> Rules<'_>;

    /// Checks, just before each commit, that the removal is still wanted.
    async fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

type Removes<'a> = dyn Fn(Batch<'_>, &RecordView<'_>) -> bool + 'a;

/// What goes from one partition.
pub(super) struct Rules<'a> {
    /// The offsets before this are dead. They are cut off, and need no gap.
    pub first: Offset,
    /// Before this, the marker of a commit goes once its transaction's records have. That of an abort never does: its
    /// entry in the abort index stays, and a consumer would then drop all of that producer's later records.
    pub spent_markers_before: Offset,
    pub removes: Box<Removes<'a>>,
}

impl Default for Rules<'_> {
    fn default() -> Self {
        Self { first: Offset(0), spent_markers_before: Offset(0), removes: Box::new(|_, _| false) }
    }
}

/// A block that a filter has changed.
pub(super) struct Changed {
    pub extent: Extent,
    pub batches: Bytes,
    /// The records that went, not counting dead ones.
    pub removed: u64,
}

impl Rules<'_> {
    /// What is left of a block that ends after `first`, unless that is all of it.
    pub fn apply(&self, extent: &Extent, batches: &Bytes) -> Result<Option<Changed>> {
        let start = extent.offsets.start.max(self.first);
        let mut sifter = Sifter::starting_at(start);
        let mut has_changed = start > extent.offsets.start;
        let mut removed = 0;
        // The producers whose last batch in this block is a marker. Their next marker ends a transaction with no record.
        let mut idle = BTreeSet::new();
        for batch in Batch::each(batches) {
            let batch = batch?;
            if batch.end_offset() <= start {
                continue;
            }
            let producer = batch.sequence().map(|sequence| sequence.producer);
            if batch.is_control() {
                let is_spent = !idle.insert(producer) && batch.base_offset() < self.spent_markers_before;
                if is_spent && batch.is_commit_marker(batches)? {
                    sifter.omit(batch);
                    has_changed = true;
                    continue;
                }
            } else {
                idle.remove(&producer);
            }
            sifter.retain(batch, batches, |record| {
                let is_removed = record.offset >= start && (self.removes)(batch, record);
                removed += u64::from(is_removed);
                record.offset >= start && !is_removed
            })?;
        }
        if !has_changed && removed == 0 {
            return Ok(None);
        }
        let sifted = sifter.finish();
        let extent = Extent {
            offsets: start..extent.offsets.end,
            times: sifted.times,
            broker_ms: extent.broker_ms,
            bytes: sifted.batches.len() as u64,
        };
        Ok(Some(Changed { extent, batches: sifted.batches.into(), removed }))
    }
}
