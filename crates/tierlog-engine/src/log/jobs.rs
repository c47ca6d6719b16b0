//! Running a log's jobs: repeating them, backing off, and putting their failures in the status.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::{Error, ErrorKind, Result, err};
use tierlog_runtime::Backoff;

use super::Log;
use crate::reader::Retries;

impl Log {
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
        let log = self.clone();
        let subject = subject.clone();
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

    /// Repeats a request until it succeeds, or shows that the log has another leader. If a command gives up on it,
    /// the log stops.
    pub async fn persist<F: Future<Output = Result<()>>>(
        &self,
        job: &'static str,
        request: impl Fn() -> F,
    ) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            match self.note(job, request().await) {
                Err(error) if error.kind() != ErrorKind::Fenced => {
                    // The request may yet land, so nothing may follow it.
                    retries.pause(&self.options, &error).await.inspect_err(|why| self.stop(why.clone()))?;
                }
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
}
