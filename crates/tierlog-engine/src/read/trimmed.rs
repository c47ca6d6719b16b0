//! Showing the trimmed records that a snapshot still has.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_core::{Offset, PartitionId, Result};

use super::LogReader;
use crate::snapshot::{InSegment, SegmentError, Snapshot};

impl LogReader {
    /// Moves each partition's first offset back to its oldest record. Nothing may be unrestored.
    pub async fn reveal_trimmed(self: &Arc<Self>) -> Result<()> {
        for (partition, oldest) in self.on_disk(oldest_offsets).await? {
            self.log.lock().correct_partition(partition, |state| {
                if oldest < state.first {
                    // Index runs may have been pruned of them.
                    state.note_unindexed(oldest..state.first);
                    state.first = oldest;
                }
            });
        }
        Ok(())
    }
}

fn oldest_offsets(snapshot: &Arc<Snapshot>) -> Result<BTreeMap<PartitionId, Offset>, SegmentError> {
    // From the newest to the oldest, each replacing the last.
    let mut oldest = BTreeMap::new();
    for segment in snapshot.segments().iter().rev() {
        let queue = segment.queue().in_segment(segment)?;
        oldest.extend(queue.partitions().map(|(id, entries)| (id, entries.offsets().start)));
    }
    oldest.extend(snapshot.archives().rows.iter().rev().map(|row| (row.partition, row.extent.offsets.start)));
    Ok(oldest)
}
