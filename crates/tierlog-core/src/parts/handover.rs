//! What a partition takes along when it moves to another log.

use serde::{Deserialize, Serialize};

use super::transactions::TransactionsAndSource;
use super::{EpochHistory, PartitionProducers};
use crate::{Epoch, Offset};

/// A partition's state where its old log closed it. The records stay in that log's archives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    /// Its first offset.
    pub first: Offset,
    /// The offset at which it was closed.
    pub next: Offset,
    /// Its last leader epoch. From now on its leader epoch is this plus the new log's epoch.
    pub epoch: Epoch,
    /// Where its leader epochs began.
    pub epochs: EpochHistory,
    /// Its idempotent producers.
    pub producers: PartitionProducers,
    /// Format 1 has no place for these, so whatever stores a handover stores them beside it.
    pub transactions_and_source: TransactionsAndSource,
}
