//! What each durability level promises, and how much of a partition must therefore survive each kind of crash.

use tierlog_core::{Durability, Offset};

/// How a broker ended, from the least harm to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    Killed,
    PowerLost,
    DiskLost,
}

impl Crash {
    pub const ALL: [Self; 3] = [Self::Killed, Self::PowerLost, Self::DiskLost];

    /// The crashes that a write survives once it has met this level.
    pub(super) fn survived_at(level: Durability) -> &'static [Self] {
        match level {
            Durability::Async => &[Self::Killed],
            Durability::Sync => &[Self::Killed, Self::PowerLost],
            _ => &Self::ALL,
        }
    }
}

/// How far a partition has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The first offset that is not trimmed.
    pub first: Offset,
    /// The offset after the last record.
    pub end: Offset,
    /// The number of its group's last commit. Commits are numbered upwards from 1, and 0 means none.
    pub commit: u64,
}

impl Progress {
    pub fn of_trim(first: Offset) -> Self {
        Self { first, ..Self::default() }
    }

    pub fn of_records(end: Offset) -> Self {
        Self { end, ..Self::default() }
    }

    pub fn of_commit(commit: u64) -> Self {
        Self { commit, ..Self::default() }
    }

    fn max_by_field(self, other: Self) -> Self {
        Self {
            first: self.first.max(other.first),
            end: self.end.max(other.end),
            commit: self.commit.max(other.commit),
        }
    }

    fn min_by_field(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            end: self.end.min(other.end),
            commit: self.commit.min(other.commit),
        }
    }
}

/// The progress that must survive each kind of crash.
#[derive(Default)]
pub(super) struct Promises {
    by_crash: [Progress; Crash::ALL.len()],
}

impl Promises {
    pub fn must_survive(&self, crash: Crash) -> Progress {
        self.by_crash[crash as usize]
    }

    /// Notes that `progress` has met `level`.
    pub fn add(&mut self, progress: Progress, level: Durability) {
        for &crash in Crash::survived_at(level) {
            self.by_crash[crash as usize] = self.must_survive(crash).max_by_field(progress);
        }
    }

    /// Starts again from what a broker has recovered. That is fsynced, but it may not be in the bucket yet.
    pub fn restart_from(&mut self, recovered: Progress) {
        let in_bucket = self.must_survive(Crash::DiskLost).min_by_field(recovered);
        self.by_crash = [in_bucket; Crash::ALL.len()];
        self.add(recovered, Durability::Sync);
    }
}
