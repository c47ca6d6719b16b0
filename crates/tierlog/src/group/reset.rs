//! `tierlog group reset`. It always does a dry run first and warns of a doubtful target, since a wrong one skips a
//! backlog.

use anyhow::{Result, bail};
use tierlog_http::api::Moved;
use tierlog_http::{Client, Point};
use tierlog_storage::{Offset, now_ms};

use crate::names;
use crate::output::{self, Listing, count, table};
use crate::records::{Ambiguity, TypedPoint};

#[derive(clap::Args)]
pub struct Args {
    /// The group
    name: String,
    /// earliest, latest, an offset, a date or time (UTC unless it names a zone), or an age such as 2h
    #[arg(long, value_name = "X")]
    to: TypedPoint,
    /// Only in this topic [default: every topic that the group has an offset in]
    #[arg(long)]
    topic: Option<String>,
    /// Only in this partition
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<u32>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first, when --to may have been meant another way
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    listing: Listing,
}

pub async fn run(client: &Client, args: Args) -> Result<()> {
    let name = &args.name;
    let reset = async |dry_run| {
        client.reset_group(name, args.topic.as_deref(), args.partition, args.to.point, dry_run).await
    };
    let planned = reset(true).await?;
    let warning = warning(&args.to, &planned)?;
    if client.commits(name).await?.is_empty() {
        let hint = names::group_hint(client, name).await.unwrap_or_default();
        output::say(format_args!("group {name:?} is new{hint}"));
    }
    if let Some(warning) = &warning {
        output::warn(warning);
    }
    if args.dry_run {
        args.listing.show(&planned, |moved| moves(moved))?;
        output::say("this was a dry run: nothing was changed");
        return Ok(());
    }
    if warning.is_some() {
        let skipped = planned.iter().filter_map(|moved| Some(moved.to - moved.from?)).sum();
        let skipped = count(skipped, "unread record");
        output::confirm(format_args!("Move group {name:?}, skipping {skipped}?"), args.yes)?;
    }
    args.listing.show(&reset(false).await?, |moved| moves(moved))
}

fn warning(to: &TypedPoint, planned: &[Moved]) -> Result<Option<String>> {
    // Offsets are clamped to each partition's bounds. So if `to` is past every end, the highest new offset is the
    // highest end.
    let highest = planned.iter().map(|moved| moved.to).max().unwrap_or(Offset::MAX);
    match (to.ambiguity(highest), to.point) {
        (Some(Ambiguity::TimeAsOffset(error)), _) => bail!(error),
        (Some(ambiguity), _) => Ok(Some(ambiguity.to_string())),
        (None, Point::Time(ms)) if ms > now_ms() => Ok(Some(format!("{} is in the future", to.point))),
        (None, _) => Ok(None),
    }
}

fn moves(moved: &[Moved]) -> String {
    let rows = moved.iter().map(|it| {
        let from = it.from.map_or_else(|| "-".to_owned(), |offset| offset.to_string());
        [it.topic.clone(), it.partition.to_string(), from, it.to.to_string()]
    });
    table(Some(["TOPIC", "PARTITION", "FROM", "TO"]), rows)
}
