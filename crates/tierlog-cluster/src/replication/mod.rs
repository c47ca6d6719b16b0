//! Streaming a log from its leader to its followers, and keeping the ISR in etcd. Who should follow is left to
//! `supervisor`, and how far writes are acknowledged to `leadership`.
//!
//! ```text
//! follower   Request::Follow
//! leader     its epochs and its manifest
//! follower   truncates what diverges from those, and sends its log end
//! leader     frames from there on, without waiting; or a heartbeat, if it has none
//! follower   its log end, whenever all that has arrived is in its page cache
//! ```

mod follower;
mod leader;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, LogId, Position};

pub use self::follower::{FOLLOWING_JOB, Follower};
pub use self::leader::Replicator;
use crate::metadata::SessionId;
use crate::net::Request;
use crate::peers::Peers;
use crate::state::LogEnd;

/// How often a leader with nothing to send says so.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Either side disconnects after receiving nothing for this long.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the other brokers have to say where their replicas end.
const LOG_END_TIMEOUT: Duration = Duration::from_secs(1);

/// What a leader sends, as the `Ok` of a `Result`. It is encoded as its index here.
#[derive(Debug, Serialize, Deserialize)]
enum LeaderMessage {
    /// The body has frames.
    Frames {
        segment: Position,
        start: Position,
    },
    /// The body is a manifest with more archives, so the follower can drop what they cover.
    Manifest,
    Heartbeat,
}

/// Where a log ends on each other broker that answers, with the furthest last.
///
/// A replica from before `epoch` counts as empty, however long it is. It lacks that epoch's records, and what it has
/// in their place has diverged.
pub async fn ask_for_log_ends(peers: &Arc<Peers>, log: LogId, epoch: Epoch) -> Vec<(SessionId, LogEnd)> {
    let mut ends = peers.ask_all::<LogEnd>(&Request::LogEnd(log), LOG_END_TIMEOUT).await;
    for (_, end) in &mut ends {
        if end.epoch < epoch {
            *end = LogEnd::default();
        }
    }
    ends.sort_by_key(|(_, end)| *end);
    ends
}
