//! The segment cache: pieces of objects, decoded in memory and as they are stored on disk.
//!
//! Readers that miss the same piece share one download, which outlives them. Memory is bounded by the cache's
//! size and by the [`Budget`] of downloads.

mod disk;
mod download;
mod queue;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures_util::TryFutureExt;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tierlog_core::{CacheStatus, LogId, Result, closed, err};

use self::disk::DiskCache;
use self::download::Budget;
use self::queue::Queue;
use crate::Store;
use crate::layout::{Layout, Object};
use crate::piece::{self, Salt};

/// What an entry costs besides its content.
const ENTRY_OVERHEAD_BYTES: usize = 300;

/// How much a reader needs a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// Only if it is in memory. Otherwise the read fails at once, and nothing is downloaded.
    IfCached,
    /// It is read ahead: it is downloaded after what readers wait for, and not at all if too much is under way.
    Ahead,
    /// The reader waits for it.
    Waited,
}

/// A piece, and where it is.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub(crate) object: Object,
    pub(crate) range: Range<u64>,
    pub(crate) salt: Salt,
    /// About what it will take in memory.
    pub(crate) plain_bytes: u64,
}

impl Piece {
    /// Any piece but a block.
    pub(crate) fn at(object: Object, range: Range<u64>) -> Self {
        Self {
            object,
            salt: Salt::at(object, range.start),
            plain_bytes: range.end.saturating_sub(range.start),
            range,
        }
    }
}

/// A log's object, and where in it a piece starts.
type Key = ((LogId, Object), u64);

/// Turns a piece's content into what readers use.
type Decode = fn(Bytes) -> Result<Decoded>;

#[derive(Clone, Debug)]
struct Decoded {
    value: Arc<dyn Any + Send + Sync>,
    weight: usize,
}

/// The segment cache, as one log sees it. Clones share it.
#[derive(Clone, Debug)]
pub struct Cache(Arc<Inner>, Layout);

#[derive(Debug)]
struct Inner {
    store: Store,
    memory: moka::sync::Cache<Key, Decoded>,
    memory_bytes: u64,
    disk: Option<DiskCache>,
    queue: Mutex<Queue>,
    budget: Budget,
    hits: AtomicU64,
    misses: AtomicU64,
}

impl Cache {
    /// An empty cache of this size in memory and, if one is given, of that size in that directory.
    pub fn new(store: &Store, layout: Layout, memory_bytes: u64, disk: Option<(PathBuf, u64)>) -> Self {
        // moka's default policy would turn away what is read ahead, as nobody has asked for it yet.
        let memory = moka::sync::Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(memory_bytes)
            .weigher(|_, decoded: &Decoded| {
                u32::try_from(decoded.weight + ENTRY_OVERHEAD_BYTES).unwrap_or(u32::MAX)
            });
        Self(
            Arc::new(Inner {
                store: store.clone(),
                memory: memory.build(),
                memory_bytes,
                disk: disk.and_then(|(dir, bytes)| DiskCache::new(dir, bytes)),
                queue: Mutex::default(),
                budget: Budget::for_cache_of(memory_bytes),
                hits: AtomicU64::default(),
                misses: AtomicU64::default(),
            }),
            layout,
        )
    }

    /// The same cache, as another log sees it.
    #[must_use]
    pub fn of(&self, layout: Layout) -> Self {
        Self(self.0.clone(), layout)
    }

    /// How much all readers together may read ahead, and expect to find again. While a block waits its turn, that
    /// much is read before it and as much is downloaded behind it, and all of those count as newer.
    pub fn read_ahead_bytes(&self) -> u64 {
        self.0.memory_bytes / 3
    }

    /// Drops everything. This waits for the disk.
    pub fn clear(&self) {
        self.0.memory.invalidate_all();
        self.0.memory.run_pending_tasks();
        self.0.disk.iter().for_each(DiskCache::clear);
    }

    /// Its size and its counts.
    pub fn status(&self) -> CacheStatus {
        let mut status = CacheStatus::default();
        status.memory_bytes = self.0.memory.weighted_size();
        status.disk_bytes = self.0.disk.as_ref().map_or(0, DiskCache::size);
        status.hits = self.0.hits.load(Ordering::Relaxed);
        status.misses = self.0.misses.load(Ordering::Relaxed);
        status
    }

    /// Whether the piece that starts here is in memory. If so, it counts as used just now.
    pub(crate) fn has(&self, object: Object, start: u64) -> bool {
        self.0.memory.get(&((self.1.0, object), start)).is_some()
    }

    /// A piece's content.
    pub(crate) fn bytes(
        &self,
        piece: Piece,
        urgency: Urgency,
    ) -> impl Future<Output = Result<Bytes>> + Send + use<> {
        let decode = |plain: Bytes| Ok(Decoded { weight: plain.len(), value: Arc::new(plain) });
        self.load::<Bytes>(piece, urgency, decode).map_ok(|bytes| Bytes::clone(&bytes))
    }

    /// The value that a piece holds in postcard's encoding.
    pub(crate) async fn value<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        piece: Piece,
        urgency: Urgency,
    ) -> Result<Arc<T>> {
        // Varints grow about threefold when they become fields.
        let decode = |plain: Bytes| {
            Ok(Decoded { weight: 3 * plain.len(), value: Arc::new(piece::parse::<T>(&plain)?) })
        };
        self.load(piece, urgency, decode).await
    }

    /// Looks the piece up, or queues its download, before it returns.
    fn load<T: Send + Sync + 'static>(
        &self,
        piece: Piece,
        urgency: Urgency,
        decode: Decode,
    ) -> impl Future<Output = Result<Arc<T>>> + Send + use<T> {
        let found = self.find_or_queue(piece, urgency, decode);
        async move {
            let decoded = match found {
                Found::Cached(decoded) => decoded,
                Found::Queued(download) => download.await.map_err(|_| closed())??,
                Found::Not => return Err(err!(Unavailable, "not cached")),
            };
            decoded
                .value
                .downcast()
                .map_err(|_| err!(Damaged, "two different things are said to be in one place"))
        }
    }

    fn find_or_queue(&self, piece: Piece, urgency: Urgency, decode: Decode) -> Found {
        let key = ((self.1.0, piece.object), piece.range.start);
        let cached = || {
            let decoded = self.0.memory.get(&key)?;
            self.0.hits.fetch_add(1, Ordering::Relaxed);
            Some(Found::Cached(decoded))
        };
        if let Some(found) = cached().or((urgency == Urgency::IfCached).then_some(Found::Not)) {
            return found;
        }
        // A download is cached before it leaves the queue, so under the lock it is in one or the other.
        let mut queue = self.0.queue.lock();
        if let Some(found) = cached() {
            return found;
        }
        let download = queue.add(key, piece, decode, urgency == Urgency::Waited, self.read_ahead_bytes());
        if download.is_some() && queue.hire() {
            self.0.store.host().spawn(download::work(self.clone()));
        }
        download.map_or(Found::Not, Found::Queued)
    }
}

enum Found {
    Cached(Decoded),
    Queued(queue::Download),
    Not,
}
