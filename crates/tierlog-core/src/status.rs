//! What an adapter says about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Durability, Epoch, Format, Token};

/// What stays the same for as long as an adapter is open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Info {
    /// The back end's name, such as `tiered`.
    pub storage_type: &'static str,
    /// The identity of the stored data, the same after a restart or a restore.
    pub cluster_id: Token,
    /// The present leader epoch.
    pub epoch: Epoch,
    /// The token that this process puts in its claims on logs, by which another can tell that it is still alive.
    #[doc(hidden)]
    pub claim: Option<Token>,
    /// The level of topics that set none.
    pub durability: Durability,
    /// The retention of topics that set none. `None` is for ever.
    pub retention: Option<Duration>,
    /// Whether every change is refused.
    pub read_only: bool,
}

/// An adapter's state at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// The back end's name.
    pub storage_type: String,
    /// Whether it serves reads and writes.
    pub ready: bool,
    /// What is wrong at present, a line each.
    pub problems: Vec<String>,
    /// How many topics there are.
    pub topics: u64,
    /// How many partitions they have together.
    pub partitions: u64,
    /// The two tiers, for a back end that has them.
    pub tiers: Option<Tiers>,
}

/// The state of the tiered engine. In a cluster it sums the logs that this broker leads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Tiers {
    /// The log's epoch, or the highest of several.
    pub epoch: u32,
    /// Bytes ever written to the log.
    pub written_bytes: u64,
    /// Bytes that a power cut would lose.
    pub unsynced_bytes: u64,
    /// Bytes that are not in the bucket yet, and that the loss of the disk would lose.
    pub unshipped_bytes: u64,
    /// The age of the oldest of those, or 0.
    pub unshipped_age_ms: u64,
    /// Bytes that are in no archive yet. Most are in the bucket all the same, as tail chunks.
    pub unarchived_bytes: u64,
    /// Those of them in sealed segments, which should be archived at once.
    pub backlog_bytes: u64,
    /// Whether an fsync has failed, so that nothing more is acknowledged.
    pub sync_failed: bool,
    /// How often damage has been found since the start, on the disk or in the bucket, repaired or not.
    pub damage_found: u64,
    /// How many transactions are open in its partitions, or wait for it to end them.
    pub open_transactions: u64,
    /// The age of the oldest of those, or 0. Committed reads stop where it begins.
    pub open_transaction_age_ms: u64,
    /// The archived bytes of compacted topics that have not been compacted yet, before the archives' compression.
    pub compaction_backlog_bytes: u64,
    /// How many erasures have bytes that are still stored.
    pub pending_erasures: u64,
    /// The age of the oldest of those whose archives are not rewritten yet, or 0.
    pub unrewritten_erasure_age_ms: u64,
    /// The local tier.
    pub disk: DiskStatus,
    /// The bucket tier.
    pub bucket: BucketStatus,
    /// The segment cache.
    pub cache: CacheStatus,
}

/// The state of the local tier.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DiskStatus {
    /// The data directory.
    pub path: String,
    /// Segments on disk, the active one included.
    pub segments: u64,
    /// The bytes of log in them.
    pub bytes: u64,
    /// Room left on the file system.
    pub free_bytes: u64,
    /// The size of the file system.
    pub capacity_bytes: u64,
    /// Whether writes are refused because the disk is full.
    pub full: bool,
    /// Directories of records that another leader's history replaced.
    pub set_aside: Vec<String>,
}

/// The state of the bucket tier.
///
/// The bucket holds `stored_bytes + tail_bytes + index_bytes + metadata_bytes + condemned_bytes`. Of `stored_bytes`,
/// all but `dead_bytes + deleted_topic_bytes + directory_bytes` is some partition's
/// [`stored_bytes`](crate::ShardDetails::stored_bytes).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BucketStatus {
    /// The bucket's URL.
    pub url: String,
    /// The format that it is in. `tierlog upgrade` raises it.
    pub format: Format,
    /// The newest format that this release reads and writes.
    pub newest_format: Format,
    /// Whether records go to the bucket at all.
    pub offload: bool,
    /// How many archives there are.
    pub archives: u64,
    /// Their size in the bucket.
    pub stored_bytes: u64,
    /// The size of the batches in them, before the archives' compression.
    pub record_bytes: u64,
    /// The part of `stored_bytes` that is trimmed, expired or purged, and waits for its archive to be dropped or
    /// rewritten.
    pub dead_bytes: u64,
    /// The part that belongs to deleted topics, which can still be restored.
    pub deleted_topic_bytes: u64,
    /// The part that is the archives' own headers and directories, and their lists of aborted transactions.
    pub directory_bytes: u64,
    /// Whether those parts, and partitions' sizes, are shared out by estimate because some archives' directories have
    /// not been read yet. Describing a partition starts that.
    pub shares_are_estimated: bool,
    /// The size of the tail chunks, which hold what is in no archive yet.
    pub tail_bytes: u64,
    /// The size of the manifests and their pages.
    pub metadata_bytes: u64,
    /// How many index runs there are.
    pub index_runs: u64,
    /// Their size.
    pub index_bytes: u64,
    /// The size of the objects that are deleted once `delete_grace` has passed.
    pub condemned_bytes: u64,
    /// Requests since the start.
    pub requests: Requests,
}

/// Requests to the bucket, by what they are billed as.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Requests {
    /// PUTs, and each step of a multipart upload.
    pub put: u64,
    /// GETs and HEADs.
    pub get: u64,
    /// Pages of listings.
    pub list: u64,
    /// DELETEs.
    pub delete: u64,
    /// How many of all those failed.
    pub failed: u64,
    /// Bytes sent.
    pub uploaded_bytes: u64,
    /// Bytes received.
    pub downloaded_bytes: u64,
}

/// The state of the segment cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheStatus {
    /// Bytes held in memory.
    pub memory_bytes: u64,
    /// Bytes held on disk.
    pub disk_bytes: u64,
    /// Pieces found in either.
    pub hits: u64,
    /// Pieces downloaded.
    pub misses: u64,
}
