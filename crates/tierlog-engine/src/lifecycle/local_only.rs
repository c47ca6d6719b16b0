//! With `bucket.offload = false`: letting the oldest segments go once all of them is dead.
//!
//! Such a segment is committed as archived, in no archive, with the state after it. Eviction does the rest.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Position, Result, async_trait};

use crate::job::Worker;
use crate::leader::{Committer, Trims};
use crate::local::is_dead;
use crate::log::Log;

pub(super) struct SegmentDropper {
    committer: Arc<Committer>,
    interval: Duration,
}

impl SegmentDropper {
    pub fn new(committer: &Arc<Committer>, interval: Duration) -> Self {
        Self { committer: committer.clone(), interval }
    }
}

#[async_trait]
impl Worker for SegmentDropper {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval).await;
        let log = self.committer.log();
        let judged = log.clone();
        let Some(end) = log.host().blocking(move || end_of_dead_segments(&judged)).await? else {
            return Ok(());
        };

        // The trims that made them dead lie later in the log.
        let trims = Trims::fsynced(log).await?;
        let mut next = self.committer.begin_with_state_at(end).await?;
        trims.apply_to(&mut next.state);
        next.contents.archived = end;
        next.commit().await
    }
}

fn end_of_dead_segments(log: &Log) -> Result<Option<Position>> {
    let snapshot = log.snapshot();
    if !snapshot.unrestored().is_empty() {
        return Ok(None);
    }
    let mut end = None;
    for segment in snapshot.unarchived_segments() {
        let is_closed = log.lock().appender().has_closed(segment);
        if !is_closed || !is_dead(log, segment)? {
            break;
        }
        end = Some(segment.end());
    }
    Ok(end)
}
