//! `tierlog status` and `tierlog offload`.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use tierlog_storage::text::{duration, size};
use tierlog_storage::{BucketStatus, Status, Tiers};

use crate::connect::Server;
use crate::output::{self, Listing, count};
use crate::progress::Progress;

/// The list prices of S3 Standard in us-east-1, in dollars. Deletes are free.
const PRICE_OF_PUT_OR_LIST: f64 = 0.005 / 1000.0;
const PRICE_OF_GET: f64 = 0.0004 / 1000.0;
const PRICE_OF_BYTE_MONTH: f64 = 0.023 / (1u64 << 30) as f64;

/// Show both tiers, what is not in the bucket yet, and requests with their cost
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

pub async fn run(args: Args) -> Result<()> {
    args.listing.show(&args.server.client()?.status().await?, readable)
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
    let so_far = (put + list) as f64 * PRICE_OF_PUT_OR_LIST + get as f64 * PRICE_OF_GET;
    let monthly = (stored_bytes + index_bytes + condemned_bytes) as f64 * PRICE_OF_BYTE_MONTH;
    let (archives, records) = (count(bucket.archives, "archive"), size(bucket.record_bytes));
    let (up, down) = (size(requests.uploaded_bytes), size(requests.downloaded_bytes));
    [
        ("Bucket", format!("{url}{}", if bucket.offload { "" } else { " (offload is off)" })),
        ("Archived", format!("{records} of records, stored as {} in {archives}", size(*stored_bytes))),
        ("Index", format!("{} in {}", size(*index_bytes), count(bucket.index_runs, "run"))),
        ("To be deleted", size(*condemned_bytes)),
        (
            "Requests",
            format!("{put} PUT, {get} GET, {list} LIST, {delete} DELETE; {} failed", requests.failed),
        ),
        ("Traffic", format!("{up} up, {down} down")),
        (
            "Cost at S3's prices",
            format!("${so_far:.4} in requests since the start, ${monthly:.4} a month to store"),
        ),
    ]
}
