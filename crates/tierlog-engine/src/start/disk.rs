//! Recovering the disk, and joining what it has to what the bucket has.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tierlog_bucket::Leadership;
use tierlog_core::{ErrorKind, Position, Result, err};
use tierlog_local::{Damage, DataDir, Recovered};

use super::{Losses, Shipped, patiently, rescue, surplus};
use crate::Options;
use crate::log::{Log, View, gaps, slice_of};
use crate::state::LogState;

/// What a disk is to a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// The newest manifest names it.
    Named,
    /// It owned or followed the log in the last epoch that took writes, so all that it has is part of the log.
    Copy,
    Other,
}

pub(super) struct Joining<'a> {
    pub options: &'a Options,
    pub leadership: &'a Leadership,
    pub dir: &'a Arc<DataDir>,
    pub shipped: &'a Shipped,
}

impl Joining<'_> {
    /// Gives the log's state at its end, and where its frames are. The named disk and a copy keep all that they
    /// have. Any other keeps only what is part of the bucket's history.
    pub async fn join(&self, mut standing: Standing, losses: &mut Losses) -> Result<(LogState, View)> {
        let shipped = self.shipped;
        let archived = self.shipped.manifest.contents.archived;
        let checkpoint = self.on_disk(surplus::checkpoint).await?;
        let now_ms = self.leadership.store.host().now_ms();
        let (mut segments, mut synced) = Default::default();
        if standing != Standing::Other {
            Recovered { segments, synced } = self.recover(checkpoint.position, losses).await?;
        }
        // A follower that was still catching up with earlier epochs has nothing that the bucket lacks.
        if standing == Standing::Copy
            && segments.last().and_then(|last| last.epoch()) < Some(shipped.state.epoch())
        {
            standing = Standing::Other;
        }
        if standing == Standing::Other {
            let history = shipped.state.clone();
            let checked_from = losses.checked_from(archived);
            let keep = move |dir: &Arc<DataDir>| surplus::keep_only(dir, &history, checked_from, now_ms);
            segments = self.on_disk(keep).await?;
            synced = Position(0);
        }
        if let Losses::Accept(_) = losses {
            rescue::chunks(self, &mut segments).await?;
        }

        // Replaying a copy from the bucket's state checks every frame that only it has.
        let is_later = standing == Standing::Named && checkpoint.position > shipped.state.position;
        let mut state = if is_later { checkpoint } else { shipped.state.clone() };
        let end = segments.last().map_or(state.position, |last| last.end().max(state.position)).max(synced);
        if let Some((_, loss)) = shipped.broken.as_ref().filter(|(promised, _)| *promised > end) {
            losses.meet(loss.clone())?;
        }
        let mut view = View { backlog: Vec::new(), manifest: shipped.manifest.clone(), segments };
        for Range { start, end } in gaps(&view.segments, archived..end) {
            let reach = shipped.tail.reach(start).min(shipped.state.position).clamp(start, end);
            if reach < end {
                let path = self.dir.path();
                let store = &self.leadership.store;
                losses.meet(err!(
                    Damaged,
                    "the log from position {reach} to {end} is neither in {path:?} nor in {store}"
                ))?;
            } else if let Losses::Refuse = losses {
                view.backlog.push(start..end);
            } else {
                losses.meet(err!(Damaged, "the tail chunks from position {start} to {end} are damaged"))?;
            }
        }
        if let Losses::Accept(_) = losses {
            view = rescue::fill_gaps(self, view, &state).await?;
        }
        let replay = move |_: &Arc<DataDir>| {
            view.replay(&mut state, Position::MAX).map_err(|fault| fault.error)?;
            Ok((state, view))
        };
        self.on_disk(replay).await
    }

    async fn recover(&self, checkpoint: Position, losses: &mut Losses) -> Result<Recovered> {
        let archived = self.shipped.manifest.contents.archived;
        let now_ms = self.leadership.store.host().now_ms();
        let checked_from = losses.checked_from(archived);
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
                patiently(self.options, || self.patch(base, position..next)).await?;
            } else {
                losses.meet(err!(Damaged, "{found}, and the bucket has no copy"))?;
                self.on_disk(move |dir| rescue::frames(dir, base, now_ms)).await?;
            }
        }
    }

    /// Writes a segment's header again, and whatever tail chunks have of these positions in it.
    async fn patch(&self, base: Position, range: Range<Position>) -> Result<()> {
        self.on_disk(move |dir| dir.patch(base, base, &[])).await?;
        let run = self.shipped.tail.run_from(range.start);
        let mut chunks = Log::download(
            &self.leadership.store,
            self.leadership.layout,
            &run[..run.partition_point(|chunk| chunk.start < range.end)],
        );
        let mut segment = None;
        loop {
            let chunk = match chunks.try_next().await {
                Ok(Some(chunk)) if *segment.get_or_insert(chunk.segment) == chunk.segment => chunk,
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => return Ok(()),
            };
            let position = range.start.max(chunk.start);
            let frames = slice_of(&chunk, range.clone());
            self.on_disk(move |dir| dir.patch(base, position, &frames)).await?;
        }
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<DataDir>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        self.leadership.store.host().blocking(move || work(&dir)).await
    }
}
