//! What a log says about itself.

use std::sync::Arc;

use tierlog_core::{ErrorKind, Result, ShardDetails, ShardId, Status, Tiers};

use crate::log::Log;

impl Log {
    pub fn status(&self, storage_type: &str) -> Status {
        let (mut status, mut tiers) = (Status::default(), Tiers::default());
        status.storage_type = storage_type.to_owned();
        status.problems = self.options.problems.list();
        {
            let catalog = self.catalog.read();
            status.topics = catalog.topics().len() as u64;
            status.partitions = catalog.topics().map(|topic| topic.shards().count() as u64).sum();
        }
        let view = {
            let inner = self.lock();
            let (end, archived) = (inner.state.position, inner.view.archived());
            status.ready = inner.refusal.is_none();
            status.problems.extend(inner.stopped.iter().map(|why| format!("stopped: {why}")));
            (tiers.epoch, tiers.written_bytes, tiers.damage_found) =
                (inner.epoch.0, end.0, inner.damage_found);
            tiers.sync_failed = inner.refusal.as_ref().is_some_and(|why| why.kind() == ErrorKind::SyncFailed);
            tiers.disk.full = inner.is_full();
            tiers.unarchived_bytes = end - archived;
            if self.reads.is_none() {
                (tiers.unsynced_bytes, tiers.unshipped_bytes) =
                    (end - inner.flush.done, end - inner.ship.done);
                tiers.unshipped_age_ms = inner.ship.age(end).as_millis() as u64;
                let sealed = inner.head.active().map_or(end, |active| active.base());
                tiers.backlog_bytes = if self.options.offload { sealed - archived } else { 0 };
            }
            inner.view.clone()
        };

        let disk = &mut tiers.disk;
        disk.path = self.dir.path().display().to_string();
        disk.segments = view.segments.len() as u64;
        disk.bytes = view.segments.iter().map(|segment| segment.end() - segment.base()).sum();
        (disk.free_bytes, disk.capacity_bytes) = (self.dir.free_bytes(), self.dir.capacity_bytes());
        disk.set_aside = self.dir.set_aside_dirs().iter().map(|dir| dir.display().to_string()).collect();

        let (bucket, contents, totals) =
            (&mut tiers.bucket, &view.manifest.contents, view.archives().totals());
        (bucket.url, bucket.offload) = (self.store.to_string(), self.options.offload);
        (bucket.archives, bucket.stored_bytes) = (totals.archives, totals.stored_bytes);
        bucket.record_bytes = totals.record_bytes;
        bucket.index_runs = contents.runs.len() as u64;
        bucket.index_bytes = contents.runs.iter().map(|run| run.size).sum();
        bucket.condemned_bytes = contents.condemned.iter().map(|condemned| condemned.size).sum();
        bucket.requests = self.store.requests();
        tiers.cache = self.cache.status();
        status.tiers = Some(tiers);
        status
    }

    pub async fn describe(self: &Arc<Self>, shard: ShardId) -> Result<ShardDetails> {
        let mut details = ShardDetails::default();
        {
            let mut inner = self.serving()?;
            details.bounds = self.bounds(&mut inner, shard)?;
            details.epochs =
                inner.state.shards.get(&shard).map(|state| state.epochs.clone()).unwrap_or_default();
            details.producers = inner.state.producers.describe(shard);
        }
        let (unarchived, view) =
            self.on_disk(move |view| Ok((view.unarchived_bytes(shard)?, view.clone()))).await?;
        // Compression is taken to be even within each archive or page.
        let stored = view.archives().rows_of(shard).iter().filter_map(|row| {
            let totals = view.archives().children.iter().find(|child| child.object == row.object)?.totals;
            (u128::from(row.extent.bytes) * u128::from(totals.stored_bytes))
                .checked_div(totals.record_bytes.into())
        });
        details.stored_bytes = stored.sum::<u128>() as u64;
        details.archived_bytes = view.archives().bytes_of(shard);
        details.bytes = details.archived_bytes + unarchived;
        Ok(details)
    }
}
