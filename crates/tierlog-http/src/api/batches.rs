//! The routes that carry Kafka record batches as they are. Numbers in binary bodies are big-endian.
//!
//! ```text
//! append, request:  ( partition u32, one batch )...
//! fetch, answer:    length u32, that many bytes of JSON (an outcome for each want), each want's batches in turn
//! ```

use serde::{Deserialize, Serialize};
use tierlog_core::Offset;
use utoipa::ToSchema;

use crate::ClientError;

/// The largest body of an append: the largest batch, and room to spare.
pub const APPEND_BYTES: usize = tierlog_core::limits::BATCH_BYTES + (1 << 20);
/// The most that a fetch gives, unless its first batch alone is larger.
pub const FETCH_BYTES: usize = 16 << 20;
/// The most batches in an append, and the most wants in a fetch.
pub(crate) const REQUEST_PARTS: usize = tierlog_core::limits::TOPIC_PARTITIONS;

/// A partition and an offset to fetch from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionWant {
    /// The partition.
    pub partition: u32,
    /// The first offset wanted.
    #[schema(value_type = u64)]
    pub offset: Offset,
    /// The most bytes wanted from this partition.
    #[serde(default = "all_bytes")]
    pub max_bytes: usize,
    /// Where the reader means to stop, so that nothing beyond is read ahead.
    #[serde(default = "no_end")]
    #[schema(value_type = u64)]
    pub until: Offset,
}

fn all_bytes() -> usize {
    FETCH_BYTES
}

fn no_end() -> Offset {
    Offset::MAX
}

/// What to fetch.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fetch {
    pub partitions: Vec<PartitionWant>,
    /// The most bytes in all.
    #[serde(default = "all_bytes")]
    pub max_bytes: usize,
    /// How long to wait if there is nothing to read, up to 30 s.
    #[serde(default)]
    pub wait_ms: u64,
    /// Whether to read up to the high watermark, and aborted records too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncommitted: bool,
}

/// The result for one of a request's batches or partitions.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum Outcome<T> {
    Failed { error: ClientError },
    Done(T),
}

impl<T> Outcome<T> {
    pub(crate) fn into_result(self) -> tierlog_core::Result<T> {
        match self {
            Self::Failed { error } => Err(error.into()),
            Self::Done(done) => Ok(done),
        }
    }
}

impl<T> From<tierlog_core::Result<T>> for Outcome<T> {
    fn from(result: tierlog_core::Result<T>) -> Self {
        result.map_or_else(|error| Self::Failed { error: error.into() }, Self::Done)
    }
}

/// Where a batch went. A duplicate gets the place of its original.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct BatchPlace {
    /// The offset of its first record.
    pub offset: u64,
    /// The partition's first offset.
    pub first: u64,
    /// The time that its records were given, in a topic that uses the broker's clock.
    pub append_time_ms: Option<i64>,
}

/// The bounds of one fetched partition, and how many bytes of the answer are its batches.
#[derive(Serialize, Deserialize)]
pub(crate) struct FetchedPartition {
    pub bytes: usize,
    pub first: u64,
    pub end: u64,
    pub epoch: u32,
}

/// An id that no producer has had.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct NewProducer {
    /// In decimal. It is a string because it may not fit a double.
    pub id: String,
}

/// An idempotent producer as a partition remembers it.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Producer {
    /// In decimal.
    pub id: String,
    pub epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// When it last wrote, by the broker's clock.
    pub last_write_ms: i64,
}
