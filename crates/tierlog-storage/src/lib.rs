#![doc = include_str!("../README.md")]
//!
//! This crate owns the settings of storage, the choice of back end, the small back ends, and the suite that
//! they all pass (the `conformance` feature). It is the only one of tierlog's crates whose interface is stable.
//! Items that are hidden from this documentation are not part of that interface. Within it:
//!
//! - Types marked `#[non_exhaustive]` may gain fields or variants. Build them with `new` or `default`, and then set
//!   fields.
//! - Traits gain only methods that have a default.
//! - [`object_store`] stays at 0.14.
//!
//! Names are any text of 1 to 249 bytes, and keys and tags any bytes. All are compared byte for byte. A write of over
//! 256 KiB that fails, or is dropped, may have been stored in part. [`limits`] has the other bounds.

pub mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "journal")]
mod journal;
mod memory;
#[cfg(feature = "mysql")]
mod mysql;
mod retention;
#[cfg(feature = "rocksdb")]
mod rocks;
#[cfg(any(feature = "mysql", feature = "rocksdb"))]
mod tables;

use std::sync::Arc;

pub use config::{Config, StorageType};
pub use memory::MemoryAdapter;
/// The release of the crate whose trait [`BucketOptions::store`] takes.
pub use object_store;
use tierlog_engine::Engine;
pub use tierlog_engine::{BucketOptions, Options as TieredOptions, ReaderMode};
// For the `tierlog` binary.
#[doc(hidden)]
pub use tierlog_engine::{BackedUp, Backup, Brokers, Presence};
// What a program uses.
pub use tierlog_core::{
    Bytes, Durability, Error, ErrorKind, GroupOffset, Header, Offset, ReadLimit, Record, Remedy, Result,
    ShardInfo, StorageAdapter, StoredRecord, Subscription, limits,
};
// What the rest of the trait's methods take and give.
pub use tierlog_core::{
    Ack, Append, Appended, Bounds, BucketStatus, CacheStatus, Candidates, Commit, Cursor, DiskStatus, Epoch,
    Fetched, Format, Info, Moment, NewShards, Page, PendingErasure, Placed, Problems, ProducerDetails,
    ProducerId, Query, Removals, Requests, Rewrite, Shard, ShardDetails, ShardId, Span, Status, Tiers, Token,
    Topic, TopicChange, TopicId, TopicSettings, Upgrade, Upgrades, Want, async_trait, batch, err, now_ms,
};

/// What a new adapter is built from: the rules of topics, producers, groups and fetches, with no I/O.
pub mod parts {
    pub use tierlog_core::parts::{
        Allowance, Catalog, DeletedTopic, EpochHistory, FetchBudget, GroupOffsets, Plan, Producers, Skips,
        Stamp, Verdict, Waiters, WriteRules, pack,
    };
}

/// Checking and repairing what the tiered engine has stored.
pub mod audit {
    #[doc(hidden)]
    pub use tierlog_engine::salvage;
    pub use tierlog_engine::{Finding, Offsets, Report, assess, repair, verify};
}

/// Opens the back end that `config` names, and recovers what it holds. It needs a Tokio runtime.
///
/// It waits for as long as a bucket is unreachable, and says why in `config.tiered.problems` and in the log.
/// Drop the future to give up. A database or a broker that is unreachable gives [`ErrorKind::Unavailable`].
///
/// It makes `ring` the process's default provider for rustls unless there is one, so install your own before this.
pub async fn open(config: Config) -> Result<Arc<dyn StorageAdapter>> {
    config.check()?;
    Ok(match config.storage_type {
        StorageType::Memory => {
            Arc::new(MemoryAdapter::new(config.memory_size).with_retention(config.tiered.retention))
        }
        #[cfg(feature = "journal")]
        StorageType::Journal => Arc::new(journal::open(&config).await?),
        #[cfg(feature = "mysql")]
        StorageType::Mysql => Arc::new(mysql::open(&config).await?),
        #[cfg(feature = "rocksdb")]
        StorageType::Rocksdb => Arc::new(rocks::open(&config).await?),
        StorageType::Tiered | StorageType::S3 | StorageType::Minio => {
            Arc::new(Engine::open(config.tiered).await?)
        }
        #[allow(unreachable_patterns, reason = "with every feature, no back end is left")]
        other => {
            let name = other.name();
            return Err(err!(
                Unsupported,
                "the {name} back end is not in this build: turn on the cargo feature \"{name}\""
            ));
        }
    })
}

/// Opens the bucket that `config` names for reading, beside a running writer or with none. It never writes there.
pub async fn open_read_only(config: Config, mode: ReaderMode) -> Result<Arc<dyn StorageAdapter>> {
    config.check()?;
    if !config.storage_type.has_bucket() {
        let name = config.storage_type.name();
        return Err(err!(
            Unsupported,
            "the {name} back end has no bucket to read; change storage.storage_type"
        ));
    }
    Ok(Arc::new(Engine::open_read_only(config.tiered, mode).await?))
}

/// The manual's examples, as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
