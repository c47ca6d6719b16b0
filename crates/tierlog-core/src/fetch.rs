//! The arguments and results of a fetch.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Offset, Result, ShardId, Slice, err};

/// One partition of a fetch, and where to read it from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    /// The partition.
    pub shard: ShardId,
    /// The first offset wanted.
    pub offset: Offset,
    /// The most bytes wanted from this partition.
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

/// The offsets that a reader can see in a partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The first offset that is not trimmed.
    pub first: Offset,
    /// The high watermark: the offset after the last record that has met its topic's durability.
    pub end: Offset,
    /// The partition's present leader epoch.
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

/// What was read from one partition.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// In order. Each slice is one or more whole batches, and the first batch may start before the offset.
    pub batches: Vec<Bytes>,
    /// The partition's bounds.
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
/// It is a type of its own because programs build a `Fetched` field by field, so a new field would break them.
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
