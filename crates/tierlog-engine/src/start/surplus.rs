//! Cutting a disk back to a history that another has written. What is cut is set aside, and never dropped.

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
/// A segment has frames of one epoch, and an epoch writes each position once. So a frame is part of a history if
/// its epoch went as far there, and then so is every earlier one.
pub(crate) fn keep_only(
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
