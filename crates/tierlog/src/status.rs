//! `tierlog status` and `tierlog offload`.

use std::cmp::Reverse;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tierlog_core::text::{duration, size};
use tierlog_http::api::{Charge, Cost, Prices, TopicSummary};
use tierlog_storage::{BucketStatus, Status, Tiers};

use crate::connect::Server;
use crate::output::{self, Listing, count};
use crate::progress::Progress;

/// How many of the largest topics are listed.
const TOPICS_SHOWN: usize = 20;

/// Show both tiers, what is not in the bucket yet, requests, and the month's bill by item and by topic
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog status
  tierlog status --json --server https://broker:9640")]
pub struct Args {
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    server: Server,
}

/// Seal the active segment, archive everything to the bucket, and wait
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog offload
  tierlog offload --evict")]
pub struct OffloadArgs {
    /// Then drop the local copies and the cache, so that every read is cold
    #[arg(long)]
    evict: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    cost: Option<Cost>,
    /// The largest in the bucket first.
    by_topic: Vec<TopicSummary>,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let mut report = Report { status: client.status().await?, cost: None, by_topic: Vec::new() };
    if report.status.tiers.is_some() {
        report.cost = Some(client.cost().await?);
    }
    // Storage that is in trouble may refuse a listing, and its status matters most then.
    if report.status.ready {
        let is_in_trouble = !report.status.problems.is_empty();
        report.by_topic = client.topics().await.or_else(|error| is_in_trouble.then(Vec::new).ok_or(error))?;
        report.by_topic.sort_by_key(|topic| Reverse((topic.stored_bytes, topic.bytes)));
    }
    args.listing.show(&report, |Report { status, cost, by_topic }| {
        let mut parts = vec![readable(status)];
        parts.extend(cost.iter().map(bill));
        parts.extend(cost.iter().filter(|_| !by_topic.is_empty()).map(|cost| topics(by_topic, &cost.prices)));
        parts.join("\n")
    })
}

pub async fn offload(args: OffloadArgs) -> Result<()> {
    let client = args.server.client()?;
    let unarchived = |status: &Status| status.tiers.as_ref().map_or(0, |tiers| tiers.unarchived_bytes);
    let total = unarchived(&client.status().await?);
    let (progress, mut told) = (Progress::bytes(Some(total)), Vec::new());
    let mut offloading = pin!(client.offload(args.evict));
    loop {
        match tokio::time::timeout(Duration::from_millis(600), &mut offloading).await {
            Ok(done) => break done?,
            Err(_still_going) => {}
        }
        let Ok(status) = client.status().await else { continue };
        progress.set(total.saturating_sub(unarchived(&status)));
        if told.is_empty() {
            told = status.problems;
            told.iter().for_each(|problem| output::say(format_args!("waiting: {problem}")));
        }
    }
    drop(progress);
    let evicted = if args.evict { ", and dropped the local copies" } else { "" };
    output::say(format_args!("archived {}{evicted}", size(total)));
    Ok(())
}

fn readable(status: &Status) -> String {
    let state = if status.ready { "ready" } else { "NOT READY" };
    let name = if status.storage_type.is_empty() { "opening" } else { &status.storage_type };
    let mut rows = vec![
        ("Storage", format!("{name}, {state}")),
        ("Topics", format!("{}, with {}", status.topics, count(status.partitions, "partition"))),
    ];
    rows.extend(status.tiers.iter().flat_map(tier_rows));
    rows.extend(status.problems.iter().map(|problem| ("Problem", problem.clone())));
    output::table(None, rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

fn tier_rows(tiers: &Tiers) -> Vec<(&'static str, String)> {
    let Tiers { disk, bucket, cache, .. } = tiers;
    let age = match tiers.unshipped_age_ms {
        0 => String::new(),
        ms => format!(", the oldest {} old", duration(Duration::from_millis(ms))),
    };
    let (segments, free) = (count(disk.segments, "segment"), size(disk.free_bytes));
    let (in_memory, on_disk) = (size(cache.memory_bytes), size(cache.disk_bytes));
    let mut rows = vec![
        ("Log", format!("{} written, epoch {}", size(tiers.written_bytes), tiers.epoch)),
        ("Not synced", size(tiers.unsynced_bytes)),
        ("Not in the bucket", format!("{}{age}", size(tiers.unshipped_bytes))),
        ("Not archived", size(tiers.unarchived_bytes)),
        ("Disk", format!("{}: {} in {segments}, {free} free", disk.path, size(disk.bytes))),
        (
            "Cache",
            format!("{in_memory} in memory, {on_disk} on disk; {} hit, {} missed", cache.hits, cache.misses),
        ),
    ];
    rows.extend(bucket_rows(bucket));
    rows.extend(disk.set_aside.iter().map(|directory| ("Set aside", directory.clone())));
    rows
}

fn bucket_rows(bucket: &BucketStatus) -> [(&'static str, String); 7] {
    let BucketStatus { url, requests, stored_bytes, index_bytes, condemned_bytes, .. } = bucket;
    let (put, get, list, delete) = (requests.put, requests.get, requests.list, requests.delete);
    let (archives, records) = (count(bucket.archives, "archive"), size(bucket.record_bytes));
    let (up, down) = (size(requests.uploaded_bytes), size(requests.downloaded_bytes));
    [
        ("Bucket", format!("{url}{}", if bucket.offload { "" } else { " (offload is off)" })),
        ("Archived", format!("{records} of records, stored as {} in {archives}", size(*stored_bytes))),
        ("Compression", compression(bucket.record_bytes, *stored_bytes)),
        ("Index", format!("{} in {}", size(*index_bytes), count(bucket.index_runs, "run"))),
        ("To be deleted", size(*condemned_bytes)),
        (
            "Requests",
            format!("{put} PUT, {get} GET, {list} LIST, {delete} DELETE; {} failed", requests.failed),
        ),
        ("Traffic", format!("{up} up, {down} down")),
    ]
}

fn compression(plain_bytes: u64, stored_bytes: u64) -> String {
    match stored_bytes {
        0 => "-".to_owned(),
        _ => format!("{:.1} to 1", plain_bytes as f64 / stored_bytes as f64),
    }
}

fn money(amount: f64, Prices { currency, .. }: &Prices) -> String {
    if amount > 0.0 && amount < 0.005 { format!("<{currency}0.01") } else { format!("{currency}{amount:.2}") }
}

fn bill(cost: &Cost) -> String {
    let row = |item: &str, quantity, amount| [item.to_owned(), quantity, money(amount, &cost.prices)];
    let bytes = |item, charge: Charge| row(item, size(charge.quantity), charge.monthly);
    let requests = |item, charge: Charge| row(item, count(charge.quantity, "request"), charge.monthly);
    let window = duration(Duration::from_secs(cost.window_seconds));
    let rows = [
        bytes("Storage", cost.storage),
        requests("PUT and LIST", cost.puts),
        requests("GET", cost.gets),
        bytes("Downloads", cost.downloads),
        row("Total", format!("at the rate of the last {window}"), cost.monthly),
    ];
    output::table(Some(["ESTIMATE", "IN A MONTH", "COST"]), rows)
}

fn topics(topics: &[TopicSummary], prices: &Prices) -> String {
    let row = |name: String, topics: &[TopicSummary]| {
        let sum = |bytes: fn(&TopicSummary) -> u64| topics.iter().map(bytes).sum::<u64>();
        let stored = sum(|topic| topic.stored_bytes);
        let packed = compression(sum(|topic| topic.archived_bytes), stored);
        [name, size(sum(|topic| topic.bytes)), size(stored), packed, money(prices.of_storing(stored), prices)]
    };
    let (largest, rest) = topics.split_at(topics.len().min(TOPICS_SHOWN));
    let rows = largest.chunks(1).map(|one| row(one[0].name.clone(), one));
    let others = (!rest.is_empty()).then(|| row(format!("({})", count(rest.len() as u64, "other")), rest));
    output::table(Some(["TOPIC", "SIZE", "IN ARCHIVES", "COMPRESSION", "A MONTH"]), rows.chain(others))
}
