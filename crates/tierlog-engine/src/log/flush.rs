//! Syncing the log. Whoever asks while a sync runs shares the next one.
//!
//! Only this job syncs frames. The kernel reports a failed write-back once, so a second syncer could swallow the
//! error and leave this one to acknowledge what was lost.

use std::sync::Arc;

use tierlog_core::{Error, ErrorKind, Result, err};

use super::{Log, Marks};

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

async fn sync(log: &Log) -> Result<()> {
    let (segments, end) = {
        let inner = &mut *log.lock();
        let end = inner.state.position;
        inner.flush.take(end, end);
        inner.head.sync_began();
        (inner.view.after(inner.flush.done).to_vec(), end)
    };
    let dir = log.dir.clone();
    let work = move || {
        segments.iter().try_for_each(|segment| segment.sync())?;
        // A mark that stays too low only makes recovery more lenient.
        let _raised_at_the_next_sync_otherwise = dir.raise_synced(end);
        Ok(())
    };
    log.host.blocking(work).await?;
    log.reach(Marks { synced: end, ..Marks::default() });
    Ok(())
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
