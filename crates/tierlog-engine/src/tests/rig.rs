//! Starting and killing brokers on one bucket.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use tierlog_bucket::Host;
use tierlog_core::*;
use tokio::time::Instant;

use super::faulty_bucket::Link;
use super::faulty_disk::Disk;
use super::life::Life;
use crate::audit::{repair_on, verify_on};
use crate::{Engine, Options, ReaderMode, Report};

pub const EVERYTHING: ReadLimit = ReadLimit { max_records: usize::MAX, max_bytes: usize::MAX };

pub async fn rest(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub struct Rig {
    pub objects: Arc<InMemory>,
    pub options: Options,
    pub random: fastrand::Rng,
    began: Instant,
}

/// A process that is about to open the log.
pub struct Process {
    pub life: Arc<Life>,
    pub link: Link,
    pub disk: Arc<Disk>,
    pub options: Options,
    pub host: Host,
}

pub struct Broker {
    pub engine: Engine,
    pub process: Process,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let options = Options { segment_size: 1 << 20, ..Options::default() };
        Self {
            objects: Arc::default(),
            options,
            random: fastrand::Rng::with_seed(seed),
            began: Instant::now(),
        }
    }

    /// The same settings and clock, on another bucket.
    pub fn on(&mut self, objects: InMemory) -> Self {
        Self {
            objects: objects.into(),
            options: self.options.clone(),
            random: self.random.fork(),
            began: self.began,
        }
    }

    pub fn process(&mut self, disk: &Arc<Disk>) -> Process {
        let life = Arc::<Life>::default();
        disk.state.lock().life = life.clone();
        let link = Link::new(&self.objects, &life, self.random.u64(..));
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

    pub async fn start_empty(&mut self) -> Broker {
        self.start(&Disk::new()).await.unwrap()
    }

    pub async fn read(&mut self, mode: ReaderMode) -> Result<Broker> {
        let process = self.process(&Disk::new());
        Ok(Broker {
            engine: Engine::read_on(process.options.clone(), mode, process.host.clone()).await?,
            process,
        })
    }

    pub async fn verify(&mut self) -> Result<Report> {
        let Process { options, host, .. } = self.process(&Disk::new());
        verify_on(options, host, Arc::new(|_, _| ())).await
    }

    pub async fn repair(&mut self, disk: &Arc<Disk>) -> Result<Report> {
        let process = self.process(disk);
        let report = repair_on(process.options.clone(), process.host.clone(), Arc::new(|_, _| ())).await;
        process.kill().await;
        report
    }

    /// The keys that start with this, in order.
    pub async fn keys(&self, start: &str) -> Vec<String> {
        let keys: Vec<_> =
            self.objects.list(None).map_ok(|object| object.location.to_string()).try_collect().await.unwrap();
        keys.into_iter().filter(|key| key.starts_with(start)).collect()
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

    pub async fn kill(self) -> Arc<Disk> {
        self.life.end();
        self.host.stop();
        self.host.stopped().await;
        self.disk
    }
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
        self.engine.log.dir.unlock();
        disk
    }

    /// Makes a topic of one partition, unless it is there.
    pub async fn create(&self, topic: &str, settings: &[(&str, &str)]) -> Result<ShardId> {
        let settings = TopicSettings::parse(settings.iter().copied())?;
        match self
            .change_topic(TopicChange::Create { topic: topic.into(), shards: NewShards::UpTo(1), settings })
            .await
        {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => Ok(self.topic(topic).await?.shard(0)?.id),
        }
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
