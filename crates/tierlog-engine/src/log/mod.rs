//! What one process has of a log, under one lock, and the jobs that look after its disk.
//!
//! The lock is held for no wait but a write into the page cache. Jobs wait for conditions and not for signals, so
//! one that fails finds its work again.

mod durability;
mod evict;
mod flush;
mod head;
mod restore;
mod seal;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Mutex, MutexGuard};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Backoff, Cache, CatalogLog, Host, Store};
use tierlog_core::parts::{Waiters, WriteRules};
use tierlog_core::{Bounds, Epoch, Error, ErrorKind, LogId, Position, Result, ShardId, Want, err};
use tierlog_local::DataDir;
use tokio::sync::{Notify, watch};

pub(crate) use self::durability::{Holds, Lag, Marks};
pub(crate) use self::head::{Head, Room};
pub(crate) use self::restore::{JOB as RESTORING, slice_of};
pub(crate) use self::view::{Blame, Fault, View, gaps};
use crate::read::ReadAhead;
use crate::state::{LogState, Manifest};
use crate::{Options, ReaderMode};

/// A broker alone runs log 0.
pub(crate) const LAYOUT: Layout = Layout(LogId(0));
/// The longest that a caller is kept waiting for the bucket or the disk. It is below clients' usual timeouts.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Log {
    pub options: Options,
    pub host: Host,
    pub store: Store,
    pub catalog: CatalogLog,
    pub cache: Cache,
    pub read_ahead: ReadAhead,
    pub dir: Arc<DataDir>,
    pub waiters: Waiters,
    /// How it follows the bucket, unless this process owns it.
    pub reads: Option<ReaderMode>,
    inner: Mutex<Inner>,
    changed: Arc<Notify>,
    progress: watch::Sender<durability::Progress>,
    /// Held while a segment's files are removed or replaced.
    replacing: tokio::sync::Mutex<()>,
}

pub(crate) struct Inner {
    /// The present leader epoch.
    pub epoch: Epoch,
    pub state: LogState,
    pub view: Arc<View>,
    pub head: Head,
    pub holds: Holds,
    pub flush: Lag,
    pub ship: Lag,
    /// Why writes are refused.
    pub refusal: Option<Error>,
    /// Why everything is.
    pub stopped: Option<Error>,
    /// Whether the backlog is to be restored. A reader does that only once it is needed.
    pub wants_backlog: bool,
    /// Why each job's last attempt failed.
    pub failures: BTreeMap<&'static str, Error>,
    pub damage_found: u64,
    /// The segments that have been made again from tail chunks, by their first positions.
    mended: BTreeSet<Position>,
    /// The rules of live shards, until the catalog changes.
    rules: BTreeMap<ShardId, WriteRules>,
    changed: Arc<Notify>,
}

/// What a log is opened from.
pub(crate) struct Parts {
    pub options: Options,
    pub store: Store,
    pub catalog: CatalogLog,
    pub dir: Arc<DataDir>,
    pub state: LogState,
    pub view: View,
    pub reads: Option<ReaderMode>,
}

impl Log {
    /// Everything in `view.segments` must be synced, and the bucket must hold the log up to the manifest's state.
    pub fn new(Parts { options, store, catalog, dir, state, view, reads }: Parts) -> Arc<Self> {
        let disk_cache = Some((dir.cache_path(), options.cache_disk_size));
        let cache = Cache::new(&store, LAYOUT, options.cache_memory_size, disk_cache);
        let reached = Marks { synced: state.position, shipped: view.manifest.state.position };
        let changed = Arc::new(Notify::new());
        let inner = Inner {
            epoch: view.manifest.epoch,
            head: Head::new(options.segment_size),
            holds: Holds::default(),
            flush: Lag::new(reached.synced, state.position),
            ship: Lag::new(reached.shipped, state.position),
            state,
            view: Arc::new(view),
            refusal: None,
            stopped: None,
            wants_backlog: false,
            failures: BTreeMap::new(),
            damage_found: 0,
            mended: BTreeSet::new(),
            rules: BTreeMap::new(),
            changed: changed.clone(),
        };
        Arc::new(Self {
            host: store.host().clone(),
            read_ahead: ReadAhead::new(cache.read_ahead_bytes()),
            waiters: Waiters::default(),
            inner: Mutex::new(inner),
            progress: watch::Sender::new(durability::Progress { reached, failure: None }),
            replacing: tokio::sync::Mutex::default(),
            options,
            store,
            catalog,
            cache,
            dir,
            reads,
            changed,
        })
    }

    /// Starts the jobs that a log needs if frames are to be appended to it.
    pub fn start_disk_jobs(self: &Arc<Self>) {
        self.spawn("syncing", flush::run(self.clone()));
        self.spawn("disk", head::keep_a_spare(self.clone()));
        self.keep("sealing", self, seal::close_next);
        self.keep("ageing", self, seal::by_age);
        self.keep("eviction", self, evict::when_due);
    }

    pub fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    /// The lock, unless the log has stopped.
    pub fn serving(&self) -> Result<MutexGuard<'_, Inner>> {
        let inner = self.lock();
        inner.stopped.clone().map_or(Ok(inner), Err)
    }

    pub fn view(&self) -> Arc<View> {
        self.lock().view.clone()
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.lock().view.manifest.clone()
    }

    /// Makes a change that a job may be waiting for.
    pub fn update<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.changed.notify_waiters();
        outcome
    }

    /// Waits until `ready` gives something. It is asked after each [`update`](Self::update), not after each write.
    pub async fn until<T>(&self, mut ready: impl FnMut(&mut Inner) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = ready(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// Waits for the next update, or for this long.
    pub async fn rest(&self, longest: Duration) {
        let _either = tokio::time::timeout(longest, self.changed.notified()).await;
    }

    /// Starts a job. If it panics the log stops, rather than take writes that nothing would sync or ship.
    pub fn spawn(self: &Arc<Self>, job: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let log = self.clone();
        self.host.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                log.stop(err!(Closed, "{job} has crashed, which is a bug in tierlog; restart it"));
            }
        });
    }

    /// Repeats `step` for as long as the log runs. After a failure it says what is wrong, and backs off.
    pub fn keep<T, F>(self: &Arc<Self>, job: &'static str, subject: &Arc<T>, step: fn(Arc<T>) -> F)
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (log, subject) = (self.clone(), subject.clone());
        self.spawn(job, async move {
            let mut backoff = Backoff::default();
            loop {
                match log.note(job, step(subject.clone()).await) {
                    Ok(()) => backoff = Backoff::default(),
                    Err(_) => backoff.pause().await,
                }
            }
        });
    }

    /// Repeats a request until it succeeds, or shows that the log has another owner.
    pub async fn persist<F: Future<Output = Result<()>>>(
        &self,
        job: &'static str,
        request: impl Fn() -> F,
    ) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            match self.note(job, request().await) {
                Err(error) if error.kind() != ErrorKind::Fenced => backoff.pause().await,
                ended => return ended,
            }
        }
    }

    /// Puts the outcome of a job's attempt in the status, and stops the log if it has been fenced.
    pub fn note<T>(&self, job: &'static str, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => {
                if self.lock().failures.remove(job).is_some() {
                    self.options.problems.clear(job);
                }
            }
            Err(error) if error.kind() == ErrorKind::Closed => {}
            Err(error) if error.kind() == ErrorKind::Fenced => self.stop(error.clone()),
            Err(error) => {
                self.options.problems.report(job, error);
                self.update(|inner| {
                    let is_news = inner.failures.insert(job, error.clone()).as_ref() != Some(error);
                    inner.damage_found += u64::from(is_news && error.kind() == ErrorKind::Damaged);
                });
            }
        }
        outcome
    }

    /// Puts damage that a read has met in the status. No job retries a read, so it stays there for a fixed time.
    pub fn note_damage(self: &Arc<Self>, error: Error) -> Error {
        const JOB: &str = "reading";
        if !self.lock().failures.contains_key(JOB) {
            let log = self.clone();
            self.host.spawn(async move {
                tokio::time::sleep(Duration::from_mins(10)).await;
                _ = log.note(JOB, Ok(()));
            });
        }
        _ = self.note::<()>(JOB, Err(error.clone()));
        error
    }

    /// Runs a caller's work on the log's threads, and waits for it for a bounded time. It goes on after that.
    pub async fn for_caller<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        match tokio::time::timeout(PATIENCE, self.host.run(work)).await {
            Err(_) => Err(err!(Unavailable, "{} gave no answer in {PATIENCE:?}", self.store)),
            Ok(Ok(done)) => Ok(done),
            Ok(Err(error)) => Err(match error.kind() {
                ErrorKind::Closed => self.lock().stopped.clone().unwrap_or(error),
                // Keys that worked at the start may work again, and the caller can change nothing about them.
                ErrorKind::Config => Error::new(ErrorKind::Unavailable, error),
                _ => error,
            }),
        }
    }

    /// Fails every call from now on, and cancels every job.
    pub fn stop(&self, why: Error) {
        let why = self.update(|inner| {
            let why = inner.stopped.get_or_insert(why).clone();
            inner.refusal = Some(why.clone());
            why
        });
        self.fail_waits(why);
        self.waiters.wake_all();
        self.host.stop();
    }

    /// Stops, and lets go of the files.
    pub async fn close(&self) {
        self.stop(closed());
        self.host.stopped().await;
        self.update(|inner| {
            inner.head = Head::new(self.options.segment_size);
            Arc::make_mut(&mut inner.view).segments.clear();
        });
        self.dir.unlock();
    }

    /// Takes in a change of the catalog.
    pub fn catalog_changed(&self) {
        self.update(|inner| inner.rules.clear());
        self.waiters.wake_all();
    }

    /// A live shard's rules.
    pub fn rules(&self, inner: &mut Inner, shard: ShardId) -> Result<WriteRules> {
        if let Some(rules) = inner.rules.get(&shard) {
            return Ok(*rules);
        }
        let rules = WriteRules::new(&self.catalog.read().topic_of(shard)?.settings, self.options.durability);
        inner.rules.insert(shard, rules);
        Ok(rules)
    }

    /// What readers can see of a live shard.
    pub fn bounds(&self, inner: &mut Inner, shard: ShardId) -> Result<Bounds> {
        self.rules(inner, shard)?;
        let offsets = inner.state.offsets(shard);
        let end = inner.holds.first_held(shard).unwrap_or(offsets.end);
        Ok(Bounds { first: offsets.start, end, epoch: inner.epoch })
    }

    pub async fn wait_for_records(&self, wants: &[Want]) {
        let idle = || {
            let Ok(mut inner) = self.serving() else { return false };
            wants.iter().all(|want| {
                let offset = inner.view.manifest.contents.past_losses(want.shard, want.offset);
                self.bounds(&mut inner, want.shard).is_ok_and(|bounds| bounds.end == offset)
            })
        };
        self.waiters.wait_while(wants, idle).await;
    }
}

pub(crate) fn closed() -> Error {
    err!(Closed, "the storage is closed")
}
