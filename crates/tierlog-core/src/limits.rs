//! The bounds that every adapter enforces.

// A documented value can never change. Those of features that only a broker has are hidden, so that they can be raised.

/// The largest batch, whatever a topic's `max.message.bytes` says.
pub const BATCH_BYTES: usize = 32 << 20;
/// The most that one batch's records may decompress to.
pub const DECOMPRESSED_BYTES: usize = 64 << 20;
/// The longest name of a topic or a shard.
pub const NAME_BYTES: usize = 249;
/// The longest value of a topic setting.
pub const SETTING_BYTES: usize = 1024;
/// The most partitions in one topic.
pub const TOPIC_PARTITIONS: usize = 20_000;
/// The most partitions in all topics together. Deleted ones that can be restored count until new ones need the room.
pub const SHARDS: usize = 200_000;
/// The most logs in a cluster.
pub const LOGS: usize = 1024;
/// The longest name of a group.
pub const GROUP_NAME_BYTES: usize = 1024;
/// The longest metadata of a committed offset.
pub const COMMIT_METADATA_BYTES: usize = 4096;
/// The most memory for committed offsets, counting 64 bytes for each besides its text.
pub const GROUP_OFFSETS_BYTES: usize = 64 << 20;
/// The most pairs of partition and idempotent producer that are remembered. The longest idle go first.
pub const PRODUCERS: usize = 250_000;
/// How long an idle idempotent producer is remembered.
pub const PRODUCER_IDLE_MS: i64 = 24 * 60 * 60 * 1000;
/// The longest transactional id.
#[doc(hidden)]
pub const TRANSACTIONAL_ID_BYTES: usize = 1024;
/// How long a transactional id is remembered once it is idle.
#[doc(hidden)]
pub const TRANSACTIONAL_ID_IDLE_MS: i64 = 7 * 24 * 60 * 60 * 1000;
/// The most partitions in one transaction.
#[doc(hidden)]
pub const TRANSACTION_PARTITIONS: usize = 20_000;
/// The most groups in one transaction.
#[doc(hidden)]
pub const TRANSACTION_GROUPS: usize = 100;
/// The most memory in a log for transactional ids, at 256 bytes each and 16 for a partition. The offsets in open
/// transactions may take as much again.
#[doc(hidden)]
pub const TRANSACTIONS_BYTES: usize = 32 << 20;
/// The most pairs of open transaction and partition in a log.
#[doc(hidden)]
pub const OPEN_TRANSACTIONS: usize = 250_000;
/// The most memory in a log for groups' members and settings, counting 128 bytes for each besides its text.
#[doc(hidden)]
pub const GROUP_RECORDS_BYTES: usize = 256 << 20;
/// The most keys in one erasure.
pub const ERASURE_KEYS: usize = 100_000;
/// The most memory in a log for erasures whose bytes are not gone yet, at 24 bytes for a key and 16 for a partition.
#[doc(hidden)]
pub const ERASURES_BYTES: usize = 16 << 20;
/// The most ACLs.
#[doc(hidden)]
pub const ACLS: usize = 100_000;
/// The most quotas.
#[doc(hidden)]
pub const QUOTAS: usize = 30_000;
/// The most memory for both, counting 64 bytes for each besides its text.
#[doc(hidden)]
pub const ACCESS_RULES_BYTES: usize = 16 << 20;
/// The longest name or principal in an ACL or a quota.
#[doc(hidden)]
pub const ACL_NAME_BYTES: usize = 1024;
/// The most filters in one request to delete ACLs.
#[doc(hidden)]
pub const ACL_FILTERS: usize = 1000;
/// The most offsets that a mirrored partition may skip at once.
#[doc(hidden)]
pub const MIRROR_GAP_OFFSETS: u64 = 1 << 40;
/// The most keys in one search, and the most headers.
#[doc(hidden)]
pub const QUERY_KEYS: usize = 100;
