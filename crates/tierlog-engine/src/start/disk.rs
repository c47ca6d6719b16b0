//! Recovering the disk, and joining what it has to what the bucket has.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tierlog_bucket::Store;
use tierlog_core::{ErrorKind, Position, Result, err};
use tierlog_local::frame::Frame;
use tierlog_local::{Damage, DataDir, Recovered, Segment};

use super::{Losses, Shipped, patiently, rescue};
use crate::Options;
use crate::log::{Log, View, gaps, slice_of};
use crate::state::LogState;

pub(super) struct Joining<'a> {
    pub options: &'a Options,
    pub store: &'a Store,
    pub dir: &'a Arc<DataDir>,
    pub shipped: &'a Shipped,
}

impl Joining<'_> {
    /// Gives the log's state at its end, and where its frames are. The disk that the manifest names keeps all
    /// that it has. Any other keeps only what is part of the bucket's history.
    pub async fn join(&self, is_named: bool, losses: &mut Losses) -> Result<(LogState, View)> {
        let (shipped, archived) = (self.shipped, self.shipped.manifest.contents.archived);
        let checkpoint = self.on_disk(checkpoint).await?;
        let Recovered { mut segments, synced } = self.recover(checkpoint.position, is_named, losses).await?;
        if !is_named {
            let history = shipped.state.clone();
            let now_ms = self.store.host().now_ms();
            segments = self.on_disk(move |dir| set_surplus_aside(dir, segments, &history, now_ms)).await?;
        }
        if let Losses::Accept(_) = losses {
            rescue::chunks(self, &mut segments).await?;
        }

        let is_later = is_named && checkpoint.position > shipped.state.position;
        let mut state = if is_later { checkpoint } else { shipped.state.clone() };
        let mut end = segments.last().map_or(state.position, |last| last.end().max(state.position));
        if is_named {
            end = end.max(synced);
        }
        if let Some((_, loss)) = shipped.broken.as_ref().filter(|(promised, _)| *promised > end) {
            losses.meet(loss.clone())?;
        }
        let mut view = View { backlog: Vec::new(), manifest: shipped.manifest.clone(), segments };
        for Range { start, end } in gaps(&view.segments, archived..end) {
            let reach = shipped.tail.reach(start).min(shipped.state.position).clamp(start, end);
            if reach < end {
                let (path, store) = (self.dir.path(), self.store);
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

    async fn recover(&self, checkpoint: Position, is_named: bool, losses: &mut Losses) -> Result<Recovered> {
        let (archived, now_ms) = (self.shipped.manifest.contents.archived, self.store.host().now_ms());
        let (evicted, mut patched) = (if is_named { archived } else { Position(0) }, None);
        loop {
            let is_thorough = matches!(losses, Losses::Accept(_));
            let recover = move |dir: &Arc<DataDir>| {
                let check = |found| if is_thorough { rescue::check_all(found, archived) } else { Ok(found) };
                Ok(dir.recover(checkpoint, evicted)?.and_then(check))
            };
            let damage = match self.on_disk(recover).await? {
                Ok(recovered) => return Ok(recovered),
                Err(damage) => damage,
            };
            let Damage { base, position, .. } = damage;
            let later: Vec<_> =
                self.on_disk(|dir| dir.bases()).await?.into_iter().filter(|it| *it > base).collect();
            let next = later.first().copied().unwrap_or(Position::MAX);
            let found = damage.to_string();
            if !is_named {
                tracing::warn!("{found}; setting it aside, with the segments after it");
                let mut doubtful = later.into_iter().rev().chain([base]);
                self.on_disk(move |dir| doubtful.try_for_each(|base| dir.set_aside(base, now_ms).map(drop)))
                    .await?;
            } else if next <= archived {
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
        let mut chunks =
            Log::download(self.store, &run[..run.partition_point(|chunk| chunk.start < range.end)]);
        let mut segment = None;
        loop {
            let chunk = match chunks.try_next().await {
                Ok(Some(chunk)) if *segment.get_or_insert(chunk.segment) == chunk.segment => chunk,
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => return Ok(()),
            };
            let (position, frames) = (range.start.max(chunk.start), slice_of(&chunk, range.clone()));
            self.on_disk(move |dir| dir.patch(base, position, &frames)).await?;
        }
    }

    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<DataDir>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dir = self.dir.clone();
        self.store.host().blocking(move || work(&dir)).await
    }
}

/// A checkpoint only saves time: the bucket's state and the segments after it give the same.
fn checkpoint(dir: &Arc<DataDir>) -> Result<LogState> {
    match dir.checkpoint() {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::warn!("{error}; scanning the segments instead");
            Ok(LogState::default())
        }
        read => Ok(read?.unwrap_or_default()),
    }
}

/// A segment has frames of one epoch, and an epoch writes each position once. So a segment is part of a history
/// if its epoch went as far there, and then so is every earlier one.
fn set_surplus_aside(
    dir: &DataDir,
    mut segments: Vec<Arc<Segment>>,
    history: &LogState,
    now_ms: i64,
) -> Result<Vec<Arc<Segment>>> {
    let is_surplus = |segment: &mut Arc<Segment>| {
        let epoch = Frame::checked(&segment.frames(), segment.base()).map(|first| first.origin().epoch);
        epoch.and_then(|epoch| history.end_of_epoch(epoch)).is_none_or(|end| end < segment.end())
    };
    while let Some(surplus) = segments.pop_if(is_surplus) {
        let aside = dir.set_aside(surplus.base(), now_ms)?;
        tracing::warn!(
            "{:?} has records that another owner's history replaced; it is now in {aside:?}, for tierlog salvage",
            surplus.path()
        );
    }
    Ok(segments)
}
