//! Streaming a log to its followers, and keeping the set of those that are in sync.
//!
//! The follower asks. The leader offers its history and its manifest, and the follower says where its copy then
//! ends. From there the leader sends frames without waiting, and the follower says how far it has come.

mod follow;
mod lead;
mod set;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::Position;

pub use self::follow::{Copy, follow};
pub use self::lead::Lead;

/// How often a leader with nothing to send says so.
const BEAT: Duration = Duration::from_secs(1);
/// Either side hangs up after hearing nothing for this long.
const SILENCE: Duration = Duration::from_secs(5);

/// What a leader sends, as the `Ok` of a `Result`.
#[derive(Debug, Serialize, Deserialize)]
enum Feed {
    /// The body has frames.
    Frames {
        segment: Position,
        start: Position,
    },
    /// The body is a manifest with more archives.
    Archived,
    Beat,
}
