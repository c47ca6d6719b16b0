//! The engine on the S3 server that `TIERLOG_TEST_S3_ENDPOINT` names. `minio` is `s3` with an endpoint required.

use std::env::var;

use tempfile::TempDir;
use tierlog_storage::conformance::{self, Fixture};
use tierlog_storage::{Result, StorageAdapter, Token, async_trait};

use crate::support::*;

/// A prefix of its own, and a new disk at every start.
struct Prefix {
    bucket: String,
    disks: TempDir,
}

impl Prefix {
    fn new() -> Option<Self> {
        let endpoint = var("TIERLOG_TEST_S3_ENDPOINT").map_err(|_| skip("s3")).ok()?;
        let [id, secret] = ["ACCESS", "SECRET"].map(|key| var(format!("TIERLOG_TEST_S3_{key}_KEY")).unwrap());
        let bucket = format!(
            "url = 's3://tierlog-library/{}'\nendpoint = '{endpoint}'\ncreate = true\n\
             access_key_id = '{id}'\nsecret_access_key = '{secret}'",
            Token::random()
        );
        Some(Self { bucket, disks: TempDir::new().unwrap() })
    }
}

#[async_trait]
impl Fixture for Prefix {
    async fn open(&mut self) -> Result<Store> {
        let Self { bucket, disks } = self;
        let disk = disks.path().join(Token::random().to_string());
        let storage = format!("storage_type = 'minio'\ndata_dir = {disk:?}\nsegment_size = '4MiB'");
        open_with(&format!("{storage}\n[bucket]\ncommit_interval = '1ms'\n{bucket}")).await
    }

    fn persists(&self) -> bool {
        true
    }

    async fn cool(&self, store: &dyn StorageAdapter) -> Result<()> {
        store.offload(true).await
    }
}

#[tokio::test]
async fn minio_conforms() {
    let Some(_) = Prefix::new() else { return };
    assert_eq!(conformance::run(|| Prefix::new().unwrap()).await, []);
}
