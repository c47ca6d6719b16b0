//! The engine's options, until `tierlog-engine` is in the workspace. Only `memory` opens so far.
#![allow(missing_docs)]

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::*;

pub const SEGMENT_SIZES: RangeInclusive<u64> = 1 << 20..=2 << 30;

#[derive(Clone, Debug)]
pub struct Options {
    pub data_dir: PathBuf,
    pub segment_size: u64,
    pub segment_age: Duration,
    pub durability: Durability,
    pub flush_interval: Duration,
    pub local_size: u64,
    pub local_age: Duration,
    pub retention: Option<Duration>,
    pub bucket: BucketOptions,
    pub offload: bool,
    pub ship_interval: Option<Duration>,
    pub commit_interval: Duration,
    pub compress: bool,
    pub delete_grace: Duration,
    pub cache_memory_size: u64,
    pub cache_disk_size: u64,
    pub problems: Problems,
    pub presence: Option<Arc<dyn Presence>>,
}

impl Default for Options {
    fn default() -> Self {
        let (ms, h) = (Duration::from_millis, Duration::from_hours);
        Self {
            data_dir: "data/local".into(),
            segment_size: 1 << 30,
            segment_age: h(1),
            durability: Durability::Async,
            flush_interval: ms(500),
            local_size: 10 << 30,
            local_age: h(24),
            retention: None,
            bucket: BucketOptions { url: "data/bucket".into(), ..Default::default() },
            offload: true,
            ship_interval: Some(ms(1000)),
            commit_interval: ms(25),
            compress: true,
            delete_grace: h(24),
            cache_memory_size: 256 << 20,
            cache_disk_size: 0,
            problems: Problems::default(),
            presence: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct BucketOptions {
    pub url: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key: Option<(String, String)>,
    pub instance_credentials: bool,
    pub ca_file: Option<PathBuf>,
    pub kms_key: Option<String>,
    pub storage_class: Option<String>,
    pub create: bool,
}

#[async_trait]
pub trait Presence: std::fmt::Debug + Send + Sync + 'static {
    fn address(&self) -> String;
    async fn answers(&self, address: &str, claim: Token) -> bool;
}

pub enum ReaderMode {
    Snapshot,
    SnapshotWithTrimmed,
    Follow,
}
pub struct Engine;

impl Engine {
    pub async fn open(_: Options) -> Result<MemoryAdapter> {
        Err(err!(Unsupported, "this build has only storage.storage_type=memory"))
    }

    pub async fn open_read_only(options: Options, _: ReaderMode) -> Result<MemoryAdapter> {
        Engine::open(options).await
    }
}
