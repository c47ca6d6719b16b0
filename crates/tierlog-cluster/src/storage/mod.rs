//! The cluster as a `StorageAdapter`. A call for a log that this broker leads goes to its engine (`local`). Any other
//! is either refused, so that a Kafka client goes to the leader itself, or forwarded to the leader (`forward`).

mod access;
mod commits;
mod forward;
mod local;
mod status;
mod transactions;
mod upgrade;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::Watcher;
use tierlog_core::{
    AccessStore, Ack, Append, Appended, Barriers, Bounds, Candidates, Commit, Error, Fetched, FetchedSlices,
    GroupStore, Info, Isolation, Mirrors, Offset, PartitionId, ProducerId, Removals, Result, ShardDetails,
    Status, StorageAdapter, Topic, TopicChange, TopicId, Transactions, Upgrades, Want, async_trait, closed,
    err,
};
use tierlog_engine::{Engine, Lookup, split};

use crate::catalog::{CatalogPublisher, LocalCatalog};
use crate::metadata::Access;
use crate::metadata_client::MetadataClient;
use crate::net::Request;
use crate::peers::Peers;
use crate::routing::{Router, retry_while_not_leader};
use crate::state::{SharedState, State};

#[derive(Clone)]
pub struct ClusterStorage {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub peers: Arc<Peers>,
    pub catalog: Arc<LocalCatalog>,
    pub publisher: Arc<CatalogPublisher>,
    pub router: Arc<Router>,
    /// Whether a call for another broker's log is forwarded, and one for a log with no leader waits for one.
    pub forwards: bool,
}

impl ClusterStorage {
    /// A Kafka client names the partition itself, so it may go on using the old partitions of a topic that has grown.
    /// A caller that is forwarded for may pick one by key, and needs them all.
    fn lookup_access(&self) -> Access {
        if self.forwards { Access::AllPartitions } else { Access::Lookup }
    }
}

#[async_trait]
impl StorageAdapter for ClusterStorage {
    fn info(&self) -> &Info {
        self.engine.info()
    }

    async fn status(&self) -> Status {
        self.broker_status().await
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.engine.topics().await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.catalog.check_after_catching_up(|| self.catalog.check_topic(name, self.lookup_access())).await?;
        self.engine.topic(name).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.catalog
            .check_after_catching_up(|| self.catalog.check_topic_id(id, self.lookup_access()))
            .await?;
        self.engine.topic_by_id(id).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.publisher.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.engine.check_change(change).await
    }

    fn upgrades(&self) -> Option<&dyn Upgrades> {
        Some(self)
    }

    fn barriers(&self) -> Option<&dyn Barriers> {
        Some(&*self.engine)
    }

    fn removals(&self) -> Option<&dyn Removals> {
        Some(&*self.engine)
    }

    fn mirrors(&self) -> Option<&dyn Mirrors> {
        Some(&*self.engine)
    }

    fn access_store(&self) -> Option<&dyn AccessStore> {
        Some(self)
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }

    /// A coordinator that has lost its lease gets no frame acknowledged, so the engine's needs no further check.
    fn group_store(&self) -> Option<&dyn GroupStore> {
        self.engine.group_store()
    }

    fn watcher(&self) -> Option<Watcher> {
        self.engine.watcher().filter(|_| !self.forwards)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        let any_served_log = || {
            let view = self.state.view();
            self.catalog.logs().find(|log| view.is_served(*log)).unwrap_or_default()
        };
        self.router.call_leader(any_served_log, || self.new_producer_id_local(), Request::NewProducer).await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        if self.forwards { self.append_forwarded(batches).await } else { self.append_local(batches).await }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        FetchedSlices::into_records(
            self.fetch_raw(wants, max_bytes, Isolation::Committed).await,
            Isolation::Committed,
        )
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        self.wait_raw(wants, Isolation::Committed).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        let local = || self.with_lease(self.engine.bounds(partition));
        self.on_partition(partition, local, Request::Bounds(partition)).await
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        let local = || self.with_lease(self.engine.describe_shard(partition));
        self.on_partition(partition, local, Request::Describe(partition)).await
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let partitions = [partition];
        let local =
            || self.with_lease(self.under_current_rules(&partitions, self.engine.trim(partition, before)));
        self.on_partition(partition, local, Request::Trim(partition, before)).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        if !self.forwards {
            return self.with_lease(self.engine.groups()).await;
        }
        let catalog = self.engine.catalog_log();
        let logs = Vec::from_iter(self.catalog.logs().filter(|log| catalog.placement().has_groups(*log)));
        let groups_of =
            |log| self.router.call_leader(move || log, move || self.groups_local(log), Request::Groups(log));
        let groups = try_join_all(logs.into_iter().map(groups_of)).await?;
        Ok(BTreeSet::from_iter(groups.concat()).into_iter().collect())
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        self.read_commits(group).await
    }

    async fn clamp_commit(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        let log = || self.catalog.log_of(partition);
        let local = || self.clamp_local(partition, commit);
        self.router.call_leader(log, local, Request::Clamp(partition, commit.clone())).await
    }

    async fn commit_group(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        self.write_commits(group, commits).await
    }

    async fn close(&self) -> Result<()> {
        self.state.update(|state| state.stop(closed()));
        self.state.finished().await;
        self.engine.close().await?;
        match self.state.read(State::log_with_only_copy) {
            None => Ok(()),
            Some(log) => {
                Err(err!(Unavailable, "some of log {log} did not reach the bucket; keep this broker's disk"))
            }
        }
    }

    async fn stopped(&self) -> Error {
        self.state.stopped().await
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (PartitionId, Offset),
        last: PartitionId,
    ) -> Result<Candidates> {
        let lookup = &Lookup::new(topic, term, times, from, last);
        let find_in_log = |(log, (_, partitions))| async move {
            let part = lookup.within(partitions);
            let local = || self.look_up_local(&part);
            if !self.forwards {
                return local().await;
            }
            let found = self.router.call_leader_once(log, local, &Request::FindTerm(part.clone())).await;
            found.map_err(|error| self.unavailable_if_known(&Vec::from_iter(part.partitions()), error))
        };
        let find_in_all_logs = || {
            let by_log =
                split(lookup.partitions().map(|partition| (self.catalog.log_of(partition), 0, partition)));
            try_join_all(by_log.into_iter().map(find_in_log))
        };
        Ok(lookup.merge(retry_while_not_leader(find_in_all_logs).await?))
    }

    async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let local = || self.with_lease(self.engine.find_time(partition, from, times));
        self.on_partition(partition, local, Request::FindTime(partition, from, times)).await
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        let offload_log = |log| {
            self.router.call_leader(
                move || log,
                move || self.offload_local(log, evict),
                Request::Offload(log, evict),
            )
        };
        try_join_all(self.catalog.logs().map(offload_log)).await?;
        Ok(())
    }
}
