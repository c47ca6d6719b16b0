//! A topic that is created, grown, reconfigured and deleted all through a simulation, and the check that no broker
//! goes by what it was before a change that has been acknowledged.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::{
    Commit, ErrorKind, NewShards, Offset, PartitionId, Result, Topic, TopicChange, TopicSettings,
};
use tokio::time::Instant;

use super::clients::Clients;
use super::world::{LEASE, Up, configure, delete, plain};

const TOPIC: &str = "churn";
/// Their slots differ, so they are on all three logs.
const GROUPS: [&str; 3] = ["churn-a", "churn-b", "churn-c"];

/// What the changes that have been acknowledged so far promise.
#[derive(Clone, Default)]
struct Promises {
    deleted: BTreeSet<PartitionId>,
    /// An older catalog than this has the topic's old rules.
    version: u64,
}

pub struct Churn {
    clients: Arc<Clients>,
    promises: Mutex<Promises>,
    excused_until: Mutex<Instant>,
}

impl Churn {
    pub fn new(clients: Arc<Clients>) -> Arc<Self> {
        Arc::new(Self { clients, promises: Mutex::default(), excused_until: Mutex::new(Instant::now()) })
    }

    /// When etcd ends a lease before its time, the holder counts on it until then.
    pub fn excuse_a_lease(&self) {
        *self.excused_until.lock() = Instant::now() + LEASE;
    }

    pub async fn administer(self: Arc<Self>, mut random: fastrand::Rng) {
        while self.clients.is_running() {
            let up = self.clients.pick_broker(&mut random, 2000).await;
            let catalog = up.joined.node.engine.catalog_log();
            let partitions = catalog.read().topic(TOPIC).map(|topic| topic.partition_count());
            let change = match (partitions, random.u8(..6)) {
                (Err(_), _) => TopicChange::Create {
                    topic: TOPIC.into(),
                    shards: NewShards::UpTo(3),
                    settings: TopicSettings::default(),
                },
                (Ok(count), 0) => {
                    TopicChange::Grow { topic: TOPIC.into(), shards: NewShards::UpTo(count + 2) }
                }
                (_, 1) => configure(TOPIC, "durability", ["replica", "bucket"][random.usize(..2)]),
                (_, 2) => configure(TOPIC, "max.message.bytes", &random.u32(1000..2000).to_string()),
                _ => delete(TOPIC),
            };
            let version_before = catalog.version();
            let Some(Ok(topic)) = up.life.survives(up.change_topic(change.clone())).await else { continue };
            match change {
                TopicChange::Delete { .. } => {
                    let mut promises = self.promises.lock();
                    promises.deleted.extend(topic.shards().map(|partition| partition.id));
                    promises.version = promises.version.max(version_before + 1);
                }
                TopicChange::Configure { .. } => {
                    let mut promises = self.promises.lock();
                    promises.version = promises.version.max(version_before + 1);
                }
                _ => _ = up.life.survives(check_no_partition_is_missing(&up, &topic)).await,
            }
        }
    }

    /// Writes and commits as a Kafka client does, to what the broker itself takes for the topic.
    pub async fn use_the_topic(self: Arc<Self>, mut random: fastrand::Rng) {
        while self.clients.is_running() {
            let up = self.clients.pick_broker(&mut random, 400).await;
            let catalog = up.joined.node.engine.catalog_log();
            let Ok(topic) = catalog.read().topic(TOPIC).cloned() else { continue };
            let is_here =
                |partition: &PartitionId| up.joined.node.lead(up.joined.node.log_of(*partition)).is_ok();
            let Some(partition) = topic.shards().map(|partition| partition.id).find(is_here) else {
                continue;
            };
            let group = random.bool().then(|| GROUPS[random.usize(..GROUPS.len())]);

            let is_excused = Instant::now() < *self.excused_until.lock();
            let promises = self.promises.lock().clone();
            let Some(Ok(version)) = up.life.survives(write_or_commit(&up, partition, group)).await else {
                continue;
            };
            if !is_excused {
                let broker = up.joined.node.id();
                assert!(
                    !promises.deleted.contains(&partition),
                    "broker {broker} acknowledged into a deleted topic"
                );
                assert!(version >= promises.version, "broker {broker} acknowledged by old rules");
            }
        }
    }
}

/// Gives the version of the catalog by which the broker took it.
async fn write_or_commit(up: &Up, partition: PartitionId, group: Option<&str>) -> Result<u64> {
    let local = &up.joined.local;
    let durable = match group {
        Some(group) => local.commit_group(group, vec![(partition, Some(Commit::at(Offset(0))))]).await?,
        None => {
            let appended = local.append(&[plain(partition)]).await;
            appended.places[0].clone()?;
            appended.durable
        }
    };
    let version = up.joined.node.engine.catalog_log().version();
    durable.await.map(|()| version)
}

async fn check_no_partition_is_missing(up: &Up, topic: &Topic) {
    for partition in topic.shards() {
        let is_unknown =
            up.describe_shard(partition.id).await.is_err_and(|it| it.kind() == ErrorKind::UnknownShard);
        // A deletion that had failed may have landed since.
        let exists = up.joined.node.engine.catalog_log().read().topic_of(partition.id).is_ok();
        assert!(!(is_unknown && exists), "partition {} is missing from a new topic", partition.partition);
    }
}
