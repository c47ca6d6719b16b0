//! Deciding whether a failed read is damage, and getting round it where another copy can serve.
//!
//! Each of these succeeds if a later snapshot would do better, and otherwise gives the error for the caller.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tierlog_bucket::PendingDeletion;
use tierlog_bucket::tail::Tail;
use tierlog_core::{Error, ErrorKind, Offset, PartitionId, Position, Result, Want, err};
use tierlog_local::Segment;
use tokio::time::Instant;

use super::LogReader;
use crate::local::LocalTier;
use crate::log::{Progress, Role};
use crate::reload::reload_manifest;
use crate::snapshot::{SegmentError, Snapshot, in_neither_tier};

/// Each read of a damaged frame asks for a check, which downloads a segment's worth. But a chunk may be put back.
const CHECK_HOLDS_FOR: Duration = Duration::from_secs(60);

/// What was found of the tail chunks of the segment at `base`.
pub(super) struct ChunkCheck {
    base: Position,
    are_sound: bool,
    at: Instant,
}

pub(super) fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Damaged
}

/// On the disk.
impl LogReader {
    /// Takes a segment that cannot be read out of use, if archives or tail chunks have its records.
    pub async fn replace_segment(self: &Arc<Self>, failure: SegmentError) -> Result<()> {
        let SegmentError { segment, error } = failure;
        let snapshot = self.log.snapshot();
        if !snapshot.has(&segment) {
            return Ok(());
        }
        let is_archived = segment.end() <= snapshot.archived();
        let Some(local) = self.local.clone().filter(|_| is_archived || is_damage(&error)) else {
            return Err(error);
        };
        let reader = self.clone();
        self.for_caller(async move { reader.replace(&local, &segment, is_archived, error).await }).await
    }

    async fn replace(
        &self,
        local: &LocalTier,
        segment: &Arc<Segment>,
        is_archived: bool,
        error: Error,
    ) -> Result<()> {
        if !is_archived && !self.can_restore(segment).await? {
            let error = err!(
                Damaged,
                "{error}, and the bucket has no sound copy; stop tierlog and run tierlog repair"
            );
            return Err(self.log.report_read_damage(error));
        }
        tracing::warn!("{error}; taking its records from the bucket");
        if is_damage(&error) {
            self.log.count_repaired_damage();
        }
        self.log.wait_until(|locked| locked.appender().has_closed(segment)).await;
        if is_archived { local.evict(segment).await } else { local.set_aside(segment).await }
    }

    /// Whether sound tail chunks have all of a damaged segment. If they have its damaged part, the rest is uploaded first.
    async fn can_restore(&self, segment: &Arc<Segment>) -> Result<bool> {
        // A replacement that fails in its turn would be downloaded and set aside for ever.
        if !self.has_tail_chunks || self.log.snapshot().is_replacement(segment) {
            return Ok(false);
        }
        let scanned = segment.clone();
        let damaged_at = self.log.host().blocking(move || Ok(scanned.sound_end())).await?;
        if damaged_at >= self.log.lock().watermarks().upload().finished() {
            return Ok(false);
        }
        self.log.update(|locked| {
            if locked.appender().active().is_some_and(|active| Arc::ptr_eq(active, segment)) {
                locked.seal();
            }
        });
        self.log.make_durable(Progress::uploaded(segment.end())).await?;
        let tail = self.remote.list_tail(&self.log.manifest()).await?;
        if tail.contiguous_end(segment.base()) < segment.end() {
            return Ok(false);
        }
        self.has_sound_chunks(&tail, segment).await
    }

    /// If one of its chunks is damaged, a segment has the only sound copy of those frames. It must then stay, as a repair
    /// does not read what is set aside.
    async fn has_sound_chunks(&self, tail: &Tail, segment: &Segment) -> Result<bool> {
        let base = segment.base();
        let mut last = self.last_chunk_check.lock().await;
        if let Some(check) = last.as_ref().filter(|it| it.base == base && it.at.elapsed() < CHECK_HOLDS_FOR) {
            return Ok(check.are_sound);
        }
        let chunks = tail.contiguous_from(base);
        let chunks = &chunks[..chunks.partition_point(|chunk| chunk.start < segment.end())];
        let are_sound = match self.remote.download(chunks).try_for_each(|_| ready(Ok(()))).await {
            Ok(()) => true,
            Err(error) if is_damage(&error) => false,
            Err(error) => return Err(error),
        };
        *last = Some(ChunkCheck { base, are_sound, at: Instant::now() });
        Ok(are_sound)
    }
}

/// In the bucket.
impl LogReader {
    /// An object may be missing only because it has been replaced since the snapshot was taken.
    pub(super) async fn excuse_if_outdated(&self, snapshot: &Snapshot, error: Error) -> Result<()> {
        if !is_damage(&error) {
            return Err(error);
        }
        if self.is_outdated(snapshot).await? { Ok(()) } else { Err(self.log.report_read_damage(error)) }
    }

    /// The same, or because the wanted record has expired under a read-only broker.
    pub(super) async fn excuse_failed_fetch(
        &self,
        snapshot: &Snapshot,
        want: Want,
        error: Error,
    ) -> Result<()> {
        if !is_damage(&error) {
            return Err(error);
        }
        if self.is_outdated(snapshot).await? {
            return Ok(());
        }
        // A trimmed record that is there but unreadable is damage, to a reader that has asked for trimmed records.
        let is_deleted = |pending: &PendingDeletion| {
            error == self.remote.store().missing(&self.remote.layout().key(pending.object))
        };
        let is_absent = error == in_neither_tier(want.shard, want.offset)
            || snapshot.manifest().contents.pending_deletions.iter().any(is_deleted);
        if is_absent && self.has_expired(want.shard, want.offset).await? {
            return Ok(());
        }
        Err(self.log.report_read_damage(error))
    }

    /// Whether the newest manifest has other archives or index runs than a snapshot.
    async fn is_outdated(&self, snapshot: &Snapshot) -> Result<bool> {
        let seen = &snapshot.manifest().contents;
        let newest = reload_manifest(&self.log, &self.remote).await?;
        Ok(!Arc::ptr_eq(&seen.archives, &newest.contents.archives) || seen.runs != newest.contents.runs)
    }

    /// Says whether an offset that cannot be found has been trimmed or purged by another broker since this log was
    /// opened. If so, the partition's bounds say that from here on.
    pub(super) async fn has_expired(&self, partition: PartitionId, offset: Offset) -> Result<bool> {
        if self.log.role() == Role::Leader {
            return Ok(false);
        }
        let manifest = self.log.manifest();
        let Some(trimmed) = manifest.state.partitions.get(&partition).map(|state| state.first) else {
            let catalog = self.log.catalog().clone();
            self.for_caller(async move { catalog.poll().await }).await?;
            return Ok(self.log.catalog().read().is_dead(partition));
        };
        if offset >= trimmed {
            return Ok(false);
        }
        // A reader of trimmed records goes on with the next that the bucket still has.
        let rows = manifest.contents.archives.rows_of(partition);
        let next_kept = rows.iter().map(|row| row.extent.offsets.start).find(|start| *start > offset);
        self.expire(partition, next_kept.unwrap_or(trimmed).min(trimmed));
        Ok(true)
    }

    /// Moves a partition's first offset up, past records that its leader has trimmed and deleted.
    pub fn expire(&self, partition: PartitionId, before: Offset) {
        self.log.lock().correct_partition(partition, |state| {
            state.first = state.first.max(before.min(state.next));
        });
    }
}
