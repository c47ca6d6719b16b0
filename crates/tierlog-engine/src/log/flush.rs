//! Syncing the log. Whoever asks while a sync runs shares the next one.
//!
//! Only this job syncs frames. The kernel reports a failed write-back once, so a second syncer could swallow the
//! error and leave this one to acknowledge what was lost.

use std::ops::Range;
use std::sync::Arc;

use tierlog_core::{Error, ErrorKind, Result, err};

use super::{Log, Marks};

/// With this much written between two syncs, the pages for the next two are made ahead: a fault can take
/// milliseconds. A trickle goes by system call, and a flood would only lose by it.
const STEADY_BYTES: Range<u64> = 256 << 10..32 << 20;

pub(super) async fn run(log: Arc<Log>) {
    let wake = log.lock().flush.wake.clone();
    loop {
        let (wanted, deadline) = {
            let flush = &log.lock().flush;
            (flush.is_wanted(), flush.deadline(log.options.flush_interval))
        };
        let due = match deadline {
            _ if wanted => true,
            Some(deadline) => tokio::time::timeout_at(deadline, wake.notified()).await.is_err(),
            None => {
                wake.notified().await;
                false
            }
        };
        if due && let Err(error) = sync(&log).await {
            return log.fail_sync(error);
        }
    }
}

/// Syncs for as long as writers ask for more, on one thread, so that a group commit waits for no hand-over.
async fn sync(log: &Arc<Log>) -> Result<()> {
    let syncing = log.clone();
    let work = move || {
        while sync_once(&syncing)? && !syncing.host.is_stopped() {}
        Ok(())
    };
    log.host.blocking(work).await
}

/// Says whether another is wanted.
fn sync_once(log: &Log) -> Result<bool> {
    let (segments, written) = {
        let inner = &mut *log.lock();
        let end = inner.state.position;
        inner.flush.take(end, end);
        inner.head.sync_began();
        (inner.view.after(inner.flush.done).to_vec(), inner.flush.done..end)
    };
    if let Some(active) = segments.last().filter(|_| STEADY_BYTES.contains(&(written.end - written.start))) {
        let host = log.host.clone();
        let active = active.clone();
        let bytes = 2 * (written.end - written.start);
        let fault = move || {
            active.fault_ahead(bytes);
            Ok(())
        };
        log.host.spawn(async move { _ = host.blocking(fault).await });
    }
    segments.iter().try_for_each(|segment| segment.sync())?;
    // A mark that stays too low only makes recovery more lenient.
    let _raised_at_the_next_sync_otherwise = log.dir.raise_synced(written.end);
    log.reach(Marks { synced: written.end, ..Marks::default() });
    Ok(log.lock().flush.is_wanted())
}

impl Log {
    /// Stops acknowledging. A later sync would succeed without writing the pages that this one failed to.
    pub(super) fn fail_sync(&self, cause: Error) {
        if cause.kind() == ErrorKind::Closed {
            return;
        }
        let error =
            err!(SyncFailed, "{cause}; no write is taken until the disk is checked and tierlog restarted");
        self.options.problems.report("syncing", &error);
        self.update(|inner| _ = inner.refusal.get_or_insert(error.clone()));
        self.fail_waits(error);
    }
}
