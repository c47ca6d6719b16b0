//! Running a log's jobs: repeating them, backing off, and putting their failures in its health.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tierlog_core::{Error, ErrorKind, Result, err};
use tierlog_runtime::Backoff;

use super::Log;
use crate::job::{Job, Worker};
use crate::options::Options;
use crate::retry::Retries;

/// No job retries a read, so damage that a read has met stays in the status for this long.
const READ_DAMAGE_SHOWN_FOR: Duration = Duration::from_mins(10);

impl Log {
    /// Starts a job. If it panics the log stops, rather than take writes that nothing would fsync or upload.
    pub fn spawn(self: &Arc<Self>, job: Job, work: BoxFuture<'static, ()>) {
        let log = self.clone();
        self.host.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                let job = job.name();
                log.stop(err!(Closed, "{job} has crashed, which is a bug in tierlog; restart it"));
            }
        });
    }

    /// Repeats a worker's step for as long as the log runs. After a failure it says what is wrong, and backs off.
    pub fn repeat(self: &Arc<Self>, job: Job, worker: impl Worker) {
        self.spawn(job, self.clone().run_worker(job, Box::new(worker)).boxed());
    }

    async fn run_worker(self: Arc<Self>, job: Job, mut worker: Box<dyn Worker>) {
        let mut backoff = Backoff::default();
        loop {
            match self.report(job, worker.step().await) {
                Ok(()) => backoff = Backoff::default(),
                Err(_) => backoff.pause().await,
            }
        }
    }

    /// Repeats a request until it succeeds, or shows that this leader is fenced.
    ///
    /// A request that failed may still land later. If anything were written after it, the two could land in the
    /// wrong order. So when a command gives up on one, the log stops.
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        job: Job,
        options: &Options,
        request: impl Fn() -> F,
    ) -> Result<T> {
        let mut retries = Retries::default();
        loop {
            match self.report(job, request().await) {
                Err(error) if error.kind() != ErrorKind::Fenced => {
                    if let Err(gave_up) = retries.pause(options, &error).await {
                        self.stop(gave_up.clone());
                        return Err(gave_up);
                    }
                }
                ended => return ended,
            }
        }
    }

    /// Puts the outcome of a job's attempt in the status, and stops the log if it has been fenced.
    pub fn report<T>(&self, job: Job, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.report_success(job),
            Err(error) => self.report_failure(job, error),
        }
        outcome
    }

    pub fn report_success(&self, job: Job) {
        if self.lock().health_mut().note_success(job) {
            self.problems.clear(job.name());
        }
    }

    pub fn report_failure(&self, job: Job, error: &Error) {
        match error.kind() {
            ErrorKind::Closed => {}
            ErrorKind::Fenced => self.stop(error.clone()),
            _ => {
                self.problems.report(job.name(), error);
                self.update(|locked| locked.health_mut().note_failure(job, error));
            }
        }
    }

    /// Puts damage that a read has met in the status, and gives it back.
    pub fn report_read_damage(self: &Arc<Self>, error: Error) -> Error {
        if self.lock().health().failure_of(Job::Read).is_none() {
            let log = self.clone();
            self.host.spawn(async move {
                tokio::time::sleep(READ_DAMAGE_SHOWN_FOR).await;
                log.report_success(Job::Read);
            });
        }
        self.report_failure(Job::Read, &error);
        error
    }

    /// Counts damage that needs no attention, as the bucket has a sound copy.
    pub fn count_repaired_damage(&self) {
        self.lock().health_mut().count_damage();
    }

    /// Starts the job that wakes the consumers of partitions that have gone, and forgets those that are purged.
    pub fn watch_catalog(self: &Arc<Self>) {
        let log = self.clone();
        let watch = async move {
            // From 0, since a checkpoint may have partitions that died after it was saved.
            let mut forgotten = 0;
            loop {
                let version = log.catalog.version();
                let dead_partitions = log.catalog.read().dead_partitions();
                log.update(|locked| {
                    if dead_partitions > forgotten {
                        locked.forget_dead_partitions();
                    }
                });
                forgotten = dead_partitions;
                log.consumers.wake_all();
                log.catalog.wait_past(version).await;
            }
        };
        self.spawn(Job::WatchCatalog, watch.boxed());
    }
}
