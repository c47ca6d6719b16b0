//! With `bucket.offload = false`: letting the oldest segments go once all of them is dead.
//!
//! Such a segment is committed as archived, in no archive, with the state after it. Eviction does the rest.

use std::sync::Arc;

use tierlog_core::{Position, Result};

use crate::leader::Leader;

pub(super) async fn retire_dead(leader: Arc<Leader>) -> Result<()> {
    let log = &leader.log;
    tokio::time::sleep(super::interval(&log.options)).await;
    let judge = log.clone();
    let end_of_dead = move || {
        let view = judge.view();
        let mut end = Position(0);
        for segment in view.after(view.archived()).iter().filter(|_| view.backlog.is_empty()) {
            if !judge.lock().head.has_closed(segment) || !judge.is_dead(segment)? {
                break;
            }
            end = segment.end();
        }
        Ok(end)
    };
    let end = log.host.blocking(end_of_dead).await?;
    if end == Position(0) {
        return Ok(());
    }

    // The trims that made them dead lie later in the log.
    let trims = leader.synced_trims().await?;
    let mut change = leader.change(end).await?;
    trims.apply_to(&mut change.state);
    change.contents.archived = end;
    change.commit().await
}
