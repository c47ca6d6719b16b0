//! The three ways in which a log becomes durable, and what each durability level asks of them.

use tierlog_core::{Durability, Position};

/// How far a log has come, or how far a write needs it to come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// The frames before this are fsynced on this broker's disk.
    pub fsynced: Position,
    /// The frames before this are on every follower in the ISR, or else in the bucket.
    pub replicated: Position,
    /// The frames before this are in the bucket.
    pub uploaded: Position,
}

impl Progress {
    pub fn fsynced(end: Position) -> Self {
        Self { fsynced: end, ..Self::default() }
    }

    pub fn replicated(end: Position) -> Self {
        Self { replicated: end, ..Self::default() }
    }

    pub fn uploaded(end: Position) -> Self {
        Self { uploaded: end, ..Self::default() }
    }

    /// What `level` asks of the frames before `end`.
    pub fn required_by(level: Durability, end: Position) -> Self {
        match level {
            Durability::Async => Self::default(),
            Durability::Sync => Self::fsynced(end),
            Durability::Replica => Self::replicated(end),
            // `bucket`, which is the most that any level can ask.
            _ => Self::uploaded(end),
        }
    }

    /// The further of the two, in each of the three ways.
    pub fn max(self, other: Self) -> Self {
        Self {
            fsynced: self.fsynced.max(other.fsynced),
            replicated: self.replicated.max(other.replicated),
            uploaded: self.uploaded.max(other.uploaded),
        }
    }

    pub fn satisfies(self, required: Self) -> bool {
        self.max(required) == self
    }
}
