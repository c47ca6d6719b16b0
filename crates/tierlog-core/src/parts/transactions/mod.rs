//! What a log knows of transactions, as their coordinator and as a place that they write to. It all follows from
//! frames.
//!
//! - A partition takes a transaction's batches only between its [`Begin`](TransactionEvent::Begin) and its marker.
//! - A marker ends only the transaction that it names, so one that is sent twice, or late, changes nothing.
//! - A decision is never changed.
//!
//! Format 2 stores these types as they are, so none gains a field: a later need gets an event and a section.

mod coordinator;
mod ids;
mod offsets;
mod partitions;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::coordinator::{Joining, Now, Transaction};
pub use self::ids::TransactionalIds;
pub use self::offsets::PendingOffsets;
pub use self::partitions::{PartitionTable, TransactionsAndSource};
use super::GroupOffsets;
use crate::encoding::as_v1;
use crate::{Commit, Decision, OpenTransaction, PartitionId, TransactionKey};

/// A change that a frame records. Markers and entries of an abort index are batches instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionEvent {
    /// A transactional id's new state, or with `None` its expiry.
    Coordinated(String, Option<Box<Transaction>>),
    /// A partition takes a transaction's batches from here on.
    Begin(PartitionId, OpenTransaction),
    /// A transaction sets commits of a group, if it commits.
    Offsets(String, TransactionKey, #[serde(with = "as_v1")] Vec<(PartitionId, Option<Commit>)>),
    /// The marker for those.
    EndOffsets(String, TransactionKey, Decision),
}

/// All three parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionTables {
    /// The transactional ids that the log coordinates.
    pub ids: TransactionalIds,
    /// The transactions in its partitions, and the sources of those that are mirrored.
    pub partitions: PartitionTable,
    /// Those with commits of its groups.
    pub offsets: PendingOffsets,
}

impl TransactionTables {
    /// Whether the log has nothing to do with transactions.
    pub fn is_empty(&self) -> bool {
        self.ids == TransactionalIds::default() && self.partitions.is_empty() && self.offsets.is_empty()
    }

    /// Applies an event. A transaction's commits go into `groups` when it commits.
    pub fn apply(&mut self, event: TransactionEvent, groups: &mut GroupOffsets) {
        match event {
            TransactionEvent::Coordinated(id, transaction) => self.ids.set(id, transaction.map(|it| *it)),
            TransactionEvent::Begin(partition, open) => self.partitions.begin(partition, open),
            TransactionEvent::Offsets(group, key, commits) => self.offsets.add(group, key, commits),
            TransactionEvent::EndOffsets(group, key, decision) => {
                let commits = self.offsets.take(&group, key);
                if decision == Decision::Commit {
                    groups.apply(&group, commits);
                }
            }
        }
    }
}
