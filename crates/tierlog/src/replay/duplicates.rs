//! The checks that come before a copy, since a record that is written twice cannot be taken back.

use anyhow::{Result, bail};
use tierlog_http::resume_point;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Offset, StoredRecord};

use super::checkpoint::Checkpoint;
use super::copy::{State, next_round};
use crate::output::{self, count};
use crate::records::{BrokerTopic, Filter, Order, PartitionReader, Scan, Source, StoredTopic};

/// Checks a copy whose target is the source itself, or was restored from the same bucket. Such a target may be
/// given back the records that it has lost or expired, and no others.
pub async fn guard_own_topic(
    source: &StoredTopic,
    target: &BrokerTopic<'_>,
    filter: &Filter,
    readers: &mut [PartitionReader],
    is_resuming: bool,
) -> Result<()> {
    let kept = target.partitions().await?;
    let first_kept = |partition: u32| {
        let Ok(index) = kept.binary_search_by_key(&partition, |(partition, _)| *partition) else {
            return Offset::MAX;
        };
        let (_, bounds) = &kept[index];
        bounds.first
    };
    let stored = source.partitions().await?;
    let has_expired_records = stored.iter().any(|(partition, bounds)| bounds.first < first_kept(*partition));

    let unexpired = readers.iter().map(|reader| {
        PartitionReader::new(
            reader.partition,
            reader.next.max(first_kept(reader.partition))..reader.end,
            reader.epoch,
        )
    });
    let is_refused = match first_match(source, filter, unexpired.collect()).await? {
        // A bucket that has diverged since it was copied has other records at the same offsets.
        Some(found) if !holds(target, &found).await? => false,
        Some(_) if is_resuming && has_expired_records => {
            // What was put back has its old times, so it matches again at its new offsets.
            for reader in readers {
                reader.end = reader.end.min(first_kept(reader.partition)).max(reader.next);
            }
            false
        }
        Some(_) => true,
        None => !is_resuming && !has_expired_records,
    };
    if is_refused {
        let name = target.name;
        bail!(
            "this would copy {name:?} into itself, and double its records; give --into another topic, \
             or select only expired records, with --include-trimmed and --until"
        );
    }
    Ok(())
}

async fn first_match(
    source: &dyn Source,
    filter: &Filter,
    mut readers: Vec<PartitionReader>,
) -> Result<Option<StoredRecord>> {
    readers.retain(PartitionReader::has_more_to_read);
    let mut scan = Scan::new(source, filter.clone(), Order::Offset, readers, Some(1));
    Ok(next_round(&mut scan, 1, usize::MAX).await?.pop())
}

/// Whether the target has this very record, at the same offset.
async fn holds(target: &BrokerTopic<'_>, original: &StoredRecord) -> Result<bool> {
    let partitions = target.partitions().await?;
    let Some((_, bounds)) = partitions.iter().find(|(partition, _)| *partition == original.partition) else {
        return Ok(false);
    };
    let reader = PartitionReader::new(
        original.partition,
        original.offset..bounds.end.min(original.offset + 1),
        bounds.epoch,
    );
    let found = first_match(target, &Filter::default(), vec![reader]).await?;
    Ok(found.is_some_and(|found| found.record == original.record))
}

/// A warning, if an earlier copy into the target may have written some of the records that these readers cover, at
/// these times. A resume point does not say which topic or filters it is of, so this can be a false alarm.
pub async fn earlier_copy(
    target: &BrokerTopic<'_>,
    readers: &[PartitionReader],
    times: TimeRange,
) -> Option<String> {
    let name = target.name;
    let groups = match target.client.groups().await {
        Ok(groups) => groups,
        Err(error) => return Some(format!("cannot tell whether {name:?} has an earlier copy: {error}")),
    };
    for group in groups.into_iter().filter(|group| resume_point::is_group(&group.name, name)) {
        let mut checkpoint = Checkpoint::new(target.client, name, group.name);
        let Ok(Some(earlier)) = State::load(&mut checkpoint).await else { continue };
        if earlier.may_have_copied(readers, times) {
            let copied = count(earlier.copied, "record");
            let group = &checkpoint.group;
            return Some(format!(
                "{name:?} already has {copied} from another replay (group {group:?}), which this one does not \
                 resume; records that both select will be there twice"
            ));
        }
    }
    None
}

/// Says what is doubtful, and at a terminal asks.
pub fn confirm(warnings: &[String], target: &str, yes: bool) -> Result<()> {
    if warnings.is_empty() {
        return Ok(());
    }
    warnings.iter().for_each(output::warn);
    output::confirm(format_args!("Copy into {target:?} all the same?"), yes)
}
