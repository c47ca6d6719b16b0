//! The tiered engine, with faults to order and counts of its calls.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tierlog_core::batch::TimeRange;
use tierlog_core::parts::EpochHistory;
use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Error, ErrorKind, Fetched, Info, Offset, PartitionId, ProducerId,
    Result, ShardDetails, Status, StorageAdapter, Topic, TopicChange, TopicId, Want, async_trait, err,
};
use tierlog_storage::{Config, StorageType};
use tokio::sync::{oneshot, watch};

/// Every kind of error that says nothing about the request.
pub const STORAGE_FAULTS: [ErrorKind; 7] = [
    ErrorKind::Unavailable,
    ErrorKind::Full,
    ErrorKind::Closed,
    ErrorKind::Fenced,
    ErrorKind::SyncFailed,
    ErrorKind::Damaged,
    ErrorKind::Config,
];

pub struct Faulty {
    inner: Arc<dyn StorageAdapter>,
    directory: Arc<TempDir>,
    pub info: Info,
    /// Stands in for every partition's history, unless it is empty.
    pub epochs: EpochHistory,
    pub faults: Mutex<Faults>,
    /// The outcome of every write's wait, which `None` holds up.
    pub durable: watch::Sender<Option<Result<()>>>,
    /// Cloned by each wait for records.
    waits: Arc<()>,
}

#[derive(Default)]
pub struct Faults {
    /// One for each of the next appends.
    pub appends: VecDeque<ErrorKind>,
    pub reads: Option<ErrorKind>,
    /// A partition that gives no records.
    pub cold: Option<PartitionId>,
    /// The next commit is written only once this is sent to.
    pub slow_commit: Option<oneshot::Receiver<()>>,
    pub append_calls: usize,
    pub fetch_calls: usize,
}

/// What becomes of a broker between two starts.
#[derive(Clone, Copy, Debug)]
pub enum Restart {
    Stopped,
    /// Stopped, and its disk thrown away.
    Replaced,
}

impl Faulty {
    pub async fn new() -> Self {
        Self::open_in(Arc::new(TempDir::new().unwrap())).await
    }

    async fn open_in(directory: Arc<TempDir>) -> Self {
        let mut config = Config::new(StorageType::Tiered);
        config.tiered.data_dir = directory.path().join("disk");
        config.tiered.bucket.url = directory.path().join("bucket").display().to_string();
        config.tiered.segment_size = 40 << 20;
        Self::around(tierlog_storage::open(config).await.unwrap(), directory)
    }

    /// A new engine on the same bucket.
    pub async fn after(self: Arc<Self>, restart: Restart) -> Self {
        let disk = self.directory.path().join("disk");
        self.inner.close().await.unwrap();
        if matches!(restart, Restart::Replaced) {
            std::fs::remove_dir_all(disk).unwrap();
        }
        Self::open_in(self.directory.clone()).await
    }

    fn around(inner: Arc<dyn StorageAdapter>, directory: Arc<TempDir>) -> Self {
        let info = inner.info().clone();
        let durable = watch::Sender::new(Some(Ok(())));
        Self {
            inner,
            directory,
            info,
            epochs: EpochHistory::default(),
            faults: Mutex::default(),
            durable,
            waits: Arc::default(),
        }
    }

    /// The engine itself, which also has transactions, stored groups and fetch sessions.
    pub fn engine(&self) -> Arc<dyn StorageAdapter> {
        self.inner.clone()
    }

    /// The same records and commits, with no faults.
    pub fn reopened(&self) -> Self {
        Self::around(self.inner.clone(), self.directory.clone())
    }

    pub fn waits(&self) -> usize {
        Arc::strong_count(&self.waits) - 1
    }

    fn ack(&self) -> Ack {
        let mut durable = self.durable.subscribe();
        if *durable.borrow() == Some(Ok(())) {
            return Ack::done();
        }
        Ack::after(async move { durable.wait_for(Option::is_some).await.unwrap().clone().unwrap() })
    }

    fn readable(&self) -> Result<()> {
        self.faults.lock().reads.map_or(Ok(()), |kind| Err(Error::new(kind, "injected")))
    }

    fn writable(&self) -> Result<()> {
        if self.info.read_only { Err(err!(Unsupported, "this broker is read-only")) } else { Ok(()) }
    }

    fn in_epoch(&self, bounds: Bounds) -> Bounds {
        Bounds { epoch: self.info.epoch, ..bounds }
    }
}

#[async_trait]
impl StorageAdapter for Faulty {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        self.inner.status().await
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.inner.topics().await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.inner.topic(name).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.inner.topic_by_id(id).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.writable()?;
        self.inner.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.inner.check_change(change).await
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.inner.new_producer_id().await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let fault = {
            let mut faults = self.faults.lock();
            faults.append_calls += 1;
            faults.appends.pop_front().map(|kind| Error::new(kind, "injected"))
        };
        match fault.or(self.writable().err()) {
            Some(error) => Appended { places: vec![Err(error); batches.len()], durable: Ack::done() },
            None => Appended { places: self.inner.append(batches).await.places, durable: self.ack() },
        }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let results = self.inner.fetch(wants, max_bytes).await;
        self.faults.lock().fetch_calls += 1;
        let alter = |(want, result): (&Want, Result<Fetched>)| {
            let Fetched { mut batches, bounds } = self.readable().and(result)?;
            batches.retain(|_| self.faults.lock().cold != Some(want.shard));
            Ok(Fetched { batches, bounds: self.in_epoch(bounds) })
        };
        wants.iter().zip(results).map(alter).collect()
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        let _guard = self.waits.clone();
        self.inner.wait_for_records(wants).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.readable()?;
        Ok(self.in_epoch(self.inner.bounds(partition).await?))
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        let mut details = self.inner.describe_shard(partition).await?;
        details.bounds = self.in_epoch(details.bounds);
        if self.epochs != EpochHistory::default() {
            details.epochs = self.epochs.clone();
        }
        Ok(details)
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        self.inner.trim(partition, before).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.inner.groups().await
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        self.readable()?;
        self.inner.group_commits(group).await
    }

    async fn commit_group(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        let held = self.faults.lock().slow_commit.take();
        if let Some(released) = held {
            released.await.unwrap();
        }
        self.inner.commit_group(group, commits).await.map(|_| self.ack())
    }

    async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.inner.find_time(partition, from, times).await
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        self.inner.offload(evict).await
    }

    async fn stopped(&self) -> Error {
        self.inner.stopped().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}
