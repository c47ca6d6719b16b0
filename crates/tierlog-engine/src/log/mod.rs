//! What one process has of a log, under one lock, and the jobs that look after its disk.
//!
//! The lock is held for no wait but a write into the page cache. Jobs wait for conditions and not for signals, so
//! one that fails finds its work again.

mod copy;
mod durability;
mod evict;
mod flush;
mod head;
mod jobs;
mod mend;
mod restore;
mod seal;
mod seats;
mod sizes;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Cache, CatalogLog, Store};
use tierlog_core::parts::Waiters;
use tierlog_core::{Epoch, Error, ErrorKind, LogId, PartitionMap, Position, Result, closed, err};
use tierlog_local::DataDir;
use tierlog_runtime::Host;
use tokio::sync::{Notify, watch};

pub use self::copy::Run;
pub(crate) use self::durability::{Holds, Lag, Marks};
pub(crate) use self::head::{Head, Room};
pub(crate) use self::restore::{JOB as RESTORING, slice_of};
use self::seats::Listed;
pub(crate) use self::seats::Seat;
pub(crate) use self::view::{Blame, Fault, View, gaps};
use crate::read::ReadAhead;
use crate::site::Site;
use crate::state::{LogState, Manifest};
use crate::{Options, ReaderMode};

/// The longest that a caller is kept waiting for the bucket or the disk. It is below clients' usual timeouts.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Log {
    pub layout: Layout,
    pub options: Options,
    pub host: Host,
    pub store: Store,
    pub catalog: Arc<CatalogLog>,
    pub cache: Cache,
    pub read_ahead: Arc<ReadAhead>,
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
    /// The epoch of its leader.
    pub epoch: Epoch,
    pub state: LogState,
    pub view: Arc<View>,
    pub head: Head,
    pub holds: Holds,
    pub flush: Lag,
    pub ship: Lag,
    /// How far every follower that is in sync has come.
    replicated: Position,
    /// Whether followers can be counted on. If not, the bucket stands in for them.
    has_copies: bool,
    /// Set by whoever waits for the log to grow.
    grown: Option<Arc<Notify>>,
    /// Why writes are refused.
    pub refusal: Option<Error>,
    /// Why everything is.
    pub stopped: Option<Error>,
    /// Whether the backlog is to be restored. A reader does that only once it is needed.
    pub wants_backlog: bool,
    /// Why each job's last attempt failed.
    pub failures: BTreeMap<&'static str, Error>,
    pub damage_found: u64,
    pub measuring: sizes::Measuring,
    /// The segments that have been made again from tail chunks, by their first positions.
    mended: BTreeSet<Position>,
    /// What the catalog says of live partitions, and its version.
    listed: (PartitionMap<Listed>, u64),
    changed: Arc<Notify>,
}

/// What a log is opened from.
pub(crate) struct Parts {
    pub id: LogId,
    pub options: Options,
    /// On a host of the log's own.
    pub store: Store,
    pub dir: Arc<DataDir>,
    pub state: LogState,
    pub view: View,
    pub reads: Option<ReaderMode>,
}

impl Log {
    /// Everything in `view.segments` must be synced, and the bucket must hold the log up to the manifest's state.
    pub fn new(site: &Site, Parts { id, options, store, dir, state, view, reads }: Parts) -> Arc<Self> {
        let shipped = view.manifest.state.position;
        let reached = Marks { synced: state.position, replicated: shipped, shipped };
        let changed = Arc::new(Notify::new());
        let inner = Inner {
            epoch: view.manifest.epoch,
            head: Head::new(options.segment_size),
            holds: Holds::default(),
            flush: Lag::new(reached.synced, state.position),
            ship: Lag::new(reached.shipped, state.position),
            replicated: shipped,
            has_copies: false,
            grown: None,
            state,
            view: Arc::new(view),
            refusal: None,
            stopped: None,
            wants_backlog: false,
            failures: BTreeMap::new(),
            damage_found: 0,
            measuring: sizes::Measuring::default(),
            mended: BTreeSet::new(),
            listed: Default::default(),
            changed: changed.clone(),
        };
        Arc::new(Self {
            host: store.host().clone(),
            layout: Layout(id),
            catalog: site.catalog.clone(),
            cache: site.cache.of(Layout(id)),
            read_ahead: site.read_ahead.clone(),
            waiters: Waiters::default(),
            inner: Mutex::new(inner),
            progress: watch::Sender::new(durability::Progress { reached, failure: None }),
            replacing: tokio::sync::Mutex::default(),
            options,
            store,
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

    /// Keeps readers from waiting on partitions that have gone, and forgets those that are purged.
    pub fn heed_the_catalog(self: &Arc<Self>) {
        let log = self.clone();
        self.spawn("heeding the catalog", async move {
            // From 0, since a checkpoint may have partitions that died after it was saved.
            let mut forgotten = 0;
            loop {
                let version = log.catalog.version();
                let dead_partitions = log.catalog.read().dead_partitions();
                log.update(|inner| {
                    if dead_partitions > forgotten {
                        inner.state.forget_dead(&log.catalog.read());
                    }
                });
                forgotten = dead_partitions;
                log.waiters.wake_all();
                log.catalog.passes(version).await;
            }
        });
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

    pub fn look<T>(&self, look: impl FnOnce(&Inner) -> T) -> T {
        look(&self.lock())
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

    /// [`for_caller`], with the reason if the log has stopped.
    pub async fn for_caller<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        for_caller(&self.store, work).await.map_err(|error| match error.kind() {
            ErrorKind::Closed => self.lock().stopped.clone().unwrap_or(error),
            _ => error,
        })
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

    /// Stops, and lets go of the segments.
    pub async fn close(&self) {
        self.stop(closed());
        self.host.stopped().await;
        self.update(|inner| {
            inner.head = Head::new(self.options.segment_size);
            inner.failures.keys().for_each(|job| self.options.problems.clear(job));
            Arc::make_mut(&mut inner.view).segments.clear();
        });
    }

    /// The same, with a checkpoint if every segment is closed, so that the next start has nothing to scan.
    pub async fn close_with_checkpoint(&self) {
        let was_stopped = self.serving().is_err();
        self.stop(closed());
        self.host.stopped().await;
        if let Some(state) =
            self.look(|inner| (!was_stopped && inner.head.is_closed()).then(|| inner.state.clone()))
        {
            let _the_next_start_scans_otherwise = self.dir.save_checkpoint(self.catalog.format(), &state);
        }
        self.close().await;
    }
}

/// Runs a caller's work on the store's threads, and waits for it for a bounded time. It goes on after that.
pub(crate) async fn for_caller<T: Send + 'static>(
    store: &Store,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match tokio::time::timeout(PATIENCE, store.host().run(work)).await {
        Err(_) => Err(err!(Unavailable, "{store} gave no answer in {PATIENCE:?}")),
        // Keys that worked at the start may work again, and the caller can change nothing about them.
        Ok(Err(error)) if error.kind() == ErrorKind::Config => Err(Error::new(ErrorKind::Unavailable, error)),
        Ok(outcome) => outcome,
    }
}
