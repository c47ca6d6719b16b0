//! Starting and ending the brokers of one cluster.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::batch::{BatchBuilder, Codec, Sequence};
use tierlog_core::{
    Append, Bounds, Durability, Format, LogId, NewShards, NodeId, Offset, PartitionId, ProducerId, Record,
    Result, StorageAdapter, TopicChange, TopicSettings,
};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::faulty_disk::Disk;
use tierlog_engine::simulation::life::Life;
use tierlog_engine::simulation::rig::{EVERYTHING, Process, Rig, numbered, unlock};
use tierlog_server::cluster::{AdminCommand, Broker, LogStatus};
use tierlog_server::{GroupDirectory, LiveGroup};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::faulty_etcd::{EtcdLink, FaultyEtcd};
use super::faulty_network::{Endpoint, FaultyNetwork, Listener};
use crate::joined::read_cluster_id;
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
pub struct TestBroker {
    pub joined: Joined,
    pub life: Arc<Life>,
}

pub type StartedBrokers = Arc<Mutex<BTreeMap<i32, Arc<TestBroker>>>>;

/// A broker's process, which may still be starting.
pub struct Running {
    pub process: Arc<Process>,
    pub etcd: Arc<EtcdLink>,
    starting: Option<JoinHandle<Result<()>>>,
}

pub struct World {
    pub rig: Rig,
    pub etcd: FaultyEtcd,
    pub network: Arc<FaultyNetwork>,
    pub options: Options,
    pub disks: BTreeMap<i32, Arc<Disk>>,
    pub running: BTreeMap<i32, Running>,
    pub brokers: StartedBrokers,
}

impl World {
    pub fn new(seed: u64, followers: usize) -> Self {
        if std::env::var_os("TIERLOG_TRACE").is_some() {
            let began = Instant::now();
            let clock: fn(&mut tracing_subscriber::fmt::format::Writer<'_>) -> std::fmt::Result =
                |out| write!(out, "{:.3?}", BEGAN.with(|began| began.get().unwrap().elapsed()));
            BEGAN.set(Some(began));
            let _ = tracing_subscriber::fmt().with_timer(clock).with_target(false).try_init();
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
        Self {
            rig,
            etcd: FaultyEtcd::start(),
            network: Arc::default(),
            options,
            disks: BTreeMap::new(),
            running: BTreeMap::new(),
            brokers: StartedBrokers::default(),
        }
    }

    /// Brokers 1, 2 and 3, which lead logs 0, 1 and 2.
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
        let etcd = EtcdLink::new(&self.etcd, self.rig.random.fork());
        let broker = Broker {
            node_id: NodeId(id),
            newest_format: self.options.broker.newest_format,
            address: address.to_string(),
            http: address.to_string(),
            ..Broker::default()
        };
        let options = Options { broker, ..self.options.clone() };
        let network = self.network.clone();
        let brokers = self.brokers.clone();
        let own = process.clone();
        let link = etcd.clone();
        let life = process.life.clone();
        let host = process.host.clone();
        let start = async move {
            let problems = own.options.problems.clone();
            let engine = own.join(read_cluster_id(&*link, &problems).await?).await?;
            let endpoint = Arc::new(Endpoint { network: network.clone(), address });
            let joined = Joined::new(options, engine, link, endpoint, Arc::new(NoMembers), problems);
            let listener =
                Listener { server: Arc::downgrade(&joined.server), engine: Arc::downgrade(&joined.engine) };
            network.listening.lock().insert(address, listener);
            joined.start().await?;
            brokers.lock().insert(address, Arc::new(TestBroker { joined, life: own.life.clone() }));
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
        let engine = self.network.listening.lock().remove(&id).and_then(|listener| listener.engine.upgrade());
        process.life.end();
        process.host.stop();
        if let Some(starting) = starting {
            starting.abort();
            drop(starting.await);
        }
        process.host.stopped().await;
        self.brokers.lock().remove(&id);
        if let Some(engine) = engine {
            unlock(&engine);
        }
    }

    pub async fn stop(&mut self, id: i32) -> Result<()> {
        let broker = self.broker(id);
        let close = async {
            broker.joined.hand_over().await;
            broker.close().await
        };
        let closed = broker.life.survives(close).await.unwrap_or(Ok(()));
        self.kill(id).await;
        closed
    }

    pub async fn wipe(&mut self, id: i32) {
        self.kill(id).await;
        self.disks.insert(id, Disk::new());
        sleep(Duration::from_millis(5)).await;
    }

    pub fn broker(&self, id: i32) -> Arc<TestBroker> {
        self.brokers.lock()[&id].clone()
    }

    pub fn any(&self) -> Arc<TestBroker> {
        self.brokers.lock().values().next().unwrap().clone()
    }

    pub fn set_bucket(&self, weather: Weather) {
        self.running.values().for_each(|running| running.process.link.set(weather));
    }

    pub fn set_etcd(&self, weather: Weather) {
        self.running.values().for_each(|running| *running.etcd.weather.lock() = weather);
    }

    /// Ends every cut.
    pub fn mend(&self) {
        self.network.mend();
        self.set_bucket(Weather::Calm);
        self.set_etcd(Weather::Calm);
    }

    pub fn log(&self, log: usize) -> LogStatus {
        self.any().joined.cluster.status().logs.remove(log)
    }

    pub async fn command(&self, command: AdminCommand) -> Result<Vec<String>> {
        self.any().joined.cluster.execute(command).await
    }

    /// Orders a failover of each log for which the cluster can find no leader by itself.
    pub async fn force_failovers(&self) {
        for log in self.any().joined.cluster.status().logs {
            if log.waiting.is_some_and(|reason| reason.starts_with("no broker")) {
                // If this fails, the caller orders it again.
                let _ = self.command(AdminCommand::Takeover(log.log)).await;
            }
        }
    }

    /// Whether every broker finds each log served, by its preferred leader if that runs, with a full ISR.
    pub fn is_settled(&self) -> bool {
        let brokers = self.brokers.lock();
        let is_settled = |log: &LogStatus| {
            let preferred_is_down = log.home.is_some_and(|NodeId(id)| !brokers.contains_key(&id));
            let has_right_leader = log.owner == log.home || preferred_is_down;
            log.serving
                && has_right_leader
                && log.followers.iter().all(|follower| log.in_sync.contains(follower))
        };
        let sees_all = |broker: &Arc<TestBroker>| {
            let status = broker.joined.cluster.status();
            status.brokers.len() == brokers.len() && status.logs.iter().all(is_settled)
        };
        brokers.len() == self.running.len() && brokers.values().all(sees_all)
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
        let brokers = self.brokers.lock().clone();
        for (id, broker) in brokers {
            println!("broker {id}: {:#?}", broker.status().await.problems);
        }
        panic!("{what} waits in vain: {:#?}", self.etcd.with(|state| state.keys.clone()));
    }
}

thread_local! {
    static BEGAN: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
}

impl TestBroker {
    pub fn log_of(&self, partition: PartitionId) -> LogId {
        self.joined.engine.catalog_log().placement().assignment(partition).log
    }
}

impl Deref for TestBroker {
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
impl TestBroker {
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
