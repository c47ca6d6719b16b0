//! Recovering the disk, and joining what it has to what the bucket has.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tierlog_core::{ErrorKind, Position, Result, err};
use tierlog_local::{Damage, DataDir, Recovered};

use super::{Losses, rescue, truncate};
use crate::options::Options;
use crate::remote::{RemoteLog, RemoteTier, frames_within};
use crate::retry::until_reachable;
use crate::snapshot::{Snapshot, gaps};
use crate::state::LogState;

/// What a disk has been to a log, which decides how much of it is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DiskHistory {
    /// The newest manifest names it. All that it has is part of the log.
    LastLeader,
    /// It led or followed the log in the last epoch that took writes. Nobody has written since, so all that it has
    /// is part of the log, and that includes `replica` writes which were acknowledged and never uploaded.
    Current,
    /// Another leader has written since, perhaps other frames at the same positions. It keeps only what is part of the
    /// bucket's history.
    Stale,
}

pub(super) struct Recovery<'a> {
    pub options: &'a Options,
    pub remote: &'a RemoteTier,
    pub dir: &'a Arc<DataDir>,
    pub in_bucket: &'a RemoteLog,
}

impl Recovery<'_> {
    /// Gives the log's state at its end, and where its frames are.
    pub async fn recover(&self, history: DiskHistory, losses: &mut Losses) -> Result<(LogState, Snapshot)> {
        let in_bucket = self.in_bucket;
        let checkpoint = self.on_disk(truncate::checkpoint).await?;
        let Recovered { mut segments, fsynced } =
            self.keep_segments(history, checkpoint.position, losses).await?;
        if losses.are_accepted() {
            rescue::chunks(self, &mut segments).await?;
        }

        // A follower's frames are replayed from the bucket's state, which checks every frame that only it has.
        let is_checkpoint_later =
            history == DiskHistory::LastLeader && checkpoint.position > in_bucket.state.position;
        let mut state = if is_checkpoint_later { checkpoint } else { in_bucket.state.clone() };
        let end = segments.last().map_or(state.position, |last| last.end().max(state.position)).max(fsynced);
        if let Some(broken) = &in_bucket.broken
            && broken.reached > end
        {
            losses.note(&broken.cause)?;
        }
        let mut snapshot = Snapshot::new(in_bucket.manifest.clone(), segments);
        for gap in gaps(snapshot.segments(), snapshot.archived()..end) {
            if self.check_restorable(&gap, losses)? {
                snapshot.add_unrestored(gap);
            }
        }
        if losses.are_accepted() {
            snapshot = rescue::fill_gaps(self, snapshot, &state).await?;
        }
        let replay = move |_: &Arc<DataDir>| {
            snapshot.replay(&mut state, Position::MAX).map_err(|failure| failure.error)?;
            Ok((state, snapshot))
        };
        self.on_disk(replay).await
    }

    async fn keep_segments(
        &self,
        history: DiskHistory,
        checkpoint: Position,
        losses: &mut Losses,
    ) -> Result<Recovered> {
        let now_ms = self.now_ms();
        if history != DiskHistory::Stale {
            let recovered = self.recover_all(checkpoint, losses).await?;
            // A follower that was still catching up with earlier epochs has nothing that the bucket lacks.
            let last_epoch = recovered.segments.last().and_then(|last| last.epoch());
            if history == DiskHistory::LastLeader || last_epoch >= Some(self.in_bucket.state.epoch()) {
                return Ok(recovered);
            }
        }
        let state = self.in_bucket.state.clone();
        let checked_from = losses.checked_from(self.in_bucket.manifest.contents.archived);
        let segments =
            self.on_disk(move |dir| truncate::to_history(dir, &state, checked_from, now_ms)).await?;
        Ok(Recovered { segments, fsynced: Position(0) })
    }

    /// Says whether tail chunks will fill a gap between segments. If not, that is a loss.
    fn check_restorable(&self, &Range { start, end }: &Range<Position>, losses: &mut Losses) -> Result<bool> {
        let reach =
            self.in_bucket.tail.contiguous_end(start).min(self.in_bucket.state.position).clamp(start, end);
        let loss = if reach < end {
            let path = self.dir.path();
            let store = self.remote.store();
            err!(Damaged, "the log from position {reach} to {end} is neither in {path:?} nor in {store}")
        } else if losses.are_accepted() {
            // A repair has already taken all that sound chunks have.
            err!(Damaged, "the tail chunks from position {start} to {end} are damaged")
        } else {
            return Ok(true);
        };
        losses.note(&loss).map(|()| false)
    }

    /// Recovers every segment. A damaged one is dropped if it is archived, or else patched from tail chunks.
    async fn recover_all(&self, checkpoint: Position, losses: &mut Losses) -> Result<Recovered> {
        let archived = self.in_bucket.manifest.contents.archived;
        let now_ms = self.now_ms();
        let checked_from = losses.checked_from(archived);
        // Finding the same damage twice means that patching has not helped.
        let mut patched = None;
        loop {
            let recover = move |dir: &Arc<DataDir>| {
                Ok(dir
                    .recover(checkpoint, archived)?
                    .and_then(|found| rescue::check_all(found, checked_from)))
            };
            let damage = match self.on_disk(recover).await? {
                Ok(recovered) => return Ok(recovered),
                Err(damage) => damage,
            };
            let Damage { base, position, .. } = damage;
            let bases = self.on_disk(|dir| dir.bases()).await?;
            let next = bases.into_iter().find(|it| *it > base).unwrap_or(Position::MAX);
            let found = damage.to_string();
            if next <= archived {
                tracing::warn!("{found}; dropping it, as it is archived");
                self.on_disk(move |dir| dir.remove_segment(base)).await?;
            } else if patched.replace(damage.clone()) != Some(damage) {
                tracing::warn!("{found}; looking for a copy in the bucket");
                until_reachable(self.options, || self.patch(base, position..next)).await?;
            } else {
                losses.note(&err!(Damaged, "{found}, and the bucket has no copy"))?;
                self.on_disk(move |dir| rescue::frames(dir, base, now_ms)).await?;
            }
        }
    }

    /// Writes a segment's header again, and whatever tail chunks have of these positions in it.
    async fn patch(&self, base: Position, range: Range<Position>) -> Result<()> {
        self.on_disk(move |dir| dir.patch(base, base, &[])).await?;
        let run = self.in_bucket.tail.contiguous_from(range.start);
        let mut chunks = self.remote.download(&run[..run.partition_point(|chunk| chunk.start < range.end)]);
        let mut segment = None;
        loop {
            let chunk = match chunks.try_next().await {
                Ok(Some(chunk)) if *segment.get_or_insert(chunk.segment) == chunk.segment => chunk,
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => return Ok(()),
            };
            let position = range.start.max(chunk.start);
            let frames = frames_within(&chunk, range.clone());
            self.on_disk(move |dir| dir.patch(base, position, &frames)).await?;
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.remote.store().host().now_ms()
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<DataDir>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        self.remote.store().host().blocking(move || work(&dir)).await
    }
}
