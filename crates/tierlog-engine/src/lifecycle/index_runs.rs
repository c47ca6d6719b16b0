//! Merging index runs, level upon level, and pruning those that are mostly dead.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Leadership;
use tierlog_bucket::runs::{Run, RunMerge, RunReader, due_for_merging};
use tierlog_core::{Offset, PartitionId, Result, Topic, async_trait};

use super::dead::DeadRecords;
use super::rewriter::{Rewriter, Turn};
use super::survivors::Survivors;
use crate::coverage::Coverage;
use crate::job::Worker;
use crate::log::Locked;

/// Finding the postings that compaction has made needless reads the records that are left. That is done once this
/// share of the runs' records has gone.
const WORTH_PRUNING: u64 = 8;

pub(super) struct RunMerger(pub Arc<Rewriter>);

#[async_trait]
impl Worker for RunMerger {
    /// Runs are replaced only in a turn, and the archiver adds them at the end, so their indexes hold until the commit.
    async fn step(&mut self) -> Result<()> {
        let Self(rewriter) = self;
        let committer = rewriter.committer();
        let log = committer.log();
        log.wait_until(|locked: &Locked| {
            due_for_merging(&locked.snapshot().manifest().contents.runs).is_some()
        })
        .await;
        let turn = rewriter.take_turn().await;
        let manifest = log.manifest();
        let Some(indexes) = due_for_merging(&manifest.contents.runs) else { return Ok(()) };
        let old = &manifest.contents.runs[indexes.clone()];

        let _uploads = committer.begin_uploads().await;
        let merged = rewrite(&turn, old, compacted_offsets(&turn, old).await?).await?;
        let mut next = committer.begin().await?;
        next.contents.runs.splice(indexes, merged);
        next.contents.mark_for_deletion(old.iter().map(|run| (run.object, run.size)), log.host().now_ms());
        next.commit().await
    }
}

/// Writes runs as one, unless nothing is left of them. It leaves out the postings of dead records, and those within
/// `checked` for which the archives no longer have a record.
pub(super) async fn rewrite(turn: &Turn<'_>, old: &[Run], checked: Coverage) -> Result<Option<Run>> {
    let dead = DeadRecords::committed(turn.log());
    let mut survivors = Survivors::within(checked);
    let mut merge = RunMerge::begin(turn.leadership(), old).await?;
    while let Some(posting) = merge.next_posting().await? {
        if posting.end > dead.before(posting.partition) && survivors.may_need(turn, &posting).await? {
            merge.keep(posting).await?;
        }
    }
    merge.finish().await
}

/// The offsets of compacted topics that some runs have postings in, if those are worth checking.
async fn compacted_offsets(turn: &Turn<'_>, runs: &[Run]) -> Result<Coverage> {
    let is_compacted = |topic: &&Arc<Topic>| topic.settings.compaction().is_some();
    let partitions: BTreeSet<_> = {
        let catalog = turn.log().catalog().read();
        catalog.topics().filter(is_compacted).flat_map(|topic| topic.shards()).map(|it| it.id).collect()
    };
    let dropped_bytes: u64 = runs.iter().map(|run| run.dropped_bytes).sum();
    let record_bytes: u64 = runs.iter().map(|run| run.scope.record_bytes).sum();
    let mut compacted = Coverage::default();
    if partitions.is_empty() || dropped_bytes <= record_bytes / WORTH_PRUNING {
        return Ok(compacted);
    }
    let Leadership { store, layout, .. } = turn.leadership();
    let mut ranges = BTreeMap::<PartitionId, Range<Offset>>::new();
    for run in runs {
        let mut reader = RunReader::new(store, *layout, run);
        while let Some(posting) = reader.next_posting().await? {
            if partitions.contains(&posting.partition) {
                let range = ranges.entry(posting.partition).or_insert(posting.start..posting.end);
                *range = range.start.min(posting.start)..range.end.max(posting.end);
            }
        }
    }
    for (partition, offsets) in ranges {
        compacted.add(partition, offsets);
    }
    Ok(compacted)
}
