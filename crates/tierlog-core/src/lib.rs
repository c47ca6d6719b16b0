//! The types that all of tierlog shares: ids, record batches, errors, topics, and [`StorageAdapter`], the one
//! interface to storage.
//!
//! This crate is internal to tierlog, and programs use `tierlog-storage`. What that re-exports from here is stable,
//! with every method and field that is not hidden. The rest may change in any release.
//!
//! It does no I/O, except that a [`Slice`] can open its file. Its invariants:
//!
//! - A [`batch::CheckedBatch`] can be read to its end by any Kafka consumer. Adapters store nothing else.
//! - No input, however malformed, panics or allocates past [`limits`].
//!
//! A module uses only those on the lines below its own:
//!
//! ```text
//! format                                   the frozen forms in which everything below is stored and sent
//! adapter                                  StorageAdapter
//! parts                                    the state machines that back ends share
//! topic  status                            topics, and what an adapter says of itself
//! fetch  mirror                            the arguments and results of a fetch, and of an import
//! settings  batch  access                  a topic's settings, record batches, and ACLs and quotas
//! encoding  record  commit  slice  text    values that depend on no other
//! error  ids  limits  problems  registry  transaction
//! ```

pub mod access;
mod adapter;
pub mod batch;
mod commit;
mod encoding;
mod error;
mod fetch;
pub mod format;
mod ids;
pub mod limits;
pub mod mirror;
pub mod parts;
mod problems;
mod record;
mod registry;
pub mod settings;
mod slice;
mod status;
pub mod text;
mod topic;
mod transaction;
mod unicode;

pub use adapter::{
    AccessStore, Ack, Append, Appended, Barrier, BarrierEnd, Barriers, Candidates, Cursor, GroupOffset,
    GroupStore, Mirrors, Moment, Page, PendingErasure, Placed, Query, ReadLimit, Removals, Rewrite,
    ShardDetails, ShardInfo, Span, StorageAdapter, Subscription, TransactionalProducer, Transactions,
    Upgrade, Upgrades, View, as_a_clients, commit_epochs, raw,
};
pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use commit::Commit;
pub use encoding::Format;
pub use error::{Error, ErrorKind, Remedy, Result, closed};
pub use fetch::{Bounds, Fetched, FetchedSlices, RawBounds, Want};
/// The library was released with the word "shard". Below `StorageAdapter`, the code says "partition".
pub use ids::ShardId as PartitionId;
pub use ids::{
    Epoch, IdHasher, LogId, NodeId, Offset, PartitionMap, Position, ProducerId, ShardId, Token, TopicId,
};
pub use parts::ProducerDetails;
pub use problems::Problems;
pub use record::{Header, Record, StoredRecord};
pub use registry::RegistryOptions;
pub use settings::{Durability, TopicSettings};
pub use slice::{FileRef, Slice};
pub use status::{BucketStatus, CacheStatus, DiskStatus, Info, Requests, Status, Tiers};
pub use topic::{NewShards, Shard, Topic, TopicChange, check_kafka_topic_name};
pub use transaction::{
    Aborted, Decision, Isolation, OpenTransaction, ProducerIdAndEpoch, TransactionKey, TransactionProtocol,
    TransactionState,
};
pub use unicode::decode_text;

/// Milliseconds since 1970, by the system's clock.
pub fn now_ms() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_millis()).unwrap_or(i64::MAX)
}

/// Whether a time that was stored earlier is so far after `now_ms` that one of the two is from a wrong clock.
pub fn is_from_the_future(stored_ms: i64, now_ms: i64) -> bool {
    /// Clocks that are further apart than this cannot both be right. S3 draws the same line.
    const TOLERANCE_MS: i64 = 15 * 60 * 1000;
    stored_ms > now_ms.saturating_add(TOLERANCE_MS)
}
