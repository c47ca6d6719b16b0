//! `tierlog replay`, which reads the bucket alone and never writes to it.

mod checkpoint;
mod copy;
mod duplicates;
#[cfg(test)]
mod tests;

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tierlog_core::{Isolation, View};
use tierlog_http::Client;
use tierlog_storage::{BucketOptions, ReaderMode, StorageAdapter};

use crate::bucket_timeout::while_reachable;
use crate::connect::Address;
use crate::output;
use crate::records::{BrokerTopic, Filter, Printer, Printing, Selection, StoredTopic, Throttle};
use crate::settings::BucketSources;
use crate::signals::Signals;

/// Read a topic from the bucket, with no broker, and print it or write it into another topic
///
/// It reads what the bucket holds when it starts, and never writes there.
///
/// --into keeps keys, headers, times and order. A record keeps its partition if the topics have equally many, and
/// otherwise goes by its key. A missing topic is created.
///
/// After a finished copy, the same command copies only what is new; but a range that is given as an age is copied
/// whole. Do not run the same copy twice at once.
///
/// The place to resume from is kept on the broker, as a group named replay-TARGET-HASH. Delete that group to start
/// over.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog replay orders --bucket s3://logs/main --key order-1042 --format jsonl
  tierlog replay orders --bucket data/bucket --from 2026-03-17 --until 2026-03-18 --order time
  tierlog replay orders --config conf/s3.toml --from 7d --into orders-again --rate 5000")]
pub struct Args {
    /// The topic
    topic: String,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    printing: Printing,
    /// Write into this topic on the broker; the same command again resumes without duplicates
    #[arg(long, value_name = "TOPIC", conflicts_with_all = ["last", "base64", "decode"])]
    into: Option<String>,
    /// Do not ask first, when --into may write records twice or the range may have been meant another way
    #[arg(long, short)]
    yes: bool,
    /// At most this many records a second
    #[arg(long, value_name = "RECORDS_A_SECOND")]
    rate: Option<NonZeroU64>,
    /// Also read records that retention has trimmed, while bucket.delete_grace keeps them in the bucket
    #[arg(long)]
    include_trimmed: bool,
    #[command(flatten)]
    bucket: BucketSources,
    #[command(flatten)]
    server: Address,
}

pub async fn run(args: Args) -> Result<()> {
    let filter = args.selection.filter()?;
    let settings = args.bucket.read()?;
    let printer = args.printing.printer(Throttle::new(args.rate), settings.registry.clone(), None).await?;
    let mode = if args.include_trimmed { ReaderMode::SnapshotWithTrimmed } else { ReaderMode::Snapshot };
    let bucket = settings.storage.tiered.bucket.clone();
    let client =
        args.into.as_ref().map(|_| args.server.client_unless_default_listens(&settings)).transpose()?;
    let brokers_bucket = match &client {
        Some(client) if !args.bucket.is_given() && bucket.url == BucketOptions::default().url => {
            bucket_of(client).await
        }
        _ => None,
    };
    let opening = tierlog_storage::open_read_only(settings.storage, mode);
    let storage = match (while_reachable(&bucket, opening).await, brokers_bucket) {
        (Ok(storage), Some(url)) if url != bucket.url => {
            output::warn(format_args!("reading {:?}, as no bucket is given; {}", bucket.url, advice(&url)));
            storage
        }
        (Err(error), Some(url)) => return Err(anyhow!("{error:#}; {}", advice(&url))),
        (opened, _) => opened?,
    };

    // Closing removes the reader's scratch files. A task does it, since this thread may be stuck in a full pipe.
    let mut signals = Signals::new()?;
    let interrupted = storage.clone();
    tokio::spawn(async move {
        let signal = signals.next().await;
        // The process exits whether or not this succeeds.
        let _ = interrupted.close().await;
        std::process::exit(128 + signal);
    });
    let outcome = while_reachable(&bucket, replay(&args, filter, printer, storage.clone(), client)).await;
    outcome.and(storage.close().await.map_err(Into::into))
}

/// The URL of a broker's bucket, if it answers and has one.
async fn bucket_of(client: &Client) -> Option<String> {
    Some(client.status().await.ok()?.tiers?.bucket.url)
}

/// A broker of an earlier release has none, and refuses a request for uncommitted records.
async fn target_may_have_transactions(client: &Client, topic: &str) -> bool {
    !client.transactions_in(topic).await.is_err_and(|error| error.code() == "unknown_route")
}

fn advice(url: &str) -> String {
    let is_relative = !url.contains("://") && !url.starts_with('/');
    let place = if is_relative { ", from the directory that it runs in" } else { "" };
    format!("the broker's bucket is {url:?}{place}: give that as --bucket, or the broker's --config")
}

async fn replay(
    args: &Args,
    filter: Filter,
    mut printer: Printer,
    storage: Arc<dyn StorageAdapter>,
    client: Option<Client>,
) -> Result<()> {
    let selection = &args.selection;
    let storage =
        if selection.uncommitted { Arc::new(View::new(storage, Isolation::Uncommitted)) } else { storage };
    let source = StoredTopic::find(storage, &args.topic).await?;
    if let (Some(client), Some(name)) = (&client, &args.into) {
        // An open transaction in the target must not hide what an earlier run wrote after it.
        let client = &client.clone().with_uncommitted(target_may_have_transactions(client, name).await);
        let target = copy::Target { topic: BrokerTopic { client, name }, rate: args.rate, yes: args.yes };
        return copy::run(&source, selection, filter, target).await;
    }

    selection.ambiguities(&source).await?.warnings().iter().for_each(output::warn);
    let readers = selection.readers(&source, |_| None).await?;
    let mut scan = selection.scan(&source, filter, readers).await?.with_progress(!printer.to_terminal);
    while scan.read().await? {
        printer.drain(&mut scan).await?;
    }
    Ok(())
}
