//! Fsyncing the log. Whoever asks while an fsync runs shares the next one.
//!
//! The kernel reports a failed write-back to only one caller. A second thread that fsynced frames could take that
//! report, and leave this one to acknowledge what was lost. So only this job fsyncs them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::Result;
use tierlog_local::DataDir;
use tokio::time::timeout_at;

use crate::job::Job;
use crate::log::{Log, Progress};

struct Fsyncer {
    log: Arc<Log>,
    dir: Arc<DataDir>,
    /// The longest that a frame is left when nobody waits for it.
    interval: Duration,
}

pub(super) fn start(log: &Arc<Log>, dir: &Arc<DataDir>, interval: Duration) {
    let fsyncer = Arc::new(Fsyncer { log: log.clone(), dir: dir.clone(), interval });
    log.spawn(Job::Fsync, fsyncer.run().boxed());
}

impl Fsyncer {
    async fn run(self: Arc<Self>) {
        loop {
            self.wait_until_due().await;
            let fsyncer = self.clone();
            if let Err(error) = self.log.host().blocking(move || fsyncer.fsync_while_requested()).await {
                return self.log.fail_fsync(error);
            }
        }
    }

    async fn wait_until_due(&self) {
        let waker = self.log.lock().watermarks().fsync().waker().clone();
        while !self.is_requested() {
            let deadline = self.log.lock().watermarks().fsync().deadline(self.interval);
            match deadline {
                Some(deadline) if timeout_at(deadline, waker.notified()).await.is_err() => return,
                Some(_) => {}
                None => waker.notified().await,
            }
        }
    }

    fn is_requested(&self) -> bool {
        self.log.lock().watermarks().fsync().is_requested()
    }

    /// It stays on one thread, so that a group commit waits for no hand-over.
    fn fsync_while_requested(&self) -> Result<()> {
        loop {
            self.fsync()?;
            if !self.is_requested() || self.log.host().is_stopped() {
                return Ok(());
            }
        }
    }

    fn fsync(&self) -> Result<()> {
        let mut locked = self.log.lock();
        let written = locked.begin_fsync();
        let segments = locked.snapshot().segments_after(written.start).to_vec();
        drop(locked);

        for segment in &segments {
            segment.fsync()?;
        }
        // If this fails, the next fsync does it. A mark that stays too low only makes recovery more lenient.
        let _ = self.dir.raise_fsynced(written.end);
        self.log.advance(Progress::fsynced(written.end));
        Ok(())
    }
}
