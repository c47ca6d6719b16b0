//! Dropping local segments, oldest first, and never one that is not archived.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Offset, Position, Result, is_from_the_future};
use tierlog_local::{DataDir, Segment};

use super::{Inner, Log};

/// How often age, free room and trims are looked at.
const INTERVAL: Duration = Duration::from_secs(5);

fn oldest_archived(inner: &mut Inner) -> Option<Arc<Segment>> {
    let oldest = inner.view.segments.first()?;
    (oldest.end() <= inner.view.archived() && inner.head.has_closed(oldest)).then(|| oldest.clone())
}

pub(super) async fn when_due(log: Arc<Log>) -> Result<()> {
    let oldest = log.until(oldest_archived).await;
    let view = log.view();
    let archived = view.segments.iter().take_while(|segment| segment.end() <= view.archived());
    let kept_bytes: u64 = archived.map(|segment| segment.end() - segment.base()).sum();
    let archived = view.archived();
    let judge = log.clone();
    let segment = oldest.clone();
    drop(view);
    if kept_bytes > log.options.local_size || log.host.blocking(move || Ok(judge.is_stale(&segment))).await? {
        return log.evict(&oldest).await;
    }
    drop(oldest);
    let more_archived = log.until(|inner| (inner.view.archived() > archived).then_some(()));
    let _either = tokio::time::timeout(INTERVAL, more_archived).await;
    Ok(())
}

impl Log {
    /// Whether an archived segment is old, dead, unreadable or in the way.
    fn is_stale(&self, segment: &Segment) -> bool {
        let newest_ms = |queue: &tierlog_local::Queue| {
            let last = queue.partitions().filter_map(|(_, entries)| entries.from(Offset(0)).next_back());
            last.map(|entry| entry.broker_ms).max().unwrap_or_default()
        };
        let Ok(newest_ms) = segment.queue().map(|queue| newest_ms(&queue)) else { return true };
        let now_ms = self.host.now_ms();
        let age = Duration::from_millis(now_ms.saturating_sub(newest_ms).max(0).unsigned_abs());
        // One from the future would keep every later segment on the disk until its time came.
        age >= self.options.local_age
            || is_from_the_future(newest_ms, now_ms)
            || self.dir.free_bytes() < 2 * self.room_for_a_segment()
            || self.is_dead(segment).unwrap_or(true)
    }

    /// Whether every record in a segment is trimmed or purged, by trims that may not be durable yet.
    pub fn is_dead(&self, segment: &Segment) -> Result<bool> {
        let ends: Vec<_> =
            segment.queue()?.partitions().map(|(id, entries)| (id, entries.offsets().end)).collect();
        let inner = self.lock();
        let catalog = self.catalog.read();
        Ok(ends.into_iter().all(|(partition, end)| {
            inner.state.offsets(partition).start >= end || catalog.is_dead(partition)
        }))
    }

    /// Drops the oldest segment if it is archived, and says whether it was.
    pub(super) async fn evict_oldest(&self) -> Result<bool> {
        let Some(oldest) = oldest_archived(&mut self.lock()) else { return Ok(false) };
        self.evict(&oldest).await.map(|()| true)
    }

    /// Drops every archived segment, and the cache that all logs share.
    pub async fn evict_all(&self) -> Result<()> {
        while self.evict_oldest().await? {}
        let cache = self.cache.clone();
        let clear = move || {
            cache.clear();
            Ok(())
        };
        self.host.blocking(clear).await
    }

    /// Drops an archived segment.
    pub(super) async fn evict(&self, segment: &Arc<Segment>) -> Result<()> {
        assert!(segment.end() <= self.view().archived(), "only an archived segment is evicted");
        self.withdraw(segment, DataDir::remove_segment).await
    }

    /// Takes a closed segment out of the view, and then out of the directory by `remove`. Whatever it has that
    /// is not archived joins the backlog.
    pub(super) async fn withdraw(
        &self,
        segment: &Arc<Segment>,
        remove: impl FnOnce(&DataDir, Position) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _replacing = self.replacing.lock().await;
        let withdrawn = self.update(|inner| {
            let view = Arc::make_mut(&mut inner.view);
            let was_there = view.has(segment);
            view.remove(segment);
            let needed = segment.base().max(view.archived())..segment.end();
            if was_there && !needed.is_empty() {
                view.backlog.push(needed);
                view.backlog.sort_by_key(|range| range.start);
            }
            inner.mended.retain(|base| *base >= view.archived());
            inner.mended.extend(Some(segment.base()).filter(|_| segment.end() > view.archived()));
            was_there
        });
        let segment = segment.clone();
        self.host.blocking(move || if withdrawn { segment.retire(remove) } else { Ok(()) }).await
    }
}
