//! `tierlog consume`.

mod group;

use anyhow::Result;

use self::group::Group;
use crate::connect::Server;
use crate::output;
use crate::records::{BrokerTopic, Printing, Selection, Throttle};

/// Print a topic's records, from the earliest to the end unless told otherwise
///
/// A record must pass every filter, and have one of up to 100 keys. --header and --contains read every record in the
/// range. --order time holds up to 256 MiB, and does not merge what --follow waits for.
///
/// --group commits what is printed or filtered out, so a crash can repeat records but skips none. It does not join the
/// group, which must have no members. With a time for --until, the next run repeats any late records.
///
/// It warns if the start of the range has expired, and fails if all of it has.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog consume orders --key order-1042 --format jsonl
  tierlog consume orders --from 2026-03-17 --until 2026-03-18 --tag refund
  tierlog consume orders --last 10 --decode --registry http://registry.example.com:8081
  tierlog consume logs --from latest --follow --contains ERROR
  tierlog consume jobs --group nightly --limit 1000")]
pub struct Args {
    /// The topic
    topic: String,
    #[command(flatten)]
    selection: Selection,
    /// Start where this group left off, if it has been here, and commit what is printed
    #[arg(long, conflicts_with = "last")]
    group: Option<String>,
    /// Do not ask first, when a filter would move the group past records
    #[arg(long, short)]
    yes: bool,
    /// Wait for new records instead of stopping at the end
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    server: Server,
}

pub async fn run(Args { topic, selection, group, yes, follow, printing, server }: Args) -> Result<()> {
    let client = server.client()?.with_uncommitted(selection.uncommitted);
    let filter = selection.filter()?;
    let source = BrokerTopic { client: &client, name: &topic };
    let mut group = match group {
        Some(name) => Some(Group::load(&client, name, &topic).await?),
        None => None,
    };
    let ambiguities = selection.ambiguities(&source).await?;
    if let Some(group) = &group {
        group.check(&selection, &ambiguities, yes)?;
    }
    ambiguities.warnings().iter().for_each(output::warn);
    let readers = selection.readers(&source, |partition| group.as_ref()?.offset(partition)).await?;
    if let Some(group) = &mut group {
        group.stop_after(filter.query.times, &readers).await?;
    }
    let configured = if printing.decode { server.registry()? } else { Default::default() };
    let mut printer = printing.printer(Throttle::new(None), configured, Some(&client)).await?;
    let mut scan = selection.scan(&source, filter, readers).await?.with_progress(!printer.to_terminal);
    loop {
        // Only what has been flushed is committed, so a crash repeats records and never skips one.
        printer.drain(&mut scan).await?;
        if let Some(group) = &mut group {
            group.commit(scan.readers()).await?;
        }
        if scan.read().await? {
            continue;
        }
        let is_following = follow && scan.follow();
        if !is_following {
            return Ok(());
        }
    }
}
