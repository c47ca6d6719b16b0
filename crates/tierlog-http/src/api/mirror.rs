//! Mirrored topics, and the route that a mirror appends through.
//!
//! ```text
//! append, request:  length u32 (big-endian), that many bytes of JSON (a list of parts), each part's batches in turn
//! ```

use serde::{Deserialize, Serialize};
#[cfg(feature = "server")]
use tierlog_core::mirror::PartitionCopy;
use tierlog_core::mirror::{Report, SourceTransaction, Stage, Tip};
use tierlog_core::{Epoch, Offset, ProducerId, TopicId};
use utoipa::ToSchema;

/// The largest body of a mirror's append: the largest batch, and room for the list of parts.
#[cfg(feature = "server")]
pub(crate) const IMPORT_BYTES: usize = tierlog_core::limits::BATCH_BYTES + (16 << 20);
/// A mirror that has not reported for this long is taken not to be running.
#[cfg(feature = "server")]
const SILENCE_MS: u64 = 10_000;

/// A topic as a mirror's target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct MirroredTopic {
    /// Its name.
    pub topic: String,
    /// Its id here.
    #[schema(value_type = String)]
    pub id: TopicId,
    /// Whether it has `mirror=true`, and so refuses other writers.
    pub mirrored: bool,
    /// Its partitions, in order.
    pub partitions: Vec<MirroredPartition>,
}

/// What a mirror is doing with a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MirrorState {
    /// No mirror has reported lately, or it has a problem that may pass.
    Waiting,
    /// A mirror is at work.
    Copying,
    /// The mirror has given it up.
    Stopped,
    /// It takes nothing more from its source.
    Promoted,
    /// No broker serves it, so its figures are unknown.
    #[default]
    Unavailable,
}

impl MirrorState {
    #[cfg(feature = "server")]
    pub(crate) const ALL: [Self; 5] =
        [Self::Waiting, Self::Copying, Self::Stopped, Self::Promoted, Self::Unavailable];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Copying => "copying",
            Self::Stopped => "stopped",
            Self::Promoted => "promoted",
            Self::Unavailable => "unavailable",
        }
    }
}

/// One partition of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct MirroredPartition {
    /// Its number.
    pub partition: u32,
    /// What a mirror is doing with it.
    pub state: MirrorState,
    /// What it holds: `empty`, `own` records, or its source's, as `mirrored` or `promoted`.
    #[doc(hidden)]
    #[schema(value_type = Option<String>)]
    pub stage: Option<Stage>,
    /// Its first offset.
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The offset after the last that has been copied.
    #[schema(value_type = u64)]
    pub end: Offset,
    /// The source's high watermark, as it was last reported.
    #[schema(value_type = Option<u64>)]
    pub source_end: Option<Offset>,
    /// The offsets between those two.
    pub lag_records: Option<u64>,
    /// The time since it was last known to have all that its source had. That grows while no mirror runs.
    pub lag_seconds: u64,
    /// The age of the last report, if its leader has had one.
    pub reported_ms_ago: Option<u64>,
    /// Why it is not being copied.
    pub problem: Option<String>,
    /// The id of the source's topic.
    #[schema(value_type = Option<String>)]
    pub source_id: Option<TopicId>,
    /// The source's leader epoch of the last batch.
    #[schema(value_type = Option<u32>)]
    pub source_epoch: Option<Epoch>,
    /// The source's transactions that it has had no marker for.
    pub open_transactions: Vec<MirroredTransaction>,
    /// The last transaction that each of the source's latest producers committed in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_commits: Vec<MirroredTransaction>,
}

/// One of the source's transactions in a partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct MirroredTransaction {
    /// The source's id of its producer, in decimal.
    pub producer_id: String,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// The offset of its first batch.
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The time of that batch, or of its marker once it has one.
    pub timestamp_ms: i64,
}

impl From<&SourceTransaction> for MirroredTransaction {
    fn from(
        &SourceTransaction { producer, producer_epoch, first, timestamp_ms }: &SourceTransaction,
    ) -> Self {
        Self { producer_id: producer.to_string(), producer_epoch, first, timestamp_ms }
    }
}

impl From<&MirroredTransaction> for SourceTransaction {
    fn from(shown: &MirroredTransaction) -> Self {
        Self {
            producer: ProducerId(shown.producer_id.parse().unwrap_or(-1)),
            producer_epoch: shown.producer_epoch,
            first: shown.first,
            timestamp_ms: shown.timestamp_ms,
        }
    }
}

impl MirroredPartition {
    #[cfg(feature = "server")]
    pub(crate) fn new(partition: u32, copy: tierlog_core::Result<PartitionCopy>) -> Self {
        let PartitionCopy { stage, first, tip, topic, open, committed, lag } = match copy {
            Ok(copy) => copy,
            Err(error) => return Self { partition, problem: Some(error.to_string()), ..Self::default() },
        };
        let Report { source_end, problem, is_stopped } = lag.report;
        let is_heard = lag.reported_ms_ago.is_some_and(|age_ms| age_ms < SILENCE_MS);
        let state = match stage {
            Stage::Promoted => MirrorState::Promoted,
            _ if is_stopped => MirrorState::Stopped,
            _ if is_heard && problem.is_none() => MirrorState::Copying,
            _ => MirrorState::Waiting,
        };
        Self {
            partition,
            state,
            stage: Some(stage),
            first,
            end: tip.offset,
            source_end,
            lag_records: source_end.map(|source_end| source_end - tip.offset),
            lag_seconds: lag.behind_ms / 1000,
            reported_ms_ago: lag.reported_ms_ago,
            problem,
            source_id: topic,
            source_epoch: tip.epoch,
            open_transactions: open.iter().map(Into::into).collect(),
            last_commits: committed.iter().map(Into::into).collect(),
        }
    }

    /// Where an import goes on from.
    #[doc(hidden)]
    pub fn tip(&self) -> Tip {
        Tip { offset: self.end, epoch: self.source_epoch }
    }
}

/// One partition's part of an append.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ImportPart {
    pub topic: String,
    pub partition: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetched: Option<FetchedPart>,
    #[serde(default)]
    pub report: Report,
}

/// See [`SourceBatches`](tierlog_core::mirror::SourceBatches).
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FetchedPart {
    pub after: Tip,
    pub source_id: Option<TopicId>,
    pub from: Offset,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<Offset>,
    /// How much of the body its batches take.
    pub bytes: usize,
}
