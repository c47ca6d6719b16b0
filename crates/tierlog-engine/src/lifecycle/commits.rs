//! Keeping commits in deleted topics from using up the room for committed offsets.
//!
//! They are kept so that a restored topic has them. But nobody can list or delete them, so enough deleted topics
//! would keep every new group from committing until `delete_grace` had passed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::parts::{Catalog, GroupOffsets, commit_weight};
use tierlog_core::{PartitionId, Result, async_trait, limits};
use tierlog_local::frame::Event;

use crate::job::Worker;
use crate::leader::Writer;
use crate::log::Locked;

/// Above this, commits in deleted topics are dropped. The rest is room for what comes before the next look.
const CROWDED_BYTES: usize = limits::GROUP_OFFSETS_BYTES / 4 * 3;
/// So many fit in a frame of the smallest segment.
const PARTITIONS_PER_FRAME: usize = 4096;

pub(super) struct CommitDropper {
    writer: Arc<Writer>,
    interval: Duration,
}

impl CommitDropper {
    pub fn new(writer: &Arc<Writer>, interval: Duration) -> Self {
        Self { writer: writer.clone(), interval }
    }
}

#[async_trait]
impl Worker for CommitDropper {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval).await;
        let log = self.writer.log();
        let due = to_drop(&log.lock().state().groups, &log.catalog().read());
        // A topic may have been restored through another broker, and its groups would lose their commits.
        if !due.is_empty() {
            log.catalog().refresh().await?;
        }
        for (group, partitions) in due {
            for partitions in partitions.chunks(PARTITIONS_PER_FRAME) {
                let remove = |_: &mut Locked| {
                    // The topic may have been restored meanwhile.
                    let catalog = log.catalog().read();
                    let deleted =
                        partitions.iter().filter(|partition| catalog.topic_of(**partition).is_err());
                    let removals = Vec::from_iter(deleted.map(|partition| (*partition, None)));
                    Ok((!removals.is_empty()).then(|| Event::Commits(group.clone(), removals)))
                };
                self.writer.append_event(remove).await?;
            }
        }
        Ok(())
    }
}

/// For each group, the partitions whose commits are to go: those of whole topics, in the order of their deletion.
fn to_drop(groups: &GroupOffsets, catalog: &Catalog) -> BTreeMap<String, Vec<PartitionId>> {
    let mut dropped = BTreeMap::<String, Vec<PartitionId>>::new();
    if catalog.deleted().is_empty() {
        return dropped;
    }
    let names = groups.names(|_| true);
    let commits = || {
        names.iter().flat_map(|group| {
            groups
                .of(group)
                .map(move |(partition, commit)| (group, partition, commit_weight(group, Some(commit))))
        })
    };
    let mut held_bytes: usize = commits().map(|(_, _, bytes)| bytes).sum();
    if held_bytes <= CROWDED_BYTES {
        return dropped;
    }

    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (group, partition, bytes) in commits() {
        by_topic.entry(catalog.owner(partition)).or_default().push((group, partition, bytes));
    }
    for deleted in catalog.deleted() {
        if held_bytes <= CROWDED_BYTES {
            break;
        }
        for (group, partition, bytes) in by_topic.remove(&Some(deleted.topic.id)).unwrap_or_default() {
            dropped.entry(group.clone()).or_default().push(partition);
            held_bytes -= bytes;
        }
    }
    dropped
}
