//! Reading any back end's batches as they are stored, and its records whether or not they are committed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;

use super::{AccessStore, Ack, Append, Appended, Candidates, ShardDetails, StorageAdapter};
use crate::batch::{Term, TimeRange};
use crate::{
    Bounds, Commit, Cursor, Error, Fetched, FetchedSlices, Info, Isolation, Offset, Page, ProducerId, Query,
    RawBounds, ReadLimit, Result, ShardId, Status, Topic, TopicChange, TopicId, Want,
};

/// The reads of [`Transactions`](super::Transactions), on a back end that may lack them. All its records are then
/// committed.
pub mod raw {
    use super::*;

    /// See [`Transactions::fetch_raw`](crate::Transactions::fetch_raw).
    pub async fn fetch<S: StorageAdapter + ?Sized>(
        store: &S,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        if let Some(transactions) = store.transactions() {
            return transactions.fetch_raw(wants, max_bytes, isolation).await;
        }
        let results = store.fetch(wants, max_bytes).await;
        results.into_iter().map(|result| result.map(FetchedSlices::from)).collect()
    }

    /// See [`Transactions::raw_bounds`](crate::Transactions::raw_bounds).
    pub async fn bounds<S: StorageAdapter + ?Sized>(store: &S, partition: ShardId) -> Result<RawBounds> {
        match store.transactions() {
            Some(transactions) => transactions.raw_bounds(partition).await,
            None => store.bounds(partition).await.map(RawBounds::from),
        }
    }

    /// See [`Transactions::wait_raw`](crate::Transactions::wait_raw).
    pub async fn wait<S: StorageAdapter + ?Sized>(store: &S, wants: &[Want], isolation: Isolation) {
        match store.transactions() {
            Some(transactions) => transactions.wait_raw(wants, isolation).await,
            None => store.wait_for_records(wants).await,
        }
    }
}

/// A back end as one reader sees it. Searches and subscriptions are built on its reads, and so follow.
pub struct View {
    store: Arc<dyn StorageAdapter>,
    isolation: Isolation,
    archived_bytes: AtomicU64,
}

impl View {
    /// An uncommitted reader reads up to the high watermark, and sees aborted records. Markers stay hidden.
    pub fn new(store: Arc<dyn StorageAdapter>, isolation: Isolation) -> Self {
        Self { store, isolation, archived_bytes: AtomicU64::new(0) }
    }

    /// What its fetches have read from the bucket's archives, since this was last asked.
    pub fn take_archived_bytes(&self) -> u64 {
        self.archived_bytes.swap(0, Ordering::Relaxed)
    }
}

#[async_trait]
impl StorageAdapter for View {
    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let results = raw::fetch(&*self.store, wants, max_bytes, self.isolation).await;
        let archived_bytes = results.iter().flatten().map(|fetched| fetched.archived_bytes).sum();
        self.archived_bytes.fetch_add(archived_bytes, Ordering::Relaxed);
        FetchedSlices::into_records(results, self.isolation)
    }

    async fn search(&self, topic: &Topic, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        match self.store.transactions() {
            // It has one isolation and no archives, and may have a search of its own.
            None if query.keys.is_empty() && query.headers.is_empty() => {
                self.store.search(topic, query, from, limit).await
            }
            _ => super::search::search(self, topic, query, from, limit).await,
        }
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        raw::wait(&*self.store, wants, self.isolation).await;
    }

    async fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        Ok(raw::bounds(&*self.store, shard).await?.at(self.isolation))
    }

    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails> {
        let details = self.store.describe_shard(shard).await?;
        Ok(ShardDetails { bounds: self.bounds(shard).await?, ..details })
    }

    // The rest is as it was.

    fn info(&self) -> &Info {
        self.store.info()
    }

    fn access_store(&self) -> Option<&dyn AccessStore> {
        self.store.access_store()
    }

    async fn status(&self) -> Status {
        self.store.status().await
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.store.topics().await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.store.topic(name).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.store.topic_by_id(id).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.store.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.store.check_change(change).await
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.store.new_producer_id().await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        self.store.append(batches).await
    }

    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        self.store.trim(shard, before).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.store.groups().await
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>> {
        self.store.group_commits(group).await
    }

    async fn commit_group(&self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack> {
        self.store.commit_group(group, commits).await
    }

    async fn close(&self) -> Result<()> {
        self.store.close().await
    }

    async fn stopped(&self) -> Error {
        self.store.stopped().await
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (ShardId, Offset),
        last: ShardId,
    ) -> Result<Candidates> {
        self.store.find_term(topic, term, times, from, last).await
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
