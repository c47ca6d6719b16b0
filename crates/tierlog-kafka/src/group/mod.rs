//! Consumer groups, by Kafka's classic protocol and by KIP-848's. Commits are storage's.
//!
//! A [`Group`] is a state machine with no I/O and no clock of its own. The [`Coordinator`] holds them all,
//! bounds them, wakes each at its next deadline, and stores their members.

mod classic;
mod consumer;
mod consumer_protocol;
mod coordinator;
mod either;
mod locks;
mod messages;
mod stored;
#[cfg(test)]
mod stored_types;
mod table;

pub use classic::{ClassicGroup, MemberMetadata};
pub use consumer::{
    Assignor, ConsumerGroup, Found, Heartbeat, HeartbeatResult, LEAVE_FOR_A_WHILE, Lookup, TopicInfo,
    TopicPartition, by_topic,
};
pub use consumer_protocol::CONSUMER;
pub use coordinator::Coordinator;
pub use either::{Group, GroupSummary};
pub use locks::GroupLocks;
pub use messages::{Caller, JoinRequest, JoinResult, JoinedMember, MayCommit, SyncRequest};
