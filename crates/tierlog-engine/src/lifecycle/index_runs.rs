//! Merging index runs, level upon level, and pruning those that are mostly dead.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::runs::{self, Posting, Run, due_for_merging};
use tierlog_core::{Position, Result, async_trait};

use super::dead::DeadRecords;
use crate::job::Worker;
use crate::leader::Committer;
use crate::log::Locked;

pub(super) struct RunMerger {
    committer: Arc<Committer>,
}

impl RunMerger {
    pub fn new(committer: &Arc<Committer>) -> Self {
        Self { committer: committer.clone() }
    }
}

#[async_trait]
impl Worker for RunMerger {
    /// Only this job removes runs, and the archiver adds them at the end, so their indexes hold until the commit.
    async fn step(&mut self) -> Result<()> {
        let committer = &self.committer;
        let log = committer.log();
        let due = |locked: &mut Locked| {
            let runs = &locked.snapshot().manifest().contents.runs;
            due_for_merging(runs).map(|indexes| (runs[indexes.clone()].to_vec(), indexes))
        };
        let (old, indexes) = log.wait_for(due).await;
        let _uploads = committer.begin_uploads().await;
        let dead = DeadRecords::committed(log);
        let is_live = |posting: &Posting| posting.end > dead.before(posting.partition);
        let mut merged = runs::merge(committer.leadership(), &old, is_live).await?;

        let mut next = committer.begin().await?;
        if let Some(merged) = &mut merged {
            // What was dropped while they were being merged.
            let dropped = |runs: &[Run]| runs.iter().map(|run| run.dropped_bytes).sum::<u64>();
            merged.dropped_bytes = dropped(&next.contents.runs[indexes.clone()]) - dropped(&old);
        }
        next.contents.runs.splice(indexes, merged);
        next.contents.mark_for_deletion(old.iter().map(|run| (run.object, run.size)), log.host().now_ms());
        next.commit().await
    }
}

/// Notes that this many bytes of the batches from `positions` have gone, taken to be spread evenly.
pub(super) fn note_dropped(runs: &mut [Run], positions: &Range<Position>, bytes: u64) {
    for run in runs {
        let shared =
            run.scope.positions.end.min(positions.end) - run.scope.positions.start.max(positions.start);
        let share = (u128::from(bytes) * u128::from(shared))
            .div_ceil((positions.end - positions.start).max(1).into());
        run.dropped_bytes = run.dropped_bytes.saturating_add(share as u64);
    }
}
