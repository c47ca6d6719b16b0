//! What follows a seal: closing the segment, finishing its queue and index, and the checkpoint.

use std::sync::Arc;

use tierlog_core::{Durability, Result};

use super::{Inner, Log, Marks};

/// Closes the oldest sealed segment or, once all are closed, saves the state at the last seal.
pub(super) async fn close_next(log: Arc<Log>) -> Result<()> {
    let work = |inner: &mut Inner| match inner.head.sealed.front() {
        Some(segment) => Some(Ok(segment.clone())),
        None => inner.head.checkpoint.take().map(Err),
    };
    let segment = match log.until(work).await {
        Ok(segment) => segment,
        Err(state) => {
            let dir = log.dir.clone();
            let format = log.catalog.format();
            // One that cannot be saved only leaves the next start more to scan.
            return log.host.blocking(move || dir.save_checkpoint(format, &state)).await;
        }
    };

    let closing = segment.clone();
    let closed = async {
        log.make_durable(Marks::needed(Durability::Sync, segment.end())).await?;
        log.host.blocking(move || closing.close()).await
    };
    if let Err(error) = closed.await {
        log.fail_sync(error);
        return std::future::pending().await;
    }
    // A queue or an index that is left unfinished is rebuilt: now if it cannot be trusted, or else after a restart.
    let finished = log.host.blocking(move || segment.finish()).await;
    log.update(|inner| inner.head.sealed.pop_front());
    finished
}

/// Seals the active segment when it is `segment_age` old.
pub(super) async fn by_age(log: Arc<Log>) -> Result<()> {
    let since = log.until(|inner| inner.head.active_since()).await;
    let replaced = log.until(|inner| (inner.head.active_since() != Some(since)).then_some(()));
    let left = log.options.segment_age.saturating_sub(since.elapsed());
    if tokio::time::timeout(left, replaced).await.is_err() {
        log.update(Inner::seal);
        log.until(|inner| (inner.head.active_since() != Some(since)).then_some(())).await;
    }
    Ok(())
}
