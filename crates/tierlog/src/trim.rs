//! `tierlog topic trim`. It cannot be undone, so a point that may have been meant another way is refused.

use anyhow::{Result, bail};
use tierlog_http::{Client, Point};
use tierlog_storage::now_ms;

use crate::output::{self, count, table};
use crate::records::{Ambiguity, TypedPoint};

#[derive(clap::Args)]
pub struct Args {
    /// The topic
    name: String,
    /// An offset, a date or time (UTC unless it names a zone), an age such as 30d, or latest
    #[arg(long, value_name = "X")]
    before: TypedPoint,
    /// Only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(client: &Client, Args { name, before, partition, yes }: Args) -> Result<()> {
    let firsts = client.offsets(&name, Point::Earliest, partition).await?;
    let ends = client.offsets(&name, Point::Latest, partition).await?;
    let highest_end = ends.iter().map(|end| end.offset).max().unwrap_or_default();
    match (before.ambiguity(highest_end), before.point) {
        (Some(Ambiguity::PastTheEnd(offset)), _) => {
            bail!(
                "nothing was trimmed: no partition has reached offset {offset}; --before latest deletes every record"
            )
        }
        (Some(ambiguity), _) => bail!("nothing was trimmed: {ambiguity}"),
        (None, Point::Time(ms)) if ms > now_ms() => {
            output::warn(format_args!("{} is in the future", before.point))
        }
        (None, _) => {}
    }

    let cuts = client.offsets(&name, before.point, partition).await?;
    let moves = Vec::from_iter(firsts.iter().zip(&cuts).filter(|(first, cut)| first.offset < cut.offset));
    if moves.is_empty() {
        output::say(format_args!("topic {name:?} has no record before {}", before.point));
        return Ok(());
    }
    let records = count(moves.iter().map(|(first, cut)| cut.offset - first.offset).sum(), "record");
    let partitions = count(moves.len() as u64, "partition");
    output::confirm(format_args!("Delete up to {records} from {partitions} of topic {name:?}?"), yes)?;
    let mut rows = Vec::new();
    for (first, cut) in moves {
        let trimmed = client.trim(&name, cut.partition, cut.offset).await?;
        rows.push([cut.partition.to_string(), first.offset.to_string(), trimmed.to_string()]);
    }
    output::print(table(Some(["PARTITION", "FIRST WAS", "FIRST IS"]), rows).as_bytes())?;
    output::say("their bytes go within the broker's bucket.purge_after, or with `tierlog compact`");
    Ok(())
}
