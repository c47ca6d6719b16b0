//! What the servers know of a cluster: who leads what, and what an operator can ask of it.

mod health;

use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, Format, LogId, NodeId, PartitionId, Result, async_trait};

pub use self::health::{BrokerHealth, BrokerState, Health, Report, Totals};
use crate::LiveGroup;

/// A cluster, as one of its brokers sees it.
#[async_trait]
pub trait Cluster: Debug + Send + Sync + 'static {
    /// The brokers that are running, in order of id.
    fn brokers(&self) -> Vec<Broker>;

    /// A partition's leader, if it has one at present.
    fn leader(&self, partition: PartitionId) -> Option<PartitionLeader>;

    /// The brokers that should have a copy of a partition, whether or not it has a leader. Its leader, or its last
    /// one, comes first, and the whole ISR is among them. A broker that is down stays listed
    /// until another has taken its place, so that the partition shows as under-replicated.
    fn replicas(&self, partition: PartitionId) -> Vec<NodeId>;

    /// How many partitions a topic has. They are more than `topic` says if it has grown while this broker cannot
    /// read the catalog.
    fn partition_count(&self, topic: &tierlog_core::Topic) -> u32 {
        topic.partition_count()
    }

    /// The broker that coordinates a group.
    async fn coordinator(&self, group: &str) -> Result<NodeId>;

    /// Whether this broker coordinates a group.
    fn coordinates(&self, group: &str) -> bool;

    /// Resolves once this broker has gained or lost a log since the last call resolved. One caller may wait.
    async fn logs_changed(&self);

    /// The groups that have a member, on every broker that answers.
    async fn active_groups(&self) -> Vec<String>;

    /// A group, if it has a member.
    async fn live_group(&self, group: &str) -> Result<Option<LiveGroup>>;

    /// Why a partition is not served, if that has lasted for longer than a change of leader takes.
    fn outage(&self, partition: PartitionId) -> Option<String>;

    /// The brokers and the logs, as far as etcd tells of them.
    fn status(&self) -> ClusterStatus;

    /// The same with its [`Health`], for which every broker is asked.
    async fn survey(&self) -> ClusterStatus;

    /// Does what an operator asks, and waits until it is done. Gives a line for each step.
    async fn execute(&self, command: AdminCommand) -> Result<Vec<String>>;
}

/// A running broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Broker {
    /// Its id.
    pub node_id: NodeId,
    /// Its release of tierlog.
    pub version: String,
    /// The newest format of a bucket that its release reads.
    pub newest_format: Format,
    /// Its zone, or nothing.
    pub zone: String,
    /// Where other brokers reach it.
    pub address: String,
    /// Where each of its Kafka listeners is reached.
    pub kafka: Vec<String>,
    /// Its HTTP URL.
    pub http: String,
    /// When it started, in milliseconds since 1970.
    pub started_ms: i64,
    /// Whether it is drained or stopping, and so is given nothing.
    pub leaving: bool,
}

/// A partition's leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionLeader {
    /// Its id.
    pub node_id: NodeId,
    /// The partition's leader epoch.
    pub epoch: Epoch,
    /// The followers in the ISR.
    pub in_sync: Vec<NodeId>,
}

/// A cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatus {
    /// The broker that answers.
    pub node_id: NodeId,
    /// The brokers that are running.
    pub brokers: Vec<Broker>,
    /// The brokers that should be running, and are not.
    pub down: Vec<NodeId>,
    /// Every log.
    pub logs: Vec<LogStatus>,
    /// What the brokers report, if they were asked.
    pub health: Option<Health>,
}

/// One log of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogStatus {
    /// Its number.
    pub log: LogId,
    /// Its leader, or its last one.
    pub owner: Option<NodeId>,
    /// Its preferred leader.
    pub home: Option<NodeId>,
    /// Whether it takes reads and writes.
    pub serving: bool,
    /// If not, what it waits for.
    pub waiting: Option<String>,
    /// The epoch in which it last served.
    pub epoch: Epoch,
    /// How many partitions it carries.
    pub partitions: u64,
    /// How many followers its leader asks for.
    pub wanted_followers: u64,
    /// The brokers that should follow it.
    pub followers: Vec<NodeId>,
    /// The followers in the ISR, which have all that was acknowledged at `replica`.
    pub in_sync: Vec<NodeId>,
    /// What the last unclean failover may have lost.
    pub may_have_lost: Option<String>,
    /// The epoch that began with that failover.
    pub lossy_epoch: Option<Epoch>,
}

/// What an operator can ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdminCommand {
    /// Move a partition to another broker.
    Move {
        /// Its topic.
        topic: String,
        /// Its number.
        partition: u32,
        /// The broker.
        to: NodeId,
    },
    /// Move a broker's logs to the others, and give it nothing more.
    Drain(NodeId),
    /// Even out logs and partitions.
    Rebalance,
    /// Force a failover: stop waiting for a log's leader, and give up the records that only it has.
    Takeover(LogId),
}
