//! A cluster of brokers on one bucket. etcd holds what is live: who runs, who owns which log, and which followers
//! are in sync. The bucket holds everything durable, and fences. There is no consensus here.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A broker runs a *session* for as long as its lease holds, and in it a *steward* for each log, which owns the log,
//! follows it or waits for it. `plan` has the decisions that need no I/O. The invariants:
//!
//! - Only a log's leader changes its in-sync set, and every change of its record fails if another came first.
//! - Each listed follower has all that was acknowledged at `replica` and is not in the bucket. So a joiner is waited
//!   for before it is listed, a leaver until it is struck off, and the last leaves only once the bucket has as much.
//! - A new leader writes no frame until the bucket has all that it found, and the record has an empty set.
//! - A broker serves nothing once its lease may have lapsed.
//! - Once a change to a topic is acknowledged, no broker acknowledges a new write or commit by its old rules.
//! - A log is taken from its leader at once only if nothing acknowledged can be lost.

mod board;
mod catalog;
mod face;
mod health;
mod joined;
mod moves;
mod net;
mod node;
mod options;
mod orders;
mod plan;
mod record;
mod registry;
mod replication;
mod session;
mod steward;
#[cfg(test)]
mod tests;

pub use joined::{Joined, join};
pub use options::{EtcdOptions, Options, Tls};
