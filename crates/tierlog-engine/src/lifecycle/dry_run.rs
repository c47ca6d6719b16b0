//! Counting what an erasure would remove and rewrite.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::tree::Extent;
use tierlog_core::parts::erasures::{Erasure, Erasures};
use tierlog_core::{Bytes, Offset, PartitionId, PartitionMap, Position, Result, Rewrite};
use tierlog_local::Segment;

use super::erase;
use super::rewriter::Rewriter;
use super::visit::{self, Visitor};
use crate::coverage::Coverage;
use crate::leader::Leader;

/// A segment that is not archived yet counts as an archive of its present size.
pub(super) async fn measure(leader: &Leader, rewriter: &Rewriter, erasure: Erasure) -> Result<Rewrite> {
    let log = leader.log();
    let turn = rewriter.take_turn().await;
    let mut snapshot = log.snapshot();
    while !snapshot.unrestored().is_empty() {
        leader.reader().wait_for_restore(&snapshot).await?;
        snapshot = log.snapshot();
    }
    let erasures = Erasures::from_iter([(Position(0), Arc::new(erasure))]);
    let candidates = erase::find(&turn, leader, &erasures).await?.offsets;
    let mut counter = {
        let locked = log.lock();
        let uncounted =
            |id: &PartitionId| (*id, locked.state().offsets(*id).start..snapshot.archives().end_of(*id));
        let archived = erasures.partitions().keys().map(uncounted).collect();
        Counter { erased: locked.state().erasures.clone(), erasures, candidates, archived, records: 0 }
    };

    let mut rewrite = Rewrite::default();
    let mut note = |records_before, records, bytes| {
        rewrite.records = records;
        if records > records_before {
            rewrite.archives += 1;
            rewrite.rewritten_bytes += bytes;
        }
    };
    for archive in turn.archives_with(&|partition, extent| counter.wants(partition, extent)).await? {
        let before = counter.records;
        counter = turn.visit(&archive, counter).await?;
        note(before, counter.records, archive.size);
    }
    drop(turn);
    for segment in snapshot.unarchived_segments() {
        let before = counter.records;
        let read = segment.clone();
        counter = log.host().blocking(move || counter.count_in_segment(&read).map(|()| counter)).await?;
        note(before, counter.records, segment.end() - segment.base());
    }
    Ok(rewrite)
}

struct Counter {
    erasures: Erasures,
    /// What earlier erasures hide already does not count.
    erased: Erasures,
    candidates: Coverage,
    /// For each partition, from its first offset to the end of its archives.
    archived: PartitionMap<Range<Offset>>,
    records: u64,
}

impl Counter {
    fn count(&mut self, partition: PartitionId, batches: &Bytes, offsets: Range<Offset>) -> Result<()> {
        visit::records(batches, |record| {
            let counts = offsets.contains(&record.offset)
                && self.erasures.erases(partition, record)
                && !self.erased.erases(partition, record);
            self.records += u64::from(counts);
        })
    }

    fn count_in_segment(&mut self, segment: &Segment) -> Result<()> {
        for (partition, archived) in self.archived.clone() {
            let from = archived.start.max(archived.end);
            // The entries are copied out, so that no writer waits on the queue while this waits on the disk.
            let entries = Vec::from_iter(
                segment.queue()?.partition(partition).into_iter().flat_map(|it| it.from(from)),
            );
            let frames = segment.frames();
            for entry in entries {
                let batch = segment.batch(&frames, partition, &entry)?.batch;
                self.count(partition, &frames.slice_ref(batch.bytes()), from..Offset::MAX)?;
            }
        }
        Ok(())
    }
}

impl Visitor for Counter {
    fn wants(&self, partition: PartitionId, Extent { offsets, .. }: &Extent) -> bool {
        self.candidates.overlaps(partition, offsets)
    }

    fn visit(&mut self, partition: PartitionId, _: &Extent, batches: &Bytes) -> Result<()> {
        self.count(partition, batches, self.archived[&partition].clone())
    }
}
