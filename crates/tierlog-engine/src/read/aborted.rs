//! Finding a partition's aborted transactions in both tiers of one log.

use std::ops::Range;
use std::sync::Arc;

use tierlog_core::batch::TimeRange;
use tierlog_core::{Aborted, Offset, PartitionId, Result};

use super::LogReader;
use crate::snapshot::Snapshot;

impl LogReader {
    /// Those that overlap `offsets`, and whose markers are in this log. Some may come twice.
    pub async fn aborted(
        self: &Arc<Self>,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>> {
        loop {
            // This comes before the snapshot, so that the snapshot has each of these entries somewhere.
            let index_end = self.log.lock().state().offsets(partition.abort_index()).end;
            if index_end == Offset(0) {
                return Ok(Vec::new());
            }
            let on_disk = {
                let offsets = offsets.clone();
                move |snapshot: &Arc<Snapshot>| {
                    Ok((snapshot.clone(), snapshot.aborted_on_disk(partition, &offsets, index_end)?))
                }
            };
            let (snapshot, (mut found, complete_from)) = self.on_disk(on_disk).await?;
            if complete_from == Offset(0) {
                return Ok(found);
            }
            let archived_until = snapshot.archives().end_of(partition.abort_index());
            if archived_until < complete_from && !snapshot.unrestored().is_empty() {
                self.wait_for_restore(&snapshot).await?;
                continue;
            }
            let in_archives = {
                let cold = self.cold.clone();
                let snapshot = snapshot.clone();
                let offsets = offsets.clone();
                async move { snapshot.aborted_in_archives(&cold, partition, &offsets, complete_from).await }
            };
            match self.for_caller(in_archives).await {
                Ok(archived) => {
                    found.extend(archived);
                    return Ok(found);
                }
                Err(error) => self.excuse_if_outdated(&snapshot, error).await?,
            }
        }
    }

    /// The offset in a partition's abort index before which every transaction ended before the partition's `first`.
    /// It is `None` while some of the log is unrestored.
    pub async fn dead_in_abort_index(&self, partition: PartitionId, first: Offset) -> Result<Option<Offset>> {
        let index = partition.abort_index();
        let (entries, snapshot) = {
            let locked = self.log.lock();
            (locked.state().offsets(index), locked.snapshot().clone())
        };
        if !snapshot.unrestored().is_empty() {
            return Ok(None);
        }
        let live = TimeRange::of_offsets(first, Offset::MAX);
        let first_live = self
            .first_accepted(&snapshot, index, entries.start, move |extent, _| extent.times.overlaps(live));
        Ok(Some(first_live.await?.map_or(entries.end, |extent| extent.offsets.start)))
    }
}
