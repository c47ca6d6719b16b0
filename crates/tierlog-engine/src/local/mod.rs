//! The jobs that look after a log's directory. They write no frame of a client's, and nothing to the bucket.
//!
//! A segment is preallocated as a spare, becomes active, is sealed, is closed once it is fsynced, and is evicted
//! once it is archived.

mod evict;
mod fsync;
mod preallocate;
mod prefault;
mod restore;
mod seal;

use std::sync::Arc;

use tierlog_core::{Position, Result, closed};
use tierlog_local::{DataDir, Segment, Spare};

pub(crate) use self::evict::is_dead;
use crate::job::Job;
use crate::log::{EMERGENCY_SEGMENT_BYTES, Locked, Log};
use crate::options::Options;
use crate::remote::RemoteTier;

/// One log's directory, and the one way in which closed segments enter it and leave it.
pub(crate) struct LocalTier {
    log: Arc<Log>,
    dir: Arc<DataDir>,
    /// Held while a segment's files are removed or replaced.
    replacing: tokio::sync::Mutex<()>,
}

impl LocalTier {
    pub fn new(log: Arc<Log>, dir: Arc<DataDir>) -> Arc<Self> {
        Arc::new(Self { log, dir, replacing: tokio::sync::Mutex::default() })
    }

    pub fn dir(&self) -> &Arc<DataDir> {
        &self.dir
    }

    /// Starts the jobs that a log needs if frames are to be appended to it.
    pub fn start_append_jobs(self: &Arc<Self>, options: &Options) {
        let log = &self.log;
        fsync::start(log, &self.dir, options.flush_interval);
        preallocate::start(self, options.segment_size);
        log.repeat(Job::Prefault, prefault::Prefaulter(log.clone()));
        log.repeat(Job::Seal, seal::Closer::new(log, &self.dir));
        log.repeat(Job::SealByAge, seal::AgeLimit::new(log, options.segment_age));
        log.repeat(Job::Evict, evict::Evictor::new(self, options));
    }

    /// Starts the job that brings frames back from tail chunks, once that is [requested](Locked::request_restore).
    pub fn start_restoring(self: &Arc<Self>, remote: &RemoteTier) {
        self.log.repeat(Job::RestoreTail, restore::Restorer::new(self, remote));
    }

    /// Evicts the oldest segment if it is archived, and says whether it was.
    pub async fn evict_oldest(&self) -> Result<bool> {
        let oldest = oldest_archived(&self.log.lock());
        let Some(oldest) = oldest else { return Ok(false) };
        self.evict(&oldest).await?;
        Ok(true)
    }

    pub async fn evict(&self, segment: &Arc<Segment>) -> Result<()> {
        assert!(segment.end() <= self.log.snapshot().archived(), "only an archived segment is evicted");
        self.remove(segment, DataDir::remove_segment).await
    }

    /// Moves a closed segment that is damaged to `set-aside/`. What it has is then restored from tail chunks.
    pub async fn set_aside(&self, segment: &Arc<Segment>) -> Result<()> {
        let now_ms = self.log.host().now_ms();
        self.remove(segment, move |dir, base| dir.set_aside(base, now_ms).map(drop)).await
    }

    /// Takes a closed segment out of the snapshot, and only then out of the directory.
    async fn remove(
        &self,
        segment: &Arc<Segment>,
        remove_files: impl FnOnce(&DataDir, Position) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _replacing = self.replacing.lock().await;
        let was_there = self.log.update(|locked| locked.remove_segment(segment));
        let segment = segment.clone();
        let retire = move || if was_there { segment.remove_with(remove_files) } else { Ok(()) };
        self.log.host().blocking(retire).await
    }

    /// Closes the log, with a checkpoint if every segment is closed, so that the next start has nothing to scan.
    pub async fn close(&self) {
        let log = &self.log;
        let was_running = log.check_running().is_ok();
        log.stop(closed());
        log.host().stopped().await;
        let state = {
            let locked = log.lock();
            (was_running && locked.appender().has_closed_all()).then(|| locked.state().clone())
        };
        if let Some(state) = state {
            // Without it, the next start scans the segments.
            let _ = self.dir.save_checkpoint(log.catalog().format(), &state);
        }
        log.close().await;
    }

    /// Waits until a log that is closing has closed every segment, or never will.
    pub async fn wait_for_segments_to_close(&self) {
        self.log
            .wait_until(|locked| locked.appender().has_closed_all() || locked.health().has_failed())
            .await;
    }
}

fn oldest_archived(locked: &Locked) -> Option<Arc<Segment>> {
    let snapshot = locked.snapshot();
    let oldest = snapshot.segments().first()?;
    (oldest.end() <= snapshot.archived() && locked.appender().has_closed(oldest)).then(|| oldest.clone())
}

/// The free space that one more segment needs, with some left for checkpoints and rebuilt queues.
pub(crate) fn space_for_a_segment(segment_bytes: u64) -> u64 {
    Spare::footprint(segment_bytes) + (segment_bytes / 8).max(4 * EMERGENCY_SEGMENT_BYTES)
}
