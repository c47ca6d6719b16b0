//! The place of a job that works its way along the log: fsync, or the upload of the tail.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::Position;
use tokio::sync::Notify;
use tokio::time::Instant;

/// A job's place behind the end of the log. A write wakes the job only if that changes when it is due.
#[derive(Debug)]
pub(crate) struct Cursor {
    /// The job has finished with everything before this.
    finished: Position,
    /// It has begun on everything before this.
    begun: Position,
    /// Somebody waits for everything before this.
    requested: Position,
    /// When that last rose.
    requested_at: Option<Instant>,
    /// Whether a write has begun to wait while an earlier one still did, since this was last asked.
    has_overlap: bool,
    /// When the oldest frame that it has not begun on was written.
    waiting_since: Option<Instant>,
    in_flight: VecDeque<InFlight>,
    wake: Arc<Notify>,
}

/// Frames that the job has begun on.
#[derive(Debug)]
struct InFlight {
    end: Position,
    first_written_at: Instant,
}

impl Cursor {
    pub(super) fn new(finished: Position, log_end: Position) -> Self {
        Self {
            finished,
            begun: finished,
            requested: log_end,
            requested_at: None,
            has_overlap: false,
            waiting_since: (log_end > finished).then(Instant::now),
            in_flight: VecDeque::new(),
            wake: Arc::default(),
        }
    }

    pub fn finished(&self) -> Position {
        self.finished
    }

    pub fn begun(&self) -> Position {
        self.begun
    }

    /// What the job sleeps on.
    pub fn waker(&self) -> &Arc<Notify> {
        &self.wake
    }

    /// Whether somebody waits for frames that the job has not begun on.
    pub fn is_requested(&self) -> bool {
        self.requested > self.begun
    }

    /// When the newest write that waits began to.
    pub fn requested_at(&self) -> Option<Instant> {
        self.requested_at
    }

    /// When the job is due if nobody waits, given how long a frame may be left.
    pub fn deadline(&self, interval: Duration) -> Option<Instant> {
        self.waiting_since?.checked_add(interval)
    }

    /// The age of the oldest frame that the job has not finished with.
    pub fn lag(&self, log_end: Position) -> Duration {
        if self.finished >= log_end {
            return Duration::ZERO;
        }
        let unfinished = self.in_flight.iter().find(|frames| frames.end > self.finished);
        let oldest = unfinished.map(|frames| frames.first_written_at).or(self.waiting_since);
        oldest.map_or(Duration::ZERO, |written_at| written_at.elapsed())
    }

    pub(super) fn note_append(&mut self) {
        if self.waiting_since.is_none() {
            self.waiting_since = Some(Instant::now());
            self.wake.notify_one();
        }
    }

    /// Asks for everything before `position` as soon as can be.
    pub(super) fn request(&mut self, position: Position) {
        if !self.is_requested() && position > self.begun {
            self.wake.notify_one();
        }
        if self.finished < self.requested && self.requested < position {
            self.has_overlap = true;
        }
        if position > self.requested {
            self.requested = position;
            self.requested_at = Some(Instant::now());
        }
    }

    pub(super) fn take_overlap(&mut self) -> bool {
        std::mem::take(&mut self.has_overlap)
    }

    /// Notes that the job has begun on everything before `position`.
    pub(super) fn begin(&mut self, position: Position, log_end: Position) {
        self.in_flight.retain(|frames| frames.end > self.finished);
        if position > self.begun {
            let frames = |first_written_at| InFlight { end: position, first_written_at };
            self.in_flight.extend(self.waiting_since.map(frames));
            self.begun = position;
        }
        if self.begun >= log_end {
            self.waiting_since = None;
        }
    }

    /// Notes that it has finished with everything before `position`.
    pub(super) fn finish(&mut self, position: Position) {
        self.finished = self.finished.max(position);
    }
}
