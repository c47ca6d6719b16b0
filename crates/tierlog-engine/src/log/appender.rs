//! The end of the log: the active segment, the spare that takes its place, and those sealed but not yet closed.
//!
//! It touches the disk only to write a frame into the page cache. The jobs of [`local`](crate::local) make the
//! spare and close what is sealed. A segment begins with its first frame, so an idle log has none to seal.

use std::collections::VecDeque;
use std::sync::Arc;

use tierlog_core::{Position, Result};
use tierlog_local::frame::Draft;
use tierlog_local::{Segment, Spare, Writer};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;
use tokio::time::Instant;

use crate::state::LogState;

pub(crate) const EMERGENCY_SEGMENT_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SegmentKind {
    Regular,
    /// A small one, for when the disk has no room for a spare. It takes trims and commits but no batches, since a
    /// trim may be what frees the room.
    Emergency,
}

impl SegmentKind {
    /// The least that an event's frame needs.
    pub fn for_event(draft: &Draft<'_>) -> Self {
        if draft.size() as u64 <= EMERGENCY_SEGMENT_BYTES / 2 { Self::Emergency } else { Self::Regular }
    }
}

pub(crate) struct Appender {
    segment_bytes: u64,
    active: Option<Active>,
    spare: Option<Spare>,
    wants_spare: bool,
    wants_emergency_segment: bool,
    /// Sealed, and not closed yet. Oldest first.
    sealed: VecDeque<Arc<Segment>>,
    /// The state at the last seal, until it is saved.
    checkpoint: Option<LogState>,
    /// Wakes the jobs.
    changed: Arc<Notify>,
    /// Wakes only the job that makes pages, which a flood does hundreds of times a second.
    prefault: Arc<Notify>,
}

struct Active {
    writer: Writer,
    kind: SegmentKind,
    since: Instant,
}

impl Active {
    fn is_empty(&self) -> bool {
        let segment = self.writer.segment();
        segment.end() == segment.base()
    }

    fn takes(&self, needed: SegmentKind) -> bool {
        self.kind == SegmentKind::Regular || needed == SegmentKind::Emergency
    }
}

pub(super) enum Attempt {
    Written,
    SegmentFull,
    NoSegment,
}

impl Appender {
    pub(super) fn new(segment_bytes: u64, changed: Arc<Notify>) -> Self {
        Self {
            segment_bytes,
            active: None,
            spare: None,
            wants_spare: true,
            wants_emergency_segment: false,
            sealed: VecDeque::new(),
            checkpoint: None,
            changed,
            prefault: Arc::default(),
        }
    }

    pub fn active(&self) -> Option<&Arc<Segment>> {
        self.active.as_ref().map(|active| active.writer.segment())
    }

    pub fn active_since(&self) -> Option<Instant> {
        self.active.as_ref().map(|active| active.since)
    }

    /// Whether there is an active segment with no frame, as a failed first write leaves.
    pub fn is_active_empty(&self) -> bool {
        self.active.as_ref().is_some_and(Active::is_empty)
    }

    /// The active segment, or else the newest that is sealed and not closed.
    pub fn newest_open(&self) -> Option<&Arc<Segment>> {
        self.active().or(self.sealed.back())
    }

    pub fn oldest_sealed(&self) -> Option<&Arc<Segment>> {
        self.sealed.front()
    }

    /// Whether a segment has been sealed, fsynced and truncated to its length.
    pub fn has_closed(&self, segment: &Segment) -> bool {
        self.oldest_sealed().or(self.active()).is_none_or(|open| segment.base() < open.base())
    }

    /// Whether every segment with a frame has. One whose first write failed is never sealed, and the next start
    /// removes it.
    pub fn has_closed_all(&self) -> bool {
        self.sealed.is_empty() && self.active.as_ref().is_none_or(Active::is_empty)
    }

    pub fn active_takes(&self, needed: SegmentKind) -> bool {
        self.active.as_ref().is_some_and(|active| active.takes(needed))
    }

    /// Whether a frame that needs this kind of segment may fit now.
    pub fn has_segment_for(&self, needed: SegmentKind) -> bool {
        self.spare.is_some() || self.active_takes(needed)
    }

    pub fn needs_spare(&self) -> bool {
        self.wants_spare && self.spare.is_none()
    }

    pub fn give_spare(&mut self, spare: Spare) {
        self.spare = Some(spare);
    }

    /// Whether an event has waited for a segment since this was last asked, and there still is none.
    pub fn take_emergency_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_emergency_segment) && self.active.is_none()
    }

    /// Resolves once the active segment wants more pages.
    pub fn prefault_requested(&self) -> OwnedNotified {
        self.prefault.clone().notified_owned()
    }

    pub fn note_oldest_closed(&mut self) {
        self.sealed.pop_front();
    }

    pub fn take_checkpoint(&mut self) -> Option<LogState> {
        self.checkpoint.take()
    }

    pub(super) fn request_emergency_segment(&mut self) {
        self.wants_emergency_segment = true;
    }

    pub(super) fn note_fsync_began(&mut self) {
        if let Some(active) = &mut self.active {
            active.writer.fsync_began();
        }
    }

    /// Writes a frame at `log_end`, if the active segment takes it.
    pub(super) fn append(
        &mut self,
        draft: &mut Draft<'_>,
        needed: SegmentKind,
        log_end: Position,
    ) -> Result<Attempt> {
        let Some(active) = self.active.as_mut().filter(|active| active.takes(needed)) else {
            return Ok(Attempt::NoSegment);
        };
        if !active.writer.append(draft)? {
            return Ok(Attempt::SegmentFull);
        }
        if active.writer.take_prefault_request() {
            self.prefault.notify_one();
        }
        if log_end - active.writer.segment().base() > self.segment_bytes / 4 {
            self.request_spare();
        }
        Ok(Attempt::Written)
    }

    /// Seals the active segment, if there is one with anything in it. `state` is that after its last frame.
    pub(super) fn seal(&mut self, state: &LogState) {
        if let Some(empty) = self.active.as_mut().filter(|active| active.is_empty()) {
            // Its age starts again, or it would never be sealed by age once it has frames.
            empty.since = Instant::now();
        } else if let Some(active) = self.active.take() {
            self.sealed.push_back(active.writer.segment().clone());
            self.checkpoint = Some(state.clone());
            self.wants_spare = true;
            self.changed.notify_waiters();
        }
    }

    pub(super) fn take_spare(&mut self) -> Option<Spare> {
        self.spare.take()
    }

    /// Seals the active segment, and begins the next at the end of `state`.
    pub(super) fn roll(&mut self, spare: Spare, kind: SegmentKind, state: &LogState) -> Arc<Segment> {
        self.seal(state);
        let writer = spare.activate(state.position);
        let segment = writer.segment().clone();
        self.active = Some(Active { writer, kind, since: Instant::now() });
        self.wants_spare = kind == SegmentKind::Emergency;
        self.changed.notify_waiters();
        segment
    }

    /// Lets go of every segment.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.segment_bytes, self.changed.clone());
    }

    fn request_spare(&mut self) {
        if !self.wants_spare {
            self.wants_spare = true;
            self.changed.notify_waiters();
        }
    }
}
