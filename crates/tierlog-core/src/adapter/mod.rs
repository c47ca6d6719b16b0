//! [`StorageAdapter`], the one interface to storage.

mod access_store;
mod barriers;
pub mod commit_epochs;
mod group_store;
mod mirrors;
mod plain;
mod query;
mod removals;
mod search;
mod seek;
mod transactions;
mod types;
mod upgrades;
mod view;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;

pub use access_store::AccessStore;
pub use barriers::{Barrier, BarrierEnd, Barriers};
pub use group_store::GroupStore;
pub use mirrors::Mirrors;
pub use plain::{GroupOffset, ReadLimit, ShardInfo, Subscription};
pub use query::Query;
pub use removals::{PendingErasure, Removals, Rewrite, as_a_clients};
pub use search::{Cursor, Page};
pub use seek::Moment;
pub use transactions::{TransactionalProducer, Transactions};
pub use types::{Ack, Append, Appended, Candidates, Placed, ShardDetails, Span};
pub use upgrades::{Upgrade, Upgrades};
pub use view::{View, raw};

use crate::batch::{Term, TimeRange};
use crate::{
    Bounds, Bytes, Commit, Error, Fetched, Info, Offset, ProducerId, Record, Result, ShardId, Status,
    StoredRecord, Topic, TopicChange, TopicId, Want, err,
};

/// A store of topics.
///
/// It has two levels. **Protocols** use ids and batches as shared bytes: those are the required methods, and
/// all that a back end implements. **Programs** use names and plain records: those are the provided methods,
/// written once on top of the others. To them a topic is a *namespace*, and its partitions are named *shards*.
///
/// Every call may be dropped before it ends. A change then happens wholly or not at all.
#[async_trait]
pub trait StorageAdapter: Send + Sync + 'static {
    /// What stays the same while the adapter is open.
    fn info(&self) -> &Info;

    /// Its present state. This does not wait on anything that may be down.
    async fn status(&self) -> Status;

    /// Every topic, in order of name.
    async fn topics(&self) -> Result<Vec<Arc<Topic>>>;

    /// The topic with this name.
    async fn topic(&self, name: &str) -> Result<Arc<Topic>>;

    /// The topic with this id.
    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>>;

    /// Makes a change durably, and gives the topic as it then is (or was, if deleted).
    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>>;

    /// Gives the error that [`change_topic`](Self::change_topic) would, and changes nothing.
    async fn check_change(&self, change: &TopicChange) -> Result<()>;

    /// An id that no idempotent producer has had.
    async fn new_producer_id(&self) -> Result<ProducerId>;

    /// Puts batches in their partitions, and returns once their order is fixed. It does not wait for durability,
    /// so that a caller can go on appending and its waiting writes share one fsync or one upload.
    async fn append(&self, batches: &[Append]) -> Appended;

    /// Reads from several partitions, giving one result for each want. It does not wait for new records.
    ///
    /// At most `max_bytes` come back in all, and at most its own limit for each want, except that the first
    /// batch of the whole answer is given whole whatever its size. If there is anything to read, at least one
    /// want gets a batch or an error. Others may get nothing for now, so that a slow partition does not delay the rest.
    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>>;

    /// Resolves when any of these partitions' ends is past its offset, or when reading one would fail.
    async fn wait_for_records(&self, wants: &[Want]);

    /// The offsets that a reader can see.
    async fn bounds(&self, shard: ShardId) -> Result<Bounds>;

    /// A partition's epochs, size and producers.
    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails>;

    /// Durably moves a partition's first offset up to `before`, which is at most its end. Gives the first offset.
    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset>;

    /// The names of the groups that have a commit, in order.
    async fn groups(&self) -> Result<Vec<String>>;

    /// A group's commits, in order of partition. One that points into records since lost is moved back to the loss.
    /// One that has an epoch has that of the record before it.
    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>>;

    /// Sets a group's commits, or with `None` removes them: all or none. It returns once the order is fixed,
    /// and the [`Ack`] resolves when the change has met its topics' durability.
    async fn commit_group(&self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack>;

    /// Makes everything durable and releases the storage. Later calls fail with
    /// [`ErrorKind::Closed`](crate::ErrorKind::Closed).
    async fn close(&self) -> Result<()>;

    /// Resolves, with the reason, when the adapter is closed or fenced and will serve nothing more.
    async fn stopped(&self) -> Error;

    /// Transactions, if it has them. Every other read then shows committed records only, up to the last stable offset.
    #[doc(hidden)]
    fn transactions(&self) -> Option<&dyn Transactions> {
        None
    }

    /// A place for groups' members and settings, if it has one.
    #[doc(hidden)]
    fn group_store(&self) -> Option<&dyn GroupStore> {
        None
    }

    /// A place for ACLs and quotas, if it has one.
    #[doc(hidden)]
    fn access_store(&self) -> Option<&dyn AccessStore> {
        None
    }

    /// A way to copy another cluster's partitions, if it has one.
    #[doc(hidden)]
    fn mirrors(&self) -> Option<&dyn Mirrors> {
        None
    }

    /// What a backup asks of it, if it has a bucket.
    #[doc(hidden)]
    fn barriers(&self) -> Option<&dyn Barriers> {
        None
    }

    /// A way to hear which partitions change, if it has one.
    #[doc(hidden)]
    fn watcher(&self) -> Option<crate::parts::Watcher> {
        None
    }

    /// A commit as a consumer should resume from it. If it points into records since lost, it is moved back to the
    /// loss. If it has an epoch, that becomes the epoch of the record before it.
    #[doc(hidden)]
    async fn clamp_commit(&self, shard: ShardId, commit: &Commit) -> Result<Commit> {
        let details = self.describe_shard(shard).await?;
        Ok(details.epochs.clamp(commit, details.bounds.epoch, details.bounds.end))
    }

    /// What it can do about its bucket's format. A back end without a bucket has nothing.
    fn upgrades(&self) -> Option<&dyn Upgrades> {
        None
    }

    /// Its ways to take records out of history. A back end without a bucket has none.
    fn removals(&self) -> Option<&dyn Removals> {
        None
    }

    /// Where records with `term` and a time in `times` may be, from `from` up to the end of partition `last`.
    /// With no index, that is everywhere.
    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (ShardId, Offset),
        last: ShardId,
    ) -> Result<Candidates> {
        let _ = (term, times);
        let (first, first_offset) = from;
        let start = |shard| if shard == first { first_offset } else { Offset(0) };
        let shards = topic.shards().map(|shard| shard.id).filter(|shard| (first..=last).contains(shard));
        let spans = shards.map(|shard| Span { shard, offsets: start(shard)..Offset::MAX }).collect();
        Ok(Candidates { spans, resume: None })
    }

    /// The first run of offsets, not before `from`, that may hold a record with a time in `times`. With no
    /// index, that is all of them.
    async fn find_time(
        &self,
        shard: ShardId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let _ = (shard, times);
        Ok(Some(from..Offset::MAX))
    }

    /// Archives everything written so far, and waits for that. `evict` then drops local copies and the cache.
    async fn offload(&self, evict: bool) -> Result<()> {
        let _ = evict;
        Err(err!(Unsupported, "the {} back end has no bucket to offload to", self.info().storage_type))
    }

    /// The first record whose time is `timestamp_ms` or later.
    async fn first_at_time(&self, shard: ShardId, timestamp_ms: i64) -> Result<Option<Moment>> {
        seek::first_at_time(self, shard, timestamp_ms).await
    }

    /// The first of the records with the latest time.
    async fn latest_in_time(&self, shard: ShardId) -> Result<Option<Moment>> {
        seek::latest_in_time(self, shard).await
    }

    /// A page of the records that match, in order of partition and offset. The work for one page is bounded,
    /// so a page may be short, or empty, and still have a next.
    async fn search(&self, topic: &Topic, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        search::search(self, topic, query, from, limit).await
    }

    /// Adds a shard to a namespace, and creates the namespace if it is new.
    async fn create_shard(&self, namespace: &str, shard: &str) -> Result<()> {
        plain::create_shard(self, namespace, shard).await
    }

    /// The shards of one namespace, or of all, in order of namespace and then of creation.
    async fn list_shard(&self, namespace: Option<&str>) -> Result<Vec<ShardInfo>> {
        plain::list_shard(self, namespace).await
    }

    /// Deletes a shard and its records.
    async fn delete_shard(&self, namespace: &str, shard: &str) -> Result<()> {
        let change = TopicChange::DeleteShard { topic: namespace.to_owned(), shard: shard.to_owned() };
        self.change_topic(change).await.map(drop)
    }

    /// Writes one record durably, and gives its offset.
    async fn write(&self, namespace: &str, shard: &str, record: Record) -> Result<Offset> {
        plain::write(self, namespace, shard, record).await
    }

    /// Writes records durably and in order, and gives their offsets. If one is too large, none is written.
    async fn batch_write(&self, namespace: &str, shard: &str, records: &[Record]) -> Result<Vec<Offset>> {
        plain::batch_write(self, namespace, shard, records).await
    }

    /// The records from `offset` on. At the shard's end there are none.
    async fn read_by_offset(
        &self,
        namespace: &str,
        shard: &str,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Vec<StoredRecord>> {
        plain::read_by_offset(self, self.topic(namespace).await?.shard_named(shard)?, offset, limit).await
    }

    /// The records with this key, from `offset` on.
    async fn read_by_key(
        &self,
        namespace: &str,
        shard: &str,
        key: &[u8],
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Vec<StoredRecord>> {
        let query = Query { key: Some(Bytes::copy_from_slice(key)), from_offset: offset, ..Query::default() };
        plain::read_matching(self, namespace, shard, query, limit).await
    }

    /// The records with this tag, from `offset` on.
    async fn read_by_tag(
        &self,
        namespace: &str,
        shard: &str,
        tag: &[u8],
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<Vec<StoredRecord>> {
        let query = Query { tag: Some(Bytes::copy_from_slice(tag)), from_offset: offset, ..Query::default() };
        plain::read_matching(self, namespace, shard, query, limit).await
    }

    /// The offset of the first record whose time is `timestamp_ms` or later.
    async fn get_offset_by_timestamp(
        &self,
        namespace: &str,
        shard: &str,
        timestamp_ms: i64,
    ) -> Result<Option<Offset>> {
        let shard = self.topic(namespace).await?.shard_named(shard)?.id;
        Ok(self.first_at_time(shard, timestamp_ms).await?.map(|moment| moment.offset))
    }

    /// Every offset that a group has committed.
    async fn get_offset_by_group(&self, group: &str) -> Result<Vec<GroupOffset>> {
        plain::get_offset_by_group(self, group).await
    }

    /// Durably notes the next offset that a group will read in a shard.
    async fn commit_offset(&self, group: &str, namespace: &str, shard: &str, offset: Offset) -> Result<()> {
        let shard = self.topic(namespace).await?.shard_named(shard)?.id;
        self.commit_group(group, vec![(shard, Some(Commit::at(offset)))]).await?.await
    }

    /// Every record from `offset` on, as it arrives. The stream goes on after an error that can be retried,
    /// and ends after any other.
    async fn subscribe(
        self: Arc<Self>,
        namespace: &str,
        shard: &str,
        offset: Offset,
    ) -> Result<Subscription> {
        let shard = self.topic(namespace).await?.shard_named(shard)?.clone();
        Ok(plain::subscribe(self, shard, offset))
    }
}
