//! A place for one log on an S3 server, and records to put there.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::prefix::PrefixStore;
use tierlog_storage::{
    BucketOptions, Config, ErrorKind, Offset, Problems, Record, Result, TieredOptions, Tiers, Token, audit,
    object_store, open,
};

use crate::support::*;

const PREFIX: &str = "some/prefix";
pub const STOP_BYTES: u64 = 32;
pub const RECORD_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    keys: (String, String),
    /// The bucket of every place. Without one, each has its own.
    bucket: Option<String>,
}

impl Endpoint {
    pub fn new(url: String, access_key: &str, secret_key: &str) -> Self {
        Self { url, keys: (access_key.into(), secret_key.into()), bucket: None }
    }

    pub fn named_by_variables() -> Option<Self> {
        let variable = |name| std::env::var(format!("TIERLOG_TEST_S3_{name}"));
        let url = variable("ENDPOINT").map_err(|_| skip("s3")).ok()?;
        let key = |name| variable(name).unwrap_or_else(|_| panic!("set TIERLOG_TEST_S3_{name} too"));
        Some(Self { url, keys: (key("ACCESS_KEY"), key("SECRET_KEY")), bucket: variable("BUCKET").ok() })
    }

    /// A place that has never been used.
    pub fn place(&self) -> Place {
        let name = format!("tierlog-test-{}", Token::random());
        let (bucket, prefix) = self.bucket.clone().map_or((name.clone(), PREFIX.into()), |it| (it, name));
        let mut config = Config::default();
        let options = &mut config.tiered;
        options.bucket.url = format!("s3://{bucket}/{prefix}");
        options.bucket.endpoint = Some(self.url.clone());
        options.bucket.access_key = Some(self.keys.clone());
        options.bucket.create = true;
        options.segment_size = 32 << 20;
        options.ship_interval = Some(Duration::from_millis(50));
        Place { config, bucket, prefix, disks: Arc::new(tempfile::tempdir().unwrap()) }
    }
}

#[derive(Clone)]
pub struct Place {
    pub config: Config,
    pub bucket: String,
    prefix: String,
    disks: Arc<tempfile::TempDir>,
}

impl Place {
    /// The same bucket, reached at another address.
    pub fn through(&self, endpoint: &Endpoint) -> Self {
        self.with(|options| options.bucket.endpoint = Some(endpoint.url.clone()))
    }

    pub fn with(&self, change: impl FnOnce(&mut TieredOptions)) -> Self {
        let mut place = self.clone();
        change(&mut place.config.tiered);
        place
    }

    /// The settings of a broker on an empty disk.
    pub fn new_disk(&self) -> Config {
        let mut config = self.config.clone();
        config.tiered.data_dir = self.disks.path().join(Token::random().to_string());
        config.tiered.problems = Problems::default();
        config
    }

    /// Opens the log on an empty disk.
    pub async fn open(&self) -> Store {
        open(self.new_disk()).await.unwrap()
    }

    /// Begins a log, with the shard `s` in the namespace `n`.
    pub async fn begin(&self) -> Store {
        let store = self.open().await;
        store.create_shard("n", "s").await.unwrap();
        store
    }

    /// Why a start on an empty disk is refused.
    pub async fn refusal(&self) -> String {
        let error = open(self.new_disk()).await.map(drop).unwrap_err();
        let line = error.to_string();
        assert!(error.kind() == ErrorKind::Config && !line.contains(['\n', '\r']), "{error:?}");
        assert!(!line.contains("hunter"), "{line}");
        line
    }

    pub async fn verify(&self) -> Result<audit::Report> {
        audit::verify(self.new_disk().tiered, |_, _| {}).await
    }

    /// Checks that the bucket alone is sound, and gives a new broker these records and the next offset.
    pub async fn restores(&self, count: u64) {
        let report = self.verify().await.unwrap();
        assert!(report.is_sound(), "{report:?}");
        let store = self.open().await;
        expect(&store, count).await;
        write(&store, count..count + 1).await;
        store.close().await.unwrap();
    }

    /// Direct access to the log's objects, without the engine.
    pub fn objects(&self) -> impl ObjectStore + use<> {
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "it is the provider that the engine uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let BucketOptions { endpoint, access_key, .. } = self.config.tiered.bucket.clone();
        let (id, secret) = access_key.unwrap();
        let s3 = AmazonS3Builder::new().with_endpoint(endpoint.unwrap()).with_allow_http(true);
        let s3 = s3.with_bucket_name(&self.bucket).with_access_key_id(id).with_secret_access_key(secret);
        PrefixStore::new(s3.build().unwrap(), self.prefix.as_str())
    }

    /// The keys in a folder, in order, with their sizes.
    pub async fn list(&self, folder: &str) -> Vec<(String, u64)> {
        let listing = self.objects().list(Some(&folder.into()));
        listing.map_ok(|meta| (meta.location.into(), meta.size)).try_collect().await.unwrap()
    }

    /// The tail, without its stops.
    pub async fn chunks(&self) -> Vec<(String, u64)> {
        self.list("tail").await.into_iter().filter(|(_, size)| *size != STOP_BYTES).collect()
    }
}

/// The record that belongs at an offset. It does not compress.
pub fn record(offset: u64) -> Record {
    let mut value = vec![0; RECORD_BYTES];
    fastrand::Rng::with_seed(offset).fill(&mut value);
    Record::new(value).with_key(format!("key-{offset}")).at(1_700_000_000_000 + offset as i64)
}

pub async fn write(store: &Store, offsets: Range<u64>) {
    let records = Vec::from_iter(offsets.clone().map(record));
    assert_eq!(store.batch_write("n", "s", &records).await.unwrap(), Vec::from_iter(offsets.map(Offset)));
}

/// Reads the shard, checks each record, and says how many there are.
pub async fn read(store: &Store) -> Result<u64> {
    let records = store.read_by_offset("n", "s", Offset(0), EVERYTHING).await?;
    for (offset, found) in (0..).zip(&records) {
        assert!(found.offset == Offset(offset) && found.record == record(offset), "offset {offset} is wrong");
    }
    Ok(records.len() as u64)
}

pub async fn expect(store: &Store, count: u64) {
    assert_eq!(read(store).await, Ok(count));
}

pub async fn tiers(store: &Store) -> Tiers {
    store.status().await.tiers.unwrap()
}

pub async fn until_uploaded(store: &Store) {
    until(async || tiers(store).await.unshipped_bytes == 0).await;
}

/// Waits until a line of the status holds `words`.
pub async fn until_it_says(store: &Store, words: &str) {
    until(async || store.status().await.problems.iter().any(|line| line.contains(words))).await;
}

pub async fn until_all_is_well(store: &Store) {
    let well = until(async || store.status().await.problems.is_empty());
    // After a timeout, the assertion below shows the problems that are left.
    let _ = tokio::time::timeout(Duration::from_secs(100), well).await;
    assert_eq!(store.status().await.problems, [""; 0]);
    assert!(store.status().await.ready);
}
