//! Consumer groups, by Kafka's classic protocol. Membership lives only in memory; commits are storage's.
//!
//! A [`Group`] is a state machine with no I/O and no clock of its own. The [`Coordinator`] holds them all,
//! bounds them, and wakes each at its next deadline.

mod consumer;
mod coordinator;
mod machine;
mod member;
mod messages;
mod rebalance;
#[cfg(test)]
mod tests;
mod turns;
mod view;

pub use consumer::CONSUMER;
pub use coordinator::Coordinator;
pub use machine::Group;
pub use member::Profile;
pub use messages::{Caller, Candidate, Joined, MayCommit, Proposal};
pub use turns::Turns;
