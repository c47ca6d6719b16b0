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
use super::world::{LEASE, TestBroker, configure, delete, plain};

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

    /// When etcd ends a lease before its time, its broker still trusts it until that time.
    pub fn excuse_a_lease(&self) {
        *self.excused_until.lock() = Instant::now() + LEASE;
    }

    pub fn is_excused(&self) -> bool {
        Instant::now() < *self.excused_until.lock()
    }

    pub async fn administer(self: Arc<Self>, mut random: fastrand::Rng) {
        while self.clients.is_running() {
            let broker = self.clients.pick_broker(&mut random, 2000).await;
            let catalog = broker.joined.engine.catalog_log();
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
            let Some(Ok(topic)) = broker.life.survives(broker.change_topic(change.clone())).await else {
                continue;
            };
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
                _ => {
                    broker.life.survives(check_no_partition_is_missing(&broker, &topic)).await;
                }
            }
        }
    }

    /// Writes and commits as a Kafka client does, to what the broker itself takes for the topic.
    pub async fn use_the_topic(self: Arc<Self>, mut random: fastrand::Rng) {
        while self.clients.is_running() {
            let broker = self.clients.pick_broker(&mut random, 400).await;
            let catalog = broker.joined.engine.catalog_log();
            let Ok(topic) = catalog.read().topic(TOPIC).cloned() else { continue };
            let is_here = |partition: &PartitionId| broker.joined.state.leads(broker.log_of(*partition));
            let Some(partition) = topic.shards().map(|partition| partition.id).find(is_here) else {
                continue;
            };
            let group = random.bool().then(|| GROUPS[random.usize(..GROUPS.len())]);

            let is_excused = self.is_excused();
            let promises = self.promises.lock().clone();
            let Some(Ok(version)) = broker.life.survives(write_or_commit(&broker, partition, group)).await
            else {
                continue;
            };
            if !is_excused {
                let id = broker.joined.state.broker_id();
                assert!(
                    !promises.deleted.contains(&partition),
                    "broker {id} acknowledged into a deleted topic"
                );
                assert!(version >= promises.version, "broker {id} acknowledged by old rules");
            }
        }
    }
}

/// Gives the version of the catalog by which the broker took it.
async fn write_or_commit(broker: &TestBroker, partition: PartitionId, group: Option<&str>) -> Result<u64> {
    let local = &broker.joined.local;
    let durable = match group {
        Some(group) => local.commit_group(group, vec![(partition, Some(Commit::at(Offset(0))))]).await?,
        None => {
            let appended = local.append(&[plain(partition)]).await;
            appended.places[0].clone()?;
            appended.durable
        }
    };
    let version = broker.joined.engine.catalog_log().version();
    durable.await.map(|()| version)
}

async fn check_no_partition_is_missing(broker: &TestBroker, topic: &Topic) {
    for partition in topic.shards() {
        let is_unknown = broker
            .describe_shard(partition.id)
            .await
            .is_err_and(|error| error.kind() == ErrorKind::UnknownShard);
        // A deletion that had failed may have landed since.
        let exists = broker.joined.engine.catalog_log().read().topic_of(partition.id).is_ok();
        assert!(!(is_unknown && exists), "partition {} is missing from a new topic", partition.partition);
    }
}
