//! Giving a reader's log a newer manifest. A leader always has the newest.

use std::sync::Arc;

use tierlog_bucket::Claim;
use tierlog_core::{Offset, PartitionId, Result, err};

use super::trimmed;
use crate::ReaderMode;
use crate::log::Log;
use crate::start::lost_manifest;
use crate::state::Manifest;

impl Log {
    /// The same as [`try_reload`](Self::try_reload), but the last manifest if that fails.
    pub async fn reload(&self) -> Arc<Manifest> {
        self.try_reload().await.unwrap_or_else(|_| self.manifest())
    }

    /// The newest manifest: the leader's own, or what a reader finds in the bucket. Without it, a reader cannot tell
    /// an object that is lost from one that its leader has replaced.
    pub async fn try_reload(&self) -> Result<Arc<Manifest>> {
        let store = self.store.clone();
        let layout = self.layout;
        let reads = self.reads;
        let newest = async move {
            let newest = Arc::new(
                Manifest::newest(&store, layout).await?.ok_or_else(|| lost_manifest(&store, layout))?,
            );
            match reads {
                Some(ReaderMode::SnapshotWithTrimmed) => trimmed::widen(&store, layout, &newest).await,
                Some(ReaderMode::Follow) if Claim::is_superseded(&store, layout, newest.epoch).await? => {
                    Err(err!(Unavailable, "a broker is taking over {store}"))
                }
                _ => Ok(newest),
            }
        };
        if reads.is_some() {
            self.adopt(self.for_caller(newest).await?);
        }
        Ok(self.manifest())
    }

    /// Takes a manifest that a reader has found, unless it has a later one.
    pub fn adopt(&self, manifest: Arc<Manifest>) {
        self.update(|inner| {
            if (manifest.epoch, manifest.number) > (inner.view.manifest.epoch, inner.view.manifest.number) {
                Arc::make_mut(&mut inner.view).set_manifest(manifest);
                // A cluster's follower has nothing else that forgets them, for as long as it follows.
                inner.state.forget_dead(&self.catalog.read());
            }
        });
    }

    /// Says whether an offset that a reader cannot find has been trimmed or purged since it opened the log. If so,
    /// the partition's bounds say that from here on.
    pub async fn has_expired(self: &Arc<Self>, partition: PartitionId, offset: Offset) -> Result<bool> {
        if self.reads.is_none() {
            return Ok(false);
        }
        let manifest = self.manifest();
        let Some(trimmed) = manifest.state.partitions.get(&partition).map(|state| state.first) else {
            let catalog = self.catalog.clone();
            self.for_caller(async move { catalog.poll().await }).await?;
            return Ok(self.catalog.read().is_dead(partition));
        };
        if offset >= trimmed {
            return Ok(false);
        }
        // A reader of trimmed records goes on with the next that the bucket still has.
        let mut starts =
            manifest.contents.archives.rows_of(partition).iter().map(|row| row.extent.offsets.start);
        let next_kept = starts.find(|start| *start > offset).unwrap_or(trimmed);
        self.expire(partition, next_kept.min(trimmed));
        Ok(true)
    }

    /// Moves a reader's first offset of a partition up, past records that the leader has trimmed and deleted.
    pub fn expire(&self, partition: PartitionId, before: Offset) {
        if let Some(state) = self.lock().state.partitions.get_mut(&partition) {
            state.first = state.first.max(before.min(state.next));
        }
    }
}
