//! Keeping a reader up with the bucket. New chunks are appended to segments of its own, so that reads are hot.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tierlog_bucket::tail::{Chunk, Tail};
use tierlog_core::batch::CheckedBatch;
use tierlog_core::{ErrorKind, Position, Result, err};
use tierlog_local::Spare;
use tierlog_local::frame::{Content, Draft, Frames};

use crate::log::{Log, Marks, Room, gaps, slice_of};
use crate::state::{LogState, Manifest};

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn catch_up(log: Arc<Log>) -> Result<()> {
    tokio::time::sleep(INTERVAL).await;
    let (manifest, listed, is_final) = super::list(&log.store, Some(log.manifest())).await?;
    if !is_final {
        return Ok(());
    }
    let (epoch, seen) = log.update(|inner| (inner.epoch, (inner.state.epoch(), inner.state.position)));
    if manifest.epoch > epoch && manifest.state.end_of_epoch(seen.0).unwrap_or_default() < seen.1 {
        return Err(err!(
            Fenced,
            "{} has been repaired or put back to before what this broker has served; restart it",
            log.store
        ));
    }
    if log.catalog.poll().await? {
        log.catalog_changed();
        log.update(|inner| inner.state.forget_dead(&log.catalog.read()));
    }
    let (tail, end) = (Tail::new(listed, &manifest.contents), log.lock().state.position);
    if tail.reach(end) < manifest.state.position {
        skip_to(&log, &manifest);
    }
    log.update(|inner| inner.epoch = inner.epoch.max(manifest.epoch));
    log.adopt(manifest.clone());

    let end = log.lock().state.position;
    let mut chunks = Log::download(&log.store, tail.run_from(end));
    loop {
        let chunk = match chunks.try_next().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(()),
            Err(error) => {
                let is_archived = error.kind() == ErrorKind::Damaged
                    && log.reload().await.contents.archived > manifest.contents.archived;
                return if is_archived { Ok(()) } else { Err(error) };
            }
        };
        while log.lock().state.position < chunk.end() {
            log.room(Room::Full).await?;
            let (appending, chunk) = (log.clone(), chunk.clone());
            log.host.blocking(move || append(&appending, &chunk)).await?;
            log.waiters.wake_all();
        }
    }
}

/// Takes a manifest's state in place of frames whose chunks have gone.
fn skip_to(log: &Log, manifest: &Arc<Manifest>) {
    log.update(|inner| {
        inner.seal();
        let skipped =
            gaps(&[], inner.state.position.max(manifest.contents.archived)..manifest.state.position);
        inner.state = LogState::clone(&manifest.state);
        let view = Arc::make_mut(&mut inner.view);
        view.backlog.extend(skipped);
        if manifest.contents.archived > view.archived() {
            view.set_manifest(manifest.clone());
        }
        inner.ask(Marks { synced: manifest.state.position, shipped: Position(0) });
    });
    log.waiters.wake_all();
}

/// Appends the chunk's new frames until a segment is needed. Each comes out at its own position.
fn append(log: &Log, chunk: &Chunk) -> Result<()> {
    let start = log.lock().state.position;
    let (frames, size) = (slice_of(chunk, start..Position::MAX), log.options.segment_size);
    let mut found = Frames::checked(&frames, start);
    for frame in found.by_ref() {
        let (origin, content) = (frame.origin(), frame.content()?);
        let checked;
        let (mut draft, indexed) = match &content {
            Content::Event(event) => (Draft::event(origin, event), false),
            Content::Batch(stored) => {
                checked = CheckedBatch::check(frames.slice_ref(stored.batch.bytes()))?;
                let indexed = stored.indexed && checked.terms().len() <= Spare::term_limit(size);
                (Draft::batch(origin, stored.shard, &checked, stored.batch.base_offset(), indexed), indexed)
            }
        };
        if draft.size() > Spare::frame_limit(size) {
            return Err(err!(
                Config,
                "the owner has a batch that no segment takes; raise storage.segment_size"
            ));
        }
        if draft.size() as u64 != frame.end() - frame.position {
            return Err(err!(
                Damaged,
                "the frame at position {} has a size that no frame has",
                frame.position
            ));
        }
        let inner = &mut *log.lock();
        if !inner.put(origin, &mut draft, Room::Full)? {
            return Ok(());
        }
        match content {
            Content::Batch(it) => {
                inner.state.add_batch(origin, it.shard, it.batch, it.batch.base_offset(), indexed)
            }
            Content::Event(event) => inner.state.add_event(event),
        }
    }
    found.finish()
}
