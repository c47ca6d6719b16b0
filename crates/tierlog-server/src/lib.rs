//! What the Kafka server, the HTTP server and the cluster know of each other. None of the three depends on another.
//!
//! This crate is internal to tierlog, and may change in any release.
//!
//! Everything here is live state, which storage never sees: who leads what, who is in which consumer group, and how
//! much traffic a listener has had. It does no I/O.

pub mod cluster;
mod live_groups;
mod traffic;
pub mod v1;

pub use live_groups::{GroupDirectory, GroupMember, GroupState, LiveGroup};
pub use traffic::{Flow, Traffic};
