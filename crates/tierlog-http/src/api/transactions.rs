//! Transactions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::Offset;
use utoipa::ToSchema;

/// A transactional id, with its open transaction if it has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TransactionDescription {
    /// Its producer's `transactional.id`.
    pub id: String,
    /// `Empty`, `Ongoing`, `PrepareCommit`, `PrepareAbort`, `CompleteCommit` or `CompleteAbort`.
    pub state: String,
    /// Its producer's id. It is text, because JSON's numbers lose the digits of a large one.
    pub producer_id: String,
    /// Its producer's epoch.
    pub producer_epoch: i16,
    /// The user that it belongs to, if there are users.
    pub user: Option<String>,
    /// How long a transaction may stay open.
    pub timeout_ms: u32,
    /// How long its transaction has been open, if one is.
    pub age_ms: Option<u64>,
    /// That transaction's partitions, by topic, as far as the user may read them.
    pub partitions: BTreeMap<String, Vec<u32>>,
    /// The groups that it commits offsets of.
    pub groups: Vec<String>,
}

/// A transaction that is open in one partition. Committed reads stop where the oldest begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PartitionTransaction {
    /// The partition.
    pub partition: u32,
    /// Where the transaction begins.
    #[schema(value_type = u64)]
    pub first: Offset,
    /// How long it has been open here.
    pub age_ms: u64,
    /// Its producer's id.
    pub producer_id: String,
    /// Its transactional id, if the user may see that.
    pub id: Option<String>,
    /// Whether no coordinator knows of it, so that it will never end by itself.
    pub hanging: bool,
}

/// What an abort did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Aborts {
    /// How many transactions it ended.
    pub aborted: u64,
}
