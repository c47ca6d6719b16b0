//! Finding one record by its time.

use serde::{Deserialize, Serialize};

use super::StorageAdapter;
use super::search::fetch_one;
use crate::batch::{Batch, TimeRange};
use crate::{Epoch, ErrorKind, Offset, PartitionId, Result, Want};

/// A record's offset and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// Its offset.
    pub offset: Offset,
    /// Its time.
    pub timestamp_ms: i64,
    /// The leader epoch in which it was written.
    pub epoch: Epoch,
}

pub(super) async fn first_at_time<S: StorageAdapter + ?Sized>(
    store: &S,
    partition: PartitionId,
    timestamp_ms: i64,
) -> Result<Option<Moment>> {
    let mut at = Offset(0);
    loop {
        let bounds = store.bounds(partition).await?;
        let run = store.find_time(partition, at.max(bounds.first), TimeRange::since(timestamp_ms)).await?;
        let Some(run) = run.filter(|run| run.start < bounds.end) else { return Ok(None) };
        let want = Want { shard: partition, offset: run.start, max_bytes: 1 << 20, until: run.start + 1 };
        let fetched = match fetch_one(store, want).await {
            Err(trimmed) if trimmed.kind() == ErrorKind::OffsetOutOfRange => continue,
            fetched => fetched?,
        };
        at = run.end;
        for slice in &fetched.batches {
            for batch in Batch::each(slice) {
                let batch = batch?;
                for record in batch.records(slice)?.iter() {
                    let record = record?;
                    if record.offset >= run.start && record.timestamp_ms >= timestamp_ms {
                        let offset = record.offset;
                        let timestamp_ms = record.timestamp_ms;
                        return Ok(Some(Moment { offset, timestamp_ms, epoch: batch.leader_epoch() }));
                    }
                }
                at = batch.end_offset();
            }
        }
    }
}

/// Bisects twice. The index alone gives an upper bound, which is the answer unless that record is trimmed or
/// not yet visible, or there is no index. Only then are records read at every step.
pub(super) async fn latest_in_time<S: StorageAdapter + ?Sized>(
    store: &S,
    partition: PartitionId,
) -> Result<Option<Moment>> {
    let first = store.bounds(partition).await?.first;
    let mut low = i64::MIN;
    let mut high = i64::MAX;
    while low < high {
        let middle = upper_middle(low, high);
        match store.find_time(partition, first, TimeRange::since(middle)).await? {
            Some(_) => low = middle,
            None => high = middle - 1,
        }
    }
    if let Some(latest) = first_at_time(store, partition, high).await? {
        return Ok(Some(latest));
    }
    let Some(mut latest) = first_at_time(store, partition, i64::MIN).await? else { return Ok(None) };
    while latest.timestamp_ms < high {
        let middle = upper_middle(latest.timestamp_ms, high);
        match first_at_time(store, partition, middle).await? {
            Some(later) => latest = later,
            None => high = middle - 1,
        }
    }
    Ok(Some(latest))
}

fn upper_middle(low: i64, high: i64) -> i64 {
    high - (high.abs_diff(low) / 2) as i64
}
