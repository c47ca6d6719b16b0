//! What one round has read: the records in its spool, and the offsets that held none.

use std::collections::HashMap;

use anyhow::Result;
use tierlog_core::batch::{Batch, TimeRange};
use tierlog_core::{Aborted, FetchedSlices, Offset, Want};

use crate::coverage::Coverage;
use crate::report;
use crate::spool::Spool;

/// What one round reads into, and what it passed on the way.
pub struct Round {
    pub spool: Spool,
    pub coverage: Coverage,
    pub trimmed: Gaps,
    /// By compaction or an erasure. Markers and aborted records are not counted.
    pub removed: Gaps,
    /// How many of `trimmed` are in each partition.
    pub(super) trimmed_offsets: HashMap<u32, u64>,
}

#[derive(Default)]
pub struct Gaps {
    pub offsets: u64,
    /// A partition, and the offset at which the search that met the first of them began.
    pub first: Option<(u32, Offset)>,
}

/// A partition that has more to read in a window.
pub(super) struct Cursor {
    pub partition: u32,
    pub want: Want,
}

impl Round {
    pub fn new(spool: Spool, coverage: Coverage) -> Self {
        Self {
            spool,
            coverage,
            trimmed: Gaps::default(),
            removed: Gaps::default(),
            trimmed_offsets: HashMap::new(),
        }
    }

    /// Spools what was fetched, as far as there is room, and gives the time of the last batch.
    pub(super) fn take(
        &mut self,
        window: usize,
        cursor: &Cursor,
        mut fetched: FetchedSlices,
    ) -> Result<Option<i64>> {
        let Cursor { partition, want } = *cursor;
        let times = self.coverage.times(window);
        let records_before = self.spool.records();
        let mut next = want.offset;
        let mut present = 0;
        let mut reached_ms = None;
        Aborted::sort_by_producer(&mut fetched.aborted);
        'batches: for slice in fetched.batches {
            let bytes = slice.into_bytes();
            for batch in Batch::each(&bytes) {
                let batch = batch?;
                let wanted = next..batch.end_offset().min(want.until);
                if wanted.is_empty() {
                    continue;
                }
                if batch.is_control() || batch.is_aborted(&fetched.aborted) {
                    present += wanted.end.0.saturating_sub(batch.base_offset().max(next).0);
                    next = wanted.end;
                    continue;
                }
                for record in batch.records(&bytes)?.iter() {
                    let record = record?;
                    if !wanted.contains(&record.offset) {
                        continue;
                    }
                    if self.spool.is_full() {
                        break 'batches;
                    }
                    if times.overlaps(TimeRange::at(record.timestamp_ms)) {
                        self.spool.push(partition, &record)?;
                    }
                    present += 1;
                    next = record.offset + 1;
                    reached_ms = Some(record.timestamp_ms);
                }
                next = wanted.end;
            }
        }
        let passed = next.0 - want.offset.0;
        self.removed.add(partition, want.offset, passed.saturating_sub(present));
        self.coverage.advance(window, partition, next);
        report::advance((2 * passed).saturating_sub(self.spool.records() - records_before));
        Ok(reached_ms)
    }
}

impl Gaps {
    pub(super) fn add(&mut self, partition: u32, from: Offset, offsets: u64) {
        if offsets > 0 {
            self.offsets += offsets;
            self.first.get_or_insert((partition, from));
        }
    }
}
