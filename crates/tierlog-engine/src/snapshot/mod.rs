//! Where a log's frames are at one moment, and every read of them.
//!
//! A log replaces its snapshot and never changes one that is shared. So a read does not hold the log's lock, and finds
//! each record in one tier or the other, however segments are archived and evicted meanwhile. A read that fails says
//! why, and [`read`](crate::read) decides whether a later snapshot would do better.

mod aborted;
mod cold;
mod fetch;
mod hot;
mod read_ahead;
mod terms;
mod times;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Removed;
use tierlog_bucket::tree::Node;
use tierlog_core::{Error, Offset, PartitionId, Position, Result, err};
use tierlog_local::Segment;

pub(crate) use self::cold::ColdTier;
pub(crate) use self::fetch::Fetch;
pub(crate) use self::hot::Unserved;
pub(crate) use self::read_ahead::ReadAhead;
pub use self::terms::Lookup;
pub(crate) use self::times::{TimeSearch, extent_of};
use crate::state::{LogState, Manifest};

#[derive(Clone)]
pub(crate) struct Snapshot {
    /// In order, with the active one last.
    segments: Vec<Arc<Segment>>,
    /// The positions that only tail chunks have, in order. They are read once they are restored to the disk.
    unrestored: Vec<Range<Position>>,
    /// The first positions of the segments that were damaged, and have been taken out to be restored.
    replaced: BTreeSet<Position>,
    /// The newest that is known to count.
    manifest: Arc<Manifest>,
}

/// Where an offset is.
pub(crate) enum Location {
    /// In the segment with this index.
    Disk(usize),
    Archives,
    Unrestored,
    Nowhere,
}

/// A failure to read one segment.
#[derive(Clone)]
pub(crate) struct SegmentError {
    pub segment: Arc<Segment>,
    pub error: Error,
}

pub(crate) trait InSegment<T> {
    /// Says which segment an error is about.
    fn in_segment(self, segment: &Arc<Segment>) -> Result<T, SegmentError>;
}

impl<T> InSegment<T> for Result<T> {
    fn in_segment(self, segment: &Arc<Segment>) -> Result<T, SegmentError> {
        self.map_err(|error| SegmentError { segment: segment.clone(), error })
    }
}

impl Snapshot {
    pub fn new(manifest: Arc<Manifest>, segments: Vec<Arc<Segment>>) -> Self {
        Self { segments, unrestored: Vec::new(), replaced: BTreeSet::new(), manifest }
    }

    /// The same, in a log that ends at `end`. Tail chunks must have what neither the archives nor the segments do.
    pub fn ending_at(manifest: Arc<Manifest>, segments: Vec<Arc<Segment>>, end: Position) -> Self {
        let unrestored = gaps(&segments, manifest.contents.archived..end);
        Self { unrestored, ..Self::new(manifest, segments) }
    }

    pub fn manifest(&self) -> &Arc<Manifest> {
        &self.manifest
    }

    /// The position up to which archives have the log.
    pub fn archived(&self) -> Position {
        self.manifest.contents.archived
    }

    pub fn archives(&self) -> &Node {
        &self.manifest.contents.archives
    }

    pub fn removed(&self) -> &Removed {
        &self.manifest.contents.removed
    }

    /// Whether records may have been taken out of the archives here, so that no segment may serve this offset.
    fn is_rewritten(&self, partition: PartitionId, offset: Offset) -> bool {
        offset < self.removed().rewritten_until(partition)
    }

    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// The segments that end after `position`.
    pub fn segments_after(&self, position: Position) -> &[Arc<Segment>] {
        &self.segments[self.segments.partition_point(|segment| segment.end() <= position)..]
    }

    pub fn unarchived_segments(&self) -> &[Arc<Segment>] {
        self.segments_after(self.archived())
    }

    pub fn unrestored(&self) -> &[Range<Position>] {
        &self.unrestored
    }

    pub fn has(&self, segment: &Arc<Segment>) -> bool {
        self.segments_after(segment.base()).first().is_some_and(|found| Arc::ptr_eq(found, segment))
    }

    /// Whether it has this segment, and that is itself the replacement of a damaged one.
    pub fn is_replacement(&self, segment: &Arc<Segment>) -> bool {
        self.replaced.contains(&segment.base()) && self.has(segment)
    }

    /// The first offset from `offset` on that no repair has given up.
    pub fn skip_lost(&self, partition: PartitionId, offset: Offset) -> Offset {
        self.manifest.contents.skip_lost(partition, offset)
    }

    fn locate(&self, partition: PartitionId, offset: Offset) -> Result<Location, SegmentError> {
        if self.is_rewritten(partition, offset) {
            let is_archived = offset < self.archives().end_of(partition);
            return Ok(if is_archived { Location::Archives } else { Location::Nowhere });
        }
        // A bisection in which segments that have nothing of the partition are stepped over.
        let mut low = 0;
        let mut high = self.segments.len();
        while low < high {
            let middle = low.midpoint(high);
            match self.first_segment_with(partition, middle..high)? {
                Some((index, offsets)) if offsets.contains(&offset) => return Ok(Location::Disk(index)),
                Some((index, offsets)) if offsets.end <= offset => low = index + 1,
                _ => high = middle,
            }
        }
        if offset < self.archives().end_of(partition) {
            Ok(Location::Archives)
        } else if !self.unrestored.is_empty() {
            Ok(Location::Unrestored)
        } else {
            Ok(Location::Nowhere)
        }
    }

    /// The first of these segments that has anything of a partition, and the offsets that it has.
    fn first_segment_with(
        &self,
        partition: PartitionId,
        indexes: Range<usize>,
    ) -> Result<Option<(usize, Range<Offset>)>, SegmentError> {
        for index in indexes {
            let segment = &self.segments[index];
            if let Some(entries) = segment.queue().in_segment(segment)?.partition(partition) {
                return Ok(Some((index, entries.offsets())));
            }
        }
        Ok(None)
    }

    /// Brings `state` up to `until` with the frames on the disk.
    pub fn replay(&self, state: &mut LogState, until: Position) -> Result<(), SegmentError> {
        for segment in self.segments_after(state.position).iter().take_while(|it| it.base() < until) {
            let frames = segment.frames();
            let frames = &frames[..frames.len().min((until - segment.base()) as usize)];
            state
                .replay(frames, segment.base())
                .map_err(|error| segment.with_path(error))
                .in_segment(segment)?;
        }
        Ok(())
    }
}

/// Making the next snapshot, from a copy that nobody else has.
impl Snapshot {
    pub fn add_segment(&mut self, segment: Arc<Segment>) {
        self.mark_restored(segment.base()..segment.end());
        let index = self.segments.partition_point(|other| other.base() < segment.base());
        self.segments.insert(index, segment);
    }

    /// Says whether it had the segment. Whatever that has which is not archived must then be restored.
    pub fn remove_segment(&mut self, segment: &Arc<Segment>) -> bool {
        let archived = self.archived();
        let had_it = self.has(segment);
        self.segments.retain(|other| !Arc::ptr_eq(other, segment));
        if had_it {
            self.add_unrestored(segment.base().max(archived)..segment.end());
        }
        self.replaced.retain(|base| *base >= archived);
        if segment.end() > archived {
            self.replaced.insert(segment.base());
        }
        had_it
    }

    pub fn clear_segments(&mut self) {
        self.segments.clear();
    }

    pub fn add_unrestored(&mut self, positions: Range<Position>) {
        if !positions.is_empty() {
            self.unrestored.push(positions);
            self.unrestored.sort_by_key(|range| range.start);
        }
    }

    pub fn set_manifest(&mut self, manifest: Arc<Manifest>) {
        self.manifest = manifest;
        self.mark_restored(Position(0)..self.archived());
    }

    fn mark_restored(&mut self, restored: Range<Position>) {
        let around = |range: &Range<Position>| {
            let before = range.start..range.end.min(restored.start);
            let after = range.start.max(restored.end)..range.end;
            [before, after]
        };
        self.unrestored = self.unrestored.iter().flat_map(around).filter(|left| !left.is_empty()).collect();
    }
}

/// The parts of `within` that none of the segments has.
pub(crate) fn gaps(segments: &[Arc<Segment>], within: Range<Position>) -> Vec<Range<Position>> {
    let starts = [within.start].into_iter().chain(segments.iter().map(|segment| segment.end()));
    let ends = segments.iter().map(|segment| segment.base()).chain([within.end]);
    let clipped = starts.zip(ends).map(|(start, end)| start.max(within.start)..end.min(within.end));
    clipped.filter(|gap| !gap.is_empty()).collect()
}

pub(crate) fn in_neither_tier(partition: PartitionId, offset: Offset) -> Error {
    err!(Damaged, "offset {offset} of partition {partition} is in neither tier; run tierlog verify")
}
