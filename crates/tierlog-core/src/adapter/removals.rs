//! Taking records out of history: compaction, erasure and purging.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::StorageAdapter;
use crate::{Bytes, Result, Token, TopicChange, TopicId};

/// What a back end with a bucket can remove. [`StorageAdapter::removals`] gives it.
///
/// The records that stay keep their offsets. In a cluster each call covers every broker.
#[async_trait]
pub trait Removals: Send + Sync {
    /// Erases the records that a topic has so far with any of these keys, and gives the erasure's id.
    ///
    /// It returns once the erasure is in the bucket, and no read shows those records from then on. Their bytes are
    /// gone once [`erasures`](Self::erasures) no longer lists it. After an error some may be erased, so call it again.
    async fn erase(&self, topic: &str, keys: &[Bytes]) -> Result<Token>;

    /// Says what [`erase`](Self::erase) would remove and rewrite, and changes nothing.
    async fn measure_erasure(&self, topic: &str, keys: &[Bytes]) -> Result<Rewrite>;

    /// The erasures whose bytes are not gone yet, oldest first.
    async fn erasures(&self) -> Result<Vec<PendingErasure>>;

    /// Archives what has been written, compacts one topic or all, and purges their dead records. It returns when the
    /// archives are rewritten. Those that they replace are deleted after `bucket.delete_grace`.
    async fn compact(&self, topic: Option<&str>) -> Result<Rewrite>;
}

/// What a removal did, or would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rewrite {
    /// The records that were compacted away or erased. Purged ones do not count: they were unreadable already.
    pub records: u64,
    /// The archives that were rewritten or dropped.
    pub archives: u64,
    /// Their size in the bucket.
    pub rewritten_bytes: u64,
    /// How much smaller their replacements are. A measurement leaves it at 0.
    pub freed_bytes: u64,
}

impl std::ops::AddAssign for Rewrite {
    fn add_assign(&mut self, more: Self) {
        self.records = self.records.saturating_add(more.records);
        self.archives = self.archives.saturating_add(more.archives);
        self.rewritten_bytes = self.rewritten_bytes.saturating_add(more.rewritten_bytes);
        self.freed_bytes = self.freed_bytes.saturating_add(more.freed_bytes);
    }
}

/// An erasure whose records no read shows, and whose bytes are still stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PendingErasure {
    /// Its id.
    pub id: Token,
    /// Its topic.
    pub topic: TopicId,
    /// How many keys it has.
    pub keys: u64,
    /// When it was asked for.
    pub since_ms: i64,
    /// Whether the archives are rewritten, so that it only waits for the old ones to be deleted.
    pub is_rewritten: bool,
}

/// A change as the Kafka and HTTP APIs pass it on. A topic that it gives the policy `compact` is then compacted.
pub fn as_a_clients(store: &dyn StorageAdapter, mut change: TopicChange) -> TopicChange {
    if store.removals().is_some() {
        change.mark_as_a_clients();
    }
    change
}
