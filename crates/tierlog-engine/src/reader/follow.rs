//! Keeping a reader up with the bucket. New chunks are appended to segments of its own, so that reads are hot.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tierlog_bucket::tail::{Chunk, Tail};
use tierlog_core::{ErrorKind, Result, err};

use crate::log::{Log, Marks, Run, gaps};
use crate::state::{LogState, Manifest};

pub(super) const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn catch_up(log: Arc<Log>) -> Result<()> {
    tokio::time::sleep(INTERVAL).await;
    let (manifest, listed, is_final) =
        super::shipped::list(&log.store, log.layout, Some(log.manifest())).await?;
    if !is_final {
        return Ok(());
    }
    let (epoch, seen) = log.look(|inner| (inner.epoch, (inner.state.epoch(), inner.state.position)));
    if manifest.epoch > epoch && manifest.state.end_of_epoch(seen.0).unwrap_or_default() < seen.1 {
        return Err(err!(
            Fenced,
            "{} has been repaired or put back to before what this broker has served; restart it",
            log.store
        ));
    }
    log.catalog.poll().await?;
    let tail = Tail::new(listed, &manifest.contents);
    let end = log.lock().state.position;
    if tail.reach(end) < manifest.state.position {
        skip_to(&log, &manifest);
    }
    log.update(|inner| inner.epoch = inner.epoch.max(manifest.epoch));
    log.adopt(manifest.clone());

    let end = log.lock().state.position;
    let mut chunks = Log::download(&log.store, log.layout, tail.run_from(end));
    loop {
        let Chunk { segment, start, frames, .. } = match chunks.try_next().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => return Ok(()),
            Err(error) => {
                let is_archived = error.kind() == ErrorKind::Damaged
                    && log.try_reload().await?.contents.archived > manifest.contents.archived;
                return if is_archived { Ok(()) } else { Err(error) };
            }
        };
        log.copy_in(&Run { segment, start, frames }).await?;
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
        inner.ask(Marks { synced: manifest.state.position, ..Marks::default() });
    });
    log.waiters.wake_all();
}
