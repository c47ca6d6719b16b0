//! The engine's [`Transactions`]: each call goes to the log that it is about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;
use std::time::Duration;

use futures_util::future::{BoxFuture, select_all, try_join_all};
use tierlog_core::parts::transactions::{Joining, Transaction};
use tierlog_core::{
    Ack, Commit, Decision, FetchedSlices, Isolation, LogId, OpenTransaction, PartitionId, ProducerIdAndEpoch,
    RawBounds, Result, StorageAdapter, TransactionKey, TransactionProtocol, TransactionalProducer,
    Transactions, Want, async_trait, closed, err,
};

use super::Engine;
use crate::scatter::split;
use crate::transactions::{Answer, Call, LogRouter, Markers, Site, unexpected};

impl Engine {
    /// Gives a broker in a cluster its way to the other logs.
    pub fn route_through(&self, router: Weak<dyn LogRouter>) {
        self.router.fill(router);
    }

    /// Answers a call for a log that this broker serves.
    pub fn answer(&self, log: LogId, call: Call) -> BoxFuture<'_, Result<Answer>> {
        Box::pin(async move { self.site(log)?.answer(call).await })
    }

    fn site(&self, log: LogId) -> Result<Site> {
        Ok(Site { leader: self.leader(log)?, router: self.router.clone() })
    }

    /// That of a group or a transactional id, which must be served here.
    fn coordinator(&self, name: &str) -> Result<Site> {
        self.check_enabled()?;
        self.site(self.log_of_group(name).ok_or_else(|| err!(NotOwner, "{name:?} has no coordinator yet"))?)
    }

    /// Whichever broker leads the log.
    pub(super) async fn call(&self, log: LogId, call: Call) -> Result<Answer> {
        match self.router.get()? {
            Some(router) => router.call(log, call).await,
            None => self.answer(log, call).await,
        }
    }

    /// Every transactional id of every log, whichever brokers lead them.
    pub fn list_transactions_everywhere(&self) -> BoxFuture<'_, Result<Vec<(String, Transaction)>>> {
        Box::pin(async { self.list_in(self.coordinating_logs().await?).await })
    }

    async fn coordinating_logs(&self) -> Result<Vec<LogId>> {
        // A transaction on a log that this broker has not heard of would be taken to hang.
        self.shared.catalog.refresh().await?;
        let placement = self.shared.catalog.placement();
        Ok(placement.logs().filter(|log| placement.has_groups(*log)).collect())
    }

    /// Each group and transaction that has commits in these partitions, whichever log has the group.
    async fn pending_in(&self, partitions: &[PartitionId]) -> Result<BTreeSet<(String, TransactionKey)>> {
        let ask = |log| self.call(log, Call::PendingIn(partitions.iter().copied().collect()));
        let mut all = BTreeSet::new();
        for answer in try_join_all(self.coordinating_logs().await?.into_iter().map(ask)).await? {
            let Answer::Pending(some) = answer else { return Err(unexpected()) };
            all.extend(some);
        }
        Ok(all)
    }

    fn list_in(&self, logs: Vec<LogId>) -> BoxFuture<'_, Result<Vec<(String, Transaction)>>> {
        Box::pin(async move {
            if self.check_enabled().is_err() {
                return Ok(Vec::new());
            }
            let mut all = Vec::new();
            for answer in try_join_all(logs.into_iter().map(|log| self.call(log, Call::List(None)))).await? {
                let Answer::Transactions(some) = answer else { return Err(unexpected()) };
                all.extend(some);
            }
            all.sort_by(|(one, _), (other, _)| one.cmp(other));
            Ok(all)
        })
    }

    /// Has the coordinator of an id that must exist answer.
    async fn ask_about(&self, id: &str, call: Call) -> Result<Answer> {
        self.check_enabled()?;
        let unknown = || err!(UnknownTransactionalId, "there is no transactional id {id:?}");
        self.call(self.log_of_group(id).ok_or_else(unknown)?, call).await
    }
}

#[async_trait]
impl Transactions for Engine {
    fn check_enabled(&self) -> Result<()> {
        self.check_format_2("transactions")
    }

    async fn init_producer(
        &self,
        id: &str,
        user: Option<&str>,
        timeout: Duration,
        was: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch> {
        let timeout_ms = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        self.coordinator(id)?.init_producer(id, user, timeout_ms, was).await
    }

    async fn add(&self, producer: &TransactionalProducer, joining: Joining) -> Result<()> {
        self.coordinator(&producer.id)?.add(producer, &joining).await
    }

    async fn begin_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        partitions: &[PartitionId],
    ) -> Vec<Result<()>> {
        let mut outcomes = vec![Err(closed()); partitions.len()];
        let routed = partitions.iter().enumerate().map(|(index, id)| (self.assignment(*id).log, index, *id));
        for (log, (indexes, own)) in split(routed) {
            let begun = match self.check_enabled().and_then(|()| self.site(log)) {
                Ok(site) => site.begin_in(producer, protocol, &own).await,
                Err(error) => vec![Err(error); own.len()],
            };
            for (index, outcome) in indexes.into_iter().zip(begun) {
                outcomes[index] = outcome;
            }
        }
        outcomes
    }

    async fn commit_group_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        let site = self.coordinator(group)?;
        self.correct_epochs(group, &mut commits).await;
        site.commit_group_in(producer, protocol, group, commits).await
    }

    async fn end(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        decision: Decision,
    ) -> Result<ProducerIdAndEpoch> {
        self.coordinator(&producer.id)?.end(producer, protocol, decision).await
    }

    async fn unstable_commits(&self, group: &str) -> Result<Vec<PartitionId>> {
        let Some(log) = self.log_of_group(group).filter(|_| !self.info.read_only) else {
            return Ok(Vec::new());
        };
        let reader = self.reader(log)?;
        Ok(reader.log().lock_if_running()?.state().transactions.offsets.unstable(group).collect())
    }

    async fn list(&self) -> Result<Vec<(String, Transaction)>> {
        self.list_in(self.readers().iter().map(|reader| reader.log().id()).collect()).await
    }

    async fn describe(&self, id: &str) -> Result<Transaction> {
        match self.ask_about(id, Call::List(Some(id.to_owned()))).await? {
            Answer::Transactions(mut one) => {
                one.pop().map(|(_, transaction)| transaction).ok_or_else(unexpected)
            }
            _ => Err(unexpected()),
        }
    }

    async fn abort(&self, id: &str) -> Result<bool> {
        match self.ask_about(id, Call::Abort(id.to_owned())).await? {
            Answer::WasOpen(was_open) => Ok(was_open),
            _ => Err(unexpected()),
        }
    }

    async fn open_in(&self, partition: PartitionId) -> Result<Vec<OpenTransaction>> {
        if self.check_enabled().is_err() {
            return Ok(Vec::new());
        }
        match self.call(self.assignment(partition).log, Call::OpenIn(partition)).await? {
            Answer::Open(open) => Ok(open),
            _ => Err(unexpected()),
        }
    }

    async fn abort_in(&self, partition: PartitionId, key: TransactionKey) -> Result<()> {
        self.check_enabled()?;
        self.call(self.assignment(partition).log, Call::AbortIn(partition, key)).await.map(drop)
    }

    /// A coordinator knows of a group's log from before that takes commits until they have ended. So those that are
    /// pending both before and after it is found not to know are hanging.
    async fn hanging_commits(&self, partitions: &[PartitionId]) -> Result<Vec<(String, TransactionKey)>> {
        self.check_enabled()?;
        let before = self.pending_in(partitions).await?;
        let transactions = self.list_transactions_everywhere().await?;
        let after = self.pending_in(partitions).await?;
        let groups_by_key = BTreeMap::from_iter(transactions.iter().map(|(_, it)| (it.key, &it.groups)));
        let is_hanging = |(group, key): &&(String, TransactionKey)| {
            let known_log = groups_by_key.get(key).and_then(|groups| *groups.get(group)?);
            known_log.is_none()
        };
        Ok(before.intersection(&after).filter(is_hanging).cloned().collect())
    }

    async fn abort_commits(&self, group: &str, key: TransactionKey) -> Result<()> {
        self.check_enabled()?;
        let Some(log) = self.log_of_group(group) else { return Ok(()) };
        self.call(log, Call::WriteMarkers(Markers::aborting_commits(group, key))).await.map(drop)
    }

    async fn fetch_raw(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        self.fetch_slices(wants, max_bytes, isolation).await
    }

    async fn raw_bounds(&self, partition: PartitionId) -> Result<RawBounds> {
        self.raw_bounds_of(partition)
    }

    async fn wait_raw(&self, wants: &[Want], isolation: Isolation) {
        let wait = |(id, (_, wants)): (LogId, (_, Vec<Want>))| {
            Box::pin(async move {
                if let Ok(reader) = self.reader(id) {
                    reader.wait_for_records(&wants, isolation).await;
                }
            })
        };
        match split(wants.iter().map(|want| (self.assignment(want.shard).log, 0, *want))) {
            logs if logs.is_empty() => drop(self.stopped().await),
            logs => drop(select_all(logs.into_iter().map(wait)).await),
        }
    }
}
