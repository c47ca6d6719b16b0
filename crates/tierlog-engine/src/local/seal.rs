//! Sealing a segment by its age, and what follows any seal: closing it, finishing its queue and index, and the
//! checkpoint.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Result, async_trait};
use tierlog_local::{DataDir, Segment};
use tokio::time::timeout;

use crate::job::Worker;
use crate::log::{Locked, Log, Progress};
use crate::state::LogState;

pub(super) struct Closer {
    log: Arc<Log>,
    dir: Arc<DataDir>,
}

enum Next {
    Close(Arc<Segment>),
    /// Recovery trusts the frames before a checkpoint, so it is saved only once their segments are closed.
    Checkpoint(Box<LogState>),
}

#[async_trait]
impl Worker for Closer {
    async fn step(&mut self) -> Result<()> {
        let next = |locked: &mut Locked| match locked.appender().oldest_sealed() {
            Some(segment) => Some(Next::Close(segment.clone())),
            None => locked.appender_mut().take_checkpoint().map(Box::new).map(Next::Checkpoint),
        };
        match self.log.wait_for(next).await {
            Next::Close(segment) => self.close(segment).await,
            Next::Checkpoint(state) => self.save_checkpoint(*state).await,
        }
    }
}

impl Closer {
    pub fn new(log: &Arc<Log>, dir: &Arc<DataDir>) -> Self {
        Self { log: log.clone(), dir: dir.clone() }
    }

    async fn close(&self, segment: Arc<Segment>) -> Result<()> {
        if let Err(error) = self.fsync_and_truncate(segment.clone()).await {
            self.log.fail_fsync(error);
            return std::future::pending().await;
        }
        // A queue or an index that is left unfinished is rebuilt: now if it cannot be trusted, or else after a restart.
        let finished = self.log.host().blocking(move || segment.finish()).await;
        self.log.update(|locked| locked.appender_mut().note_oldest_closed());
        finished
    }

    async fn fsync_and_truncate(&self, segment: Arc<Segment>) -> Result<()> {
        self.log.make_durable(Progress::fsynced(segment.end())).await?;
        self.log.host().blocking(move || segment.close()).await
    }

    /// One that cannot be saved only leaves the next start more to scan.
    async fn save_checkpoint(&self, state: LogState) -> Result<()> {
        let dir = self.dir.clone();
        let format = self.log.catalog().format();
        self.log.host().blocking(move || dir.save_checkpoint(format, &state)).await
    }
}

/// Seals the active segment when it is `segment_age` old.
pub(super) struct AgeLimit {
    log: Arc<Log>,
    segment_age: Duration,
}

impl AgeLimit {
    pub fn new(log: &Arc<Log>, segment_age: Duration) -> Self {
        Self { log: log.clone(), segment_age }
    }
}

#[async_trait]
impl Worker for AgeLimit {
    async fn step(&mut self) -> Result<()> {
        let since = self.log.wait_for(|locked| locked.appender().active_since()).await;
        let is_replaced = |locked: &Locked| locked.appender().active_since() != Some(since);
        let left = self.segment_age.saturating_sub(since.elapsed());
        if timeout(left, self.log.wait_until(is_replaced)).await.is_err() {
            self.log.update(Locked::seal);
            self.log.wait_until(is_replaced).await;
        }
        Ok(())
    }
}
