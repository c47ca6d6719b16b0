//! `tierlog status` and `tierlog offload`.

use std::cmp::Reverse;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tierlog_core::text::{duration, size};
use tierlog_http::api::{Charge, Cost, Prices, TopicSummary};
use tierlog_server::cluster::ClusterStatus;
use tierlog_storage::{BucketStatus, Status, Tiers};

use crate::connect::Server;
use crate::health;
use crate::output::{self, Listing, count};
use crate::progress::Progress;

/// How many of the largest topics are listed.
const TOPICS_SHOWN: usize = 20;

/// Show both tiers, what is not in the bucket yet, requests, and the month's bill by item and by topic
///
/// "Not synced" is what a power cut would lose, and "Not in the bucket" what a lost disk would. Most of what is "Not
/// archived" is in the bucket all the same. "To be deleted" waits out bucket.delete_grace.
///
/// In a cluster the first lines, the problems and the bill are those of all brokers. A figure says "unknown" or "at
/// least" while a log is not served or a broker gives no report.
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
///
/// In a cluster it covers every log, but reports the size of this broker's alone.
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
    /// The whole cluster, unless the broker is standalone.
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<ClusterStatus>,
    cost: Option<Cost>,
    /// The largest in the bucket first.
    by_topic: Vec<TopicSummary>,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let mut report =
        Report { status: client.status().await?, cluster: None, cost: None, by_topic: Vec::new() };
    // Storage that is in trouble may refuse a listing, and its status matters most then.
    if report.status.ready {
        let is_in_trouble = !report.status.problems.is_empty();
        report.by_topic = match client.topics().await {
            Err(_) if is_in_trouble => Vec::new(),
            topics => topics?,
        };
        report.by_topic.sort_by_key(|topic| Reverse((topic.stored_bytes, topic.bytes)));
    }
    // The bill is asked for after the listing, because listing makes the broker work out each topic's share.
    if report.status.tiers.is_some() {
        report.cost = Some(client.cost().await?);
        report.cluster = match client.cluster().await {
            Err(error) if error.code() == "unsupported" => None,
            cluster => Some(cluster?),
        };
    }
    args.listing.show(&report, |Report { status, cluster, cost, by_topic }| {
        let mut parts = vec![readable(status, cluster.as_ref())];
        if let Some(own) = cost {
            let cost = own.cluster.as_deref().unwrap_or(own);
            parts.push(bill(cost));
            if !by_topic.is_empty() {
                parts.push(shares(by_topic, status.topics, cost));
            }
        }
        parts.join("\n")
    })
}

pub async fn offload(args: OffloadArgs) -> Result<()> {
    let client = args.server.client()?;
    let unarchived = |status: &Status| status.tiers.as_ref().map_or(0, |tiers| tiers.unarchived_bytes);
    let total = unarchived(&client.status().await?);
    let progress = Progress::bytes(Some(total));
    let mut told = Vec::new();
    let mut offloading = pin!(client.offload(args.evict));
    loop {
        if let Ok(done) = tokio::time::timeout(Duration::from_millis(600), &mut offloading).await {
            break done?;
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

fn readable(status: &Status, cluster: Option<&ClusterStatus>) -> String {
    let state = if status.ready { "ready" } else { "NOT READY" };
    let name = if status.storage_type.is_empty() { "opening" } else { &status.storage_type };
    let mut rows = vec![
        ("Storage", format!("{name}, {state}")),
        ("Topics", format!("{}, with {}", status.topics, count(status.partitions, "partition"))),
    ];
    match (&status.tiers, cluster) {
        (Some(tiers), Some(cluster)) => {
            let health = health::of_cluster(cluster);
            rows.push(("Cluster", health::summary(&cluster.logs, &health)));
            rows.push(("Not in the bucket", health::not_uploaded(&health)));
            rows.extend(health::notices(&cluster.logs, &health));
            if cluster.health.is_none() {
                rows.extend(status.problems.iter().map(|problem| ("Problem", problem.clone())));
            }
            rows.push(("", String::new()));
            rows.push(("This broker", cluster.node_id.to_string()));
            rows.extend(tier_rows(tiers).into_iter().filter(|(name, _)| *name != "Not in the bucket"));
        }
        (tiers, _) => {
            rows.extend(tiers.iter().flat_map(tier_rows));
            if status.storage_type.is_empty() {
                rows.push(("Not in the bucket", "unknown until the storage is open".to_owned()));
            }
            rows.extend(status.problems.iter().map(|problem| ("Problem", problem.clone())));
        }
    }
    output::table(None, rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

fn tier_rows(tiers: &Tiers) -> Vec<(&'static str, String)> {
    let Tiers { disk, bucket, cache, .. } = tiers;
    let segments = count(disk.segments, "segment");
    let free = size(disk.free_bytes);
    let in_memory = size(cache.memory_bytes);
    let on_disk = size(cache.disk_bytes);
    let mut rows = vec![
        ("Log", format!("{} written, epoch {}", size(tiers.written_bytes), tiers.epoch)),
        ("Not synced", size(tiers.unsynced_bytes)),
        ("Not in the bucket", health::size_and_age(tiers.unshipped_bytes, tiers.unshipped_age_ms)),
        ("Not archived", size(tiers.unarchived_bytes)),
        ("Disk", format!("{}: {} in {segments}, {free} free", disk.path, size(disk.bytes))),
        (
            "Cache",
            format!("{in_memory} in memory, {on_disk} on disk; {} hit, {} missed", cache.hits, cache.misses),
        ),
    ];
    rows.extend(bucket_rows(bucket));
    rows.push(("Dead records", format!("{} in live archives", size(bucket.dead_bytes))));
    rows.push(("Compaction backlog", size(tiers.compaction_backlog_bytes)));
    rows.push(("Pending erasures", tiers.pending_erasures.to_string()));
    rows.push(("Format", bucket_format(bucket)));
    rows.extend(disk.set_aside.iter().map(|directory| ("Set aside", directory.clone())));
    rows
}

fn bucket_format(BucketStatus { format, newest_format, .. }: &BucketStatus) -> String {
    if format < newest_format {
        format!("{format}; `tierlog upgrade` raises it to {newest_format}")
    } else {
        format.to_string()
    }
}

fn bucket_rows(bucket: &BucketStatus) -> [(&'static str, String); 7] {
    let BucketStatus { url, requests, stored_bytes, index_bytes, condemned_bytes, .. } = bucket;
    let put = requests.put;
    let get = requests.get;
    let list = requests.list;
    let delete = requests.delete;
    let archives = count(bucket.archives, "archive");
    let records = size(bucket.record_bytes);
    let up = size(requests.uploaded_bytes);
    let down = size(requests.downloaded_bytes);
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
    let mut text = output::table(Some(["ESTIMATE", "IN A MONTH", "COST"]), rows);
    let mut notes = Vec::new();
    if !cost.doubts.is_empty() {
        notes.push(format!("The bill may be higher: {}.", cost.doubts.join("; ")));
    }
    if !cost.bucket_durability_topics.is_empty() {
        notes.push(format!(
            "Requests are most of the bill, and writes to {} wait for a PUT, as at bucket durability. \
             A lower bucket.commit_budget makes fewer.",
            cost.bucket_durability_topics.join(", ")
        ));
    }
    text += &output::table(None, notes.into_iter().map(|note| [note]));
    text
}

/// The bill by topic, followed by the items that belong to no topic, so that the rows add up to the total.
fn shares(topics: &[TopicSummary], topic_count: u64, cost: &Cost) -> String {
    let prices = &cost.prices;
    let stored_by = |topics: &[TopicSummary]| topics.iter().map(|topic| topic.stored_bytes).sum::<u64>();
    let of_topics = |name: String, topics: &[TopicSummary]| {
        let stored = stored_by(topics);
        [
            name,
            size(topics.iter().map(|topic| topic.bytes).sum()),
            size(stored),
            compression(topics.iter().map(|topic| topic.archived_bytes).sum(), stored),
            money(prices.of_storing(stored), prices),
        ]
    };
    let (largest, rest) = topics.split_at(topics.len().min(TOPICS_SHOWN));
    let mut rows = Vec::from_iter(largest.chunks(1).map(|one| of_topics(one[0].name.clone(), one)));
    if !rest.is_empty() {
        rows.push(of_topics(format!("({})", count(rest.len() as u64, "other")), rest));
    }

    let row = |name: &str, stored: String, amount| {
        [name.to_owned(), String::new(), stored, String::new(), money(amount, prices)]
    };
    let stored = &cost.stored;
    let are_all_listed =
        topics.len() as u64 >= topic_count && topics.iter().all(|topic| topic.unavailable_partitions == 0);
    let remainder = if are_all_listed { "(expired records)" } else { "(expired, or not listed)" };
    for (name, bytes) in [
        (remainder, stored.topics.saturating_sub(stored_by(topics))),
        ("(deleted topics)", stored.deleted_topics),
        ("(tail)", stored.tail),
        ("(index)", stored.index),
        ("(metadata)", stored.metadata),
        ("(to be deleted)", stored.to_be_deleted),
    ] {
        if bytes > 0 {
            rows.push(row(name, size(bytes), prices.of_storing(bytes)));
        }
    }
    rows.push(row("(requests, downloads)", String::new(), cost.monthly - cost.storage.monthly));
    let total = if cost.doubts.is_empty() { "Total" } else { "Total, at least" };
    rows.push(row(total, size(cost.storage.quantity), cost.monthly));

    let mut text = output::table(Some(["TOPIC", "SIZE", "IN THE BUCKET", "COMPRESSION", "A MONTH"]), rows);
    if stored.shares_are_estimated {
        text += "Topics' shares are estimates, until the broker has read every archive's directory.\n";
    }
    text
}
