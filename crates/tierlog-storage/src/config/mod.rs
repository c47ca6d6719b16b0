//! The settings of storage.
//
// What is hidden from the documentation is for the `tierlog` binary, which reads its own settings alike.

mod destination;
mod layers;
#[doc(hidden)]
pub mod parse;
mod schemas;
mod secret;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[doc(hidden)]
pub use layers::Layers;
use parse::*;
#[doc(hidden)]
pub use schemas::read_registry;
pub use secret::Secret;
use tierlog_core::{Durability, Result, err};
use tierlog_engine::{BucketOptions, Options, SEGMENT_SIZES};

/// A broker's file has these sections too, so that one file serves a broker and a program.
const BROKER_SECTIONS: &[&str] =
    &["auth", "cluster", "cost", "http", "kafka", "log", "schemas", "tls", "topics"];

const MAX_COMMIT_BUDGET: NonZeroU32 = NonZeroU32::new(1000).expect("it is not 0");

/// A back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StorageType {
    /// A local log, archived to any bucket.
    #[default]
    Tiered,
    /// The same, on an `s3://` bucket, at `bucket` durability by default.
    S3,
    /// The same as `S3`, with an endpoint.
    Minio,
    /// The heap, for tests.
    Memory,
    /// A running tierlog, over HTTP. It needs the `journal` feature, which is on by default.
    ///
    /// A call is repeated for 3 s after a lost connection. If a write then fails with an error that can be retried,
    /// the next write of equal records to that shard counts as its retry, and they are stored once. The last 4,096
    /// such writes are remembered, but none whose future was dropped: bound the wait with `storage.request_timeout`
    /// instead.
    Journal,
    /// MySQL or MariaDB. It needs the `mysql` feature, which is on by default.
    ///
    /// The server needs InnoDB, and a `max_allowed_packet` of 1 MiB or more, which also bounds a record. The first
    /// start creates tables named `tierlog_*`, and the database if the user may. A subscription sees another process's
    /// records within about 100 ms. `sync` is refused if `innodb_flush_log_at_trx_commit` is 0 or 2.
    Mysql,
    /// RocksDB. It needs the `rocksdb` feature.
    Rocksdb,
}

impl StorageType {
    /// Its name in settings.
    pub fn name(self) -> &'static str {
        let (name, _) =
            STORAGE_TYPES.iter().find(|(_, listed)| *listed == self).expect("every back end is listed");
        name
    }

    /// Whether it is the tiered engine, under any of its names.
    pub fn has_bucket(self) -> bool {
        matches!(self, Self::Tiered | Self::S3 | Self::Minio)
    }
}

const STORAGE_TYPES: &[(&str, StorageType)] = &[
    ("tiered", StorageType::Tiered),
    ("s3", StorageType::S3),
    ("minio", StorageType::Minio),
    ("memory", StorageType::Memory),
    ("journal", StorageType::Journal),
    ("mysql", StorageType::Mysql),
    ("rocksdb", StorageType::Rocksdb),
];

const DURABILITIES: &[(&str, Durability)] = &[
    ("async", Durability::Async),
    ("sync", Durability::Sync),
    ("replica", Durability::Replica),
    ("bucket", Durability::Bucket),
];

/// What [`open`](crate::open) opens: the `storage`, `bucket` and `cache` sections, and `topics.retention`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The back end.
    pub storage_type: StorageType,
    /// The most bytes that `memory` holds.
    pub memory_size: u64,
    /// The HTTP URL of the broker that `journal` is a client of.
    pub journal_addr: Option<Secret>,
    /// The user that `journal` logs in as.
    pub journal_user: Option<String>,
    /// That user's password.
    pub journal_password: Option<Secret>,
    /// PEM certificates that `journal` trusts instead of the system's.
    pub journal_ca_file: Option<PathBuf>,
    /// The database of `mysql`, as `mysql://user:password@host:port/database`.
    pub mysql_addr: Option<Secret>,
    /// PEM certificates that `mysql` trusts. With them it always uses TLS.
    pub mysql_ca_file: Option<PathBuf>,
    /// How long `journal` and `mysql` wait for an answer.
    pub request_timeout: Duration,
    /// The directory of `rocksdb`.
    pub rocksdb_data_path: Option<PathBuf>,
    /// The most files that `rocksdb` keeps open, or -1 for no limit.
    pub rocksdb_max_open_files: i32,
    /// The settings of `tiered`, `s3` and `minio`. Its `durability`, `flush_interval`, `retention` and `problems`
    /// hold for the other back ends too.
    pub tiered: Options,
}

impl Default for Config {
    fn default() -> Self {
        Self::new(StorageType::default())
    }
}

impl Config {
    /// The defaults of a back end.
    pub fn new(storage_type: StorageType) -> Self {
        let mut tiered = Options::default();
        if matches!(storage_type, StorageType::S3 | StorageType::Minio) {
            tiered.durability = Durability::Bucket;
        }
        Self {
            storage_type,
            memory_size: 1 << 30,
            journal_addr: None,
            journal_user: None,
            journal_password: None,
            journal_ca_file: None,
            mysql_addr: None,
            mysql_ca_file: None,
            request_timeout: Duration::from_secs(30),
            rocksdb_data_path: None,
            rocksdb_max_open_files: 512,
            tiered,
        }
    }

    /// Reads a TOML file. Sections that only a broker uses are passed over; any other unknown key is an error.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_layer(|layers| layers.add_file(path.as_ref()))
    }

    /// Reads the text of such a file.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::from_layer(|layers| layers.add_toml(text, "the configuration's"))
    }

    fn from_layer(add: impl FnOnce(&mut Layers) -> Result<()>) -> Result<Self> {
        let mut layers = Layers::default();
        add(&mut layers)?;
        let config = Self::read(&mut layers)?;
        layers.finish_for_storage().map(|()| config)
    }

    /// Reads its keys from layers that may hold others. Call [`Layers::finish`] once all have been read.
    #[doc(hidden)]
    pub fn read(layers: &mut Layers) -> Result<Self> {
        let mut storage_type = StorageType::default();
        layers.read("storage.storage_type", &mut storage_type, word(STORAGE_TYPES))?;
        let mut config = Self::new(storage_type);
        layers.read("storage.memory_size", &mut config.memory_size, size)?;
        let secret = |typed: &str| Ok(Secret::from(typed));
        layers.read("storage.journal_addr", &mut config.journal_addr, unless("", secret))?;
        layers.read("storage.journal_user", &mut config.journal_user, unless("", string))?;
        layers.read("storage.journal_password", &mut config.journal_password, unless("", secret))?;
        layers.read("storage.journal_ca_file", &mut config.journal_ca_file, unless("", path))?;
        layers.read("storage.mysql_addr", &mut config.mysql_addr, unless("", secret))?;
        layers.read("storage.mysql_ca_file", &mut config.mysql_ca_file, unless("", path))?;
        layers.read("storage.request_timeout", &mut config.request_timeout, request_timeout)?;
        layers.read("storage.rocksdb_data_path", &mut config.rocksdb_data_path, unless("", path))?;
        layers.read("storage.rocksdb_max_open_files", &mut config.rocksdb_max_open_files, open_files)?;

        let to = &mut config.tiered;
        layers.read("storage.data_dir", &mut to.data_dir, path)?;
        layers.read("storage.segment_size", &mut to.segment_size, size_in(SEGMENT_SIZES))?;
        layers.read("storage.segment_age", &mut to.segment_age, interval)?;
        layers.read("storage.durability", &mut to.durability, word(DURABILITIES))?;
        layers.read("storage.flush_interval", &mut to.flush_interval, interval)?;
        layers.read("storage.local_size", &mut to.local_size, size)?;
        layers.read("storage.local_age", &mut to.local_age, duration)?;
        layers.read("bucket.offload", &mut to.offload, flag)?;
        layers.read("bucket.ship_interval", &mut to.ship_interval, unless("off", interval))?;
        layers.read("bucket.commit_interval", &mut to.commit_interval, duration)?;
        layers.read("bucket.commit_budget", &mut to.commit_budget, commit_budget)?;
        layers.read("bucket.compression", &mut to.compress, word(&[("zstd", true), ("none", false)]))?;
        layers.read("bucket.delete_grace", &mut to.delete_grace, duration)?;
        layers.read("bucket.purge_after", &mut to.purge_after, duration)?;
        layers.read("cache.memory_size", &mut to.cache_memory_size, size)?;
        layers.read("cache.disk_size", &mut to.cache_disk_size, size)?;
        layers.read("topics.retention", &mut to.retention, unless("forever", interval))?;
        read_bucket(layers, &mut to.bucket)?;
        Ok(config)
    }

    /// Checks the settings against the back end.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        for (key, url) in [("journal_addr", &self.journal_addr), ("mysql_addr", &self.mysql_addr)] {
            url.iter()
                .try_for_each(Secret::check_url)
                .map_err(|error| error.context(format!("storage.{key}")))?;
        }
        let Options { bucket, durability, retention, .. } = &self.tiered;
        let variable = |name: &&str| std::env::var_os(name).is_some();
        let has_endpoint = bucket.endpoint.is_some() || ENDPOINT_VARIABLES.iter().any(variable);
        let problem = match self.storage_type {
            StorageType::Memory if *durability != Durability::Async => {
                "the memory back end has no storage.durability but async"
            }
            StorageType::Mysql | StorageType::Rocksdb if *durability > Durability::Sync => {
                let name = self.storage_type.name();
                &format!("the {name} back end cannot give {durability} as its storage.durability")
            }
            StorageType::Journal if *durability != Durability::Async => {
                "the journal back end takes its storage.durability from its broker"
            }
            StorageType::Journal if retention.is_some() => {
                "the journal back end takes its topics.retention from its broker"
            }
            StorageType::S3 | StorageType::Minio if !bucket.url.starts_with("s3://") => {
                "the s3 and minio back ends need a bucket.url such as s3://bucket/prefix"
            }
            StorageType::Minio if !has_endpoint => {
                "the minio back end needs a bucket.endpoint such as http://127.0.0.1:9000"
            }
            _ => return Ok(()),
        };
        Err(err!(Config, "{problem}; change that, or storage.storage_type"))
    }

    /// The value of a setting that has no default.
    #[cfg(any(feature = "journal", feature = "mysql", feature = "rocksdb"))]
    pub(crate) fn needs<'a, T>(value: &'a Option<T>, key: &str, example: &str) -> Result<&'a T> {
        value.as_ref().ok_or_else(|| err!(Config, "this back end needs a storage.{key}, such as {example}"))
    }
}

fn request_timeout(typed: &str) -> Result<Duration> {
    let range = Duration::from_secs(1)..=Duration::from_secs(3600);
    let time = Some(duration(typed)?).filter(|time| range.contains(time));
    time.ok_or_else(|| err!(Config, "{typed:?} is not a time from 1s to 1h"))
}

/// An empty one is unset, which in the library is off.
fn commit_budget(typed: &str) -> Result<Option<NonZeroU32>> {
    let per_second = unless("off", number(NonZeroU32::MIN..=MAX_COMMIT_BUDGET));
    Ok(unless("", per_second)(typed)?.flatten())
}

fn open_files(typed: &str) -> Result<i32> {
    Ok(unless("-1", number(1..=i32::MAX))(typed)?.unwrap_or(-1))
}

const ENDPOINT_VARIABLES: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

fn read_bucket(layers: &mut Layers, to: &mut BucketOptions) -> Result<()> {
    layers.read("bucket.url", &mut to.url, url)?;
    layers.read("bucket.endpoint", &mut to.endpoint, unless("", endpoint))?;
    layers.read("bucket.region", &mut to.region, unless("", string))?;
    layers.read("bucket.instance_credentials", &mut to.instance_credentials, flag)?;
    layers.read("bucket.ca_file", &mut to.ca_file, unless("", path))?;
    layers.read("bucket.kms_key", &mut to.kms_key, unless("", string))?;
    layers.read("bucket.storage_class", &mut to.storage_class, unless("", string))?;
    layers.read("bucket.create", &mut to.create, flag)?;

    let mut id = None;
    let mut secret = None;
    layers.read("bucket.access_key_id", &mut id, unless("", string))?;
    layers.read("bucket.secret_access_key", &mut secret, unless("", string))?;
    to.access_key = match (id, secret) {
        (Some(_), None) => {
            return Err(layers.refuse("bucket.access_key_id", "set bucket.secret_access_key too"));
        }
        (None, Some(_)) => {
            return Err(layers.refuse("bucket.secret_access_key", "set bucket.access_key_id too"));
        }
        (id, secret) => id.zip(secret),
    };
    Ok(())
}

/// URLs are shown in logs and in the status, so one that could hold a secret is refused. The error does not quote
/// it.
fn url(typed: &str) -> Result<String> {
    let remote = typed.split_once("://").filter(|(scheme, _)| *scheme != "file");
    let signed =
        |rest: &str| rest.contains('?') || rest.split_once('@').is_some_and(|(who, _)| who.contains(':'));
    if remote.is_some_and(|(_, rest)| signed(rest)) {
        return Err(err!(
            Config,
            "a URL may hold no password or query; use bucket.access_key_id and bucket.secret_access_key"
        ));
    }
    path(typed).and_then(|_| string(typed))
}

fn endpoint(typed: &str) -> Result<String> {
    let is_web = ["http://", "https://"].iter().any(|scheme| typed.starts_with(scheme));
    if is_web { url(typed) } else { Err(err!(Config, "an endpoint starts with http:// or https://")) }
}
