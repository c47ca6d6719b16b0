//! What this broker has of one log. It outlasts sessions, and is lost when the process ends.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, Position, Problems};
use tokio::time::Instant;

use crate::leadership::LeaderTerm;

/// Only `State` reads and changes this.
#[derive(Default)]
pub(super) struct Replica {
    /// Present while this broker takes the log's reads and writes.
    pub(super) leadership: Option<Arc<LeaderTerm>>,
    /// Where the log ends on this disk. It is zero while that is not known, as while this broker leads.
    pub(super) end: LogEnd,
    /// Whether `end` has been checked against the disk since the process started.
    pub(super) is_measured: bool,
    /// An epoch that this process led until it lost its lease or the election. It has not restarted since, so its page
    /// cache still has the records of that epoch that were not fsynced.
    pub(super) intact_epoch: Option<Epoch>,
    /// After a failure as the log's leader, this broker does not try to lead it again until then.
    pub(super) backoff_until: Option<Instant>,
    /// Whether it closed the log with records that the bucket lacked, and has seen no other leader serve since.
    pub(super) has_only_copy: bool,
    /// What the bucket lacked when this broker closed the log, for its status.
    pub(super) closed_tail: Option<ClosedTail>,
    pub(super) problems: Problems,
}

/// Where a replica ends. Of two, the one with the later epoch is the further. Brokers send this to each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// The last epoch in which the disk led or followed.
    pub epoch: Epoch,
    pub position: Position,
}

/// The part of a closed log that had not been uploaded.
#[derive(Clone, Copy, Debug)]
pub struct ClosedTail {
    pub epoch: Epoch,
    pub bytes: u64,
    /// The age of its oldest byte at `measured_at`.
    pub age: Duration,
    pub measured_at: Instant,
}
