//! What the Kafka and HTTP servers ask of the cluster: where partitions and groups are, its status, and an operator's
//! commands.

mod commands;
mod groups;
mod rebalance;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use tierlog_core::{Epoch, LogId, NodeId, PartitionId, Result, Topic, async_trait};
use tierlog_engine::Engine;
use tierlog_server::LiveGroup;
use tierlog_server::cluster::{AdminCommand, Broker, Cluster, ClusterStatus, LogStatus, PartitionLeader};

pub use self::commands::Commands;
pub use self::groups::Coordinators;
use crate::catalog::LocalCatalog;
use crate::health::HealthMonitor;
use crate::metadata::ClusterView;
use crate::policy::assignment;
use crate::routing::Router;
use crate::state::SharedState;

pub struct ClusterAdmin {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub catalog: Arc<LocalCatalog>,
    pub router: Arc<Router>,
    pub health: Arc<HealthMonitor>,
    pub coordinators: Arc<Coordinators>,
    pub commands: Arc<Commands>,
    pub wanted_followers: usize,
}

impl ClusterAdmin {
    fn partitions_by_log(&self) -> BTreeMap<LogId, u64> {
        let topics = Vec::from_iter(self.engine.catalog_log().read().topics().cloned());
        let mut counts = BTreeMap::new();
        for partition in topics.iter().flat_map(|topic| topic.shards()) {
            *counts.entry(self.catalog.log_of(partition.id)).or_default() += 1;
        }
        counts
    }

    fn log_status(&self, view: &ClusterView, log: LogId, partitions: u64) -> LogStatus {
        let metadata = view.log(log);
        let waiting = match self.state.check_lease() {
            Ok(()) => self.router.why_unserved(view, log),
            Err(error) => Some(error.to_string()),
        };
        let isr = metadata.isr.iter().filter(|follower| view.is_registered(**follower));
        LogStatus {
            log,
            owner: metadata.leader.map(|leader| leader.broker),
            home: metadata.preferred_leader,
            serving: waiting.is_none(),
            waiting,
            epoch: metadata.epoch,
            partitions,
            wanted_followers: view.leader(log).map_or(0, |leader| leader.followers as u64),
            followers: assignment::followers(view, metadata).iter().map(|follower| follower.broker).collect(),
            in_sync: isr.map(|follower| follower.broker).collect(),
            may_have_lost: metadata.may_have_lost.clone(),
            lossy_epoch: metadata.lossy_epoch,
        }
    }
}

#[async_trait]
impl Cluster for ClusterAdmin {
    fn brokers(&self) -> Vec<Broker> {
        let view = self.state.view();
        let running = view.brokers().filter(|broker| view.is_running(broker));
        running.map(|registration| registration.broker.clone()).collect()
    }

    fn leader(&self, partition: PartitionId) -> Option<PartitionLeader> {
        self.router.partition_leader(partition)
    }

    fn replicas(&self, partition: PartitionId) -> Vec<NodeId> {
        let log = self.catalog.log_of(partition);
        assignment::replicas(&self.state.view(), log, self.wanted_followers)
    }

    fn partition_count(&self, topic: &Topic) -> u32 {
        self.catalog.partition_count(topic)
    }

    async fn coordinator(&self, group: &str) -> Result<NodeId> {
        self.coordinators.find(group).await
    }

    fn coordinates(&self, group: &str) -> bool {
        self.coordinators.is_local(group)
    }

    async fn logs_changed(&self) {
        self.state.leaderships_changed().await;
    }

    async fn active_groups(&self) -> Vec<String> {
        self.coordinators.active_groups().await
    }

    async fn live_group(&self, group: &str) -> Result<Option<LiveGroup>> {
        self.coordinators.describe(group).await
    }

    fn outage(&self, partition: PartitionId) -> Option<String> {
        let log = self.catalog.log_of(partition);
        if !self.health.has_outage(log) {
            return None;
        }
        let why = self.router.why_unserved(&self.state.view(), log)?;
        Some(format!("log {log} is not served: {why}"))
    }

    fn status(&self) -> ClusterStatus {
        let view = self.state.view();
        let partitions = self.partitions_by_log();
        // A broker that is cut off from the bucket has not read of a log that was added since, and would call the
        // cluster healthy while that log's leader is dead. So etcd's logs count too, unless they never took a write.
        let in_etcd = view.logs().filter(|(_, metadata)| metadata.epoch > Epoch(0)).map(|(log, _)| log);
        let logs = BTreeSet::from_iter(self.catalog.logs().chain(in_etcd));
        let log_status = |log| self.log_status(&view, log, partitions.get(&log).copied().unwrap_or(0));
        ClusterStatus {
            node_id: self.state.broker_id(),
            brokers: self.brokers(),
            down: self.health.down_brokers(&view).into_iter().collect(),
            logs: logs.into_iter().map(log_status).collect(),
            health: None,
        }
    }

    async fn survey(&self) -> ClusterStatus {
        let status = self.status();
        ClusterStatus { health: Some(self.health.survey(&status).await), ..status }
    }

    async fn execute(&self, command: AdminCommand) -> Result<Vec<String>> {
        self.commands.run(command).await
    }
}

impl fmt::Debug for ClusterAdmin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterAdmin").field("broker", &self.state.broker_id()).finish_non_exhaustive()
    }
}
