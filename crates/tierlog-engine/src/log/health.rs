//! Whether a log takes writes and serves reads, and which of its jobs are failing.

use std::collections::BTreeMap;

use tierlog_core::{Error, ErrorKind, Result, closed};

use crate::job::Job;

#[derive(Default)]
pub(crate) struct Health {
    phase: Phase,
    /// Why each job's last attempt failed.
    failures: BTreeMap<Job, Error>,
    damage_found: u64,
}

/// A log never returns to `Open`, and never leaves `Stopped`.
#[derive(Default)]
enum Phase {
    #[default]
    Open,
    /// It takes no writes, and its jobs finish with those that it has taken.
    Closing,
    /// It takes no writes, and still serves reads.
    FsyncFailed(Error),
    /// Every call fails: it has been fenced or closed.
    Stopped(Error),
}

impl Health {
    /// Why writes are refused, if they are.
    pub fn write_refusal(&self) -> Option<Error> {
        match &self.phase {
            Phase::Open => None,
            Phase::Closing => Some(closed()),
            Phase::FsyncFailed(reason) | Phase::Stopped(reason) => Some(reason.clone()),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.write_refusal().map_or(Ok(()), Err)
    }

    pub fn stop_reason(&self) -> Option<Error> {
        match &self.phase {
            Phase::Stopped(reason) => Some(reason.clone()),
            _ => None,
        }
    }

    /// Whether writes are refused because the log is being closed, or has been.
    pub fn is_closing(&self) -> bool {
        self.write_refusal().is_some_and(|reason| reason.kind() == ErrorKind::Closed)
    }

    /// Whether they are refused for any other reason.
    pub fn has_failed(&self) -> bool {
        self.write_refusal().is_some_and(|reason| reason.kind() != ErrorKind::Closed)
    }

    pub fn has_fsync_failed(&self) -> bool {
        matches!(self.phase, Phase::FsyncFailed(_))
    }

    /// Whether the last try to preallocate a segment failed for want of space.
    pub fn is_out_of_space(&self) -> bool {
        self.failure_of(Job::Preallocate).is_some_and(|error| error.kind() == ErrorKind::Full)
    }

    pub fn failure_of(&self, job: Job) -> Option<&Error> {
        self.failures.get(&job)
    }

    pub fn first_failure_of(&self, jobs: &[Job]) -> Option<&Error> {
        jobs.iter().find_map(|job| self.failure_of(*job))
    }

    pub fn damage_found(&self) -> u64 {
        self.damage_found
    }

    pub(super) fn failing_jobs(&self) -> impl Iterator<Item = Job> {
        self.failures.keys().copied()
    }

    pub(super) fn begin_closing(&mut self) {
        if let Phase::Open = self.phase {
            self.phase = Phase::Closing;
        }
    }

    pub(super) fn fail_fsync(&mut self, reason: Error) {
        if let Phase::Open = self.phase {
            self.phase = Phase::FsyncFailed(reason);
        }
    }

    /// Gives the reason that stands, which is the first.
    pub(super) fn stop(&mut self, reason: Error) -> Error {
        let reason = self.stop_reason().unwrap_or(reason);
        self.phase = Phase::Stopped(reason.clone());
        reason
    }

    /// Says whether the job was failing.
    pub(super) fn note_success(&mut self, job: Job) -> bool {
        self.failures.remove(&job).is_some()
    }

    pub(super) fn note_failure(&mut self, job: Job, error: &Error) {
        let previous = self.failures.insert(job, error.clone());
        if error.kind() == ErrorKind::Damaged && previous.as_ref() != Some(error) {
            self.count_damage();
        }
    }

    pub(super) fn count_damage(&mut self) {
        self.damage_found += 1;
    }
}
