//! The front door to tierlog's storage, for programs that embed it: [`open`] turns a [`Config`] into a
//! [`StorageAdapter`]. It pulls in no server code.
//!
//! ```
//! use tierlog_storage::{Config, Offset, ReadLimit, Record};
//!
//! # #[tokio::main]
//! # async fn main() -> tierlog_storage::Result<()> {
//! let store = tierlog_storage::open(Config::from_toml("storage.storage_type = 'memory'")?).await?;
//! store.create_shard("orders", "eu").await?;
//! store.write("orders", "eu", Record::new("paid").with_key("order-17")).await?;
//!
//! let found = store.read_by_key("orders", "eu", b"order-17", Offset(0), ReadLimit::default()).await?;
//! assert_eq!(found[0].record.value.as_deref(), Some(&b"paid"[..]));
//! store.close().await
//! # }
//! ```
//!
//! This crate owns the settings of storage, the choice of back end, the small back ends, and the suite that
//! they all pass (the `conformance` feature). Everything in `tierlog-core` is exported from here too.

pub mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
mod engine;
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

use crate::engine::Engine;
pub use crate::engine::{BucketOptions, Options as TieredOptions, Presence, ReaderMode};
pub use config::{Config, StorageType};
pub use memory::MemoryAdapter;
pub use tierlog_core::*;

/// Opens the back end that `config` names, and recovers what it holds. It needs a Tokio runtime.
///
/// It waits for as long as a bucket is unreachable, and says why in `config.tiered.problems` and in the log.
/// Drop the future to give up. A database or a broker that is unreachable gives [`ErrorKind::Unavailable`].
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
