//! What a broker's logs say about themselves.

use std::sync::Arc;

use tierlog_core::{
    BucketStatus, ErrorKind, Format, Offset, PartitionId, Result, ShardDetails, Status, Tiers,
};

use crate::log::{Log, View};
use crate::site::Site;

impl Site {
    pub fn status(&self, storage_type: &str, logs: &[Arc<Log>]) -> Status {
        let mut status = Status::default();
        let mut tiers = Tiers::default();
        status.storage_type = storage_type.to_owned();
        status.ready = !self.host().is_stopped();
        status.problems = self.options.problems.list();
        {
            let catalog = self.catalog.read();
            status.topics = catalog.topics().len() as u64;
            status.partitions = catalog.topics().map(|topic| topic.shards().count() as u64).sum();
        }
        logs.iter().for_each(|log| log.add_to(&mut status, &mut tiers));

        let disk = &mut tiers.disk;
        let bucket = &mut tiers.bucket;
        disk.path = self.root.path().display().to_string();
        disk.free_bytes = self.root.free_bytes();
        disk.capacity_bytes = self.root.capacity_bytes();
        let set_aside = self.dirs().into_iter().flat_map(|dir| dir.set_aside_dirs());
        disk.set_aside = set_aside.map(|dir| dir.display().to_string()).collect();
        bucket.url = self.store.to_string();
        bucket.offload = self.options.offload;
        bucket.format = self.catalog.format();
        bucket.newest_format = Format::NEWEST;
        bucket.requests = self.store.requests();
        tiers.cache = self.cache.status();
        status.tiers = Some(tiers);
        status
    }
}

impl Log {
    fn add_to(&self, status: &mut Status, tiers: &mut Tiers) {
        let view = {
            let inner = self.lock();
            let end = inner.state.position;
            let archived = inner.view.archived();
            status.ready &= inner.refusal.is_none();
            status.problems.extend(inner.stopped.iter().map(|why| format!("stopped: {why}")));
            tiers.epoch = tiers.epoch.max(inner.epoch.0);
            tiers.written_bytes += end.0;
            tiers.damage_found += inner.damage_found;
            tiers.sync_failed |=
                inner.refusal.as_ref().is_some_and(|why| why.kind() == ErrorKind::SyncFailed);
            tiers.disk.full |= inner.is_full();
            tiers.unarchived_bytes += end - archived;
            if self.options.offload {
                let shipped = if self.reads.is_none() { inner.ship.done } else { end };
                tiers.bucket.tail_bytes += shipped - archived;
            }
            if self.reads.is_none() {
                tiers.unsynced_bytes += end - inner.flush.done;
                tiers.unshipped_bytes += end - inner.ship.done;
                tiers.unshipped_age_ms = tiers.unshipped_age_ms.max(inner.ship.age(end).as_millis() as u64);
                let sealed = inner.head.active().map_or(end, |active| active.base());
                tiers.backlog_bytes += if self.options.offload { sealed - archived } else { 0 };
            }
            inner.view.clone()
        };
        tiers.disk.segments += view.segments.len() as u64;
        tiers.disk.bytes += view.segments.iter().map(|segment| segment.end() - segment.base()).sum::<u64>();

        let bucket = &mut tiers.bucket;
        let contents = &view.manifest.contents;
        let totals = view.archives().totals();
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut bucket.archives, totals.archives);
        add(&mut bucket.stored_bytes, totals.stored_bytes);
        add(&mut bucket.record_bytes, totals.record_bytes);
        bucket.index_runs += contents.runs.len() as u64;
        contents.runs.iter().for_each(|run| add(&mut bucket.index_bytes, run.size));
        contents.condemned.iter().for_each(|condemned| add(&mut bucket.condemned_bytes, condemned.size));
        self.add_shares(&view, bucket);
    }

    /// Adds the metadata, and the parts of the archives that are no live partition's.
    fn add_shares(&self, view: &View, bucket: &mut BucketStatus) {
        let root = view.archives();
        let partitions =
            root.rows.chunk_by(|one, next| one.partition == next.partition).map(|rows| rows[0].partition);
        let (sizes, firsts) = self.look(|inner| {
            let firsts =
                Vec::from_iter(partitions.map(|partition| (partition, inner.state.offsets(partition).start)));
            (inner.measuring.sizes.clone(), firsts)
        });
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        let mut directory_bytes = root.totals().stored_bytes;
        for (partition, first) in firsts {
            let (is_purged, is_deleted) = {
                let catalog = self.catalog.read();
                (
                    catalog.is_dead(partition),
                    catalog.owner(partition).is_some() && catalog.topic_of(partition).is_err(),
                )
            };
            let all = sizes.of(root, partition, Offset(0)).stored_bytes;
            let live = if is_purged { 0 } else { sizes.of(root, partition, first).stored_bytes };
            directory_bytes = directory_bytes.saturating_sub(all);
            add(&mut bucket.dead_bytes, all.saturating_sub(live));
            if is_deleted {
                add(&mut bucket.deleted_topic_bytes, live);
            }
        }
        add(&mut bucket.directory_bytes, directory_bytes);
        add(&mut bucket.metadata_bytes, sizes.page_bytes(root));
        add(&mut bucket.metadata_bytes, self.manifest_bytes(view));
        bucket.shares_are_estimated |= sizes.are_estimates(root);
    }

    /// A commit notes it. Until one does, the manifest is encoded once to find out.
    fn manifest_bytes(&self, view: &View) -> u64 {
        if let Some(bytes) = self.look(|inner| inner.measuring.manifest_bytes) {
            return bytes;
        }
        let bytes = view.manifest.encode().len() as u64;
        *self.lock().measuring.manifest_bytes.get_or_insert(bytes)
    }

    pub async fn describe(self: &Arc<Self>, partition: PartitionId) -> Result<ShardDetails> {
        let mut details = ShardDetails::default();
        {
            let mut inner = self.serving()?;
            details.bounds = self.bounds(&mut inner, partition)?;
            details.epochs =
                inner.state.partitions.get(&partition).map(|state| state.epochs.clone()).unwrap_or_default();
            details.producers = inner.state.producers.describe(partition);
        }
        let archived = self.archived_size(partition, details.bounds.first).await;
        let unarchived = self.on_disk(move |view| view.unarchived_bytes(partition)).await?;
        details.stored_bytes = archived.stored_bytes;
        details.archived_bytes = archived.record_bytes;
        details.bytes = details.archived_bytes.saturating_add(unarchived);
        Ok(details)
    }
}
