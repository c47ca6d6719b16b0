//! The grace of tombstones.
//!
//! A consumer that has read a key's old value must get to the tombstone after it. So `delete.retention.ms` runs from when
//! no log has that value any more, however old the tombstone is. The manifest has those times, so they outlive rewrites.

use std::ops::Range;
use std::time::Duration;

use tierlog_bucket::{Removed, Rewritten, Tombstones};
use tierlog_core::{Offset, PartitionId, Result, is_from_the_future};

use super::logs::Logs;
use crate::earlier_logs::STALE_AFTER;
use crate::leader::Leader;
use crate::lifecycle::millis;

/// The most ranges that a partition remembers. Beyond that, two share the later one's grace.
const MAX_RANGES: usize = 8;

/// The offsets whose tombstones may go.
pub(super) fn expired(
    removed: &Removed,
    partition: PartitionId,
    grace: Duration,
    now_ms: i64,
) -> Range<Offset> {
    let all = removed.partitions.get(&partition).map_or(&[][..], |it| &it.tombstones);
    let has_expired =
        |it: &&Tombstones| it.since_ms.is_some_and(|ms| now_ms.saturating_sub(ms) >= millis(grace));
    match all.iter().take_while(has_expired).last() {
        Some(last) => all[0].offsets.start..last.offsets.end,
        None => Offset(0)..Offset(0),
    }
}

/// Notes that the tombstones before `until` have gone.
pub(super) fn note_removed(rewritten: &mut Rewritten, until: Offset) {
    rewritten.expired_until = rewritten.expired_until.max(until);
    rewritten.tombstones.retain(|it| it.offsets.end > until);
}

/// Notes that newly compacted offsets have tombstones, whose grace has yet to start.
pub(super) fn note_kept(rewritten: &mut Rewritten, offsets: Range<Offset>) {
    let all = &mut rewritten.tombstones;
    if all.len() >= MAX_RANGES {
        let delay = |later: &usize| {
            let since = |index: usize| all[index].since_ms.unwrap_or(i64::MAX);
            since(*later).saturating_sub(since(later - 1))
        };
        let later = (1..all.len()).min_by_key(delay).expect("there are several");
        let earlier = all.remove(later - 1);
        let joined = &mut all[later - 1];
        joined.offsets.start = earlier.offsets.start;
        joined.since_ms = joined.since_ms.zip(earlier.since_ms).map(|(one, other)| one.max(other));
    }
    all.push(Tombstones { offsets, since_ms: None });
}

/// Starts the grace of the tombstones that no log has an older value for, and says whether there were any. One that
/// began under a clock that was ahead starts again.
fn start_graces_in(removed: &mut Removed, logs: &Logs, now_ms: i64) -> bool {
    let mut has_changed = false;
    for (&partition, rewritten) in &mut removed.partitions {
        let is_waiting = |it: &&mut Tombstones| it.since_ms.is_none_or(|ms| is_from_the_future(ms, now_ms));
        for tombstones in rewritten.tombstones.iter_mut().filter(is_waiting) {
            let until = tombstones.offsets.end;
            let is_clean = |log| {
                logs.manifest(log).is_some_and(|it| it.contents.removed.clean_until(partition) >= until)
            };
            let Some(others) = logs.others_before(partition, until) else { continue };
            // Readers of another log may have its manifest of a moment ago.
            let delay_ms = if others.is_empty() { 0 } else { millis(STALE_AFTER) };
            if others.into_iter().all(is_clean) {
                tombstones.since_ms = Some(now_ms.saturating_add(delay_ms));
                has_changed = true;
            }
        }
    }
    has_changed
}

/// The same, with a commit of its own. Segments serve the old values until a pass's last manifest has landed, which may
/// take long. A time in that manifest would count the wait as grace.
pub(super) async fn start_graces(leader: &Leader, logs: &Logs, now_ms: i64) -> Result<()> {
    let mut removed = Removed::clone(&leader.log().manifest().contents.removed);
    if !start_graces_in(&mut removed, logs, now_ms) {
        return Ok(());
    }
    let mut next = leader.committer().begin().await?;
    start_graces_in(next.removed(), logs, now_ms);
    next.commit().await
}
