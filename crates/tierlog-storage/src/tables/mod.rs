//! A log in the tables of a database: all of `mysql` and `rocksdb` but how each lays those out.
//!
//! The database is the only truth. Invariants:
//!
//! - Every write is one transaction, under a lock that all processes on the database share. An offset is read and
//!   handed out under that lock, so none is handed out twice.
//! - Every call first asks the database where it stands, so it sees all that any process has had acknowledged.
//! - A batch, its postings and its producer's sequence are written together.
//! - A trim only moves the first offset. What lies before is deleted later, in steps.

mod append;
mod catalog;
mod change;
mod commits;
pub(crate) mod database;
mod read;
mod store;
mod upkeep;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::{Catalog, Stamp};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Candidates, Commit, Error, Fetched, Info, Offset, ProducerId, Result,
    ShardDetails, ShardId, Status, StorageAdapter, Token, Topic, TopicChange, TopicId, Want, async_trait,
    closed, err,
};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;

use self::database::{Database, Facts};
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
    pub(crate) async fn open(database: impl Database, facts: Facts, config: &Config) -> Result<Self> {
        let mut info = Info::default();
        info.storage_type = config.storage_type.name();
        info.cluster_id = facts.cluster_id;
        info.epoch = facts.epoch;
        info.durability = config.tiered.durability;
        info.retention = config.tiered.retention;
        let store = Arc::new(Store {
            info,
            facts,
            skips: Default::default(),
            database: Box::new(database),
            replica: Default::default(),
            waiters: Default::default(),
            problems: config.tiered.problems.clone(),
            closed: Default::default(),
            down: Default::default(),
            foreign_writes: Default::default(),
            seen_turns: Default::default(),
            turn: Default::default(),
            turn_timeout: config.request_timeout,
        });
        store
            .check_durability(store.info.durability)
            .map_err(|error| err!(Config, "storage.durability: {error}"))?;
        store.look(Some(&[])).await?;

        let (appends, queue) = mpsc::channel(append::QUEUE);
        let tasks = TaskTracker::new();
        tasks.spawn(append::run(store.clone(), queue));
        tasks.spawn(upkeep::pulse(store.clone()));
        tasks.spawn(upkeep::tidy(store.clone()));
        Ok(Self { store, appends, tasks })
    }

    async fn catalog<T>(&self, read: impl FnOnce(&Catalog) -> Result<T>) -> Result<T> {
        self.store.look(Some(&[])).await?;
        read(&self.store.replica.read().catalog)
    }

    /// Runs a write to its end, whether or not the caller stays.
    async fn write<T: Send + 'static, F>(&self, write: impl FnOnce(Arc<Store>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let _keeps_close_waiting = self.tasks.token();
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
        status.ready = !store.closed.is_cancelled() && !store.down.load(SeqCst);
        status.problems = store.problems.list();
        for topic in store.replica.read().catalog.topics() {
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
        self.store.look(Some(&[])).await?;
        self.store.plan(&change.checked()?, Stamp { token: Token::default(), at_ms: 0 }).map(drop)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.write(|store| async move { store.new_producer_id().await }).await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let (reply, places) = oneshot::channel();
        if !batches.is_empty() && !self.store.closed.is_cancelled() {
            let _closed = self.appends.send(append::Job { batches: batches.to_vec(), reply }).await;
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

    async fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        Ok(self.store.bounds(&self.store.look_at(shard).await?.1))
    }

    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails> {
        self.store.describe_shard(shard).await
    }

    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        self.write(|store| async move { store.trim(shard, before).await }).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        let commits = self.store.look(Some(&[])).await?.session.commits(None).await?;
        let mut groups = Vec::from_iter(commits.into_iter().map(|(group, ..)| group));
        groups.dedup();
        Ok(groups)
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>> {
        self.store.group_commits(group).await
    }

    async fn commit_group(&self, group: &str, mut commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack> {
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
        from: (ShardId, Offset),
        last: ShardId,
    ) -> Result<Candidates> {
        let shards =
            Vec::from_iter(topic.shards().map(|shard| shard.id).filter(|id| (from.0..=last).contains(id)));
        match shards.first() {
            None => Ok(Candidates::default()),
            Some(first) => {
                self.store.find_term(term, &shards, if *first == from.0 { from.1 } else { Offset(0) }).await
            }
        }
    }

    async fn find_time(
        &self,
        shard: ShardId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.store.find_time(shard, from, times).await
    }
}
