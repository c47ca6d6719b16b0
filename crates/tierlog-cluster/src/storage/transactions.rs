//! Transactions in a cluster. The engine does the work. This adds the lease, and the way from one log to another.

use std::time::Duration;

use tierlog_core::parts::transactions::{Joining, Transaction};
use tierlog_core::{
    Ack, Commit, Decision, FetchedSlices, Isolation, LogId, OpenTransaction, PartitionId, ProducerIdAndEpoch,
    RawBounds, Result, StorageAdapter, TransactionKey, TransactionProtocol, TransactionalProducer,
    Transactions, Want, async_trait,
};
use tierlog_engine::cluster::{Answer, Call, LogRouter};

use super::ClusterStorage;
use super::local::in_doubt_if_closed;
use crate::net::Request;
use crate::routing::retry_while_not_leader;

impl ClusterStorage {
    pub async fn answer_local(&self, log: LogId, call: Call) -> Result<Answer> {
        self.with_lease(self.engine.answer(log, call)).await
    }

    /// Another broker may have given the id its coordinator since this one read the catalog.
    async fn learn_coordinator(&self, id: &str) -> Result<()> {
        if self.engine.log_of_group(id).is_some() { Ok(()) } else { self.catalog.read_to_end().await }
    }
}

#[async_trait]
impl LogRouter for ClusterStorage {
    async fn coordinating(&self, name: &str) -> Result<LogId> {
        self.publisher.log_for_group(name).await
    }

    async fn call(&self, log: LogId, call: Call) -> Result<Answer> {
        let call_once = || async {
            match self.router.remote_leader(log) {
                Ok(Some(leader)) if !self.state.leads(log) => {
                    self.peers.ask(&leader, &Request::Call(log, call.clone())).await
                }
                Err(unserved) if !self.state.leads(log) => Err(unserved),
                _ => self.answer_local(log, call.clone()).await,
            }
        };
        // Markers for a partition that has moved must be sent to another log, which only their coordinator can do.
        if matches!(call, Call::WriteMarkers(_)) {
            call_once().await
        } else {
            retry_while_not_leader(call_once).await
        }
    }
}

#[async_trait]
impl Transactions for ClusterStorage {
    fn check_enabled(&self) -> Result<()> {
        self.engine.check_enabled()
    }

    async fn init_producer(
        &self,
        id: &str,
        user: Option<&str>,
        timeout: Duration,
        was: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch> {
        self.with_lease(self.engine.init_producer(id, user, timeout, was)).await
    }

    async fn add(&self, producer: &TransactionalProducer, joining: Joining) -> Result<()> {
        self.with_lease(self.engine.add(producer, joining)).await
    }

    async fn begin_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        partitions: &[PartitionId],
    ) -> Vec<Result<()>> {
        let outcomes = match self.state.check_lease() {
            Ok(()) => self.engine.begin_in(producer, protocol, partitions).await,
            Err(error) => vec![Err(error); partitions.len()],
        };
        outcomes.into_iter().map(|outcome| outcome.map_err(|error| self.translate(error))).collect()
    }

    async fn commit_group_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        self.correct_epochs(group, &mut commits).await;
        let partitions = Vec::from_iter(commits.iter().map(|(partition, _)| *partition));
        let commit = self.engine.commit_group_in(producer, protocol, group, commits);
        self.with_lease(self.under_current_rules(&partitions, commit)).await.map(in_doubt_if_closed)
    }

    async fn end(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        decision: Decision,
    ) -> Result<ProducerIdAndEpoch> {
        self.with_lease(self.engine.end(producer, protocol, decision)).await
    }

    async fn unstable_commits(&self, group: &str) -> Result<Vec<PartitionId>> {
        self.with_lease(self.engine.unstable_commits(group)).await
    }

    async fn list(&self) -> Result<Vec<(String, Transaction)>> {
        if self.forwards {
            self.engine.list_transactions_everywhere().await
        } else {
            self.with_lease(self.engine.list()).await
        }
    }

    async fn describe(&self, id: &str) -> Result<Transaction> {
        self.learn_coordinator(id).await?;
        self.engine.describe(id).await
    }

    async fn abort(&self, id: &str) -> Result<bool> {
        self.learn_coordinator(id).await?;
        self.engine.abort(id).await
    }

    async fn open_in(&self, partition: PartitionId) -> Result<Vec<OpenTransaction>> {
        self.engine.open_in(partition).await
    }

    async fn abort_in(&self, partition: PartitionId, key: TransactionKey) -> Result<()> {
        self.engine.abort_in(partition, key).await
    }

    async fn hanging_commits(&self, partitions: &[PartitionId]) -> Result<Vec<(String, TransactionKey)>> {
        self.engine.hanging_commits(partitions).await
    }

    async fn abort_commits(&self, group: &str, key: TransactionKey) -> Result<()> {
        self.engine.abort_commits(group, key).await
    }

    async fn fetch_raw(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        if self.forwards {
            self.fetch_forwarded(wants, max_bytes, isolation).await
        } else {
            self.fetch_local(wants, max_bytes, isolation).await
        }
    }

    async fn raw_bounds(&self, partition: PartitionId) -> Result<RawBounds> {
        if !self.forwards {
            return self.with_lease(self.engine.raw_bounds(partition)).await;
        }
        if !self.needs_raw_request(Isolation::Uncommitted) {
            return self.bounds(partition).await.map(RawBounds::from);
        }
        let ask = || async {
            match self.router.remote_leader(self.catalog.log_of(partition))? {
                Some(leader) => self.peers.ask(&leader, &Request::RawBounds(partition)).await,
                None => self.with_lease(self.engine.raw_bounds(partition)).await,
            }
        };
        retry_while_not_leader(ask).await.map_err(|error| self.unavailable_if_known(&[partition], error))
    }

    async fn wait_raw(&self, wants: &[Want], isolation: Isolation) {
        if self.forwards {
            self.wait_forwarded(wants, isolation).await;
        } else {
            self.engine.wait_raw(wants, isolation).await;
        }
    }
}
