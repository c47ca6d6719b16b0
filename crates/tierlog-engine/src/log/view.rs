//! Where a log's frames are at one moment.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::tree::Node;
use tierlog_core::{Error, Position, Result};
use tierlog_local::Segment;

use crate::state::{LogState, Manifest};

/// A view is replaced and never changed, so a reader that has one finds each record in one tier or the other.
#[derive(Clone)]
pub(crate) struct View {
    /// In order, with the active one last.
    pub segments: Vec<Arc<Segment>>,
    /// The positions that only tail chunks have, in order.
    pub backlog: Vec<Range<Position>>,
    /// The newest that is known to count.
    pub manifest: Arc<Manifest>,
}

/// A failure to read one segment.
#[derive(Clone)]
pub(crate) struct Fault {
    pub segment: Arc<Segment>,
    pub error: Error,
}

pub(crate) trait Blame<T> {
    /// Says which segment an error is about.
    fn of(self, segment: &Arc<Segment>) -> Result<T, Fault>;
}

impl<T> Blame<T> for Result<T> {
    fn of(self, segment: &Arc<Segment>) -> Result<T, Fault> {
        self.map_err(|error| Fault { segment: segment.clone(), error })
    }
}

impl View {
    pub fn archived(&self) -> Position {
        self.manifest.contents.archived
    }

    pub fn archives(&self) -> &Node {
        &self.manifest.contents.archives
    }

    /// The segments that end after `position`.
    pub fn after(&self, position: Position) -> &[Arc<Segment>] {
        &self.segments[self.segments.partition_point(|segment| segment.end() <= position)..]
    }

    pub fn has(&self, segment: &Arc<Segment>) -> bool {
        self.after(segment.base()).first().is_some_and(|found| Arc::ptr_eq(found, segment))
    }

    pub fn add(&mut self, segment: Arc<Segment>) {
        self.clear_backlog(segment.base()..segment.end());
        self.segments.insert(self.segments.partition_point(|other| other.base() < segment.base()), segment);
    }

    pub fn remove(&mut self, segment: &Arc<Segment>) {
        self.segments.retain(|other| !Arc::ptr_eq(other, segment));
    }

    pub fn set_manifest(&mut self, manifest: Arc<Manifest>) {
        self.manifest = manifest;
        self.clear_backlog(Position(0)..self.archived());
    }

    fn clear_backlog(&mut self, done: Range<Position>) {
        let around = |left: &Range<Position>| {
            [left.start..left.end.min(done.start), left.start.max(done.end)..left.end]
        };
        self.backlog = self.backlog.iter().flat_map(around).filter(|left| !left.is_empty()).collect();
    }

    /// Brings `state` up to `until` with the frames on the disk.
    pub fn replay(&self, state: &mut LogState, until: Position) -> Result<(), Fault> {
        for segment in self.after(state.position).iter().take_while(|segment| segment.base() < until) {
            let frames = segment.frames();
            let frames = &frames[..frames.len().min((until - segment.base()) as usize)];
            state.replay(frames, segment.base()).map_err(|error| segment.blame(error)).of(segment)?;
        }
        Ok(())
    }
}

/// The parts of `within` that none of the segments has.
pub(crate) fn gaps(segments: &[Arc<Segment>], within: Range<Position>) -> Vec<Range<Position>> {
    let starts = [within.start].into_iter().chain(segments.iter().map(|segment| segment.end()));
    let ends = segments.iter().map(|segment| segment.base()).chain([within.end]);
    let clipped = starts.zip(ends).map(|(start, end)| start.max(within.start)..end.min(within.end));
    clipped.filter(|gap| !gap.is_empty()).collect()
}
