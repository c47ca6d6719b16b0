//! The values that mirroring is spoken of in. A *copy* is a partition whose batches come from a *source*, which is
//! another cluster's partition, and keep their offsets.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Offset, PartitionId, ProducerId, TopicId};

/// What a mirror sends for one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Import {
    /// The copy.
    pub partition: PartitionId,
    /// What to append, if anything.
    pub fetched: Option<SourceBatches>,
    /// How the mirror is doing.
    pub report: Report,
}

/// What one fetch from the source gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceBatches {
    /// Where the mirror takes the copy to end. It has checked that against the source, so if the copy ends anywhere
    /// else, nothing is appended. That makes a retry and a second mirror harmless.
    pub after: Tip,
    /// The source's topic, unless that is too old to have an id.
    pub topic: Option<TopicId>,
    /// The offset that was fetched. An empty copy starts there.
    pub from: Offset,
    /// The first offsets of open transactions whose markers the source may no longer have. Each is aborted at the next
    /// offset that holds no record, unless its producer has a batch before that.
    pub abandoned: Vec<Offset>,
    /// Whole batches, back to back.
    pub batches: Bytes,
}

/// The end of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    /// Its log end offset.
    pub offset: Offset,
    /// The source's leader epoch of the last batch, by which a truncation there is found.
    pub epoch: Option<Epoch>,
}

/// What only the mirror knows of a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The source's high watermark, if the mirror has seen it since its last report.
    pub source_end: Option<Offset>,
    /// Why it is not copying.
    pub problem: Option<String>,
    /// Whether it has given up.
    pub is_stopped: bool,
}

/// How far a partition has come as a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It has nothing, and can start at any offset.
    Empty,
    /// It has had writes of its own, and so can never be a copy.
    Own,
    /// It takes its source's batches, and no others.
    Mirrored,
    /// It was a copy, and takes no more from its source.
    Promoted,
}

/// A partition as a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionCopy {
    /// How far it has come.
    pub stage: Stage,
    /// Its first offset.
    pub first: Offset,
    /// Its end.
    pub tip: Tip,
    /// The source's topic.
    pub topic: Option<TopicId>,
    /// The source's transactions that it has had no marker for.
    pub open: Vec<SourceTransaction>,
    /// The last that each of the source's latest producers committed in it.
    pub committed: Vec<SourceTransaction>,
    /// How far it is behind.
    pub lag: Lag,
}

/// One of the source's transactions in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTransaction {
    /// Its producer, by the source's numbering.
    pub producer: ProducerId,
    /// The epoch of its batches.
    pub producer_epoch: i16,
    /// The offset of its first batch.
    pub first: Offset,
    /// The time of that batch while it is open, and then that of its marker.
    pub timestamp_ms: i64,
}

impl SourceTransaction {
    /// Whether this open transaction may be the one that another partition has `committed`, or older than that one.
    ///
    /// Nothing in a batch names its transaction. Since KIP-890 each has an epoch of its own, and before it only the
    /// times tell two of a producer's apart.
    pub fn may_have_ended_by(&self, committed: &Self) -> bool {
        self.producer == committed.producer
            && (self.producer_epoch, self.timestamp_ms) <= (committed.producer_epoch, committed.timestamp_ms)
    }
}

/// How far a copy is behind, by the reports that its present leader has had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lag {
    /// The last report, with the last end that any has given.
    pub report: Report,
    /// How old that is, if there has been one.
    pub reported_ms_ago: Option<u64>,
    /// The time since the copy was last known to have all that the source had.
    pub behind_ms: u64,
}
