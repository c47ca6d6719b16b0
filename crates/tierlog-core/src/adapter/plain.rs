//! The calls that programs use: names and plain records, on top of ids and batches.
//!
//! Here, as in the released library, a topic is a *namespace* and a named partition is a *shard*.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio_stream::Stream;

use super::search::Collector;
use super::{Append, Appended, Cursor, Query, StorageAdapter};
use crate::{
    ErrorKind, NewShards, Offset, Record, Remedy, Result, Shard, StoredRecord, TopicChange, Want, now_ms,
    parts,
};

/// How much one read may return. The first record is returned whatever its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadLimit {
    /// The most records.
    pub max_records: usize,
    /// The most bytes of keys, values and headers.
    pub max_bytes: usize,
}

impl ReadLimit {
    /// This many records, in the default number of bytes.
    pub fn records(max_records: usize) -> Self {
        Self { max_records, ..Self::default() }
    }
}

/// 1,000 records in 8 MiB.
impl Default for ReadLimit {
    fn default() -> Self {
        Self { max_records: 1000, max_bytes: 8 << 20 }
    }
}

/// A shard, by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardInfo {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub shard: String,
    /// Its partition number.
    pub partition: u32,
    /// Its first offset.
    pub first_offset: Offset,
    /// The offset after its last record.
    pub end_offset: Offset,
}

/// A group's place in a shard, by name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupOffset {
    /// The shard's namespace.
    pub namespace: String,
    /// The shard's name.
    pub shard: String,
    /// The next offset that the group will read.
    pub offset: Offset,
}

/// A shard's records as they arrive.
pub type Subscription = Pin<Box<dyn Stream<Item = Result<StoredRecord>> + Send>>;

pub(super) async fn create_shard<S: StorageAdapter + ?Sized>(
    store: &S,
    namespace: &str,
    shard: &str,
) -> Result<()> {
    let topic = namespace.to_owned();
    let shards = NewShards::Named(shard.to_owned());
    let create =
        TopicChange::Create { topic: topic.clone(), shards: shards.clone(), settings: Default::default() };
    match store.change_topic(create).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            store.change_topic(TopicChange::Grow { topic, shards }).await.map(drop)
        }
        created => created.map(drop),
    }
}

pub(super) async fn list_shard<S: StorageAdapter + ?Sized>(
    store: &S,
    only: Option<&str>,
) -> Result<Vec<ShardInfo>> {
    let mut list = Vec::new();
    for topic in store.topics().await?.iter().filter(|topic| only.is_none_or(|name| name == topic.name)) {
        for shard in topic.shards() {
            let bounds = match store.bounds(shard.id).await {
                Err(deleted) if deleted.kind() == ErrorKind::UnknownShard => continue,
                bounds => bounds?,
            };
            list.push(ShardInfo {
                namespace: topic.name.clone(),
                shard: shard.name.to_string(),
                partition: shard.partition,
                first_offset: bounds.first,
                end_offset: bounds.end,
            });
        }
    }
    Ok(list)
}

pub(super) async fn write<S: StorageAdapter + ?Sized>(
    store: &S,
    namespace: &str,
    shard: &str,
    record: Record,
) -> Result<Offset> {
    let topic = store.topic(namespace).await?;
    let shard = topic.shard_named(shard)?.id;
    let records = [record];
    let builder = parts::pack(&topic, &records, now_ms()).next().expect("a record makes a batch")?;
    let batch = builder.finish()?;
    let Appended { mut places, durable } = store.append(&[Append { shard, batch }]).await;
    let placed = places.pop().expect("each batch has its answer")?;
    durable.await?;
    Ok(placed.base_offset)
}

pub(super) async fn batch_write<S: StorageAdapter + ?Sized>(
    store: &S,
    namespace: &str,
    shard: &str,
    records: &[Record],
) -> Result<Vec<Offset>> {
    let topic = store.topic(namespace).await?;
    let shard = topic.shard_named(shard)?.id;
    let mut appends = Vec::with_capacity(1);
    for builder in parts::pack(&topic, records, now_ms()) {
        appends.push(Append { shard, batch: builder?.finish()? });
    }

    let Appended { places, durable } = store.append(&appends).await;
    let mut offsets = Vec::with_capacity(records.len());
    for (place, append) in places.into_iter().zip(&appends) {
        let base = place?.base_offset;
        offsets.extend((0..append.batch.batch().span()).map(|index| base + u64::from(index)));
    }
    durable.await?;
    Ok(offsets)
}

pub(super) async fn read_by_offset<S: StorageAdapter + ?Sized>(
    store: &S,
    shard: &Shard,
    offset: Offset,
    limit: ReadLimit,
) -> Result<Vec<StoredRecord>> {
    Ok(read_on(store, shard, offset, limit).await?.0)
}

/// Also gives where to go on from, which is past any markers and aborted records that follow the last record.
async fn read_on<S: StorageAdapter + ?Sized>(
    store: &S,
    shard: &Shard,
    offset: Offset,
    limit: ReadLimit,
) -> Result<(Vec<StoredRecord>, Offset)> {
    let query = Query::default();
    let mut collector = Collector::new(&query, limit);
    // Whether the scan stopped at the limit or at the end, the caller gets what it found.
    let _ = collector.scan(store, shard, offset..Offset::MAX).await?;
    let next = collector.records.last().map_or(offset, |last| last.offset + 1).max(collector.scanned_until);
    Ok((collector.records, next))
}

pub(super) async fn read_matching<S: StorageAdapter + ?Sized>(
    store: &S,
    namespace: &str,
    shard: &str,
    mut query: Query,
    mut limit: ReadLimit,
) -> Result<Vec<StoredRecord>> {
    let topic = store.topic(namespace).await?;
    query.partition = Some(topic.shard_named(shard)?.partition);
    let mut records = Vec::new();
    let mut next = Some(Cursor::default());
    while let Some(cursor) = next.filter(|_| limit.max_records > 0) {
        let page = store.search(&topic, &query, cursor, limit).await?;
        for found in page.records {
            if found.record.size() > limit.max_bytes && !records.is_empty() {
                return Ok(records);
            }
            limit.max_bytes = limit.max_bytes.saturating_sub(found.record.size());
            limit.max_records -= 1;
            records.push(found);
        }
        next = page.next;
    }
    Ok(records)
}

pub(super) async fn get_offset_by_group<S: StorageAdapter + ?Sized>(
    store: &S,
    group: &str,
) -> Result<Vec<GroupOffset>> {
    let commits: BTreeMap<_, _> = store.group_commits(group).await?.into_iter().collect();
    let mut offsets = Vec::new();
    for topic in store.topics().await? {
        offsets.extend(topic.shards().filter_map(|shard| {
            let offset = commits.get(&shard.id)?.offset;
            Some(GroupOffset { namespace: topic.name.clone(), shard: shard.name.to_string(), offset })
        }));
    }
    Ok(offsets)
}

pub(super) fn subscribe<S: StorageAdapter + ?Sized>(
    store: Arc<S>,
    shard: Shard,
    offset: Offset,
) -> Subscription {
    const RETRY_PAUSE: Duration = Duration::from_millis(200);
    const LIMIT: ReadLimit = ReadLimit { max_records: 16_384, max_bytes: 1 << 20 };
    let pages = stream::unfold(Some((offset, false)), move |state| {
        let store = store.clone();
        let shard = shard.clone();
        async move {
            let (offset, should_pause) = state?;
            if should_pause {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            store.wait_for_records(&[Want::new(shard.id, offset, 0)]).await;
            Some(match read_on(&*store, &shard, offset, LIMIT).await {
                Ok((records, next)) => {
                    let should_pause = next == offset;
                    (records.into_iter().map(Ok).collect(), Some((next, should_pause)))
                }
                Err(error) => {
                    let next = (error.remedy() == Remedy::Retry).then_some((offset, true));
                    (vec![Err(error)], next)
                }
            })
        }
    });
    Box::pin(pages.flat_map(stream::iter))
}
