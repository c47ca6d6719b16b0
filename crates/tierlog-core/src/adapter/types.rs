//! The arguments and results of the calls that deal in ids and batches.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::batch::CheckedBatch;
use crate::parts::EpochHistory;
use crate::{Epoch, Offset, ProducerId, Result, ShardId, Slice, err};

/// A batch, and the shard to put it in.
#[derive(Clone, Debug)]
pub struct Append {
    /// The shard.
    pub shard: ShardId,
    /// The batch.
    pub batch: CheckedBatch,
}

/// Where a batch went. A duplicate from an idempotent producer gets the place of its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The shard's first offset.
    pub first_offset: Offset,
    /// The time that its records were given, in a topic that uses the broker's clock.
    pub append_time_ms: Option<i64>,
}

/// The outcome of an append. No place may be reported to a client until `durable` has succeeded.
#[derive(Debug)]
pub struct Appended {
    /// For each batch in turn, its place or its refusal.
    pub places: Vec<Result<Placed>>,
    /// Resolves once every placed batch has met its topic's durability.
    pub durable: Ack,
}

/// The wait for a write to become durable. The write goes on whether or not this is polled.
#[must_use = "a write is not durable until this has succeeded"]
pub struct Ack(Option<BoxFuture<'static, Result<()>>>);

impl Ack {
    /// For a write that is durable already.
    pub fn done() -> Self {
        Self(None)
    }

    /// For a write that is durable when `wait` succeeds.
    pub fn after(wait: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self(Some(Box::pin(wait)))
    }

    /// Whether there was nothing to wait for.
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }
}

impl Future for Ack {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.as_mut().map_or(Poll::Ready(Ok(())), |wait| wait.as_mut().poll(context))
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("done", &self.is_done()).finish()
    }
}

/// A place to read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    /// The shard.
    pub shard: ShardId,
    /// The first offset wanted.
    pub offset: Offset,
    /// The most bytes wanted from this shard.
    pub max_bytes: usize,
    /// Where the reader means to stop, so that nothing beyond is read ahead. [`Offset::MAX`] if it doesn't.
    pub until: Offset,
}

impl Want {
    /// From `offset` onwards.
    pub fn new(shard: ShardId, offset: Offset, max_bytes: usize) -> Self {
        Self { shard, offset, max_bytes, until: Offset::MAX }
    }
}

/// The offsets that a reader can see in a shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The first offset that is not trimmed.
    pub first: Offset,
    /// The high watermark: the offset after the last record that has met its topic's durability.
    pub end: Offset,
    /// The shard's present leader epoch.
    pub epoch: Epoch,
}

impl Bounds {
    /// Checks that a read may start at `offset`. It may start at the end.
    pub fn check(&self, offset: Offset) -> Result<()> {
        if (self.first..=self.end).contains(&offset) {
            return Ok(());
        }
        Err(err!(OffsetOutOfRange, "offset {offset} is outside the range {} to {}", self.first, self.end))
    }
}

/// What was read from one shard.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// In order. Each slice is one or more whole batches, and the first batch may start before the offset.
    pub batches: Vec<Bytes>,
    /// The shard's bounds.
    pub bounds: Bounds,
}

impl Fetched {
    /// The bytes in its batches.
    pub fn size(&self) -> usize {
        self.batches.iter().map(Bytes::len).sum()
    }
}

/// A [`Fetched`] whose batches know which files they lie in.
///
/// It is a type of its own because programs build a `Fetched` field by field, so that can have no new one.
#[derive(Clone, Debug, Default)]
pub struct FetchedSlices {
    /// As in [`Fetched::batches`].
    pub batches: Vec<Slice>,
    /// The partition's bounds.
    pub bounds: Bounds,
}

impl FetchedSlices {
    /// The bytes in its batches.
    pub fn size(&self) -> usize {
        self.batches.iter().map(|slice| slice.len()).sum()
    }

    /// Turns the results of [`fetch_slices`](crate::StorageAdapter::fetch_slices) into those of
    /// [`fetch`](crate::StorageAdapter::fetch).
    pub fn without_files(results: Vec<Result<Self>>) -> Vec<Result<Fetched>> {
        results.into_iter().map(|result| result.map(Self::into_fetched)).collect()
    }

    fn into_fetched(self) -> Fetched {
        Fetched { batches: self.batches.into_iter().map(Slice::into_bytes).collect(), bounds: self.bounds }
    }
}

impl From<Fetched> for FetchedSlices {
    fn from(fetched: Fetched) -> Self {
        Self { batches: fetched.batches.into_iter().map(Slice::from).collect(), bounds: fetched.bounds }
    }
}

/// Everything about a shard that is too dear to put in [`Bounds`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardDetails {
    /// Its bounds.
    pub bounds: Bounds,
    /// Where each of its leader epochs began.
    pub epochs: EpochHistory,
    /// The bytes of batches that it holds. Trimmed ones may count until their space is returned.
    pub bytes: u64,
    /// Those of them that are in archives, without the blocks that are wholly trimmed.
    pub archived_bytes: u64,
    /// What those take in the bucket, after the archives' compression.
    pub stored_bytes: u64,
    /// The idempotent producers that it remembers.
    pub producers: Vec<ProducerDetails>,
}

/// An idempotent producer as one shard remembers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerDetails {
    /// Its id.
    pub id: ProducerId,
    /// Its epoch.
    pub epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// When it last wrote, by the broker's clock.
    pub last_write_ms: i64,
}

/// A group's place in a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset that the group will read.
    pub offset: Offset,
    /// The leader epoch of the last record that it read, if it knows. The shard's epoch at the time of that read
    /// will do too: it reads back as the record's.
    pub epoch: Option<Epoch>,
    /// The group's own note.
    pub metadata: String,
}

impl Commit {
    /// A commit of just an offset.
    pub fn at(offset: Offset) -> Self {
        Self { offset, epoch: None, metadata: String::new() }
    }

    /// Its epoch, unless that is 0. Epochs start at 1, and some clients send 0 for none.
    #[doc(hidden)]
    pub fn known_epoch(&self) -> Option<Epoch> {
        self.epoch.filter(|epoch| *epoch > Epoch(0))
    }
}

/// Offsets of one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The shard.
    pub shard: ShardId,
    /// The offsets.
    pub offsets: Range<Offset>,
}

/// Where records with some term may be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidates {
    /// In order of shard and offset, not overlapping. Up to `resume`, no match lies outside them.
    pub spans: Vec<Span>,
    /// Where to ask again, if these are not all. It is past the place that was asked for.
    pub resume: Option<(ShardId, Offset)>,
}
