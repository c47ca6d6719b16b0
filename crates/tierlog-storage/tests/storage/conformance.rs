use std::sync::Arc;

use tierlog_storage::conformance::{self, Fixture};
use tierlog_storage::{
    Config, ErrorKind, MemoryAdapter, Offset, Record, Remedy, Result, StorageAdapter, async_trait, open,
};

struct Memory {
    claims_to_persist: bool,
}

#[async_trait]
impl Fixture for Memory {
    async fn open(&mut self) -> Result<Arc<dyn StorageAdapter>> {
        Ok(Arc::new(MemoryAdapter::new(64 << 20)))
    }

    fn persists(&self) -> bool {
        self.claims_to_persist
    }
}

#[tokio::test]
async fn memory_conforms() {
    assert_eq!(conformance::run(|| Memory { claims_to_persist: false }).await, []);
}

/// The tiered engine on a directory, in tiny segments.
struct Tiered {
    dir: tempfile::TempDir,
    loses_its_disk: bool,
}

#[async_trait]
impl Fixture for Tiered {
    async fn open(&mut self) -> Result<Arc<dyn StorageAdapter>> {
        let mut config = Config::default();
        config.tiered.data_dir = self.dir.path().join("local");
        config.tiered.bucket.url = self.dir.path().join("bucket").display().to_string();
        config.tiered.segment_size = 4 << 20;
        if self.loses_its_disk {
            // At the first start there is no directory to remove.
            let _ = std::fs::remove_dir_all(&config.tiered.data_dir);
        }
        open(config).await
    }

    fn persists(&self) -> bool {
        true
    }

    async fn cool(&self, store: &dyn StorageAdapter) -> Result<()> {
        store.offload(true).await
    }
}

#[tokio::test]
async fn tiered_conforms() {
    assert_eq!(
        conformance::run(|| Tiered { dir: tempfile::tempdir().unwrap(), loses_its_disk: false }).await,
        []
    );
}

#[tokio::test]
async fn tiered_conforms_from_the_bucket_alone() {
    assert_eq!(
        conformance::run(|| Tiered { dir: tempfile::tempdir().unwrap(), loses_its_disk: true }).await,
        []
    );
}

#[tokio::test]
async fn a_store_that_forgets_is_caught() {
    let failures = conformance::run(|| Memory { claims_to_persist: true }).await;
    assert!(failures.iter().any(|failure| failure.case == "records_come_back_as_written"), "{failures:?}");
}

#[tokio::test]
async fn full_memory_takes_writes_again_after_a_trim() {
    let store = MemoryAdapter::new(1000);
    store.create_shard("n", "s").await.unwrap();
    let write = || store.write("n", "s", Record::new(vec![0; 600]));
    write().await.unwrap();
    let full = write().await.unwrap_err();
    assert_eq!((full.kind(), full.remedy()), (ErrorKind::Full, Remedy::Retry));
    store.trim(store.topic("n").await.unwrap().shard(0).unwrap().id, Offset(1)).await.unwrap();
    assert_eq!(write().await, Ok(Offset(1)));
}
