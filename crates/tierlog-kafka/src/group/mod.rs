//! Consumer groups, by Kafka's classic protocol. Membership lives only in memory; commits are storage's.
//!
//! A [`Group`] is a state machine with no I/O and no clock of its own. The [`Coordinator`] holds them all,
//! bounds them, and wakes each at its next deadline.

mod commit_locks;
mod consumer;
mod coordinator;
mod member;
mod messages;
mod rebalance;
mod state;
#[cfg(test)]
mod tests;
mod view;

pub use commit_locks::CommitLocks;
pub use consumer::CONSUMER;
pub use coordinator::{Coordinator, GroupSummary};
pub use member::MemberMetadata;
pub use messages::{Caller, JoinRequest, JoinResult, JoinedMember, MayCommit, SyncRequest};
pub use state::Group;
