//! `tierlog salvage`, which prints what can still be read in a directory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tierlog_core::PartitionId;
use tierlog_http::jsonl;
use tierlog_storage::{Error, ErrorKind, ReaderMode, StoredRecord, audit};

use crate::bucket_timeout::while_reachable;
use crate::output;
use crate::settings::BucketSources;

const BUFFER_BYTES: usize = 256 << 10;

/// Print as jsonl the records in a set-aside or damaged data directory; it changes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog salvage data/local/set-aside/1798200000000 > records.jsonl
  tierlog salvage data/local --topic orders --bucket data/bucket > orders.jsonl")]
pub struct Args {
    /// A data directory, or one under its set-aside/
    dir: PathBuf,
    /// Only this topic, as produce reads it; this takes the bucket, which knows topics' names. Without it, each
    /// record has its partition's internal id, as "shard", in place of a partition number
    #[arg(long)]
    topic: Option<String>,
    #[command(flatten)]
    bucket: BucketSources,
}

pub async fn run(args: Args) -> Result<()> {
    let partitions = match &args.topic {
        Some(topic) => Some(partitions(topic, &args.bucket).await.context("cannot look the topic up")?),
        None => None,
    };
    let mut buffer = Vec::new();
    let mut line = Vec::new();
    let mut count = 0;
    let mut printed = Ok(());
    let mut passed_over = 0;
    let salvaged = audit::salvage(&args.dir, |id, stored| {
        match partitions.as_ref().map(|partitions| partitions.get(&id)) {
            Some(None) => {
                passed_over += 1;
                return Ok(());
            }
            Some(Some(&partition)) => {
                jsonl::write(&mut buffer, &StoredRecord::new(partition, stored.offset, stored.record))
            }
            None => {
                line.clear();
                jsonl::write(&mut line, &stored);
                let after_partition = memchr::memchr(b',', &line).expect("a record has several fields");
                // Writing to a `Vec` cannot fail.
                let _ = write!(buffer, "{{\"shard\":{id}");
                buffer.extend(&line[after_partition..]);
            }
        }
        buffer.push(b'\n');
        count += 1;
        if buffer.len() >= BUFFER_BYTES {
            printed = output::print(&buffer);
            buffer.clear();
        }
        printed.as_ref().map_err(|error| Error::new(ErrorKind::Closed, error)).copied()
    });
    printed.and_then(|()| output::print(&buffer))?;
    salvaged?
        .iter()
        .for_each(|damage| output::say(format_args!("{damage}; going on from the next sound record")));
    output::say(format_args!("salvaged {}", output::count(count, "record")));
    if count == 0 && passed_over > 0 {
        output::warn(format_args!(
            "the directory has {}, all of other topics, or of an earlier one of this name; \
             without --topic they are printed",
            output::count(passed_over, "record")
        ));
    }
    Ok(())
}

async fn partitions(topic: &str, sources: &BucketSources) -> Result<BTreeMap<PartitionId, u32>> {
    let config = sources.read()?.storage;
    let bucket = config.tiered.bucket.clone();
    let opening = tierlog_storage::open_read_only(config, ReaderMode::Snapshot);
    let storage = while_reachable(&bucket, opening).await?;
    let topic = storage.topic(topic).await;
    storage.close().await?;
    Ok(topic?.shards().map(|partition| (partition.id, partition.partition)).collect())
}
