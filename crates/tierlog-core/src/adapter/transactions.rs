//! What a back end with transactions can do besides.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Ack;
use crate::parts::transactions::{Joining, Transaction};
use crate::{
    Commit, Decision, FetchedSlices, Isolation, OpenTransaction, PartitionId, ProducerIdAndEpoch, RawBounds,
    Result, TransactionKey, TransactionProtocol, Want,
};

/// A request of a transactional producer's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TransactionalProducer {
    /// Its transactional id.
    pub id: String,
    /// Its user, if there are users. An id belongs to the one that first took it.
    pub user: Option<String>,
    /// Its id and epoch.
    pub producer: ProducerIdAndEpoch,
}

/// Transactions, and reads of batches as they are stored.
/// [`StorageAdapter::transactions`](super::StorageAdapter::transactions) gives it.
///
/// A call that is given up half way leaves nothing stuck: the coordinator finishes what it has decided.
#[async_trait]
pub trait Transactions: Send + Sync {
    /// Says why no transaction can begin, if none can. Reads work all the same.
    fn check_enabled(&self) -> Result<()>;

    /// Fences the id's last producer, aborts what that has open, and gives the next. With `was`, only that producer is
    /// replaced, by itself.
    async fn init_producer(
        &self,
        id: &str,
        user: Option<&str>,
        timeout: Duration,
        was: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch>;

    /// Adds to the producer's transaction, ahead of its writes.
    async fn add(&self, producer: &TransactionalProducer, joining: Joining) -> Result<()>;

    /// Lets partitions take the batches of the producer's transaction. It costs nothing where they do already.
    async fn begin_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        partitions: &[PartitionId],
    ) -> Vec<Result<()>>;

    /// Has a group's commits change if the producer's transaction commits.
    async fn commit_group_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        group: &str,
        commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack>;

    /// Decides the transaction durably, and gives the producer for the next.
    async fn end(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        decision: Decision,
    ) -> Result<ProducerIdAndEpoch>;

    /// The partitions in which open transactions have commits of a group.
    async fn unstable_commits(&self, group: &str) -> Result<Vec<PartitionId>>;

    /// The transactional ids, in order.
    async fn list(&self) -> Result<Vec<(String, Transaction)>>;

    /// One of them.
    async fn describe(&self, id: &str) -> Result<Transaction>;

    /// Aborts an id's open transaction as a timeout would. Says whether it had one that was not decided.
    async fn abort(&self, id: &str) -> Result<bool>;

    /// The transactions that a partition has had no marker for.
    async fn open_in(&self, partition: PartitionId) -> Result<Vec<OpenTransaction>>;

    /// Aborts one of those in that partition alone. It is for a transaction whose coordinator has lost it.
    async fn abort_in(&self, partition: PartitionId, key: TransactionKey) -> Result<()>;

    /// The groups that have commits in these partitions from a transaction whose coordinator has lost them.
    async fn hanging_commits(&self, partitions: &[PartitionId]) -> Result<Vec<(String, TransactionKey)>>;

    /// Drops such a transaction's commits of one group.
    async fn abort_commits(&self, group: &str, key: TransactionKey) -> Result<()>;

    /// As [`fetch`](super::StorageAdapter::fetch), with markers and aborted batches left in.
    async fn fetch_raw(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>>;

    /// As [`bounds`](super::StorageAdapter::bounds), with the high watermark too.
    async fn raw_bounds(&self, partition: PartitionId) -> Result<RawBounds>;

    /// As [`wait_for_records`](super::StorageAdapter::wait_for_records), for a reader at this isolation.
    async fn wait_raw(&self, wants: &[Want], isolation: Isolation);
}
