//! Truncating a disk's log to the history of another leader. What is cut off is set aside, and never dropped.

use std::sync::Arc;

use tierlog_core::{ErrorKind, Position, Result};
use tierlog_local::{DataDir, Segment};

use super::rescue;
use crate::state::LogState;

/// A checkpoint only saves time: the bucket's state and the segments after it give the same.
pub(crate) fn checkpoint(dir: &Arc<DataDir>) -> Result<LogState> {
    match dir.checkpoint() {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::warn!("{error}; scanning the segments instead");
            Ok(LogState::default())
        }
        read => Ok(read?.unwrap_or_default()),
    }
}

/// Recovers a disk, and gives the segments that are sound and part of `history`. Every frame is checked in those
/// that end after `checked_from`.
///
/// After a failover, the new leader writes other frames at positions where this disk may have the old leader's.
/// Keeping those would give two brokers different records at one offset. But a segment has frames of one epoch, and an
/// epoch writes each position once. So a frame is part of `history` if its epoch went as far there, and then so is
/// every frame before it. Kafka truncates by leader epoch in the same way.
pub(crate) fn to_history(
    dir: &Arc<DataDir>,
    history: &LogState,
    checked_from: Position,
    now_ms: i64,
) -> Result<Vec<Arc<Segment>>> {
    let closed_until = checkpoint(dir)?.position;
    let mut segments = loop {
        match dir.recover(closed_until, Position(0))?.and_then(|found| rescue::check_all(found, checked_from))
        {
            Ok(recovered) => break recovered.segments,
            Err(damage) => {
                tracing::warn!("{damage}; setting it aside, with the segments after it");
                for base in dir.bases()?.into_iter().rev().filter(|base| *base >= damage.base) {
                    dir.set_aside(base, now_ms)?;
                }
            }
        }
    };
    let shared_until =
        |segment: &Segment| segment.epoch().and_then(|it| history.end_of_epoch(it)).unwrap_or_default();
    while let Some(last) = segments.pop_if(|last| shared_until(last) < last.end()) {
        let aside = match shared_until(&last) {
            at if at <= last.base() => dir.set_aside(last.base(), now_ms)?,
            at => {
                let (kept, aside) = dir.split(&last, at, now_ms)?;
                segments.push(kept);
                aside
            }
        };
        tracing::warn!(
            "{:?} had records that another leader's history replaced; they are now in {aside:?}, for tierlog salvage",
            last.path()
        );
    }
    Ok(segments)
}
