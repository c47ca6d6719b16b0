use std::sync::Arc;

use fastrand::Rng;
use tempfile::TempDir;
use tierlog_core::batch::TimeRange;
use tierlog_core::{Bytes, Offset, Query, ReadLimit, Record, StorageAdapter, StoredRecord};
use tierlog_storage::{Config, MemoryAdapter};

use super::{Cursor, Order, PAGE_WORK, Page, Place, Progress, Search};

type Storage = Arc<dyn StorageAdapter>;

async fn tiered(partitions: u32) -> (Storage, TempDir) {
    let directory = TempDir::new().unwrap();
    let mut config = Config::default();
    config.tiered.data_dir = directory.path().join("local");
    config.tiered.bucket.url = directory.path().join("bucket").to_str().unwrap().to_owned();
    config.tiered.segment_size = 1 << 20;
    let storage = tierlog_storage::open(config).await.unwrap();
    create_topic(&storage, partitions).await;
    (storage, directory)
}

async fn create_topic(storage: &Storage, partitions: u32) {
    for partition in 0..partitions {
        storage.create_shard("t", &partition.to_string()).await.unwrap();
    }
}

async fn page(
    storage: &Storage,
    query: &Query,
    order: Order,
    from: Cursor,
    limit: ReadLimit,
    work: usize,
) -> Page {
    let topic = storage.topic("t").await.unwrap();
    let partitions =
        topic.shards().filter(|partition| query.partition.is_none_or(|only| only == partition.partition));
    let scope = partitions.map(|partition| (partition, query.from_offset..query.until_offset)).collect();
    let search = Search { storage: &**storage, topic: &topic, query, scope, order, work };
    search.page(from, limit).await.unwrap()
}

async fn all_pages(
    storage: &Storage,
    query: &Query,
    order: Order,
    from: Cursor,
    limit: ReadLimit,
    work: usize,
) -> Vec<Page> {
    let mut pages = Vec::new();
    let mut next = Some(from);
    while let Some(from) = next {
        let page = page(storage, query, order, from, limit, work).await;
        assert!(page.records.len() <= limit.max_records);
        next = page.next.clone();
        pages.push(page);
        assert!(pages.len() < 100_000, "the search gets no further");
    }
    pages
}

fn records_of(pages: &[Page]) -> Vec<StoredRecord> {
    pages.iter().flat_map(|page| page.records.clone()).collect()
}

fn place_of(found: &StoredRecord) -> Place {
    Place {
        timestamp_ms: found.record.timestamp_ms.unwrap(),
        offset: found.offset,
        partition: found.partition,
    }
}

fn random_term(random: &mut Rng) -> Option<Bytes> {
    random.choice([None, None, None, Some("a"), Some("b")]).unwrap().map(Bytes::from)
}

/// Timestamps mostly rise, with many ties, some that are late or missing, and a few far ahead.
async fn write_randomly(storage: &Storage, random: &mut Rng, clock: &mut i64) {
    for _ in 0..12 {
        let mut batch = Vec::new();
        for _ in 0..random.usize(1..6) {
            *clock += random.i64(0..2);
            let timestamp_ms = match random.u8(..20) {
                0 => -1,
                1 => *clock + 1000,
                2..5 => random.i64(0..=*clock),
                _ => *clock,
            };
            let mut record = Record::new("x".repeat(random.usize(..40))).at(timestamp_ms);
            record.key = random_term(random);
            batch.push(random_term(random).into_iter().fold(record, Record::with_tag));
        }
        storage.batch_write("t", &random.u8(..3).to_string(), &batch).await.unwrap();
    }
}

async fn compare_with_a_sort(storage: &Storage, random: &mut Rng) {
    let topic = storage.topic("t").await.unwrap();
    for _ in 0..40 {
        let mut query = Query::default();
        query.key = random_term(random);
        query.tag = random_term(random);
        query.partition = (random.u8(..4) == 0).then(|| random.u32(..3));
        if random.u8(..3) == 0 {
            query.from_offset = Offset(random.u64(..20));
            query.until_offset = Offset(random.u64(..60));
        }
        if random.u8(..3) == 0 {
            query.times = TimeRange { min_ms: random.i64(-2..30), max_ms: random.i64(10..80) };
        }
        let by_offset = storage.search(&topic, &query, Default::default(), ReadLimit::default()).await;
        let mut expected = by_offset.unwrap().records;
        expected.sort_by_key(place_of);
        let mut orders = [Order::Oldest, Order::Newest];
        if random.bool() {
            orders.reverse();
            expected.reverse();
        }
        let [order, opposite] = orders;
        let max_bytes = random.choice([100, 1 << 20]).unwrap();
        let limit = ReadLimit { max_records: random.usize(4..40), max_bytes };
        let work = random.choice([1, 600 << 10, PAGE_WORK]).unwrap();

        let pages = all_pages(storage, &query, order, Cursor::default(), limit, work).await;
        assert_eq!(records_of(&pages), expected, "{query:?} {order:?} {limit:?} {work}");

        let turning_point = random.usize(..pages.len());
        if let Some(previous) = pages[turning_point].previous.clone() {
            let mut before = records_of(&all_pages(storage, &query, opposite, previous, limit, work).await);
            before.reverse();
            assert_eq!(before, records_of(&pages[..turning_point]), "{query:?} {order:?} {limit:?} {work}");
        }
    }
}

#[tokio::test]
async fn pages_in_both_directions_equal_a_sort_with_no_index() {
    let storage: Storage = Arc::new(MemoryAdapter::new(64 << 20));
    create_topic(&storage, 3).await;
    let random = &mut Rng::with_seed(1);
    let clock = &mut 0;
    for _ in 0..3 {
        write_randomly(&storage, random, clock).await;
    }
    compare_with_a_sort(&storage, random).await;
}

#[tokio::test]
async fn pages_in_both_directions_equal_a_sort_across_both_tiers() {
    let (storage, _directory) = tiered(3).await;
    let random = &mut Rng::with_seed(2);
    let clock = &mut 0;
    for _ in 0..3 {
        write_randomly(&storage, random, clock).await;
        storage.offload(true).await.unwrap();
    }
    write_randomly(&storage, random, clock).await;
    let partition = storage.topic("t").await.unwrap().shard(1).unwrap().id;
    storage.trim(partition, Offset(7)).await.unwrap();
    compare_with_a_sort(&storage, random).await;
    storage.close().await.unwrap();
}

/// A scan of the topic is over twice the work that is allowed here, so it would leave the page empty.
#[tokio::test]
async fn a_page_at_any_depth_reads_little_of_a_long_topic() {
    const RECORDS: u64 = 10_000;
    const WORK: usize = 8 << 20;
    let rising: fn(u64) -> i64 = |offset| offset as i64;
    for timestamp_at in [rising, |_| -1] {
        let (storage, _directory) = tiered(2).await;
        for start in (0..RECORDS).step_by(100) {
            let record = |offset| Record::new(vec![0; 1000]).with_tag("all").at(timestamp_at(offset));
            let batch = Vec::from_iter((start..start + 100).map(record));
            for partition in ["0", "1"] {
                storage.batch_write("t", partition, &batch).await.unwrap();
            }
        }
        let middle = Place { timestamp_ms: timestamp_at(5000), offset: Offset(5000), partition: 0 };
        let cases = [
            (Order::Newest, Progress::Start, [(1, 9999), (0, 9999)]),
            (Order::Oldest, Progress::Start, [(0, 0), (1, 0)]),
            (Order::Newest, Progress::After(middle), [(1, 4999), (0, 4999)]),
            (Order::Oldest, Progress::After(middle), [(1, 5000), (0, 5001)]),
        ];
        for tier in ["hot", "cold"] {
            for tag in [None, Some("all".into())] {
                let mut query = Query::default();
                query.tag = tag;
                for (order, from, expected) in cases.clone() {
                    let page =
                        page(&storage, &query, order, Cursor(from), ReadLimit::records(50), WORK).await;
                    let found = Vec::from_iter(page.records.iter().map(|it| (it.partition, it.offset.0)));
                    assert_eq!(found.len(), 50, "{tier} {order:?} {query:?}");
                    assert_eq!(found[..2], expected, "{tier} {order:?} {query:?}");
                }
            }
            storage.offload(true).await.unwrap();
        }
        storage.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_key_with_more_spans_than_one_lookup_gives_is_found_from_its_end() {
    let (storage, _directory) = tiered(1).await;
    for offset in 0..34_000 {
        let key = if offset % 2 == 0 { "even" } else { "odd" };
        storage.write("t", "0", Record::default().with_key(key).at(offset)).await.unwrap();
    }
    let topic = storage.topic("t").await.unwrap();
    let partition = topic.shard(0).unwrap().id;
    let mut query = Query::default();
    query.key = Some("even".into());
    let lookup =
        storage.find_term(&topic, query.term().unwrap(), query.times, (partition, Offset(0)), partition);
    assert!(lookup.await.unwrap().resume.is_some());

    let page = page(&storage, &query, Order::Newest, Cursor::default(), ReadLimit::records(3), 4 << 20).await;
    assert_eq!(Vec::from_iter(page.records.iter().map(|found| found.offset.0)), [33_998, 33_996, 33_994]);
    storage.close().await.unwrap();
}

#[tokio::test]
async fn a_search_that_the_indexes_cannot_help_stops_and_goes_on_after_a_trim() {
    let storage: Storage = Arc::new(MemoryAdapter::new(64 << 20));
    create_topic(&storage, 1).await;
    for offset in 0..100 {
        storage.write("t", "0", Record::new(vec![0; 100_000]).at(1000 - offset)).await.unwrap();
    }
    let query = Query::default();
    let limit = ReadLimit::records(2);
    let first = page(&storage, &query, Order::Newest, Cursor::default(), limit, 1 << 20).await;
    assert_eq!(first.records, []);

    let partition = storage.topic("t").await.unwrap().shard(0).unwrap().id;
    storage.trim(partition, Offset(97)).await.unwrap();
    let rest = all_pages(&storage, &query, Order::Newest, first.next.unwrap(), limit, 1 << 20).await;
    assert_eq!(Vec::from_iter(records_of(&rest).iter().map(|found| found.offset.0)), [97, 98, 99]);
}
