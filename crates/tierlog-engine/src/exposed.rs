//! The offsets whose transactions a loss of frames may bear on.
//!
//! A state is right about every transaction that ended before its position. If frames after that are lost, they may
//! have begun or ended one that is open in the state, or one that has a later batch.

use tierlog_bucket::Placement;
use tierlog_core::{LogId, Offset};
use tierlog_local::frame::StoredBatch;

use crate::coverage::{Coverage, Spans};
use crate::state::LogState;

/// Each partition's offsets from the first such transaction on.
#[derive(Clone, Default)]
pub(crate) struct Exposed(Coverage);

impl Exposed {
    pub fn add_open(&mut self, state: &LogState) {
        for (partition, open) in state.transactions.partitions.iter() {
            self.0.add(partition, open.first..Offset::MAX);
        }
    }

    /// Notes a batch that comes after the state.
    pub fn add_batch(&mut self, stored: &StoredBatch<'_>) {
        if stored.batch.is_transactional() {
            self.0.add(stored.partition, stored.batch.base_offset()..Offset::MAX);
        }
    }

    /// Those that are live at the log's `end`. A partition that has moved away took its open transactions along.
    pub fn spans(&self, end: &LogState, log: LogId, placement: &Placement) -> Spans {
        let mut spans = self.0.spans();
        spans.retain_mut(|(partition, offsets)| {
            let live = end.offsets(*partition);
            *offsets = offsets.start.max(live.start)..live.end;
            !offsets.is_empty() && placement.assignment(*partition).log == log
        });
        spans
    }
}
