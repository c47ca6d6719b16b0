//! The values that transactions are spoken of in.
//!
//! Format 2 stores these as they are, so none gains a field.

use serde::{Deserialize, Serialize};

use crate::{Offset, ProducerId};

/// Which records a read sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    /// Those before the last stable offset, but for aborted ones.
    Committed,
    /// All those before the high watermark.
    Uncommitted,
}

/// One life of a transactional producer. Its coordinator fences it by moving on to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerIdAndEpoch {
    /// Its id.
    pub id: ProducerId,
    /// Its epoch.
    pub epoch: i16,
}

/// Names one transaction. A producer's id and epoch would not, as the older protocol keeps them from one to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransactionKey {
    /// The producer that began it.
    pub producer: ProducerId,
    /// Counts the transactions of its transactional id.
    pub serial: u64,
}

impl TransactionKey {
    /// That of a transaction which a mirror copies. No coordinator of ours counts so far.
    pub fn mirrored(producer: ProducerId) -> Self {
        Self { producer, serial: u64::MAX }
    }

    /// Whether it is such a one.
    pub fn is_mirrored(self) -> bool {
        self == Self::mirrored(self.producer)
    }
}

/// How a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    /// None of it is seen.
    Abort,
    /// All of it is.
    Commit,
}

/// Which of Kafka's two protocols a request follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionProtocol {
    /// The producer adds a partition before it writes there, and keeps its epoch.
    Explicit,
    /// KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    Implicit,
}

impl TransactionProtocol {
    /// By a request's version.
    pub fn implicit_if(is_new_enough: bool) -> Self {
        if is_new_enough { Self::Implicit } else { Self::Explicit }
    }
}

/// Where a transactional id stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionState {
    /// Its producer has begun nothing yet.
    Empty,
    /// A transaction is open.
    Ongoing,
    /// It is decided, and its markers are being written.
    Prepare(Decision),
    /// They all are.
    Complete(Decision),
}

impl TransactionState {
    /// Every state.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(Decision::Commit),
        Self::Prepare(Decision::Abort),
        Self::Complete(Decision::Commit),
        Self::Complete(Decision::Abort),
    ];

    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare(Decision::Commit) => "PrepareCommit",
            Self::Prepare(Decision::Abort) => "PrepareAbort",
            Self::Complete(Decision::Commit) => "CompleteCommit",
            Self::Complete(Decision::Abort) => "CompleteAbort",
        }
    }

    /// Whether a transaction may be holding up consumers.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Ongoing | Self::Prepare(_))
    }
}

/// An aborted transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Aborted {
    /// None of its records is before this.
    pub first: Offset,
    /// Its marker's offset.
    pub last: Offset,
    /// Its producer.
    pub producer: ProducerId,
}

impl Aborted {
    /// Puts them in order of producer and offset.
    pub fn sort_by_producer(all: &mut [Self]) {
        all.sort_unstable_by_key(|aborted| (aborted.producer, aborted.first, aborted.last));
    }

    /// Whether it has any offset from `start` up to, and not with, `end`.
    pub fn overlaps(&self, start: Offset, end: Offset) -> bool {
        self.first < end && start <= self.last
    }
}

/// A transaction that a partition has had no marker for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    /// Which it is.
    pub key: TransactionKey,
    /// The epoch of its batches.
    pub producer_epoch: i16,
    /// None of its records is before this.
    pub first: Offset,
    /// When it came to this partition, by the broker's clock. For a mirrored one, the time of its first batch.
    pub began_ms: i64,
    /// Whether the partition's abort index has it already, so that its marker can only be an abort.
    pub is_aborted: bool,
}
