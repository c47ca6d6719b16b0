//! A topic to read from: on a broker, or in storage that this process has opened.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{PartitionId, text};
use tierlog_http::api::{Partition, PartitionWant};
use tierlog_http::{Client, Point};
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{
    Bounds, Cursor, ErrorKind, Fetched, Offset, Page, Query, ReadLimit, Result, StorageAdapter, StoredRecord,
    Topic, Want, async_trait, err,
};

/// The most that one fetch or one page holds.
pub const READ_BYTES: usize = 8 << 20;

/// Records, and the cursor of the next page unless this is the last.
type NewestPage = (Vec<StoredRecord>, Option<String>);

#[async_trait(?Send)]
pub trait Source {
    /// Each partition's number and bounds, in order.
    async fn partitions(&self) -> Result<Vec<(u32, Bounds)>>;

    /// As [`StorageAdapter::fetch`], but a broker waits for up to `wait` if there is nothing yet.
    async fn fetch(&self, wants: &[PartitionWant], wait: Duration) -> Result<Vec<Result<Fetched>>>;

    async fn search(&self, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page>;

    /// The same, newest first.
    async fn newest(&self, query: &Query, cursor: Option<&str>, limit: ReadLimit) -> Result<NewestPage>;

    /// The offset of the first record at or after a time, or else one at or past the end.
    async fn first_at_time(&self, partition: u32, timestamp_ms: i64) -> Result<Offset>;

    /// Whether [`next_run`](Self::next_run) finds where a period ends, and not just where it starts.
    fn finds_ends(&self) -> bool;

    /// The next offsets, not before `from`, that may have a time in `times`. Past the end, if there are none.
    async fn next_run(&self, partition: u32, from: Offset, times: TimeRange) -> Result<Range<Offset>>;
}

pub struct BrokerTopic<'a> {
    pub client: &'a Client,
    pub name: &'a str,
}

#[async_trait(?Send)]
impl Source for BrokerTopic<'_> {
    async fn partitions(&self) -> Result<Vec<(u32, Bounds)>> {
        let partitions = self.client.topic(self.name).await?.partitions;
        // A partition that is not served has no bounds, and must not be taken for an empty one.
        partitions.iter().try_for_each(|partition| partition.check_available())?;
        let bounds = |it: &Partition| {
            let end = it.high_watermark.filter(|_| self.client.reads_uncommitted()).unwrap_or(it.end);
            Bounds { first: it.first, end, epoch: it.epoch }
        };
        Ok(partitions.iter().map(|it| (it.partition, bounds(it))).collect())
    }

    async fn fetch(&self, wants: &[PartitionWant], wait: Duration) -> Result<Vec<Result<Fetched>>> {
        Ok(self.client.fetch(self.name, wants, READ_BYTES, wait).await?)
    }

    async fn search(&self, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        Ok(self.client.search(self.name, query, from, limit).await?)
    }

    async fn newest(&self, query: &Query, cursor: Option<&str>, limit: ReadLimit) -> Result<NewestPage> {
        Ok(self.client.search_newest(self.name, query, cursor, limit).await?)
    }

    async fn first_at_time(&self, partition: u32, timestamp_ms: i64) -> Result<Offset> {
        let found = self.client.offsets(self.name, Point::Time(timestamp_ms), Some(partition)).await?;
        Ok(found.first().map_or(Offset::MAX, |found| found.offset))
    }

    fn finds_ends(&self) -> bool {
        false
    }

    async fn next_run(&self, partition: u32, from: Offset, times: TimeRange) -> Result<Range<Offset>> {
        Ok(self.first_at_time(partition, times.min_ms).await?.max(from)..Offset::MAX)
    }
}

pub struct StoredTopic {
    pub storage: Arc<dyn StorageAdapter>,
    pub topic: Arc<Topic>,
}

impl StoredTopic {
    pub async fn find(storage: Arc<dyn StorageAdapter>, name: &str) -> Result<Self> {
        match storage.topic(name).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                let topics = storage.topics().await?;
                let nearest = text::nearest(name, topics.iter().map(|topic| &*topic.name));
                Err(nearest
                    .map_or(error.clone(), |near| err!(UnknownTopic, "{error}; did you mean {near:?}?")))
            }
            topic => Ok(Self { topic: topic?, storage }),
        }
    }

    fn partition_id(&self, partition: u32) -> Result<PartitionId> {
        Ok(self.topic.shard(partition)?.id)
    }
}

#[async_trait(?Send)]
impl Source for StoredTopic {
    async fn partitions(&self) -> Result<Vec<(u32, Bounds)>> {
        let mut partitions = Vec::new();
        for partition in self.topic.shards() {
            partitions.push((partition.partition, self.storage.bounds(partition.id).await?));
        }
        Ok(partitions)
    }

    async fn fetch(&self, wants: &[PartitionWant], _: Duration) -> Result<Vec<Result<Fetched>>> {
        let by_id = |want: &PartitionWant| {
            Ok(Want {
                until: want.until,
                ..Want::new(self.partition_id(want.partition)?, want.offset, want.max_bytes)
            })
        };
        Ok(self.storage.fetch(&wants.iter().map(by_id).collect::<Result<Vec<_>>>()?, READ_BYTES).await)
    }

    async fn search(&self, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        self.storage.search(&self.topic, query, from, limit).await
    }

    async fn newest(&self, query: &Query, cursor: Option<&str>, limit: ReadLimit) -> Result<NewestPage> {
        tierlog_http::search_newest(&*self.storage, &self.topic, query, cursor, limit).await
    }

    async fn first_at_time(&self, partition: u32, timestamp_ms: i64) -> Result<Offset> {
        let found = self.storage.first_at_time(self.partition_id(partition)?, timestamp_ms).await?;
        Ok(found.map_or(Offset::MAX, |moment| moment.offset))
    }

    fn finds_ends(&self) -> bool {
        true
    }

    /// Joins the index's adjacent runs, since nothing is read ahead past the end of one.
    async fn next_run(&self, partition: u32, from: Offset, times: TimeRange) -> Result<Range<Offset>> {
        const MOST_JOINED: usize = 256;
        let find = async |from| self.storage.find_time(self.partition_id(partition)?, from, times).await;
        let mut run = find(from).await?.unwrap_or(Offset::MAX..Offset::MAX);
        for _ in 0..MOST_JOINED {
            if run.end == Offset::MAX {
                break;
            }
            match find(run.end).await? {
                Some(next) if next.start <= run.end => run.end = next.end,
                _ => break,
            }
        }
        Ok(run)
    }
}
