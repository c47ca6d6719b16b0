//! What a broker's logs say about themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use tierlog_core::{BucketStatus, Format, Offset, Position, Status, Tiers, Token};

use crate::log::{Locked, Role};
use crate::read::LogReader;
use crate::shared::Shared;
use crate::snapshot::Snapshot;

pub(crate) fn status(shared: &Shared, storage_type: &str, readers: &[Arc<LogReader>]) -> Status {
    let mut status = Status::default();
    status.storage_type = storage_type.to_owned();
    status.ready = !shared.host().is_stopped();
    status.problems = shared.options.problems.list();
    {
        let catalog = shared.catalog.read();
        status.topics = catalog.topics().len() as u64;
        status.partitions = catalog.topics().map(|topic| topic.shards().count() as u64).sum();
    }

    let mut tiers = Tiers::default();
    let mut erasures = BTreeSet::new();
    for reader in readers {
        let locked = reader.log().lock();
        add_health(&locked, &mut status, &mut tiers);
        add_positions(&locked, reader.log().role(), shared.options.offload, &mut tiers);
        add_transactions(&locked, reader.log().host().now_ms(), &mut tiers);
        add_erasures(&locked, reader.log().host().now_ms(), &mut erasures, &mut tiers);
        add(&mut tiers.compaction_backlog_bytes, reader.sizes().compaction_backlog_bytes());
        let snapshot = locked.snapshot().clone();
        drop(locked);
        add_totals(&snapshot, &mut tiers);
        add_shares(reader, &snapshot, &mut tiers.bucket);
    }

    let disk = &mut tiers.disk;
    disk.path = shared.root.path().display().to_string();
    disk.free_bytes = shared.root.free_bytes();
    disk.capacity_bytes = shared.root.capacity_bytes();
    let set_aside = shared.dirs().into_iter().flat_map(|dir| dir.set_aside_dirs());
    disk.set_aside = set_aside.map(|dir| dir.display().to_string()).collect();

    let bucket = &mut tiers.bucket;
    bucket.url = shared.store.to_string();
    bucket.offload = shared.options.offload;
    bucket.format = shared.catalog.format();
    bucket.newest_format = Format::NEWEST;
    bucket.requests = shared.store.requests();
    tiers.cache = shared.cache.status();
    status.tiers = Some(tiers);
    status
}

fn add_health(locked: &Locked, status: &mut Status, tiers: &mut Tiers) {
    let health = locked.health();
    if health.check_writable().is_err() {
        status.ready = false;
    }
    if let Some(reason) = health.stop_reason() {
        status.problems.push(format!("stopped: {reason}"));
    }
    if health.has_fsync_failed() {
        tiers.sync_failed = true;
    }
    if locked.is_disk_full() {
        tiers.disk.full = true;
    }
    tiers.damage_found += health.damage_found();
}

fn add_positions(locked: &Locked, role: Role, offloads: bool, tiers: &mut Tiers) {
    let end = locked.end();
    let archived = locked.snapshot().archived();
    tiers.epoch = tiers.epoch.max(locked.epoch().0);
    tiers.written_bytes += end.0;
    tiers.unarchived_bytes += end - archived;
    if role != Role::Leader {
        // All that a read-only broker has comes from the bucket.
        if offloads {
            add(&mut tiers.bucket.tail_bytes, tail_bytes(locked, end));
        }
        return;
    }
    let upload = locked.watermarks().upload();
    tiers.unsynced_bytes += end - locked.watermarks().fsync().finished();
    tiers.unshipped_bytes += end - upload.finished();
    tiers.unshipped_age_ms = tiers.unshipped_age_ms.max(upload.lag(end).as_millis() as u64);
    if offloads {
        let sealed = locked.appender().active().map_or(end, |active| active.base());
        tiers.backlog_bytes += sealed - archived;
        add(&mut tiers.bucket.tail_bytes, tail_bytes(locked, upload.finished()));
    }
}

fn add_transactions(locked: &Locked, now_ms: i64, tiers: &mut Tiers) {
    let tables = &locked.state().transactions;
    let coordinated =
        tables.ids.iter().filter(|(_, it)| it.state.is_open()).map(|(_, it)| (it.key, it.began_ms));
    let here = tables.partitions.iter().filter(|(partition, _)| locked.check_carries(*partition).is_ok());
    let mut seen = BTreeSet::new();
    for (key, began_ms) in coordinated.chain(here.map(|(_, open)| (open.key, open.began_ms))) {
        seen.insert((key.producer, key.serial));
        let age_ms = now_ms.saturating_sub(began_ms).max(0).unsigned_abs();
        tiers.open_transaction_age_ms = tiers.open_transaction_age_ms.max(age_ms);
    }
    tiers.open_transactions += seen.len() as u64;
}

/// An erasure counts once, however many frames and logs have it.
fn add_erasures(locked: &Locked, now_ms: i64, seen: &mut BTreeSet<Token>, tiers: &mut Tiers) {
    for (position, erasure) in locked.state().erasures.iter() {
        seen.insert(erasure.id);
        if position > locked.snapshot().removed().erased_until {
            let age_ms = now_ms.saturating_sub(erasure.at_ms).max(0).unsigned_abs();
            tiers.unrewritten_erasure_age_ms = tiers.unrewritten_erasure_age_ms.max(age_ms);
        }
    }
    tiers.pending_erasures = seen.len() as u64;
}

/// The size of the chunks that reach up to `uploaded`. Those whose size is not known count as if they were plain: the
/// ones of format 1, and on a read-only broker those that came after the manifest.
fn tail_bytes(locked: &Locked, uploaded: Position) -> u64 {
    let contents = &locked.snapshot().manifest().contents;
    let own = locked.ledger().map(|ledger| ledger.for_manifest(contents.archived));
    let others = contents.numbered.iter().filter(|it| own.is_none() || it.epoch != locked.epoch());
    let mut plain_bytes = uploaded - contents.archived;
    let mut stored_bytes = 0;
    for size in others.chain(&own).flat_map(|numbered| &numbered.landed) {
        plain_bytes = plain_bytes.saturating_sub(size.frame_bytes);
        add(&mut stored_bytes, size.stored_bytes);
    }
    plain_bytes.saturating_add(stored_bytes)
}

fn add_totals(snapshot: &Snapshot, tiers: &mut Tiers) {
    for segment in snapshot.segments() {
        tiers.disk.segments += 1;
        tiers.disk.bytes += segment.end() - segment.base();
    }
    let bucket = &mut tiers.bucket;
    let contents = &snapshot.manifest().contents;
    let totals = snapshot.archives().totals();
    add(&mut bucket.archives, totals.archives);
    add(&mut bucket.stored_bytes, totals.stored_bytes);
    add(&mut bucket.record_bytes, totals.record_bytes);
    for run in &contents.runs {
        bucket.index_runs += 1;
        add(&mut bucket.index_bytes, run.size);
    }
    for pending in &contents.pending_deletions {
        add(&mut bucket.condemned_bytes, pending.size);
    }
}

/// Adds the metadata, and the parts of the archives that are no live partition's.
fn add_shares(reader: &LogReader, snapshot: &Snapshot, bucket: &mut BucketStatus) {
    let log = reader.log();
    let root = snapshot.archives();
    let sizes = reader.sizes().known();
    let partitions =
        root.rows.chunk_by(|one, next| one.partition == next.partition).map(|rows| rows[0].partition);
    let first_offsets = {
        let locked = log.lock();
        Vec::from_iter(partitions.map(|partition| (partition, locked.state().offsets(partition).start)))
    };
    let mut directory_bytes = root.totals().stored_bytes;
    for (partition, first) in first_offsets {
        let catalog = log.catalog().read();
        let is_purged = catalog.is_dead(partition);
        let is_deleted = catalog.owner(partition).is_some() && catalog.topic_of(partition).is_err();
        drop(catalog);

        let all = sizes.of(root, partition, Offset(0)).stored_bytes;
        let live = if is_purged { 0 } else { sizes.of(root, partition, first).stored_bytes };
        if partition.is_abort_index() {
            // It is nobody's records, so it counts with the directories.
            continue;
        }
        directory_bytes = directory_bytes.saturating_sub(all);
        add(&mut bucket.dead_bytes, all.saturating_sub(live));
        if is_deleted {
            add(&mut bucket.deleted_topic_bytes, live);
        }
    }
    add(&mut bucket.directory_bytes, directory_bytes);
    add(&mut bucket.metadata_bytes, sizes.page_bytes(root));
    add(&mut bucket.metadata_bytes, reader.sizes().manifest_bytes(snapshot.manifest()));
    if sizes.are_estimates(root) {
        bucket.shares_are_estimated = true;
    }
}

/// These sizes come from the bucket, which may say anything.
fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
