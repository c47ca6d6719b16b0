//! The reads that callers make of one log.
//!
//! A [`Snapshot`] does the reading. This takes snapshots, waits for what has to be restored or downloaded, and
//! tries again with a later snapshot when that could help.

mod aborted;
mod damage;
mod erased;
mod fetch;
mod search;
mod sizes;
mod trimmed;

use std::sync::Arc;

use tierlog_core::{Isolation, PartitionId, Result, ShardDetails, Want, err};
use tokio::time::timeout;

use self::sizes::SizeCache;
use crate::job::Job;
use crate::local::LocalTier;
use crate::log::{Locked, Log};
use crate::options::Options;
use crate::remote::RemoteTier;
use crate::retry::{CALLER_TIMEOUT, for_caller};
use crate::shared::Shared;
use crate::snapshot::{ColdTier, SegmentError, Snapshot};

pub(crate) struct LogReader {
    log: Arc<Log>,
    remote: RemoteTier,
    /// There is none if only the log's archives are read.
    local: Option<Arc<LocalTier>>,
    cold: Arc<ColdTier>,
    sizes: Arc<SizeCache>,
    /// Whether tail chunks can stand in for a segment that is not archived yet.
    has_tail_chunks: bool,
    last_chunk_check: tokio::sync::Mutex<Option<damage::ChunkCheck>>,
}

impl LogReader {
    pub fn new(
        shared: &Shared,
        options: &Options,
        log: Arc<Log>,
        remote: RemoteTier,
        local: Option<Arc<LocalTier>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            cold: shared.cold_tier(remote.store(), remote.layout()),
            sizes: SizeCache::new(log.clone(), remote.clone()),
            last_chunk_check: tokio::sync::Mutex::default(),
            has_tail_chunks: options.upload_interval().is_some(),
            log,
            remote,
            local,
        })
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn remote(&self) -> &RemoteTier {
        &self.remote
    }

    pub fn sizes(&self) -> &Arc<SizeCache> {
        &self.sizes
    }

    pub fn cold(&self) -> &Arc<ColdTier> {
        &self.cold
    }

    /// Waits until one of the wants has a record, or an error.
    pub async fn wait_for_records(&self, wants: &[Want], isolation: Isolation) {
        let is_caught_up = || {
            let Ok(mut locked) = self.log.lock_if_running() else { return false };
            wants.iter().all(|want| {
                let offset = locked.snapshot().skip_lost(want.shard, want.offset);
                locked
                    .raw_bounds(want.shard)
                    .is_ok_and(|raw| (raw.at(isolation).end..=raw.bounds.end).contains(&offset))
            })
        };
        self.log.consumers().wait_while(wants, is_caught_up).await;
    }

    pub async fn describe(self: &Arc<Self>, partition: PartitionId) -> Result<ShardDetails> {
        let mut details = ShardDetails::default();
        {
            let mut locked = self.log.lock_if_running()?;
            details.bounds = locked.raw_bounds(partition)?.at(Isolation::Committed);
            let state = locked.state();
            details.epochs = state.partitions.get(&partition).map(|it| it.epochs.clone()).unwrap_or_default();
            details.producers = state.producers.describe(partition);
        }
        let archived = self.sizes.archived_size(partition, details.bounds.first).await;
        // A listing describes every partition, and going to another thread for each would be most of its cost.
        let unarchived_bytes = match self.log.snapshot().unarchived_bytes_in_memory(partition) {
            Some(bytes) => bytes,
            None => self.on_disk(move |snapshot| snapshot.unarchived_bytes(partition)).await?,
        };
        details.stored_bytes = archived.stored_bytes;
        details.archived_bytes = archived.record_bytes;
        details.bytes = archived.record_bytes.saturating_add(unarchived_bytes);
        Ok(details)
    }

    /// Runs `read` on a thread that may wait for the disk, and again each time that a segment has to be replaced.
    pub async fn on_disk<T, F>(self: &Arc<Self>, read: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Arc<Snapshot>) -> Result<T, SegmentError> + Clone + Send + 'static,
    {
        loop {
            let snapshot = self.log.lock_if_running()?.snapshot().clone();
            let read = read.clone();
            match self.log.host().blocking(move || Ok(read(&snapshot))).await? {
                Ok(done) => return Ok(done),
                Err(failure) => self.replace_segment(failure).await?,
            }
        }
    }

    /// Waits until some of what is unrestored in `seen` has been restored.
    pub async fn wait_for_restore(&self, seen: &Snapshot) -> Result<()> {
        self.log.update(Locked::request_restore);
        let outcome = |locked: &mut Locked| {
            if locked.snapshot().unrestored() != seen.unrestored() {
                return Some(Ok(()));
            }
            let health = locked.health();
            let damage = health.failure_of(Job::RestoreTail).filter(|failure| damage::is_damage(failure));
            health.stop_reason().or(damage.cloned()).map(Err)
        };
        let store = self.remote.store();
        let late = |_| Err(err!(Unavailable, "the newest records are still being restored from {store}"));
        timeout(CALLER_TIMEOUT, self.log.wait_for(outcome)).await.unwrap_or_else(late)
    }

    /// Drops every archived segment, and the cache that all logs share.
    pub async fn evict_all(&self) -> Result<()> {
        if let Some(local) = &self.local {
            while local.evict_oldest().await? {}
        }
        let cold = self.cold.clone();
        let clear = move || {
            cold.cache().clear();
            Ok(())
        };
        self.log.host().blocking(clear).await
    }

    /// [`for_caller`], with the reason if the log has stopped.
    pub async fn for_caller<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        for_caller(self.remote.store(), work).await.map_err(|error| self.log.explain(error))
    }
}
