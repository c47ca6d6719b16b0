//! Deciding when to drop local segments: oldest first, and never one that is not archived.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Offset, Result, async_trait, is_from_the_future};
use tierlog_local::Segment;
use tokio::time::timeout;

use super::{LocalTier, oldest_archived, space_for_a_segment};
use crate::job::Worker;
use crate::log::{Locked, Log};
use crate::options::Options;
use crate::snapshot::Snapshot;

/// How often age, free space and trims are looked at.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Evictor {
    local: Arc<LocalTier>,
    /// How many bytes of archived segments stay, and for how long.
    keep_bytes: u64,
    keep_for: Duration,
    /// With less free space than this, none stays.
    least_free_bytes: u64,
}

#[async_trait]
impl Worker for Evictor {
    async fn step(&mut self) -> Result<()> {
        let log = &self.local.log;
        let oldest = log.wait_for(|locked| oldest_archived(locked)).await;
        let snapshot = log.snapshot();
        let archived = snapshot.archived();
        let evict_before = snapshot.removed().evict_before;
        let must_go = archived_bytes(&snapshot) > self.keep_bytes || oldest.base() < evict_before;
        // A segment's disk space is not given back for as long as anything holds it.
        drop(snapshot);

        let evictor = self.clone();
        let segment = oldest.clone();
        let is_stale = move || Ok(evictor.is_stale(&segment));
        if must_go || log.host().blocking(is_stale).await? {
            return self.local.evict(&oldest).await;
        }
        drop(oldest);
        let has_changed = |locked: &Locked| {
            let snapshot = locked.snapshot();
            snapshot.archived() > archived || snapshot.removed().evict_before > evict_before
        };
        let _ = timeout(INTERVAL, log.wait_until(has_changed)).await;
        Ok(())
    }
}

impl Evictor {
    pub fn new(local: &Arc<LocalTier>, options: &Options) -> Self {
        Self {
            local: local.clone(),
            keep_bytes: options.local_size,
            keep_for: options.local_age,
            least_free_bytes: 2 * space_for_a_segment(options.segment_size),
        }
    }

    /// Whether an archived segment is old, dead, unreadable or in the way.
    fn is_stale(&self, segment: &Segment) -> bool {
        let Ok(newest_ms) = newest_ms(segment) else { return true };
        let now_ms = self.local.log.host().now_ms();
        let age = Duration::from_millis(now_ms.saturating_sub(newest_ms).max(0).unsigned_abs());
        // One from the future would keep every later segment on the disk until its time came.
        age >= self.keep_for
            || is_from_the_future(newest_ms, now_ms)
            || self.local.dir.free_bytes() < self.least_free_bytes
            || is_dead(&self.local.log, segment).unwrap_or(true)
    }
}

/// The size of the segments that archives have too.
fn archived_bytes(snapshot: &Snapshot) -> u64 {
    let archived = snapshot.segments().iter().take_while(|segment| segment.end() <= snapshot.archived());
    archived.map(|segment| segment.end() - segment.base()).sum()
}

/// When a segment's last batch was written, by the broker's clock.
fn newest_ms(segment: &Segment) -> Result<i64> {
    let queue = segment.queue()?;
    let last_batches = queue.partitions().filter_map(|(_, entries)| entries.from(Offset(0)).next_back());
    Ok(last_batches.map(|entry| entry.broker_ms).max().unwrap_or_default())
}

/// Whether every record in a segment is trimmed or purged, by trims that may not be durable yet.
pub(crate) fn is_dead(log: &Log, segment: &Segment) -> Result<bool> {
    let ends = Vec::from_iter(segment.queue()?.partitions().map(|(id, entries)| (id, entries.offsets().end)));
    let locked = log.lock();
    let catalog = log.catalog().read();
    let is_dead =
        |(partition, end)| locked.state().offsets(partition).start >= end || catalog.is_dead(partition);
    Ok(ends.into_iter().all(is_dead))
}
