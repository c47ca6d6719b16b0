//! Measures back ends through the calls that a program makes, and prints a row of a table for each.
//!
//! ```text
//! cargo bench -p tierlog-storage --bench backends -- [CONFIGURATION FILE]...
//! ```
//!
//! With no file it measures `memory` and `tiered`, in a temporary directory. Every record has a value of 100 bytes.
//!
//! A batch has 1,000 records. Each writer waits for one call before the next, for 2 s or 3 million records in all. Reads
//! and lookups are of 250,000 records just written, each with its own key. A lookup's time is the median of 300.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tierlog_storage::{
    Bytes, Config, Offset, ReadLimit, Record, Result, StorageAdapter, StorageType, Token, TopicChange, open,
};

const VALUE: Bytes = Bytes::from_static(&[b'v'; 100]);
const BATCH: u64 = 1000;
const WRITERS: u64 = 32;
/// A series of writes ends at either of these.
const WRITE_TIME: Duration = Duration::from_secs(2);
const WRITE_RECORDS: u64 = 3_000_000;
/// Reads and lookups are of a shard with this many records, a millisecond apart, each with its own key.
const HISTORY: u64 = 250_000;
/// A tag is on this many records in a row.
const TAGGED: u64 = 10;
const LOOKUPS: u64 = 300;
const SHARD: &str = "0";

type Store = Arc<dyn StorageAdapter>;

#[tokio::main]
async fn main() -> Result<()> {
    let scratch = tempfile::tempdir().expect("a temporary directory");
    let files = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let mut configs = files.map(Config::from_file).collect::<Result<Vec<_>>>()?;
    if configs.is_empty() {
        let mut tiered = Config::default();
        tiered.tiered.data_dir = scratch.path().join("local");
        tiered.tiered.bucket.url = scratch.path().join("bucket").display().to_string();
        configs = vec![Config::new(StorageType::Memory), tiered];
    }
    println!(
        "| Back end | Batches | With keys and tags | One at a time | {WRITERS} writers | Read | By key | By tag | By time |"
    );
    for config in configs {
        let name = config.storage_type.name();
        let store = open(config).await?;
        let batches = write(&store, BATCH, 1).await?;
        let single = write(&store, 1, 1).await?;
        let concurrent = write(&store, 1, WRITERS).await?;
        let (keyed, reads) = history(&store).await?;
        let durability = store.info().durability;
        println!("| `{name}`, {durability} | {batches} | {keyed} | {single} | {concurrent} | {reads} |");
        store.close().await?;
    }
    Ok(())
}

async fn new_namespace(store: &Store) -> Result<String> {
    let namespace = format!("bench-{}", Token::random());
    store.create_shard(&namespace, SHARD).await.map(|()| namespace)
}

async fn delete(store: &Store, topic: String) -> Result<()> {
    store.change_topic(TopicChange::Delete { topic }).await.map(drop)
}

/// The rate of records with no key, from writers that each wait for one call before they make the next.
async fn write(store: &Store, per_call: u64, writers: u64) -> Result<String> {
    let namespace = new_namespace(store).await?;
    let mut tasks = tokio::task::JoinSet::new();
    let start = Instant::now();
    for _ in 0..writers {
        let store = store.clone();
        let namespace = namespace.clone();
        tasks.spawn(async move {
            let records = vec![Record::new(VALUE); per_call as usize];
            let mut written = 0;
            while written < WRITE_RECORDS / writers && start.elapsed() < WRITE_TIME {
                match per_call {
                    1 => store.write(&namespace, SHARD, Record::new(VALUE)).await.map(drop)?,
                    _ => store.batch_write(&namespace, SHARD, &records).await.map(drop)?,
                }
                written += per_call;
            }
            Ok(written)
        });
    }
    let written = tasks.join_all().await.into_iter().sum::<Result<u64>>()?;
    let rate = rate(written, start);
    assert_eq!(store.list_shard(Some(&namespace)).await?[0].end_offset, Offset(written));
    delete(store, namespace).await.map(|()| rate)
}

/// The rate at which a history is written, and the cells for reading it back.
async fn history(store: &Store) -> Result<(String, String)> {
    let key = |number| format!("key-{number}");
    let tag = |number| format!("tag-{}", number / TAGGED);
    let record = |number| Record::new(VALUE).with_key(key(number)).with_tag(tag(number)).at(number as i64);
    let records = Vec::from_iter((0..HISTORY).map(record));
    let namespace = new_namespace(store).await?;
    let start = Instant::now();
    for batch in records.chunks(BATCH as usize) {
        store.batch_write(&namespace, SHARD, batch).await?;
    }
    let written = rate(HISTORY, start);

    let start = Instant::now();
    let mut next = Offset(0);
    let limit = ReadLimit::records(10_000);
    while let Some(last) = store.read_by_offset(&namespace, SHARD, next, limit).await?.last() {
        next = last.offset + 1;
    }
    assert_eq!(next, Offset(HISTORY));
    let read = rate(HISTORY, start);

    let by_key = median(async |number| {
        let found = store.read_by_key(&namespace, SHARD, key(number).as_bytes(), Offset(0), limit).await?;
        Ok(found.len() == 1 && found[0].offset == Offset(number))
    });
    let by_tag = median(async |number| {
        let found = store.read_by_tag(&namespace, SHARD, tag(number).as_bytes(), Offset(0), limit).await?;
        Ok(found.len() == TAGGED as usize)
    });
    let by_time = median(async |number| {
        Ok(store.get_offset_by_timestamp(&namespace, SHARD, number as i64).await? == Some(Offset(number)))
    });
    let cells = [read, by_key.await?, by_tag.await?, by_time.await?].join(" | ");
    delete(store, namespace).await.map(|()| (written, cells))
}

/// The median time to look up a record, over records that are scattered through the history.
async fn median(finds: impl AsyncFn(u64) -> Result<bool>) -> Result<String> {
    let mut times = Vec::new();
    for number in (0..LOOKUPS).map(|round| round * 104_729 % HISTORY) {
        let start = Instant::now();
        assert!(finds(number).await?, "record {number} was not found");
        times.push(start.elapsed());
    }
    times.sort();
    Ok(format!("{:.2} ms", times[times.len() / 2].as_secs_f64() * 1e3))
}

fn rate(records: u64, start: Instant) -> String {
    match records as f64 / start.elapsed().as_secs_f64() {
        rate @ 1e6.. => format!("{:.1}M/s", rate / 1e6),
        rate @ 1e4.. => format!("{:.0}k/s", rate / 1e3),
        rate => format!("{rate:.0}/s"),
    }
}
