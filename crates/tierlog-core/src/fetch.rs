//! The arguments and results of a fetch.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::batch::Batch;
use crate::{Aborted, Epoch, Isolation, Offset, Result, ShardId, Slice, err};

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
    /// The offset after the last record that has met its topic's durability, or where the oldest open transaction
    /// starts if that is earlier.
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

/// A partition's bounds at both isolations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawBounds {
    /// Up to the high watermark.
    pub bounds: Bounds,
    /// The last stable offset: every transaction before it has ended.
    pub stable: Offset,
    /// Whether it has had transactions, compaction or an erasure, so that it may hold fewer records than offsets.
    pub has_gaps: bool,
}

impl RawBounds {
    /// What a reader sees.
    pub fn at(self, isolation: Isolation) -> Bounds {
        match isolation {
            Isolation::Committed => Bounds { end: self.stable, ..self.bounds },
            Isolation::Uncommitted => self.bounds,
        }
    }
}

impl From<Bounds> for RawBounds {
    fn from(bounds: Bounds) -> Self {
        Self { bounds, stable: bounds.end, has_gaps: false }
    }
}

/// What was read from one partition.
#[derive(Clone, Debug, Default)]
pub struct Fetched {
    /// In order. Each slice is one or more whole batches, and the first batch may start before the offset. A batch with
    /// no records stands for offsets that hold nothing to read: a marker, or aborted or removed records.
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

/// What was read from one partition, as it is stored. Its batches know which files they lie in.
///
/// It is a type of its own because programs build a [`Fetched`] field by field, so a new field would break them.
#[derive(Clone, Debug, Default)]
pub struct FetchedSlices {
    /// As in [`Fetched::batches`], with markers and aborted batches.
    pub batches: Vec<Slice>,
    /// The partition's bounds.
    pub raw: RawBounds,
    /// For a read of committed records: the aborted transactions that overlap the batches, in order.
    pub aborted: Vec<Aborted>,
    /// How many bytes of batches were read for it from the bucket's archives, cached or not.
    pub archived_bytes: u64,
}

impl FetchedSlices {
    /// With no batches.
    pub fn nothing(raw: RawBounds) -> Self {
        Self { raw, ..Self::default() }
    }

    /// The bytes in its batches.
    pub fn size(&self) -> usize {
        self.batches.iter().map(|slice| slice.len()).sum()
    }

    /// The offset after its last batch.
    pub fn end_offset(&self) -> Option<Offset> {
        Some(Batch::each(self.batches.last()?).last()?.ok()?.end_offset())
    }

    /// The offset to read on from, if its batches are only gaps.
    pub fn end_of_gaps(&self) -> Option<Offset> {
        let mut batches = self.batches.iter().flat_map(|slice| Batch::each(slice));
        if batches.all(|batch| batch.is_ok_and(Batch::is_gap)) { self.end_offset() } else { None }
    }

    /// Turns the results of [`fetch_raw`](crate::Transactions::fetch_raw) into those of
    /// [`fetch`](crate::StorageAdapter::fetch).
    pub fn into_records(results: Vec<Result<Self>>, isolation: Isolation) -> Vec<Result<Fetched>> {
        results.into_iter().map(|result| result.map(|fetched| fetched.with_gaps(isolation))).collect()
    }

    fn with_gaps(mut self, isolation: Isolation) -> Fetched {
        Aborted::sort_by_producer(&mut self.aborted);
        let mut batches = Vec::with_capacity(self.batches.len());
        for slice in self.batches.into_iter().map(Slice::into_bytes) {
            let mut shown = 0..0;
            for batch in Batch::each(&slice).map_while(Result::ok) {
                let end = shown.end + batch.bytes().len();
                if batch.is_control() || batch.is_aborted(&self.aborted) {
                    batches.extend([slice.slice(shown), batch.as_gap()]);
                    shown = end..end;
                }
                shown.end = end;
            }
            batches.push(slice.slice(shown.start..));
        }
        batches.retain(|slice| !slice.is_empty());
        Fetched { batches, bounds: self.raw.at(isolation) }
    }
}

impl From<Fetched> for FetchedSlices {
    fn from(Fetched { batches, bounds }: Fetched) -> Self {
        Self { batches: batches.into_iter().map(Slice::from).collect(), ..Self::nothing(bounds.into()) }
    }
}
