//! The calls that take records out of history.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use tierlog_core::Bytes;

use super::{Client, Result, path};
use crate::api::*;

impl Client {
    /// Erases the records that a topic has so far with these keys.
    pub async fn erase(&self, topic: &str, keys: &[Bytes]) -> Result<Erasure> {
        let path = path("topics", topic, "/erase")?;
        self.json(self.request_with(Method::POST, &path, &erased_keys(keys, false))).await
    }

    /// Counts what that would remove and rewrite, and waits however long that takes.
    pub async fn measure_erasure(&self, topic: &str, keys: &[Bytes]) -> Result<Removal> {
        self.json(self.long_post(&path("topics", topic, "/erase")?, &erased_keys(keys, true))).await
    }

    /// The erasures whose bytes are not gone yet, oldest first.
    pub async fn erasures(&self) -> Result<Vec<Erasure>> {
        self.get("erasures").await
    }

    /// Compacts and purges one topic or all, and waits however long that takes.
    pub async fn compact(&self, topic: Option<&str>) -> Result<Removal> {
        self.json(self.long_post("compact", &Compaction { topic: topic.map(str::to_owned) })).await
    }
}

fn erased_keys(keys: &[Bytes], dry_run: bool) -> ErasedKeys {
    let keys_base64 = keys.iter().map(|key| BASE64_STANDARD.encode(key)).collect();
    ErasedKeys { keys: Vec::new(), keys_base64, dry_run }
}
