//! Finding offsets by what queues and block directories say about them, without reading records.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use tierlog_bucket::Urgency;
use tierlog_bucket::tree::{Extent, Level};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Offset, PartitionId, Result};
use tierlog_local::{Entry, PartitionQueue, Segment};

use super::{ColdTier, InSegment, Location, SegmentError, Snapshot};

/// How far a run is followed past its first block, in directories that are cached.
const RUN_BYTES: u64 = 64 << 20;
/// How far it is followed in a queue. It bounds the time for which the active segment's writer is kept waiting.
const RUN_BATCHES: usize = 4096;

/// How far a search by time got on the disk.
pub(crate) enum TimeSearch {
    Found(Range<Offset>),
    NotFound,
    /// It goes on from this offset, which is not on the disk.
    Elsewhere(Offset, Location),
}

impl Snapshot {
    /// The first run of `offsets` that may hold a record with a time in `times`. It reads the disk.
    pub fn find_time_on_disk(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        times: TimeRange,
    ) -> Result<TimeSearch, SegmentError> {
        let mut at = offsets.start;
        loop {
            at = self.skip_lost(partition, at);
            if at >= offsets.end {
                return Ok(TimeSearch::NotFound);
            }
            let segment = match self.locate(partition, at)? {
                Location::Disk(index) => &self.segments[index],
                elsewhere => return Ok(TimeSearch::Elsewhere(at, elsewhere)),
            };
            let queue = segment.queue().in_segment(segment)?;
            let entries = queue.partition(partition).expect("the offset was located here");
            match first_run(entries, at, times) {
                ControlFlow::Break(run) => return Ok(TimeSearch::Found(run)),
                ControlFlow::Continue(end) => at = end,
            }
        }
    }

    /// The same, in the archives.
    pub async fn find_time_in_archives(
        &self,
        cold: &ColdTier,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let history = cold.history(self, partition);
        let Some(first) = history.seek(from, |extent| extent.times.overlaps(times)).await? else {
            return Ok(None);
        };
        let Range { start, end } = first.extent.offsets;
        let next =
            history.with(Urgency::IfCached).blocks(end, Offset::MAX, RUN_BYTES).await.unwrap_or_default();
        let last = next.iter().take_while(|block| block.extent.times.overlaps(times)).last();
        Ok(Some(start.max(from)..last.map_or(end, |last| last.extent.offsets.end)))
    }

    /// Shows `accept` a partition's archived records from `from` on, in ever smaller extents where it accepts one.
    /// Gives the first block that it accepts.
    pub async fn first_accepted_block(
        &self,
        cold: &ColdTier,
        partition: PartitionId,
        from: Offset,
        accept: &mut (impl FnMut(&Extent, Level) -> bool + Send),
    ) -> Result<Option<Extent>> {
        let block = cold.history(self, partition).seek_by_level(from, accept).await?;
        Ok(block.map(|block| block.extent))
    }

    /// The same, for the batches that are not archived. It reads the disk, and nothing may be unrestored.
    pub fn first_accepted_batch(
        &self,
        partition: PartitionId,
        from: Offset,
        mut accept: impl FnMut(&Extent, Level) -> bool,
    ) -> Result<Option<Extent>> {
        for segment in self.unarchived_segments() {
            let queue = segment.queue()?;
            let Some(entries) = queue.partition(partition) else { continue };
            let Some(all) = self.unarchived_part(segment, entries) else { continue };
            if all.offsets.end <= from || !accept(&all, Level::Branch) {
                continue;
            }
            let mut batches = entries.from(from.max(all.offsets.start)).map(extent_of);
            if let Some(found) = batches.find(|batch| accept(batch, Level::Leaf)) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The size of a partition's archived blocks that overlap `offsets`.
    pub async fn archived_bytes_in(
        &self,
        cold: &ColdTier,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Result<u64> {
        let mut bytes = 0u64;
        let mut looks_inside = |extent: &Extent, level| {
            if extent.offsets.start >= offsets.end {
                return false;
            }
            let is_within = offsets.start <= extent.offsets.start && extent.offsets.end <= offsets.end;
            let counts_whole = is_within || level == Level::Leaf;
            if counts_whole {
                bytes = bytes.saturating_add(extent.bytes);
            }
            !counts_whole
        };
        if !offsets.is_empty() {
            self.first_accepted_block(cold, partition, offsets.start, &mut looks_inside).await?;
        }
        Ok(bytes)
    }

    /// The size of a partition's batches that are not archived. It reads the disk.
    pub fn unarchived_bytes(&self, partition: PartitionId) -> Result<u64, SegmentError> {
        let bytes_in = |segment: &Arc<Segment>| {
            let queue = segment.queue().in_segment(segment)?;
            let part = queue.partition(partition).and_then(|entries| self.unarchived_part(segment, entries));
            Ok(part.map_or(0, |part| part.bytes))
        };
        self.unarchived_segments().iter().map(bytes_in).sum()
    }

    /// The same, if it can be had without the disk. A loaded queue has each partition's total in memory.
    pub fn unarchived_bytes_in_memory(&self, partition: PartitionId) -> Option<u64> {
        let bytes_in = |segment: &Arc<Segment>| {
            // Only the entries themselves tell how much of such a segment is archived.
            if segment.base() < self.archived() {
                return None;
            }
            Some(segment.loaded_queue()?.partition(partition).map_or(0, PartitionQueue::bytes))
        };
        self.unarchived_segments().iter().map(bytes_in).sum()
    }

    /// Those of a partition's entries in a segment that are not archived.
    ///
    /// An earlier leader may have ended a segment, and archived it, in the middle of this one. If that part counted
    /// twice, a limit in bytes would trim too much.
    fn unarchived_part(&self, segment: &Segment, entries: PartitionQueue<'_>) -> Option<Extent> {
        // The last batch need not be the newest, as clocks can be set back.
        let broker_ms = i64::MAX;
        let mut part =
            Extent { offsets: entries.offsets(), times: entries.times(), broker_ms, bytes: entries.bytes() };
        let is_archived = |entry: &Entry| segment.base() + u64::from(entry.place) < self.archived();
        if segment.base() < self.archived() {
            for entry in entries.from(Offset(0)).take_while(is_archived) {
                part.offsets.start = entry.offsets().end;
                part.bytes = part.bytes.saturating_sub(entry.size.into());
            }
        }
        (!part.offsets.is_empty()).then_some(part)
    }
}

pub(crate) fn extent_of(entry: Entry) -> Extent {
    Extent {
        offsets: entry.offsets(),
        times: entry.times,
        broker_ms: entry.broker_ms,
        bytes: entry.size.into(),
    }
}

/// The first batches in a row that overlap `times`, or else the end of the entries.
fn first_run(
    entries: PartitionQueue<'_>,
    from: Offset,
    times: TimeRange,
) -> ControlFlow<Range<Offset>, Offset> {
    let none = ControlFlow::Continue(entries.offsets().end);
    if !entries.times().overlaps(times) {
        return none;
    }
    let mut rest = entries.from(from);
    let Some(first) = rest.find(|entry| entry.times.overlaps(times)) else { return none };
    let last = rest.take(RUN_BATCHES).take_while(|entry| entry.times.overlaps(times)).last().unwrap_or(first);
    ControlFlow::Break(first.base_offset.max(from)..last.offsets().end)
}
