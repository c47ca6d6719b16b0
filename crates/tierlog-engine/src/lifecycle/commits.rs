//! Keeping commits in deleted topics from using up the room for committed offsets.
//!
//! They are kept so that a restored topic has them. But nobody can list or delete them, so enough deleted topics
//! would keep every new group from committing until `delete_grace` had passed.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_core::parts::{Catalog, GroupOffsets, commit_weight};
use tierlog_core::{Result, ShardId, limits};
use tierlog_local::frame::Event;

use crate::log::Inner;
use crate::owner::Owner;

/// Above this, commits in deleted topics are dropped. The rest is room for what comes before the next look.
const CROWDED_BYTES: usize = limits::GROUP_OFFSETS_BYTES / 4 * 3;
/// So many fit in a frame of the smallest segment.
const SHARDS_PER_FRAME: usize = 4096;

pub(super) async fn make_room(owner: Arc<Owner>) -> Result<()> {
    let log = &owner.log;
    tokio::time::sleep(super::interval(&log.options)).await;
    let due = log.look(|inner| to_drop(&inner.state.groups, &log.catalog.read()));
    // A topic may have been restored through another broker, and its groups would lose their commits.
    if !due.is_empty() {
        log.catalog.refresh().await?;
    }
    for (group, shards) in due {
        for shards in shards.chunks(SHARDS_PER_FRAME) {
            let check = |_: &mut Inner| {
                // The topic may have been restored meanwhile.
                let catalog = log.catalog.read();
                let deleted = shards.iter().filter(|shard| catalog.topic_of(**shard).is_err());
                let removals = Vec::from_iter(deleted.map(|shard| (*shard, None)));
                Ok((!removals.is_empty()).then(|| Event::Commits(group.clone(), removals)))
            };
            owner.write_event(check, |_| ()).await?;
        }
    }
    Ok(())
}

/// For each group, the shards whose commits are to go: those of whole topics, in the order of their deletion.
fn to_drop(groups: &GroupOffsets, catalog: &Catalog) -> BTreeMap<String, Vec<ShardId>> {
    let mut dropped = BTreeMap::<String, Vec<ShardId>>::new();
    if catalog.deleted().is_empty() {
        return dropped;
    }
    let names = groups.names(|_| true);
    let commits = || {
        names.iter().flat_map(|group| {
            groups.of(group).map(move |(shard, commit)| (group, shard, commit_weight(group, Some(commit))))
        })
    };
    let mut held_bytes: usize = commits().map(|(_, _, bytes)| bytes).sum();
    if held_bytes <= CROWDED_BYTES {
        return dropped;
    }

    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (group, shard, bytes) in commits() {
        by_topic.entry(catalog.owner(shard)).or_default().push((group, shard, bytes));
    }
    for deleted in catalog.deleted() {
        if held_bytes <= CROWDED_BYTES {
            break;
        }
        for (group, shard, bytes) in by_topic.remove(&Some(deleted.topic.id)).unwrap_or_default() {
            dropped.entry(group.clone()).or_default().push(shard);
            held_bytes -= bytes;
        }
    }
    dropped
}
