//! The metrics of a back end that has a disk and a bucket.

use tierlog_core::{BucketStatus, CacheStatus, DiskStatus, Tiers};

use super::exposition::Exposition;
use crate::api::Cost;

pub(super) fn write(out: &mut Exposition, tiers: &Tiers, cost: &Cost) {
    write_log(out, tiers);
    write_disk(out, &tiers.disk);
    write_bucket(out, &tiers.bucket);
    write_cache(out, &tiers.cache);
    write_removals(out, tiers);
    out.family("tierlog_monthly_cost", "The estimate of the bucket's bill, in the currency of the prices.")
        .sample(&[("item", "storage")], cost.storage.monthly)
        .sample(&[("item", "puts")], cost.puts.monthly)
        .sample(&[("item", "gets")], cost.gets.monthly)
        .sample(&[("item", "downloads")], cost.downloads.monthly);
}

fn write_log(out: &mut Exposition, tiers: &Tiers) {
    let age = tiers.unshipped_age_ms as f64 / 1e3;
    out.single("tierlog_unshipped_age_seconds", "The age of the oldest record not in the bucket.", age);
    let age = tiers.open_transaction_age_ms as f64 / 1e3;
    out.single("tierlog_open_transaction_age_seconds", "The age of the oldest open transaction, or 0.", age);
    for (name, help, value) in [
        ("tierlog_open_transactions", "Transactions that are open in its logs.", tiers.open_transactions),
        ("tierlog_unshipped_bytes", "What the loss of the disk would lose.", tiers.unshipped_bytes),
        (
            "tierlog_unsynced_bytes",
            "What is not fsynced, which a power cut would lose.",
            tiers.unsynced_bytes,
        ),
        ("tierlog_unarchived_bytes", "What is in no archive yet.", tiers.unarchived_bytes),
        ("tierlog_archive_backlog_bytes", "Sealed segments that wait to be archived.", tiers.backlog_bytes),
        ("tierlog_log_epoch", "It rises at every start and change of leader.", tiers.epoch.into()),
        ("tierlog_sync_failed", "1 once an fsync has failed.", tiers.sync_failed.into()),
        ("tierlog_damage_found_total", "Damage found on the disk or in the bucket.", tiers.damage_found),
    ] {
        out.single(name, help, value);
    }
}

fn write_removals(out: &mut Exposition, tiers: &Tiers) {
    let age = tiers.unrewritten_erasure_age_ms as f64 / 1e3;
    let help = "The age of the oldest erasure whose archives are not rewritten yet, or 0.";
    out.single("tierlog_unrewritten_erasure_age_seconds", help, age);
    for (name, help, value) in [
        ("tierlog_pending_erasures", "Erasures whose bytes are still stored.", tiers.pending_erasures),
        (
            "tierlog_compaction_backlog_bytes",
            "Archived batches that wait to be compacted.",
            tiers.compaction_backlog_bytes,
        ),
        (
            "tierlog_bucket_dead_bytes",
            "Deleted, trimmed and expired records in live archives.",
            tiers.bucket.dead_bytes,
        ),
    ] {
        out.single(name, help, value);
    }
}

fn write_disk(out: &mut Exposition, disk: &DiskStatus) {
    for (name, help, value) in [
        ("tierlog_disk_log_bytes", "The log on the disk.", disk.bytes),
        ("tierlog_disk_free_bytes", "Room left on its file system.", disk.free_bytes),
        ("tierlog_disk_capacity_bytes", "The size of its file system.", disk.capacity_bytes),
        ("tierlog_disk_full", "1 while writes are refused for want of room.", disk.full.into()),
        (
            "tierlog_disk_set_aside",
            "Directories of records that were truncated after a failover.",
            disk.set_aside.len() as u64,
        ),
    ] {
        out.single(name, help, value);
    }
}

fn write_bucket(out: &mut Exposition, bucket: &BucketStatus) {
    let requests = &bucket.requests;
    out.single("tierlog_bucket_format", "The format that the bucket is in.", u64::from(bucket.format.0));
    out.family("tierlog_bucket_stored_bytes", "What the bucket holds.")
        .sample(&[("kind", "archives")], bucket.stored_bytes)
        .sample(&[("kind", "index")], bucket.index_bytes)
        .sample(&[("kind", "tail")], bucket.tail_bytes)
        .sample(&[("kind", "metadata")], bucket.metadata_bytes)
        .sample(&[("kind", "deleted")], bucket.condemned_bytes);
    out.family("tierlog_bucket_requests_total", "Requests to the bucket, by what they are billed as.")
        .sample(&[("kind", "put")], requests.put)
        .sample(&[("kind", "get")], requests.get)
        .sample(&[("kind", "list")], requests.list)
        .sample(&[("kind", "delete")], requests.delete);
    for (name, help, value) in [
        ("tierlog_bucket_errors_total", "Requests to the bucket that failed.", requests.failed),
        ("tierlog_bucket_uploaded_bytes_total", "Bytes sent to the bucket.", requests.uploaded_bytes),
        ("tierlog_bucket_downloaded_bytes_total", "Bytes received from it.", requests.downloaded_bytes),
        ("tierlog_bucket_offload", "1 if records go to the bucket.", bucket.offload.into()),
        (
            "tierlog_archived_record_bytes",
            "The batches in archives, before compression.",
            bucket.record_bytes,
        ),
    ] {
        out.single(name, help, value);
    }
}

fn write_cache(out: &mut Exposition, cache: &CacheStatus) {
    out.single("tierlog_cache_hits_total", "Pieces of the bucket found in the cache.", cache.hits);
    out.single("tierlog_cache_misses_total", "Pieces that were downloaded.", cache.misses);
    out.family("tierlog_cache_bytes", "What the cache holds.")
        .sample(&[("level", "memory")], cache.memory_bytes)
        .sample(&[("level", "disk")], cache.disk_bytes);
}
