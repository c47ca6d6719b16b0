//! A scan's position and buffered records in one partition. It does no I/O.

use std::collections::VecDeque;
use std::ops::Range;

use tierlog_storage::batch::Batch;
use tierlog_storage::{Bytes, Epoch, Fetched, Offset, Result, StoredRecord};

use super::Filter;

/// Records pass from `next` through `batches` and `records`, and out. Only one batch is unpacked at a time.
pub struct PartitionReader {
    pub partition: u32,
    /// The partition's leader epoch when it was last read.
    pub epoch: Epoch,
    /// The first offset that has not been read or ruled out.
    pub next: Offset,
    /// Where to stop.
    pub end: Offset,
    /// Where the time index must be asked again.
    pub run_end: Offset,
    /// Each with the offsets that are wanted of it.
    batches: VecDeque<(Bytes, Range<Offset>)>,
    batch_bytes: usize,
    records: VecDeque<StoredRecord>,
}

impl PartitionReader {
    pub fn new(partition: u32, Range { start: next, end }: Range<Offset>, epoch: Epoch) -> Self {
        Self {
            partition,
            epoch,
            next,
            end,
            run_end: next,
            batches: VecDeque::new(),
            batch_bytes: 0,
            records: VecDeque::new(),
        }
    }

    /// Every match before this offset has been taken, and none from it on.
    pub fn position(&self) -> Offset {
        let unpacked = self.records.front().map(|record| record.offset);
        unpacked.or(self.batches.front().map(|(_, wanted)| wanted.start)).unwrap_or(self.next)
    }

    pub fn has_more_to_read(&self) -> bool {
        self.next < self.end
    }

    /// The bytes of the batches that wait to be unpacked.
    pub fn waiting_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Notes that nothing before `offset` is left to find.
    pub fn skip_to(&mut self, offset: Offset) {
        self.next = self.next.max(offset.min(self.end));
    }

    /// Takes in what was fetched from `next`.
    pub fn add_fetched(&mut self, fetched: &Fetched) -> Result<()> {
        self.epoch = fetched.bounds.epoch;
        for slice in &fetched.batches {
            for batch in Batch::each(slice) {
                let batch = batch?;
                let wanted = self.next..batch.end_offset().min(self.end);
                if !wanted.is_empty() {
                    self.next = wanted.end;
                    self.batch_bytes += batch.bytes().len();
                    self.batches.push_back((slice.slice_ref(batch.bytes()), wanted));
                }
            }
        }
        Ok(())
    }

    /// Takes in what a search found, unless it is outside what is left to read.
    pub fn add_found(&mut self, found: StoredRecord) {
        if (self.next..self.end).contains(&found.offset) {
            self.next = found.offset + 1;
            self.records.push_back(found);
        }
    }

    /// The next match among what has been read.
    pub fn peek(&mut self, filter: &Filter) -> Result<Option<&StoredRecord>> {
        while self.records.is_empty()
            && let Some((bytes, wanted)) = self.batches.pop_front()
        {
            self.batch_bytes -= bytes.len();
            let records = Batch::first_of(&bytes)?.records(&bytes)?;
            for view in records.iter() {
                let view = view?;
                if wanted.contains(&view.offset)
                    && filter.query.matches(&view)
                    && filter.accepts((view.timestamp_ms, view.offset, self.partition), view.value)
                {
                    let partition = self.partition;
                    let record = records.to_record(&view);
                    self.records.push_back(StoredRecord::new(partition, view.offset, record));
                }
            }
        }
        if self.records.is_empty() {
            // Thousands of drained readers must not each keep room for a batch.
            self.records = VecDeque::new();
        }
        Ok(self.records.front())
    }

    /// Takes the record that [`peek`](Self::peek) gave.
    pub fn take(&mut self) -> Option<StoredRecord> {
        self.records.pop_front()
    }
}
