//! Counting a partition's records. After transactions, compaction or an erasure, some offsets hold no record to read,
//! and only reading tells which. So a short run is read, and a long one's count is given as an upper bound.

use std::ops::Range;
use std::time::Duration;

use tierlog_core::batch::Batch;
use tierlog_core::{Bytes, Offset, PartitionId, RawBounds, StorageAdapter, Want};
use tokio::time::{Instant, timeout_at};

/// The longest run that is read.
const RUN_OFFSETS: u64 = 10_000;
/// The most that one request reads, and for how long.
const REQUEST_BYTES: usize = 8 << 20;
const REQUEST_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Count {
    pub records: u64,
    pub is_upper_bound: bool,
}

/// Counts for one request.
pub(super) struct Counter<'a> {
    storage: &'a dyn StorageAdapter,
    bytes_left: usize,
    deadline: Instant,
}

impl<'a> Counter<'a> {
    pub(super) fn new(storage: &'a dyn StorageAdapter) -> Self {
        Self { storage, bytes_left: REQUEST_BYTES, deadline: Instant::now() + REQUEST_TIME }
    }

    /// The committed records from an offset on.
    pub(super) async fn committed(&mut self, partition: PartitionId, raw: RawBounds, from: Offset) -> Count {
        let from = from.max(raw.bounds.first);
        let offsets = raw.stable - from;
        if !raw.has_gaps || offsets == 0 {
            return Count { records: offsets, is_upper_bound: false };
        }
        let read = match offsets <= RUN_OFFSETS {
            true => timeout_at(self.deadline, self.read(partition, from, raw.stable)).await.ok().flatten(),
            false => None,
        };
        Count { records: read.unwrap_or(offsets), is_upper_bound: read.is_none() }
    }

    /// The same with the offsets of open transactions, so that one which hangs shows as a lag that grows.
    pub(super) async fn unread(&mut self, partition: PartitionId, raw: RawBounds, from: Offset) -> Count {
        let committed = self.committed(partition, raw, from).await;
        let undecided = raw.bounds.end - from.max(raw.stable).max(raw.bounds.first);
        Count {
            records: committed.records + undecided,
            is_upper_bound: committed.is_upper_bound || undecided > 0,
        }
    }

    async fn read(&mut self, partition: PartitionId, mut next: Offset, end: Offset) -> Option<u64> {
        let mut records = 0;
        while next < end {
            if self.bytes_left == 0 || Instant::now() >= self.deadline {
                return None;
            }
            let want = Want { until: end, ..Want::new(partition, next, self.bytes_left) };
            let fetched = self.storage.fetch(&[want], self.bytes_left).await.pop()?.ok()?;
            self.bytes_left = self.bytes_left.saturating_sub(fetched.size());
            if fetched.batches.is_empty() {
                self.storage.wait_for_records(&[want]).await;
            }
            for slice in &fetched.batches {
                for batch in Batch::each(slice) {
                    let batch = batch.ok()?;
                    records += records_within(batch, slice, next..end)?;
                    next = next.max(batch.end_offset().min(end));
                }
            }
        }
        Some(records)
    }
}

/// Only a batch that has lost records, and is cut by `offsets`, has to be opened.
fn records_within(batch: Batch<'_>, owner: &Bytes, offsets: Range<Offset>) -> Option<u64> {
    let shared = batch.end_offset().min(offsets.end) - batch.base_offset().max(offsets.start);
    if batch.count() == batch.span() {
        return Some(shared);
    }
    if batch.is_gap() || shared == u64::from(batch.span()) {
        return Some(batch.count().into());
    }
    let records = batch.records(owner).ok()?;
    Some(records.iter().map_while(Result::ok).filter(|record| offsets.contains(&record.offset)).count() as u64)
}
