//! The tiered engine on an object store of your own: `cargo run -p tierlog-storage --example own_object_store`.
//!
//! [`Counted`] passes each call on to another store, where one for HDFS, say, would call its client.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::stream::BoxStream;
use tierlog_storage::object_store::memory::InMemory;
use tierlog_storage::object_store::path::Path;
use tierlog_storage::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tierlog_storage::{Config, Offset, ReadLimit, Record, async_trait};

#[derive(Debug, Default)]
struct Counted {
    inner: InMemory,
    writes: AtomicU64,
    reads: AtomicU64,
}

/// This is the bucket's name in errors and in the status.
impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the counted store")
    }
}

#[async_trait]
impl ObjectStore for Counted {
    /// An object must be durable when this returns, and appear whole or not at all. With `PutMode::Create`, one of
    /// any racing calls succeeds and the others get `Error::AlreadyExists`: that keeps a log to one writer.
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.writes.fetch_add(1, Relaxed);
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.writes.fetch_add(1, Relaxed);
        self.inner.put_multipart_opts(path, options).await
    }

    /// Most reads are of a range. `Error::NotFound` must mean that the object is absent, and nothing else.
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reads.fetch_add(1, Relaxed);
        self.inner.get_opts(path, options).await
    }

    /// A listing must have every object whose write has returned.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    /// The engine never copies an object.
    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(Error::NotImplemented { operation: "copy".into(), implementer: self.to_string() })
    }
}

#[tokio::main]
async fn main() -> tierlog_storage::Result<()> {
    let objects = Arc::new(Counted::default());
    let disks = tempfile::tempdir().expect("a temporary directory");
    let open_on = |disk: &str| {
        let mut config = Config::default();
        config.tiered.bucket.store = Some(objects.clone());
        config.tiered.data_dir = disks.path().join(disk);
        config.tiered.segment_size = 1 << 20;
        tierlog_storage::open(config)
    };

    let store = open_on("first").await?;
    store.create_shard("orders", "eu").await?;
    store.write("orders", "eu", Record::new("paid").with_key("order-17")).await?;
    store.offload(false).await?;
    store.close().await?;

    // This disk is empty, so the record can only come from the object store.
    let store = open_on("second").await?;
    let found = store.read_by_key("orders", "eu", b"order-17", Offset(0), ReadLimit::default()).await?;
    assert_eq!(found[0].record.value, Some("paid".into()));
    println!("found it, after {:?} writes and {:?} reads", objects.writes, objects.reads);
    store.close().await
}
