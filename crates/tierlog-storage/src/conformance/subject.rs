//! The store under test, and the shorthand that cases share.

use std::fmt::Debug;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::batch::{Batch, BatchBuilder, Codec, Sequence};
use tierlog_core::{
    Append, Appended, Error, ErrorKind, Fetched, NewShards, Offset, ReadLimit, Record, Result, ShardId,
    StorageAdapter, StoredRecord, TopicChange, TopicSettings, Want, now_ms,
};

use super::Fixture;

pub const AMPLE_BYTES: usize = 64 << 20;
pub const EVERYTHING: ReadLimit = ReadLimit { max_records: usize::MAX, max_bytes: usize::MAX };

/// Text that is special somewhere: in SQL, a path, a URL or a comparison that ignores case or padding.
pub const ODD: &[&str] = &[
    "a",
    "A",
    "a ",
    "a\0",
    "a/b",
    "a%2Fb",
    "%",
    "_",
    ".",
    "..",
    "../../a",
    "a?b=c&d#e+f",
    "'; DROP TABLE records; --",
    "\"\\\n",
    "é",
    "e\u{301}",
    "注文 🚚",
];

pub struct Subject {
    fixture: Box<dyn Fixture>,
    pub store: Arc<dyn StorageAdapter>,
    stage: u8,
}

impl Deref for Subject {
    type Target = dyn StorageAdapter;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl Subject {
    pub async fn open(mut fixture: Box<dyn Fixture>) -> Self {
        Self { store: fixture.open().await.unwrap(), fixture, stage: 0 }
    }

    pub async fn finish(self) {
        if let Err(error) = self.store.close().await {
            assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
        }
    }

    /// Drives a `while` loop through the states in which answers must be the same: hot, cold, reopened.
    pub async fn next_stage(&mut self) -> bool {
        self.stage += 1;
        match self.stage {
            1 => {}
            2 => self.cool().await,
            3 if self.fixture.persists() => self.reopen().await,
            _ => self.stage = 0,
        }
        self.stage != 0
    }

    pub async fn cool(&self) {
        self.fixture.cool(&*self.store).await.unwrap();
    }

    /// Does nothing to a store that does not persist.
    pub async fn reopen(&mut self) {
        if self.fixture.persists() {
            self.store.close().await.unwrap();
            self.store = self.fixture.open().await.unwrap();
        }
    }

    /// Creates a topic and gives its shards, which are named "0", "1" and so on.
    pub async fn create<const N: usize>(&self, topic: &str, settings: &[(&str, &str)]) -> [ShardId; N] {
        let topic = self.change_topic(creation(topic, N as u32, settings)).await.unwrap();
        topic.shards().map(|shard| shard.id).collect::<Vec<_>>().try_into().unwrap()
    }

    /// Appends one batch durably, and gives its first offset.
    pub async fn put(&self, append: Append) -> Result<u64> {
        let Appended { mut places, durable } = self.append(&[append]).await;
        durable.await?;
        assert_eq!(places.len(), 1);
        Ok(places.remove(0)?.base_offset.0)
    }

    pub async fn fetch_from(&self, shard: ShardId, offset: u64, max_bytes: usize) -> Result<Fetched> {
        let mut results = self.fetch(&[Want::new(shard, Offset(offset), max_bytes)], AMPLE_BYTES).await;
        assert_eq!(results.len(), 1);
        results.remove(0)
    }

    pub async fn visible(&self, shard: ShardId) -> Range<u64> {
        self.bounds(shard).await.map(|bounds| bounds.first.0..bounds.end.0).unwrap()
    }

    /// Every record from `offset` on, whose offsets must be dense.
    pub async fn read_all(&self, topic: &str, shard: &str, offset: u64) -> Vec<Record> {
        let mut records = Vec::new();
        loop {
            let next = Offset(offset + records.len() as u64);
            let page = self.read_by_offset(topic, shard, next, ReadLimit::default()).await.unwrap();
            if page.is_empty() {
                return records;
            }
            assert_eq!(offsets(&page), (next.0..).take(page.len()).collect::<Vec<_>>());
            records.extend(page.into_iter().map(|stored| stored.record));
        }
    }
}

pub fn creation(topic: &str, partitions: u32, settings: &[(&str, &str)]) -> TopicChange {
    let settings = TopicSettings::parse(settings.iter().copied()).unwrap();
    TopicChange::Create { topic: topic.to_owned(), shards: NewShards::UpTo(partitions), settings }
}

/// Records whose value and time are their number.
pub fn numbered(numbers: Range<u64>) -> Vec<Record> {
    numbers.map(|number| Record::new(format!("{number:010}")).at(number as i64)).collect()
}

pub fn batch(shard: ShardId, records: &[Record]) -> Append {
    batch_with(shard, records, Codec::None, None)
}

pub fn batch_with(shard: ShardId, records: &[Record], codec: Codec, sequence: Option<Sequence>) -> Append {
    let mut builder = BatchBuilder::new(now_ms());
    assert!(records.iter().all(|record| builder.push(record, usize::MAX)));
    Append { shard, batch: builder.finish_with(codec, sequence).unwrap() }
}

pub fn batches_of(fetched: &Fetched) -> Vec<Batch<'_>> {
    fetched.batches.iter().flat_map(|slice| Batch::each(slice)).map(Result::unwrap).collect()
}

pub fn offsets(records: &[StoredRecord]) -> Vec<u64> {
    records.iter().map(|record| record.offset.0).collect()
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind) {
    assert_eq!(result.as_ref().err().map(Error::kind), Some(kind), "the result was {result:?}");
}

/// Whether a wait is still going after a moment. A slow machine can only make this say yes.
pub async fn is_waiting(wait: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(50), wait).await.is_err()
}

/// A generator that gives the same numbers on every run.
pub fn seeded_rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(0x7161)
}
