//! Holding a log's appends back for a moment, so that a [barrier](tierlog_core::Barriers) finds all logs still.

use tierlog_core::Position;
use tokio::time::Instant;

use super::FULL_DISK_WAIT;

#[derive(Default)]
pub(crate) struct Pause {
    /// The broker that asked may die, so a pause ends by itself.
    until: Option<Instant>,
    /// Where the log ended at the last pause.
    position: Position,
}

impl Pause {
    /// An append that waits looks again after [`FULL_DISK_WAIT`], so a pause of that length needs no timer.
    pub(super) fn begin(&mut self, log_end: Position) {
        self.until = Some(Instant::now() + FULL_DISK_WAIT);
        self.position = log_end;
    }

    pub(super) fn end(&mut self) {
        self.until = None;
    }

    pub fn holds_appends(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() < until)
    }

    /// No tail chunk may cross this, as a backup takes whole chunks.
    pub fn chunk_boundary(&self) -> Position {
        self.position
    }
}
