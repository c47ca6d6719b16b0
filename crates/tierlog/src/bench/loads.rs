//! The loads of `tierlog bench`.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::Serialize;
use tierlog_core::batch::{Batch, BatchBuilder};
use tierlog_core::{
    Append, Appended, Bytes, Durability, NewShards, Offset, PartitionId, ReadLimit, Record, StorageAdapter,
    StoredRecord, Topic, TopicChange, TopicSettings, Want, now_ms,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::progress::Progress;

const PARTITIONS: u32 = 8;
const RECORD_BYTES: usize = 1024;
const BATCH_RECORDS: u64 = 256;
const FETCH_BYTES: usize = 4 << 20;
/// How long single writes are timed at each level.
const LATENCY_TIME: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
}

struct Bench {
    client: Arc<dyn StorageAdapter>,
    /// Made-up JSON events, longer than a compressor's window.
    text: Bytes,
    /// In each partition.
    records: u64,
}

pub async fn run(client: Arc<dyn StorageAdapter>, size: u64, uploads_tail: bool) -> Result<Vec<Figure>> {
    let bench = Bench { client, text: events(), records: size / RECORD_BYTES as u64 / u64::from(PARTITIONS) };
    let mut figures = Vec::new();
    let progress = Progress::steps();
    let mut note = |name: &str, value, unit| figures.push(Figure { name: name.to_owned(), value, unit });
    let megabytes = (bench.records * u64::from(PARTITIONS)) as f64 * RECORD_BYTES as f64 / 1e6;

    let mut levels = vec![Durability::Async, Durability::Sync];
    if uploads_tail {
        levels.push(Durability::Bucket);
    }
    for level in levels {
        progress.begin(format!("timing single writes at {level}"));
        let waits = bench.time_single_writes(level).await?;
        for (name, share) in [("median", 0.5), ("p99", 0.99)] {
            let wait = waits[((waits.len() - 1) as f64 * share) as usize];
            note(&format!("One write at {level}, {name}"), wait.as_secs_f64() * 1e3, "ms");
        }
    }

    let topic = bench.create("events", PARTITIONS, None).await?;
    let partitions = || topic.shards().map(|partition| partition.id);
    progress.begin("writing");
    let writing = seconds(try_join_all(partitions().map(|partition| bench.write(partition)))).await?;
    note("Writes", megabytes / writing, "MB/s");
    let read_all = || seconds(try_join_all(partitions().map(|partition| bench.read(partition))));
    progress.begin("archiving");
    let archiving = seconds(async { Ok(bench.client.offload(false).await?) }).await?;
    note("Writes, until all are archived", megabytes / (writing + archiving), "MB/s");
    let bucket = bench.client.status().await.tiers.unwrap_or_default().bucket;
    note("Compression", bucket.record_bytes as f64 / bucket.stored_bytes as f64, "to 1");
    progress.begin("reading from the disk");
    note("Hot reads", megabytes / read_all().await?, "MB/s");

    progress.begin("reading from the bucket");
    bench.client.offload(true).await?;
    note("Cold reads", megabytes / read_all().await?, "MB/s");
    bench.client.offload(true).await?;
    let middle = Offset(bench.records / 2);
    let one = ReadLimit::records(1);
    let by_offset = async { found_one(bench.client.read_by_offset("events", "0", middle, one).await?) };
    note("One cold record, by offset", seconds(by_offset).await? * 1e3, "ms");
    let key = key(topic.shard(1)?.id, middle.0);
    let by_key =
        async { found_one(bench.client.read_by_key("events", "1", key.as_bytes(), Offset(0), one).await?) };
    note("One cold record, by key", seconds(by_key).await? * 1e3, "ms");
    Ok(figures)
}

async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed().as_secs_f64())
}

fn found_one(records: Vec<StoredRecord>) -> Result<()> {
    ensure!(records.len() == 1, "a record that was written was not found");
    Ok(())
}

fn key(partition: PartitionId, number: u64) -> String {
    format!("key-{partition}-{number}")
}

fn events() -> Bytes {
    let mut text = Vec::new();
    while text.len() < 16 << 20 {
        let hash = xxh3_64(&text.len().to_le_bytes());
        let kind = ["view", "search", "add_to_cart", "checkout", "refund", "login"][hash as usize % 6];
        let user = hash % 1_000_003;
        let product = hash % 4999;
        let cents = hash % 19_997;
        // Writing to a `Vec` cannot fail.
        let _ = write!(
            text,
            r#"{{"event":"{kind}","user":{user},"visitor":"{hash:016x}","path":"/products/{product}","status":200,"cents":{cents}}}"#
        );
    }
    text.into()
}

impl Bench {
    async fn create(&self, topic: &str, partitions: u32, level: Option<Durability>) -> Result<Arc<Topic>> {
        let settings = TopicSettings::parse(
            level.map(|level| ("durability", level.name())).into_iter().chain([("retention.ms", "-1")]),
        )?;
        let topic = topic.to_owned();
        let create = TopicChange::Create { topic, shards: NewShards::UpTo(partitions), settings };
        Ok(self.client.change_topic(create).await?)
    }

    fn record(&self, partition: PartitionId, number: u64) -> Record {
        let at =
            (partition.0 * self.records + number) as usize * RECORD_BYTES % (self.text.len() - RECORD_BYTES);
        Record::new(self.text.slice(at..at + RECORD_BYTES)).with_key(key(partition, number))
    }

    async fn send(&self, partition: PartitionId, numbers: std::ops::Range<u64>) -> Result<()> {
        let mut builder = BatchBuilder::new(now_ms());
        for number in numbers {
            ensure!(builder.push(&self.record(partition, number), usize::MAX), "a batch is too large");
        }
        let Appended { places, durable } =
            self.client.append(&[Append { shard: partition, batch: builder.finish()? }]).await;
        places.into_iter().try_for_each(|placed| placed.map(drop))?;
        Ok(durable.await?)
    }

    /// The waits of one writer that sends a record at a time, in order of length.
    async fn time_single_writes(&self, level: Durability) -> Result<Vec<Duration>> {
        let partition = self.create(level.name(), 1, Some(level)).await?.shard(0)?.id;
        let began = Instant::now();
        let mut waits = Vec::new();
        while began.elapsed() < LATENCY_TIME && waits.len() < 1000 {
            let sent = Instant::now();
            let number = waits.len() as u64;
            self.send(partition, number..number + 1).await?;
            waits.push(sent.elapsed());
        }
        waits.sort();
        Ok(waits)
    }

    async fn write(&self, partition: PartitionId) -> Result<()> {
        for first in (0..self.records).step_by(BATCH_RECORDS as usize) {
            self.send(partition, first..self.records.min(first + BATCH_RECORDS)).await?;
        }
        Ok(())
    }

    async fn read(&self, partition: PartitionId) -> Result<()> {
        let mut at = Offset(0);
        while at.0 < self.records {
            let fetched =
                self.client.fetch(&[Want::new(partition, at, FETCH_BYTES)], FETCH_BYTES).await.remove(0)?;
            ensure!(at < fetched.bounds.end, "offset {at} was written, and is missing");
            for batch in fetched.batches.iter().flat_map(|slice| Batch::each(slice)) {
                let batch = batch?;
                ensure!(batch.base_offset() == at, "offset {at} was read as {}", batch.base_offset());
                at = batch.end_offset();
            }
        }
        Ok(())
    }
}
