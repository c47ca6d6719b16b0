//! Starting and killing brokers on one bucket, and shorthands for what tests ask of them.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tierlog_core::{
    ErrorKind, NewShards, Offset, PartitionId, Problems, ReadLimit, Record, Result, StorageAdapter,
    StoredRecord, Tiers, Token, TopicChange, TopicSettings,
};
use tierlog_runtime::Host;
use tokio::time::Instant;

use super::copies::Copies;
use super::faulty_bucket::Link;
use super::faulty_disk::Disk;
use super::life::Life;
use crate::audit::{assess_on, repair_on, verify_on};
use crate::{Engine, Options, ReaderMode, Report};

pub const EVERYTHING: ReadLimit = ReadLimit { max_records: usize::MAX, max_bytes: usize::MAX };

/// Lets the paused clock run on.
pub async fn rest(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// Makes a read again for as long as the bucket's faults fail it.
pub async fn patiently<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> T {
    loop {
        match read().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => rest(1).await,
            outcome => return outcome.unwrap(),
        }
    }
}

/// Runs a test for each seed, on every core. `TIERLOG_SEEDS=from..until` replaces the usual ones.
/// No more seeds are started once five have failed.
pub fn each_seed(usual: Range<u64>, test: impl AsyncFn(u64) + Sync) {
    let seeds = std::env::var("TIERLOG_SEEDS").map_or(usual, |text| {
        let (from, until) = text.split_once("..").expect("TIERLOG_SEEDS is from..until");
        from.parse().unwrap()..until.parse().unwrap()
    });
    let next = AtomicU64::new(seeds.start);
    let failed = Mutex::new(Vec::new());
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && failed.lock().len() < 5
        {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap();
            let run = || {
                runtime.block_on(async {
                    tokio::time::timeout(Duration::from_hours(24), test(seed)).await.unwrap()
                })
            };
            let thread = std::thread::Builder::new().name(format!("seed {seed}"));
            if std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().is_err()) {
                failed.lock().push(seed);
            }
        }
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    assert_eq!(*failed.lock(), [0; 0], "these seeds failed");
}

/// A bucket, and the settings for the brokers that start on it.
pub struct Rig {
    pub objects: Arc<InMemory>,
    pub options: Options,
    pub random: fastrand::Rng,
    /// The moment from which the brokers' wall clocks count.
    pub began: Instant,
    pub(super) copies: Arc<Mutex<Copies>>,
}

/// A process that is about to open the log.
pub struct Process {
    pub life: Arc<Life>,
    pub link: Link,
    pub disk: Arc<Disk>,
    pub options: Options,
    pub host: Host,
}

/// A running engine, with the means to inject faults into it.
pub struct Broker {
    pub engine: Engine,
    pub process: Process,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let mut options = Options { segment_size: 1 << 20, ..Options::default() };
        options.bucket.store_is_remote = true;
        Self {
            objects: Arc::default(),
            options,
            random: fastrand::Rng::with_seed(seed),
            began: Instant::now(),
            copies: Arc::default(),
        }
    }

    /// The same settings and clock, on another bucket.
    pub fn on(&mut self, objects: InMemory) -> Self {
        Self {
            objects: objects.into(),
            options: self.options.clone(),
            random: self.random.fork(),
            began: self.began,
            copies: Arc::default(),
        }
    }

    pub fn process(&mut self, disk: &Arc<Disk>) -> Process {
        let life = Arc::<Life>::default();
        disk.state.lock().life = life.clone();
        let link = Link::new(&self.objects, &life, self.random.u64(..));
        let copies = self.copies.clone();
        *link.watcher.lock() = Some(Box::new(move |objects| copies.lock().note_change(objects)));
        let mut options =
            Options { data_dir: disk.path().into(), problems: Problems::default(), ..self.options.clone() };
        options.bucket.store = Some(Arc::new(link.clone()));
        Process {
            life,
            link,
            disk: disk.clone(),
            options,
            host: Host::simulated(self.random.u64(..), self.began),
        }
    }

    pub async fn start(&mut self, disk: &Arc<Disk>) -> Result<Broker> {
        let process = self.process(disk);
        match process.open().await {
            Ok(engine) => Ok(Broker { engine, process }),
            Err(error) => {
                process.kill().await;
                Err(error)
            }
        }
    }

    /// Starts a broker on a new disk.
    pub async fn start_empty(&mut self) -> Broker {
        self.start(&Disk::new()).await.unwrap()
    }

    /// Starts a read-only broker.
    pub async fn read(&mut self, mode: ReaderMode) -> Result<Broker> {
        let process = self.process(&Disk::new());
        let engine = Engine::read_on(process.options.clone(), mode, process.host.clone()).await?;
        Ok(Broker { engine, process })
    }

    pub async fn verify(&mut self) -> Result<Report> {
        let Process { options, host, .. } = self.process(&Disk::new());
        verify_on(options, host, Arc::new(|_, _| ())).await
    }

    pub async fn assess(&mut self, disk: &Arc<Disk>) -> Result<Report> {
        let Process { options, host, .. } = self.process(disk);
        assess_on(options, host, Arc::new(|_, _| ())).await
    }

    pub async fn repair(&mut self, disk: &Arc<Disk>) -> Result<Report> {
        let process = self.process(disk);
        let report = repair_on(process.options.clone(), process.host.clone(), Arc::new(|_, _| ())).await;
        process.kill().await;
        report
    }

    /// The keys with this prefix, in order.
    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        let keys: Vec<_> =
            self.objects.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap();
        keys.into_iter().filter(|key| key.starts_with(prefix)).collect()
    }

    /// The keys of the stops, in order.
    pub async fn stops(&self) -> Vec<String> {
        let mut stops = Vec::new();
        for key in self.keys("tail/").await {
            if self.get(&key).await.starts_with(b"TIERLOG\0STOP") {
                stops.push(key);
            }
        }
        stops
    }

    /// The keys of the tail chunks, in order.
    pub async fn chunks(&self) -> Vec<String> {
        let stops = self.stops().await;
        self.keys("tail/").await.into_iter().filter(|key| !stops.contains(key)).collect()
    }

    pub async fn get(&self, key: &str) -> Vec<u8> {
        self.objects.get(&key.into()).await.unwrap().bytes().await.unwrap().into()
    }

    pub async fn put(&self, key: &str, bytes: Vec<u8>) {
        self.objects.put(&key.into(), bytes.into()).await.unwrap();
    }

    pub async fn remove(&self, key: &str) {
        self.objects.delete(&key.into()).await.unwrap();
    }
}

impl Process {
    pub async fn open(&self) -> Result<Engine> {
        Engine::open_on(self.options.clone(), self.host.clone(), Some(self.disk.clone())).await
    }

    pub async fn join(&self, cluster: Option<Token>) -> Result<Engine> {
        Engine::join_on(self.options.clone(), cluster, self.host.clone(), Some(self.disk.clone())).await
    }

    pub async fn kill(self) -> Arc<Disk> {
        self.life.end();
        self.host.stop();
        self.host.stopped().await;
        self.disk
    }
}

/// Lets another process have the disk of one that was killed.
pub fn unlock(engine: &Engine) {
    engine.shared().unlock();
}

impl Deref for Broker {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Broker {
    pub async fn kill(self) -> Arc<Disk> {
        let disk = self.process.kill().await;
        unlock(&self.engine);
        disk
    }

    /// Makes a topic of one partition, unless it is there.
    pub async fn create(&self, topic: &str, settings: &[(&str, &str)]) -> Result<PartitionId> {
        if let Ok(topic) = self.topic(topic).await {
            return Ok(topic.shard(0)?.id);
        }
        let settings = TopicSettings::parse(settings.iter().copied())?;
        let create = TopicChange::Create { topic: topic.into(), shards: NewShards::UpTo(1), settings };
        match self.change_topic(create).await {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(self.topic(topic).await?.shard(0)?.id),
        }
    }

    /// Changes one setting of a topic.
    pub async fn set(&self, topic: &str, name: &str, value: &str) {
        let values = vec![(name.into(), Some(value.into()))];
        let change = TopicChange::Configure { topic: topic.into(), values, reset_others: false };
        self.change_topic(change).await.unwrap();
    }

    /// Every record of a topic from `offset` on.
    pub async fn records(&self, topic: &str, mut offset: Offset) -> Result<Vec<StoredRecord>> {
        let mut records = Vec::new();
        loop {
            let more = self.read_by_offset(topic, "0", offset, EVERYTHING).await?;
            let Some(last) = more.last() else { return Ok(records) };
            offset = last.offset + 1;
            records.extend(more);
        }
    }

    pub async fn tiers(&self) -> Tiers {
        self.status().await.tiers.unwrap()
    }
}

/// A record whose key, value and time all follow from `number`. Its value is up to 1,000 random bytes, repeated.
pub fn numbered(number: u64, size: usize) -> Record {
    let mut random = fastrand::Rng::with_seed(number);
    let value: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(size.min(1000)).collect();
    Record::new(value.repeat(size.div_ceil(1000))).with_key(number.to_string()).at(number as i64)
}

/// For topics in which each record is [`numbered`] by its offset.
impl Broker {
    /// Appends `count` records of about `size` bytes, and creates the topic if need be.
    pub async fn fill(&self, topic: &str, count: u64, size: usize) {
        let partition = self.create(topic, &[]).await.unwrap();
        let end = self.bounds(partition).await.unwrap().end.0;
        for number in end..end + count {
            assert_eq!(self.write(topic, "0", numbered(number, size)).await, Ok(Offset(number)));
        }
    }

    /// The offsets that can be read, each checked to hold its own record.
    pub async fn offsets(&self, topic: &str) -> Vec<u64> {
        let partition = self.topic(topic).await.unwrap().shard(0).unwrap().id;
        let first = self.bounds(partition).await.unwrap().first;
        let check = |stored: StoredRecord| {
            assert!(stored.record == numbered(stored.offset.0, stored.record.value.as_ref().unwrap().len()));
            stored.offset.0
        };
        self.records(topic, first).await.unwrap().into_iter().map(check).collect()
    }

    /// Asserts that exactly these offsets can be read.
    #[track_caller]
    pub fn has(&self, topic: &str, offsets: Range<u64>) -> impl Future<Output = ()> {
        let caller = std::panic::Location::caller();
        async move { assert_eq!(self.offsets(topic).await, offsets.collect::<Vec<_>>(), "at {caller}") }
    }
}
