//! The pieces that back ends share: state machines with no I/O.
//!
//! Programs may store their serde forms, so those stay. What tierlog itself stores is in [`format`](crate::format).
//! Signatures that were released say "shard" for a partition, and keep that word.

mod catalog;
mod epochs;
pub mod erasures;
mod fetch_budget;
pub mod group_records;
mod groups;
mod handover;
pub mod mirroring;
mod outcome;
mod packing;
pub(crate) mod producers;
mod skips;
pub mod transactions;
mod waiters;
mod watchers;
mod write_rules;

pub use catalog::{Catalog, DeletedTopic, Plan, Stamp};
pub use epochs::EpochHistory;
pub use fetch_budget::{Allowance, FetchBudget};
pub use groups::{GroupOffsets, commit_weight, commits_full};
pub use handover::Handover;
pub use outcome::Outcome;
pub use packing::pack;
pub use producers::{PartitionProducers, ProducerDetails, Producers, Verdict};
pub use skips::Skips;
pub use waiters::Waiters;
pub use watchers::{Watcher, Watchers};
pub use write_rules::WriteRules;

pub use crate::encoding::envelope;
