//! Reading any back end's batches as they are stored, and its records whether or not they are committed.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Ack, Append, Appended, Candidates, ShardDetails, StorageAdapter};
use crate::batch::{Term, TimeRange};
use crate::{
    Bounds, Commit, Error, Fetched, FetchedSlices, Info, Isolation, Offset, ProducerId, RawBounds, Result,
    ShardId, Status, Topic, TopicChange, TopicId, Want,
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

/// A back end whose reads go up to the high watermark, and show the records of aborted transactions. Markers stay
/// hidden. Searches and subscriptions are built on its reads, and so follow.
pub struct Uncommitted(pub Arc<dyn StorageAdapter>);

#[async_trait]
impl StorageAdapter for Uncommitted {
    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let results = raw::fetch(&*self.0, wants, max_bytes, Isolation::Uncommitted).await;
        FetchedSlices::into_records(results, Isolation::Uncommitted)
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        raw::wait(&*self.0, wants, Isolation::Uncommitted).await;
    }

    async fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        Ok(raw::bounds(&*self.0, shard).await?.bounds)
    }

    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails> {
        let details = self.0.describe_shard(shard).await?;
        Ok(ShardDetails { bounds: self.bounds(shard).await?, ..details })
    }

    // The rest is as it was.

    fn info(&self) -> &Info {
        self.0.info()
    }

    async fn status(&self) -> Status {
        self.0.status().await
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.0.topics().await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.0.topic(name).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.0.topic_by_id(id).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.0.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.0.check_change(change).await
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.0.new_producer_id().await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        self.0.append(batches).await
    }

    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        self.0.trim(shard, before).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.0.groups().await
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>> {
        self.0.group_commits(group).await
    }

    async fn commit_group(&self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack> {
        self.0.commit_group(group, commits).await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    async fn stopped(&self) -> Error {
        self.0.stopped().await
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (ShardId, Offset),
        last: ShardId,
    ) -> Result<Candidates> {
        self.0.find_term(topic, term, times, from, last).await
    }

    async fn find_time(
        &self,
        shard: ShardId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.0.find_time(shard, from, times).await
    }
}
