//! A log in the tables of a database. This is all that `mysql` and `rocksdb` share; each has only its own layout of
//! the tables.
//!
//! The database is the only source of truth. Invariants:
//!
//! - Every write is one transaction, under a lock that all processes on the database share. An offset is read and
//!   handed out under that lock, so none is handed out twice.
//! - Every call first reads the database's counters, so it sees every write that any process has acknowledged.
//! - A batch, its postings and its producer's sequence are written together.
//! - A trim only moves the first offset. What lies before is deleted later, in steps.

mod append;
mod background;
mod catalog;
mod change;
mod commits;
pub(crate) mod database;
mod read;
mod store;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::{Catalog, Stamp};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Candidates, Commit, Error, Fetched, Info, Offset, PartitionId, ProducerId,
    Result, ShardDetails, Status, StorageAdapter, Token, Topic, TopicChange, TopicId, Want, async_trait,
    closed, err,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use self::database::{Database, DatabaseInfo};
use self::store::Store;
use crate::Config;

/// The one posting of a batch whose topic indexes no keys. Every lookup reads such batches.
const UNINDEXED: Term = Term(0);
/// The batches in a zone. A lookup by time reads zones until one overlaps, and then that zone's entries.
const ZONE_BATCHES: usize = 256;

pub(crate) struct TableAdapter {
    store: Arc<Store>,
    appends: mpsc::Sender<append::Job>,
    tasks: TaskTracker,
}

impl TableAdapter {
    pub(crate) async fn open(
        database: impl Database,
        database_info: DatabaseInfo,
        config: &Config,
    ) -> Result<Self> {
        let mut info = Info::default();
        info.storage_type = config.storage_type.name();
        info.cluster_id = database_info.cluster_id;
        info.epoch = database_info.epoch;
        info.durability = config.tiered.durability;
        info.retention = config.tiered.retention;
        let store = Arc::new(Store {
            info,
            database_info,
            skips: Default::default(),
            database: Box::new(database),
            cached: Default::default(),
            waiters: Default::default(),
            problems: config.tiered.problems.clone(),
            closed: Default::default(),
            is_down: Default::default(),
            foreign_writes: Default::default(),
            seen_transactions: Default::default(),
            write_lock: Default::default(),
            write_lock_timeout: config.request_timeout,
        });
        store
            .check_durability(store.info.durability)
            .map_err(|error| err!(Config, "storage.durability: {error}"))?;
        store.begin_read(Some(&[])).await?;

        let (appends, queue) = mpsc::channel(append::QUEUE);
        let tasks = TaskTracker::new();
        tasks.spawn(append::run(store.clone(), queue));
        tasks.spawn(background::poll_database(store.clone()));
        tasks.spawn(background::clean(store.clone()));
        Ok(Self { store, appends, tasks })
    }

    async fn catalog<T>(&self, read: impl FnOnce(&Catalog) -> Result<T>) -> Result<T> {
        self.store.begin_read(Some(&[])).await?;
        read(&self.store.cached.read().catalog)
    }

    /// Runs a write to its end, even if the caller is cancelled.
    async fn write<T: Send + 'static, F>(&self, write: impl FnOnce(Arc<Store>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // While this token lives, `close` waits.
        let _token = self.tasks.token();
        if self.store.closed.is_cancelled() {
            return Err(closed());
        }
        self.tasks.spawn(write(self.store.clone())).await.map_err(|_| closed())?
    }
}

impl Drop for TableAdapter {
    fn drop(&mut self) {
        self.store.closed.cancel();
    }
}

#[async_trait]
impl StorageAdapter for TableAdapter {
    fn info(&self) -> &Info {
        &self.store.info
    }

    async fn status(&self) -> Status {
        let store = &self.store;
        let mut status = Status::default();
        status.storage_type = store.info.storage_type.to_owned();
        status.ready = !store.closed.is_cancelled() && !store.is_down.load(SeqCst);
        status.problems = store.problems.list();
        for topic in store.cached.read().catalog.topics() {
            status.topics += 1;
            status.partitions += topic.shards().count() as u64;
        }
        status
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.catalog(|catalog| Ok(catalog.topics().cloned().collect())).await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic(name).cloned()).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic_by_id(id).cloned()).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.write(|store| async move { store.change_topic(change).await }).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.store.begin_read(Some(&[])).await?;
        self.store.plan(&change.checked()?, Stamp { token: Token::default(), at_ms: 0 }).map(drop)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.write(|store| async move { store.new_producer_id().await }).await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let (reply, places) = oneshot::channel();
        if !batches.is_empty() && !self.store.closed.is_cancelled() {
            // If the queue is closed, the job's `reply` is dropped, which gives the error below.
            let _ = self.appends.send(append::Job { batches: batches.to_vec(), reply }).await;
        } else {
            drop(reply);
        }
        let places = places.await.unwrap_or_else(|_| vec![Err(closed()); batches.len()]);
        Appended { places, durable: Ack::done() }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        self.store.fetch(wants, max_bytes).await.unwrap_or_else(|error| vec![Err(error); wants.len()])
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        self.store.wait_for_records(wants).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        let (_, row) = self.store.begin_read_of(partition).await?;
        Ok(self.store.bounds(&row))
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        self.store.describe_shard(partition).await
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        self.write(|store| async move { store.trim(partition, before).await }).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        let commits = self.store.begin_read(Some(&[])).await?.session.commits(None).await?;
        let mut groups = Vec::from_iter(commits.into_iter().map(|(group, ..)| group));
        groups.dedup();
        Ok(groups)
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        self.store.group_commits(group).await
    }

    async fn commit_group(
        &self,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        self.correct_stale_epochs(group, &mut commits).await?;
        let group = group.to_owned();
        self.write(|store| async move { store.commit_group(&group, commits).await })
            .await
            .map(|()| Ack::done())
    }

    async fn close(&self) -> Result<()> {
        self.store.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.store.database.close().await
    }

    async fn stopped(&self) -> Error {
        self.store.closed.cancelled().await;
        closed()
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        _: TimeRange,
        (from_partition, from_offset): (PartitionId, Offset),
        last: PartitionId,
    ) -> Result<Candidates> {
        let partitions = Vec::from_iter(
            topic.shards().map(|partition| partition.id).filter(|id| (from_partition..=last).contains(id)),
        );
        match partitions.first() {
            None => Ok(Candidates::default()),
            Some(first) => {
                let from = if *first == from_partition { from_offset } else { Offset(0) };
                self.store.find_term(term, &partitions, from).await
            }
        }
    }

    async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.store.find_time(partition, from, times).await
    }
}
