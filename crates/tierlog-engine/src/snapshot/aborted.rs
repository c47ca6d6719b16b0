//! Searching a partition's [abort index](PartitionId::abort_index).
//!
//! Its entries are in order of their markers, and their times are their transactions' offsets. So the ranges of times
//! that queues, rows and directories keep rule out whatever has no transaction across the offsets in question.
//!
//! The entries that a repair makes again come after later ones. They are in order within their own segments.

use std::ops::Range;

use tierlog_bucket::tree::Extent;
use tierlog_core::batch::{Batch, TimeRange};
use tierlog_core::{Aborted, Offset, PartitionId, Result};

use super::{ColdTier, InSegment, SegmentError, Snapshot};

fn as_times(offsets: &Range<Offset>) -> TimeRange {
    TimeRange::of_offsets(offsets.start, Offset(offsets.end.0.saturating_sub(1)))
}

impl Snapshot {
    /// The aborted transactions that overlap `offsets`, among the entries on the disk. Gives too the index's own
    /// offset from which, up to `index_end`, no entry has been missed. It reads the disk.
    pub fn aborted_on_disk(
        &self,
        partition: PartitionId,
        offsets: &Range<Offset>,
        index_end: Offset,
    ) -> Result<(Vec<Aborted>, Offset), SegmentError> {
        let index = partition.abort_index();
        let times = as_times(offsets);
        let is_in_order = self.manifest.contents.given_up.iter().all(|(id, _)| *id != index);
        let mut found = Vec::new();
        let mut complete_from = index_end;
        for segment in self.segments.iter().rev() {
            let queue = segment.queue().in_segment(segment)?;
            let Some(entries) = queue.partition(index) else { continue };
            let is_unbroken = entries.offsets().end >= complete_from;
            if is_unbroken {
                complete_from = complete_from.min(entries.offsets().start);
            }
            if entries.times().min_ms > times.max_ms {
                continue;
            }
            let later = entries.from_first(|entry| entry.times.max_ms >= times.min_ms);
            let overlapping = Vec::from_iter(later.filter(|entry| entry.times.overlaps(times)));
            let has_earlier_markers =
                entries.from(Offset(0)).next().is_some_and(|first| first.times.max_ms < times.min_ms);
            // No writer waits on the queue while this waits on the disk.
            drop(queue);
            let frames = segment.frames();
            for entry in &overlapping {
                let stored = segment.batch(&frames, index, entry).in_segment(segment)?;
                found.push(stored.batch.as_abort_entry().in_segment(segment)?);
            }
            if has_earlier_markers && is_unbroken && is_in_order {
                // Whatever is older ended before these offsets.
                return Ok((found, Offset(0)));
            }
        }
        Ok((found, complete_from))
    }

    /// Where the oldest aborted transaction starts whose entry is not archived. It reads the disk.
    pub fn first_unarchived_abort(&self, partition: PartitionId) -> Result<Offset, SegmentError> {
        let mut first = Offset::MAX;
        for segment in self.unarchived_segments() {
            if let Some(entries) = segment.queue().in_segment(segment)?.partition(partition.abort_index()) {
                first = first.min(Offset(entries.times().min_ms.max(0).unsigned_abs()));
            }
        }
        Ok(first)
    }

    /// The aborted transactions that overlap `offsets`, among the archived entries before the index's own offset `until`.
    pub async fn aborted_in_archives(
        &self,
        cold: &ColdTier,
        partition: PartitionId,
        offsets: &Range<Offset>,
        until: Offset,
    ) -> Result<Vec<Aborted>> {
        let history = cold.history(self, partition.abort_index());
        let times = as_times(offsets);
        let is_wanted = |extent: &Extent| extent.offsets.start < until && extent.times.overlaps(times);
        let mut found = Vec::new();
        let mut from = Offset(0);
        while let Some(block) = history.seek(from, is_wanted).await? {
            for batch in Batch::each(&history.read(&block).await?) {
                found.extend(
                    Some(batch?.as_abort_entry()?).filter(|it| it.overlaps(offsets.start, offsets.end)),
                );
            }
            from = block.extent.offsets.end;
        }
        Ok(found)
    }
}
