//! Starting and ending the brokers of one cluster.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::batch::{BatchBuilder, Codec, Sequence};
use tierlog_core::{
    Append, Bounds, Durability, Format, NewShards, NodeId, Offset, PartitionId, ProducerId, Record, Result,
    StorageAdapter, TopicChange, TopicSettings,
};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::faulty_disk::Disk;
use tierlog_engine::simulation::life::Life;
use tierlog_engine::simulation::rig::{EVERYTHING, Process, Rig, numbered, unlock};
use tierlog_server::cluster::{Broker, LogStatus, Order};
use tierlog_server::{GroupDirectory, LiveGroup};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::faulty_etcd::{Etcd, Link};
use super::faulty_network::{Port, Wires};
use crate::joined::cluster_in;
use crate::{Joined, Options};

pub const LEASE: Duration = Duration::from_secs(3);

#[derive(Debug)]
struct NoMembers;

impl GroupDirectory for NoMembers {
    fn active_groups(&self) -> Vec<String> {
        Vec::new()
    }

    fn describe(&self, _: &str) -> Option<LiveGroup> {
        None
    }
}

/// A broker that has started. It derefs to the storage that reaches every partition.
pub struct Up {
    pub joined: Joined,
    pub life: Arc<Life>,
}

pub type Ups = Arc<Mutex<BTreeMap<i32, Arc<Up>>>>;

pub struct Running {
    pub process: Arc<Process>,
    pub etcd: Arc<Link>,
    starting: Option<JoinHandle<Result<()>>>,
}

pub struct World {
    pub rig: Rig,
    pub etcd: Etcd,
    pub wires: Arc<Wires>,
    pub options: Options,
    pub disks: BTreeMap<i32, Arc<Disk>>,
    pub running: BTreeMap<i32, Running>,
    pub ups: Ups,
}

impl World {
    pub fn new(seed: u64, followers: usize) -> Self {
        if std::env::var_os("TIERLOG_TRACE").is_some() {
            let began = Instant::now();
            let clock: fn(&mut tracing_subscriber::fmt::format::Writer<'_>) -> std::fmt::Result =
                |out| write!(out, "{:.3?}", BEGAN.with(|began| began.get().unwrap().elapsed()));
            BEGAN.set(Some(began));
            _ = tracing_subscriber::fmt().with_timer(clock).with_target(false).try_init();
        }
        let mut rig = Rig::new(seed);
        rig.options.durability = Durability::Replica;
        let takeover_after = Duration::from_secs(60);
        let options = Options {
            broker: Broker { newest_format: Format::NEWEST, ..Broker::default() },
            followers,
            takeover_after,
            lease: LEASE,
            secret: "a secret".into(),
        };
        let (wires, disks, running, ups) = Default::default();
        Self { rig, etcd: Etcd::start(), wires, options, disks, running, ups }
    }

    /// Brokers 1, 2 and 3, of which each has the log before its number.
    pub async fn of_three(followers: usize) -> Self {
        let mut world = Self::new(0, followers);
        for id in 1..=3 {
            world.start(id).await.unwrap();
        }
        world.settle().await;
        world
    }

    /// Begins to start the broker at this address.
    pub fn launch(&mut self, address: i32, id: i32) {
        let disk = self.disks.entry(address).or_insert_with(Disk::new).clone();
        let process = Arc::new(self.rig.process(&disk));
        let etcd = Link::new(&self.etcd, self.rig.random.fork());
        let broker = Broker {
            node_id: NodeId(id),
            newest_format: self.options.broker.newest_format,
            address: address.to_string(),
            http: address.to_string(),
            ..Broker::default()
        };
        let options = Options { broker, ..self.options.clone() };
        let wires = self.wires.clone();
        let ups = self.ups.clone();
        let own = process.clone();
        let registry = etcd.clone();
        let life = process.life.clone();
        let host = process.host.clone();
        let start = async move {
            let problems = own.options.problems.clone();
            let engine = own.join(cluster_in(registry.clone(), &problems).await?).await?;
            let network = Arc::new(Port(wires.clone(), address));
            let joined = Joined::new(options, engine, (registry, network), Arc::new(NoMembers), problems);
            wires.listening.lock().insert(address, Arc::downgrade(&joined.node));
            joined.start().await?;
            ups.lock().insert(address, Arc::new(Up { joined, life: own.life.clone() }));
            Ok(())
        };
        let starting = Some(tokio::spawn(start));
        tokio::spawn(async move {
            life.survives(std::future::pending::<()>()).await;
            host.stop();
        });
        self.running.insert(address, Running { process, etcd, starting });
    }

    pub async fn started(&mut self, address: i32) -> Result<()> {
        match self.running.get_mut(&address).unwrap().starting.take() {
            Some(starting) => starting.await.unwrap(),
            None => Ok(()),
        }
    }

    pub async fn start(&mut self, id: i32) -> Result<()> {
        self.launch(id, id);
        self.started(id).await
    }

    pub async fn kill(&mut self, id: i32) {
        let Some(Running { process, starting, .. }) = self.running.remove(&id) else { return };
        let node = self.wires.listening.lock().remove(&id).and_then(|node| node.upgrade());
        process.life.end();
        process.host.stop();
        if let Some(starting) = starting {
            starting.abort();
            drop(starting.await);
        }
        process.host.stopped().await;
        self.ups.lock().remove(&id);
        node.iter().for_each(|node| unlock(&node.engine));
    }

    pub async fn stop(&mut self, id: i32) -> Result<()> {
        let up = self.up(id);
        let close = async {
            up.joined.hand_over().await;
            up.close().await
        };
        let closed = up.life.survives(close).await.unwrap_or(Ok(()));
        self.kill(id).await;
        closed
    }

    pub async fn wipe(&mut self, id: i32) {
        self.kill(id).await;
        self.disks.insert(id, Disk::new());
        sleep(Duration::from_millis(5)).await;
    }

    pub fn up(&self, id: i32) -> Arc<Up> {
        self.ups.lock()[&id].clone()
    }

    pub fn any(&self) -> Arc<Up> {
        self.ups.lock().values().next().unwrap().clone()
    }

    pub fn set_bucket(&self, weather: Weather) {
        self.running.values().for_each(|running| running.process.link.set(weather));
    }

    pub fn set_etcd(&self, weather: Weather) {
        self.running.values().for_each(|running| *running.etcd.weather.lock() = weather);
    }

    /// Ends every cut.
    pub fn mend(&self) {
        self.wires.mend();
        self.set_bucket(Weather::Calm);
        self.set_etcd(Weather::Calm);
    }

    pub fn log(&self, log: usize) -> LogStatus {
        self.any().joined.cluster.status().logs.remove(log)
    }

    pub async fn order(&self, order: Order) -> Result<Vec<String>> {
        self.any().joined.cluster.carry_out(order).await
    }

    /// Whether every broker finds each log served, at home if that runs, with all its followers in sync.
    pub fn is_settled(&self) -> bool {
        let ups = self.ups.lock();
        let is_settled = |log: &LogStatus| {
            let is_home = log.owner == log.home || log.home.is_some_and(|home| !ups.contains_key(&home.0));
            log.serving && is_home && log.followers.iter().all(|follower| log.in_sync.contains(follower))
        };
        let sees_all = |up: &Arc<Up>| {
            let status = up.joined.cluster.status();
            status.brokers.len() == ups.len() && status.logs.iter().all(is_settled)
        };
        ups.len() == self.running.len() && ups.values().all(sees_all)
    }

    pub async fn settle(&self) {
        sleep(Duration::from_millis(100)).await;
        self.until(|| self.is_settled()).await;
    }

    #[track_caller]
    pub fn until(&self, holds: impl Fn() -> bool) -> impl Future<Output = ()> {
        let caller = std::panic::Location::caller();
        let began = Instant::now();
        async move {
            while !holds() {
                if began.elapsed() > Duration::from_mins(3) {
                    self.give_up(caller).await;
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
    }

    pub async fn give_up(&self, what: impl std::fmt::Display) {
        let ups = self.ups.lock().clone();
        for (id, up) in ups {
            println!("broker {id}: {:#?}", up.status().await.problems);
        }
        panic!("{what} waits in vain: {:#?}", self.etcd.with(|state| state.keys.clone()));
    }
}

thread_local! {
    static BEGAN: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
}

impl Deref for Up {
    type Target = dyn StorageAdapter;

    fn deref(&self) -> &Self::Target {
        &*self.joined.anywhere
    }
}

/// One record from an idempotent producer.
pub fn sent(partition: PartitionId, producer: i64, first: i32, record: &Record) -> Append {
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(record, usize::MAX));
    let sequence = Sequence { producer: ProducerId(producer), epoch: 0, first };
    Append { shard: partition, batch: builder.finish_with(Codec::None, Some(sequence)).unwrap() }
}

/// One record from a producer that is not idempotent.
pub fn plain(partition: PartitionId) -> Append {
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(&Record::new("plain"), usize::MAX));
    Append { shard: partition, batch: builder.finish_with(Codec::None, None).unwrap() }
}

pub fn configure(topic: &str, setting: &str, value: &str) -> TopicChange {
    let values = vec![(setting.to_owned(), Some(value.to_owned()))];
    TopicChange::Configure { topic: topic.into(), values, reset_others: false }
}

pub fn delete(topic: &str) -> TopicChange {
    TopicChange::Delete { topic: topic.into() }
}

/// For topics in which each record is [`numbered`] by its offset.
impl Up {
    pub async fn create(&self, topic: &str, partitions: u32, settings: &[(&str, &str)]) -> Vec<PartitionId> {
        let partitions = NewShards::UpTo(partitions);
        let settings = TopicSettings::parse(settings.iter().copied()).unwrap();
        let topic = self
            .change_topic(TopicChange::Create { topic: topic.into(), shards: partitions, settings })
            .await
            .unwrap();
        topic.shards().map(|partition| partition.id).collect()
    }

    pub async fn fill(&self, topic: &str, offsets: std::ops::Range<u64>) {
        for number in offsets {
            assert_eq!(self.write(topic, "0", numbered(number, 100)).await, Ok(Offset(number)));
        }
    }
}

/// The offsets of a topic's first partition, each checked to hold its own record.
pub async fn offsets(storage: &dyn StorageAdapter, topic: &str) -> std::ops::Range<u64> {
    let Bounds { first, end, .. } =
        storage.bounds(storage.topic(topic).await.unwrap().shard(0).unwrap().id).await.unwrap();
    let mut next = first;
    while next < end {
        for stored in storage.read_by_offset(topic, "0", next, EVERYTHING).await.unwrap() {
            assert!(stored.offset == next && stored.record == numbered(next.0, 100), "at {next}");
            next = next + 1;
        }
    }
    first.0..end.0
}
