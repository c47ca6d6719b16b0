//! What one process holds in memory of one log, under the one lock that orders its writes.
//!
//! | Part | Knows |
//! |---|---|
//! | [`LogState`] | Offsets, leader epochs, producers and commits, after the last frame |
//! | [`Appender`](appender::Appender) | The active segment, and the next |
//! | [`Watermarks`](watermarks::Watermarks) | How far the log is durable, and so each high watermark |
//! | [`ChunkLedger`](chunks::ChunkLedger) | The numbers of a leader's tail chunks |
//! | [`Snapshot`] | Where every frame is. Reads take a copy, and run outside the lock. |
//! | [`Pause`](pause::Pause) | Whether appends wait for a backup's barrier |
//! | [`Health`](health::Health) | Whether it takes writes, and which jobs are failing |
//!
//! A `Log` knows neither its directory nor its bucket: jobs do that work, and tell it the outcome. The lock is held
//! for no wait but a write into the page cache.

mod appender;
mod chunks;
mod consumers;
mod cursor;
mod health;
mod jobs;
mod locked;
mod partitions;
mod pause;
mod progress;
mod watermarks;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tierlog_bucket::CatalogLog;
use tierlog_core::parts::Watchers;
use tierlog_core::{Ack, Error, ErrorKind, LogId, Position, Problems, Result, closed, err};
use tierlog_runtime::Host;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

pub(crate) use self::appender::{EMERGENCY_SEGMENT_BYTES, SegmentKind};
use self::consumers::Consumers;
pub(crate) use self::locked::{CopiedFrame, Locked, Outcome, ServedPartition};
pub(crate) use self::progress::Progress;
use crate::job::Job;
use crate::options::Options;
use crate::retry::CALLER_TIMEOUT;
use crate::snapshot::Snapshot;
use crate::state::{LogState, Manifest};

/// How long a write waits on a full disk, in case an eviction is about to make room.
pub(crate) const FULL_DISK_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Log {
    id: LogId,
    role: Role,
    /// Runs the log's jobs, and no other's.
    host: Host,
    catalog: Arc<CatalogLog>,
    problems: Problems,
    locked: Mutex<Locked>,
    /// Wakes jobs after an [`update`](Self::update).
    changed: Arc<Notify>,
    /// Wakes consumers that wait for records.
    consumers: Consumers,
    /// Wakes producers that wait for an acknowledgement.
    acknowledged: watch::Sender<Acknowledged>,
}

/// What this process is to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Leader,
    /// It copies the leader's frames as they come: from the leader in a cluster, or from the bucket on a read-only
    /// broker.
    Follower,
    /// It reads the log as the bucket had it at one moment.
    PointInTime {
        with_trimmed: bool,
    },
}

/// What a log is opened from. Its segments must be fsynced, and the bucket must hold it up to the manifest's state.
pub(crate) struct Setup<'a> {
    pub id: LogId,
    pub role: Role,
    pub host: Host,
    pub options: &'a Options,
    pub catalog: Arc<CatalogLog>,
    /// Those of all the process's logs.
    pub watchers: Arc<Watchers>,
    pub state: LogState,
    pub snapshot: Snapshot,
}

struct Acknowledged {
    progress: Progress,
    /// Why it will come no further.
    failure: Option<Error>,
}

impl Log {
    pub fn new(setup: Setup<'_>) -> Arc<Self> {
        let Setup { id, role, options, .. } = setup;
        let host = setup.host.clone();
        let catalog = setup.catalog.clone();
        let watchers = setup.watchers.clone();
        let changed = Arc::new(Notify::new());
        let locked = Locked::new(setup, changed.clone());
        let acknowledged = Acknowledged { progress: locked.watermarks().progress(), failure: None };
        Arc::new(Self {
            id,
            role,
            host,
            catalog,
            problems: options.problems.clone(),
            locked: Mutex::new(locked),
            changed,
            consumers: Consumers::new(watchers),
            acknowledged: watch::Sender::new(acknowledged),
        })
    }

    pub fn id(&self) -> LogId {
        self.id
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn catalog(&self) -> &Arc<CatalogLog> {
        &self.catalog
    }

    pub fn consumers(&self) -> &Consumers {
        &self.consumers
    }

    pub fn lock(&self) -> MutexGuard<'_, Locked> {
        self.locked.lock()
    }

    /// The lock, unless the log has stopped.
    pub fn lock_if_running(&self) -> Result<MutexGuard<'_, Locked>> {
        let locked = self.lock();
        locked.health().stop_reason().map_or(Ok(locked), Err)
    }

    pub fn check_running(&self) -> Result<()> {
        self.lock_if_running().map(drop)
    }

    /// The position after the last frame.
    pub fn end(&self) -> Position {
        self.lock().end()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.lock().snapshot().clone()
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.lock().snapshot().manifest().clone()
    }

    /// Makes a change that a job may be waiting for.
    pub fn update<T>(&self, change: impl FnOnce(&mut Locked) -> T) -> T {
        let outcome = change(&mut self.lock());
        self.changed.notify_waiters();
        outcome
    }

    /// Waits until `ready` gives something. It is asked after each [`update`](Self::update), not after each write.
    pub async fn wait_for<T>(&self, mut ready: impl FnMut(&mut Locked) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = ready(&mut self.lock()) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn wait_until(&self, is_ready: impl Fn(&Locked) -> bool) {
        self.wait_for(|locked| is_ready(locked).then_some(())).await;
    }

    /// Waits for the next update, or for this long.
    pub async fn wait_for_update(&self, longest: Duration) {
        let _ = timeout(longest, self.changed.notified()).await;
    }

    /// Waits until an append that [had to](Outcome::MustWait) may succeed.
    pub async fn wait_to_append(&self, needed: SegmentKind) -> Result<()> {
        if needed == SegmentKind::Emergency {
            self.lock().appender_mut().request_emergency_segment();
        }
        let ready = |locked: &mut Locked| match locked.health().write_refusal() {
            Some(refusal) => Some(Err(refusal)),
            None if locked.pause().holds_appends() => None,
            None => locked.appender().has_segment_for(needed).then_some(Ok(())),
        };
        let began = Instant::now();
        loop {
            if let Ok(outcome) = timeout(FULL_DISK_WAIT, self.wait_for(ready)).await {
                return outcome;
            }
            match self.lock().health().failure_of(Job::Preallocate) {
                Some(failure) if failure.kind() == ErrorKind::Full => return Err(failure.clone()),
                Some(failure) => return Err(Error::new(ErrorKind::Unavailable, failure)),
                None if began.elapsed() >= CALLER_TIMEOUT => {
                    return Err(err!(Unavailable, "the disk is too slow to give a new segment"));
                }
                None => {}
            }
        }
    }

    /// Notes that the log has come this far. High watermarks rise before producers are acknowledged.
    pub fn advance(&self, reached: Progress) {
        let mut locked = self.lock();
        let risen = locked.advance(reached);
        let progress = locked.watermarks().progress();
        drop(locked);
        self.consumers.wake_each(risen.iter().copied());
        self.acknowledged.send_modify(|acknowledged| {
            acknowledged.progress = acknowledged.progress.max(progress);
        });
    }

    /// How far writes have been acknowledged.
    pub fn progress(&self) -> Progress {
        self.acknowledged.borrow().progress
    }

    /// A producer's wait for what has been [requested](watermarks::Watermarks::request).
    pub fn ack(&self, required: Progress) -> Ack {
        if required == Progress::default() {
            return Ack::done();
        }
        let durable = self.wait_until_durable(required);
        Ack::after(async move {
            let late = |_| Err(err!(Unavailable, "the write has not become durable in {CALLER_TIMEOUT:?}"));
            timeout(CALLER_TIMEOUT, durable).await.unwrap_or_else(late)
        })
    }

    /// Requests `required`, and waits for as long as it takes.
    pub async fn make_durable(&self, required: Progress) -> Result<()> {
        self.lock().watermarks_mut().request(required);
        self.wait_until_durable(required).await
    }

    fn wait_until_durable(&self, required: Progress) -> impl Future<Output = Result<()>> + Send + use<> {
        let mut acknowledged = self.acknowledged.subscribe();
        async move {
            let is_decided = |now: &Acknowledged| now.failure.is_some() || now.progress.satisfies(required);
            let now = acknowledged.wait_for(is_decided).await.map_err(|_| closed())?;
            match &now.failure {
                // After a failed fsync nothing is acknowledged, however far the log seemed to have come.
                Some(failure) if failure.kind() == ErrorKind::SyncFailed => Err(failure.clone()),
                Some(failure) if !now.progress.satisfies(required) => Err(failure.clone()),
                _ => Ok(()),
            }
        }
    }

    /// Ends every wait for an acknowledgement, now and from now on.
    fn fail_acks(&self, reason: Error) {
        self.acknowledged.send_modify(|acknowledged| {
            acknowledged.failure.get_or_insert(reason);
        });
    }

    /// Stops taking writes and acknowledging them.
    ///
    /// After a failed fsync, the kernel marks the pages that it could not write as clean. A second fsync would
    /// succeed without writing them, and records that are not on the disk would be acknowledged. So nothing is
    /// acknowledged from here on.
    pub fn fail_fsync(&self, cause: Error) {
        if cause.kind() == ErrorKind::Closed {
            return;
        }
        let error =
            err!(SyncFailed, "{cause}; no write is taken until the disk is checked and tierlog restarted");
        self.problems.report(Job::Fsync.name(), &error);
        self.update(|locked| locked.health_mut().fail_fsync(error.clone()));
        self.fail_acks(error);
    }

    /// Fails every call from now on, and cancels every job.
    pub fn stop(&self, reason: Error) {
        let reason = self.update(|locked| locked.health_mut().stop(reason));
        self.fail_acks(reason);
        self.consumers.wake_all();
        self.host.stop();
    }

    /// Resolves, with the reason, once the log has stopped.
    pub async fn stopped(&self) -> Error {
        self.wait_for(|locked| locked.health().stop_reason()).await
    }

    /// Work that a stop cancels fails as closed. This gives the stop's own reason instead, such as fencing.
    pub fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Closed => self.lock().health().stop_reason().unwrap_or(error),
            _ => error,
        }
    }

    /// Stops, and lets go of the segments.
    pub async fn close(&self) {
        self.stop(closed());
        self.host.stopped().await;
        self.update(|locked| {
            locked.drop_all_segments();
            for job in locked.health().failing_jobs() {
                self.problems.clear(job.name());
            }
        });
    }
}
