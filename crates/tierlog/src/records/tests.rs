//! Scans against a plain model.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tierlog_http::api::PartitionWant;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{
    Bounds, Cursor, Fetched, MemoryAdapter, Offset, Page, Query, ReadLimit, Record, Result, StorageAdapter,
    StoredRecord, async_trait,
};

use super::filter::place_of;
use super::*;

const PARTITIONS: u32 = 4;

/// Gives as little as a source may: a batch for one want, a few records for a page, a few offsets for a run.
struct MinimalSource {
    whole: StoredTopic,
    random: RefCell<Rng>,
    finds_ends: bool,
}

#[async_trait(?Send)]
impl Source for MinimalSource {
    async fn partitions(&self) -> Result<Vec<(u32, Bounds)>> {
        self.whole.partitions().await
    }

    async fn fetch(&self, wants: &[PartitionWant], wait: Duration) -> Result<Vec<Result<Fetched>>> {
        let mut results = self.whole.fetch(wants, wait).await?;
        let chosen = self.random.borrow_mut().usize(..wants.len());
        for (index, fetched) in results.iter_mut().flatten().enumerate() {
            fetched.batches.truncate(if index == chosen { 1 } else { 0 });
        }
        Ok(results)
    }

    async fn search(&self, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        let records = self.random.borrow_mut().usize(1..30).min(limit.max_records);
        self.whole.search(query, from, ReadLimit::records(records)).await
    }

    async fn newest(
        &self,
        query: &Query,
        cursor: Option<&str>,
        limit: ReadLimit,
    ) -> Result<(Vec<StoredRecord>, Option<String>)> {
        let records = self.random.borrow_mut().usize(1..30).min(limit.max_records);
        self.whole.newest(query, cursor, ReadLimit::records(records)).await
    }

    async fn first_at_time(&self, partition: u32, timestamp_ms: i64) -> Result<Offset> {
        self.whole.first_at_time(partition, timestamp_ms).await
    }

    fn finds_ends(&self) -> bool {
        self.finds_ends
    }

    async fn next_run(&self, partition: u32, from: Offset, times: TimeRange) -> Result<Range<Offset>> {
        let mut query = Query::default();
        query.partition = Some(partition);
        query.from_offset = from;
        query.times = times;
        let page = self.whole.search(&query, Cursor::default(), ReadLimit::records(1)).await?;
        let start = page.records.first().map_or(Offset::MAX, |found| found.offset);
        Ok(start..start + 3)
    }
}

/// A topic whose last partition is empty, and its records in order of partition and offset.
async fn mixture(random: &mut Rng, finds_ends: bool) -> (MinimalSource, Vec<StoredRecord>) {
    let storage = Arc::new(MemoryAdapter::new(1 << 20));
    let mut all = Vec::new();
    for partition in 0..PARTITIONS {
        storage.create_shard("t", &partition.to_string()).await.unwrap();
    }
    for round in 0..40 {
        let partition = random.u32(..PARTITIONS - 1);
        let count = random.usize(1..9);
        let mut record = || {
            let record = Record::new(random.u8(..).to_string()).with_key(random.u8(..5).to_string());
            record.with_tag(random.u8(..2).to_string()).at(100 + round * 5 + random.i64(-30..10))
        };
        let records: Vec<_> = (0..count).map(|_| record()).collect();
        let offsets = storage.batch_write("t", &partition.to_string(), &records).await.unwrap();
        all.extend(
            offsets
                .into_iter()
                .zip(records)
                .map(|(offset, record)| StoredRecord::new(partition, offset, record)),
        );
    }
    all.sort_by_key(|stored| stored.partition);
    let whole = StoredTopic::find(storage, "t").await.unwrap();
    (MinimalSource { whole, random: RefCell::new(random.fork()), finds_ends }, all)
}

async fn scan_of<'a>(
    source: &'a MinimalSource,
    selection: &Selection,
    starts: &[PartitionReader],
) -> anyhow::Result<Scan<'a>> {
    let resume =
        |partition| starts.iter().find(|reader| reader.partition == partition).map(PartitionReader::position);
    let readers = selection.readers(source, resume).await?;
    selection.scan(source, selection.filter()?, readers).await
}

async fn drain(scan: &mut Scan<'_>) -> Vec<StoredRecord> {
    let mut records = Vec::new();
    while scan.read().await.unwrap() {
        records.extend(std::iter::from_fn(|| scan.pop().unwrap()));
    }
    records
}

fn merged_by_time(mut rest: Vec<StoredRecord>) -> Vec<StoredRecord> {
    std::iter::from_fn(|| {
        let heads =
            (0..PARTITIONS).filter_map(|partition| rest.iter().position(|it| it.partition == partition));
        heads.min_by_key(|at| rest[*at].record.timestamp_ms).map(|at| rest.remove(at))
    })
    .collect()
}

#[tokio::test]
async fn a_scan_that_stops_and_resumes_equals_the_model() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (source, mut expected) = mixture(&mut random, seed % 2 == 0).await;
        let mut selection =
            Selection { order: [Order::Offset, Order::Time][random.usize(..2)], ..Selection::default() };
        let mut narrow = |choose: &dyn Fn(&mut Selection), keep: &dyn Fn(&StoredRecord) -> bool| {
            if random.u8(..4) == 0 {
                choose(&mut selection);
                expected.retain(keep);
            }
        };
        let time = |it: &StoredRecord| it.record.timestamp_ms.unwrap();
        let keys = &["3", "1"][..1 + seed as usize % 2];
        let has_key = |it: &StoredRecord| keys.iter().any(|key| it.record.key.as_ref().unwrap() == key);
        narrow(&|to| to.key = keys.iter().map(Into::into).collect(), &has_key);
        narrow(&|to| to.header = vec!["tag=1".into()], &|it| it.record.tag().unwrap() == "1");
        narrow(&|to| to.tag = Some("1".into()), &|it| it.record.tag().unwrap() == "1");
        narrow(&|to| to.contains = Some("1".into()), &|it| it.record.value.as_ref().unwrap().contains(&b'1'));
        narrow(&|to| to.partition = Some(1), &|it| it.partition == 1);
        if seed % 3 == 0 {
            narrow(&|to| to.from = "7".parse().ok(), &|it| it.offset.0 >= 7);
            narrow(&|to| to.until = "41".parse().ok(), &|it| it.offset.0 < 41);
        } else {
            narrow(&|to| to.from = "@150".parse().ok(), &|it| time(it) >= 150);
            narrow(&|to| to.until = "@230".parse().ok(), &|it| time(it) < 230);
        }

        selection.last = Some(random.u64(..40));
        let mut newest = expected.clone();
        newest.sort_by_key(|it| Reverse(place_of(it)));
        newest.truncate(selection.last.unwrap() as usize);
        let mut found = drain(&mut scan_of(&source, &selection, &[]).await.unwrap()).await;
        found.sort_by_key(|it| Reverse(place_of(it)));
        assert!(found == newest, "seed {seed}");

        selection.last = None;
        selection.limit = Some(random.u64(..60));
        let mut first = scan_of(&source, &selection, &[]).await.unwrap();
        let mut records = drain(&mut first).await;
        assert_eq!(
            records.len(),
            expected.len().min(selection.limit.take().unwrap() as usize),
            "seed {seed}"
        );
        records.extend(drain(&mut scan_of(&source, &selection, first.readers()).await.unwrap()).await);
        match selection.order {
            Order::Offset => records.sort_by_key(|stored| stored.partition),
            Order::Time => expected = merged_by_time(expected),
        }
        assert!(records == expected, "seed {seed}");
    }
}

#[tokio::test]
async fn expired_records_are_passed_over_and_a_range_of_only_them_is_refused() {
    let (source, all) = mixture(&mut Rng::with_seed(1), true).await;
    let selection = |until: Option<&str>| Selection {
        partition: Some(0),
        until: until.map(|until| until.parse().unwrap()),
        ..Selection::default()
    };
    let mut overtaken = scan_of(&source, &selection(None), &[]).await.unwrap();
    source.whole.storage.trim(source.whole.topic.shard(0).unwrap().id, Offset(20)).await.unwrap();
    assert!(drain(&mut overtaken).await.iter().eq(all.iter().filter(|it| it.partition == 0).skip(20)));

    let first_left_ms = all[20].record.timestamp_ms.unwrap();
    for (until, is_gone) in [
        ("20".to_owned(), true),
        ("21".into(), false),
        (format!("@{first_left_ms}"), true),
        (format!("@{}", first_left_ms + 1), false),
    ] {
        let refusal =
            scan_of(&source, &selection(Some(&until)), &[]).await.err().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|why| why.starts_with("that range has expired")), is_gone, "{until}");
    }
}
