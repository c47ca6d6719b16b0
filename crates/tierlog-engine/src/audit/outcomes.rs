//! Working out from a partition's own batches and markers how its transactions ended. It does no I/O.
//!
//! A producer's next marker ends its batches, unless offsets between the two were given up: those may have had
//! another marker. So a batch is in doubt if it comes to such a gap, or to the end, with no marker and no abort entry.

use std::collections::BTreeMap;
use std::ops::Range;

use tierlog_core::batch::Batch;
use tierlog_core::{Aborted, Bytes, Offset, PartitionId, ProducerId, ProducerIdAndEpoch, Result};

use crate::coverage::Coverage;

/// Takes one partition's batches in order.
pub(super) struct Outcomes<'a> {
    partition: PartitionId,
    /// Only the batches at these offsets are followed.
    suspect: &'a Coverage,
    /// What the abort index still has, [sorted](Aborted::sort_by_producer).
    aborted: Vec<Aborted>,
    unended: BTreeMap<ProducerId, Unended>,
    in_doubt: Coverage,
}

/// A producer's batches since its last marker, or since the last gap.
struct Unended {
    epoch: i16,
    offsets: Range<Offset>,
    has_abort_entry: bool,
}

impl<'a> Outcomes<'a> {
    pub fn new(partition: PartitionId, suspect: &'a Coverage, mut aborted: Vec<Aborted>) -> Self {
        Aborted::sort_by_producer(&mut aborted);
        Self { partition, suspect, aborted, unended: BTreeMap::new(), in_doubt: Coverage::default() }
    }

    /// If it is the marker of an abort that the index has lost, gives that entry. `owner` is the batch's buffer.
    pub fn add_batch(&mut self, batch: Batch<'_>, owner: &Bytes) -> Result<Option<Aborted>> {
        let Some(sequence) = batch.sequence().filter(|_| batch.is_transactional()) else { return Ok(None) };
        let producer = sequence.producer;
        let offsets = batch.base_offset()..batch.end_offset();
        if batch.is_control() {
            let Some(ended) = self.unended.remove(&producer) else { return Ok(None) };
            let is_lost = !ended.has_abort_entry && !batch.is_commit_marker(owner)?;
            return Ok(is_lost.then_some(Aborted {
                first: ended.offsets.start,
                last: offsets.start,
                producer,
            }));
        }
        if self.suspect.overlaps(self.partition, &offsets) {
            let has_abort_entry = batch.is_aborted(&self.aborted);
            let first = Unended { epoch: sequence.epoch, offsets: offsets.clone(), has_abort_entry };
            self.unended.entry(producer).or_insert(first).offsets.end = offsets.end;
        }
        Ok(None)
    }

    /// Notes that the next offsets were given up.
    pub fn add_gap(&mut self) {
        for unended in std::mem::take(&mut self.unended).into_values() {
            if !unended.has_abort_entry {
                self.in_doubt.add(self.partition, unended.offsets);
            }
        }
    }

    /// The producers that wait for a marker, each with its first such offset.
    pub fn unended(&self) -> impl Iterator<Item = (ProducerIdAndEpoch, Offset)> {
        self.unended
            .iter()
            .map(|(id, it)| (ProducerIdAndEpoch { id: *id, epoch: it.epoch }, it.offsets.start))
    }

    /// What is in doubt, if the batches end here.
    pub fn finish(mut self) -> Coverage {
        self.add_gap();
        self.in_doubt
    }
}
