//! `tierlog compact`.

use anyhow::Result;
use tierlog_core::text::size;
use tierlog_http::Client;

use crate::connect::Server;
use crate::output::{self, Listing, count};
use crate::progress::Progress;

/// Compact now, take deleted, trimmed and expired records out of the archives, and wait
///
/// It archives what has been written, and compacts however little is dirty. It keeps to min.compaction.lag.ms and
/// delete.retention.ms.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog compact
  tierlog compact customers")]
pub struct Args {
    /// Only this topic [default: all, and the records of deleted ones]
    topic: Option<String>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    server: Server,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let progress = Progress::steps();
    progress.begin("compacting and purging");
    let removal = client.compact(args.topic.as_deref()).await?;
    drop(progress);
    args.listing.show(&removal, |removal| {
        let records = count(removal.records, "record");
        let archives = count(removal.archives, "archive");
        format!("Compacted away {records}, rewrote {archives}, and freed {}.\n", size(removal.freed_bytes))
    })?;
    if removal.archives > 0 {
        output::say("the old archives are deleted after the broker's bucket.delete_grace");
    }
    say_what_is_left(&client, args.topic.as_deref()).await
}

async fn say_what_is_left(client: &Client, topic: Option<&str>) -> Result<()> {
    let Some(name) = topic else {
        let restorable = client.status().await?.tiers.map_or(0, |tiers| tiers.bucket.deleted_topic_bytes);
        if restorable > 0 {
            let restorable = size(restorable);
            output::say(format_args!("{restorable} of deleted topics stay while those can be restored"));
        }
        return Ok(());
    };
    let topic = client.topic(name).await?;
    if topic.has_compact_policy() && !topic.is_compacted() {
        output::warn(format_args!("topic {name:?} keeps every record until it gets compaction=true"));
    }
    Ok(())
}
