//! The segment cache: pieces of objects, decoded in memory and as they are stored on disk.
//!
//! Readers that miss the same piece share one download, which goes on even if they all give up. Memory is bounded by
//! the cache's size and by the [`Budget`] of downloads.

mod disk;
mod download;
mod queue;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::collections::BTreeMap;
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

/// What to do about a piece that is not in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// The read fails at once, and nothing is downloaded.
    IfCached,
    /// It is read-ahead: it is downloaded after the pieces that readers wait for, or not at all if too much is queued.
    Ahead,
    /// It is downloaded, and the reader waits for it.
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

/// Names a piece. Keys sort in the order of the fields, so the pieces of one object are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    log: LogId,
    object: Object,
    /// Where the piece starts in the object.
    start: u64,
}

/// Turns a piece's content into what readers use.
type Decode = fn(Bytes) -> Result<Decoded>;

#[derive(Clone, Debug)]
struct Decoded {
    value: Arc<dyn Any + Send + Sync>,
    weight: usize,
}

/// The segment cache, as one log sees it. Clones share it.
#[derive(Clone, Debug)]
pub struct Cache {
    inner: Arc<Inner>,
    log: LogId,
}

#[derive(Debug)]
struct Inner {
    store: Store,
    memory: moka::sync::Cache<Key, Decoded>,
    memory_bytes: u64,
    disk: Option<DiskCache>,
    queue: Mutex<Queue>,
    /// The highest [generation](crate::Removed::generation) that each log is known to have.
    generations: Mutex<BTreeMap<LogId, u64>>,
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
        let Layout(log) = layout;
        let inner = Inner {
            store: store.clone(),
            memory: memory.build(),
            memory_bytes,
            disk: disk.and_then(|(dir, bytes)| DiskCache::new(dir, bytes)),
            queue: Mutex::default(),
            generations: Mutex::default(),
            budget: Budget::for_cache_of(memory_bytes),
            hits: AtomicU64::default(),
            misses: AtomicU64::default(),
        };
        Self { inner: Arc::new(inner), log }
    }

    /// The same cache, as another log sees it.
    #[must_use]
    pub fn for_log(&self, layout: Layout) -> Self {
        let Layout(log) = layout;
        Self { inner: self.inner.clone(), log }
    }

    /// How much all readers together may read ahead.
    ///
    /// A block that was read ahead must not be evicted before its reader gets to it. Until then, up to this much is
    /// read from before it, and as much again is downloaded after it, and all of that counts as more recently used.
    /// So it is a third of the cache.
    pub fn read_ahead_bytes(&self) -> u64 {
        self.inner.memory_bytes / 3
    }

    /// Drops everything. This waits for the disk.
    pub fn clear(&self) {
        self.inner.memory.invalidate_all();
        self.inner.memory.run_pending_tasks();
        if let Some(disk) = &self.inner.disk {
            disk.remove_if(|_| true);
        }
    }

    /// Drops what it has of this log. This waits for the disk.
    pub fn clear_log(&self) {
        for (key, _) in self.inner.memory.iter().filter(|(key, _)| key.log == self.log) {
            self.inner.memory.invalidate(&*key);
        }
        self.inner.memory.run_pending_tasks();
        if let Some(disk) = &self.inner.disk {
            disk.remove_if(|key| key.log == self.log);
        }
    }

    /// The same, if records have been erased or purged since this was last called.
    pub fn clear_log_before(&self, generation: u64) {
        let mut generations = self.inner.generations.lock();
        let known = generations.entry(self.log).or_default();
        if *known < generation {
            *known = generation;
            self.clear_log();
        }
    }

    /// Its size and its counts.
    pub fn status(&self) -> CacheStatus {
        let mut status = CacheStatus::default();
        status.memory_bytes = self.inner.memory.weighted_size();
        status.disk_bytes = self.inner.disk.as_ref().map_or(0, DiskCache::size);
        status.hits = self.inner.hits.load(Ordering::Relaxed);
        status.misses = self.inner.misses.load(Ordering::Relaxed);
        status
    }

    /// Whether the piece that starts here is in memory. If so, it counts as used just now.
    pub(crate) fn has(&self, object: Object, start: u64) -> bool {
        self.inner.memory.get(&Key { log: self.log, object, start }).is_some()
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
                Lookup::Cached(decoded) => decoded,
                Lookup::Queued(download) => download.await.map_err(|_| closed())??,
                Lookup::Missed => return Err(err!(Unavailable, "not cached")),
            };
            decoded
                .value
                .downcast()
                .map_err(|_| err!(Damaged, "two different things are said to be in one place"))
        }
    }

    fn find_or_queue(&self, piece: Piece, urgency: Urgency, decode: Decode) -> Lookup {
        let key = Key { log: self.log, object: piece.object, start: piece.range.start };
        let cached = || {
            let decoded = self.inner.memory.get(&key)?;
            self.inner.hits.fetch_add(1, Ordering::Relaxed);
            Some(Lookup::Cached(decoded))
        };
        if let Some(found) = cached() {
            return found;
        }
        if urgency == Urgency::IfCached {
            return Lookup::Missed;
        }
        // A download may have finished since that lookup, and must not be repeated. A piece is cached before it leaves
        // the queue, so a second lookup under the queue's lock finds it in one or the other.
        let mut queue = self.inner.queue.lock();
        if let Some(found) = cached() {
            return found;
        }
        let is_waited_for = urgency == Urgency::Waited;
        let Some(download) = queue.add(key, piece, decode, is_waited_for, self.read_ahead_bytes()) else {
            return Lookup::Missed;
        };
        if queue.try_add_worker() {
            self.inner.store.host().spawn(download::work(self.clone()));
        }
        Lookup::Queued(download)
    }
}

enum Lookup {
    Cached(Decoded),
    Queued(queue::Download),
    /// It is not cached, and will not be downloaded.
    Missed,
}
