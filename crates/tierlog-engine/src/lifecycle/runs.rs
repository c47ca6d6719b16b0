//! Merging index runs, level upon level, and pruning those that are mostly dead.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::runs::{self, Run, due_for_merging};
use tierlog_core::{Position, Result};

use super::Deaths;
use crate::leader::Leader;
use crate::log::Inner;

/// Only this job removes runs, and the archiver adds them at the end, so their places hold until the commit.
pub(super) async fn merge_next(leader: Arc<Leader>) -> Result<()> {
    let log = &leader.log;
    let due = |inner: &mut Inner| {
        let runs = &inner.view.manifest.contents.runs;
        due_for_merging(runs).map(|places| (runs[places.clone()].to_vec(), places))
    };
    let (old, places) = log.until(due).await;
    let _uploading = leader.uploading.read().await;
    let deaths = Deaths::committed(log);
    let mut merged =
        runs::merge(&leader.leadership, &old, |posting| posting.end > deaths.before(posting.partition))
            .await?;

    let mut change = leader.change(Position(0)).await?;
    let dropped = |runs: &[Run]| runs.iter().map(|run| run.dropped_bytes).sum::<u64>();
    if let Some(merged) = &mut merged {
        merged.dropped_bytes = dropped(&change.contents.runs[places.clone()]) - dropped(&old);
    }
    change.contents.runs.splice(places, merged);
    change.contents.condemn(old.iter().map(|run| (run.object, run.size)), log.host.now_ms());
    change.commit().await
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
