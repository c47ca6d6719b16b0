//! Reading the selected records of many partitions. This file decides the order in which they come out.

mod fill;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::Result;
use tierlog_storage::{Offset, StoredRecord};

use super::source::READ_BYTES;
use super::{Filter, Order, PartitionReader, Source};
use crate::connect::with_retries;
use crate::progress::Progress;

const PAGE_RECORDS: u64 = 10_000;
const NEW_PARTITIONS_INTERVAL: Duration = Duration::from_secs(3);
const FOLLOW_WAIT: Duration = Duration::from_secs(2);

/// Call [`pop`](Self::pop) until it gives nothing, then [`read`](Self::read), and so on until that says no more.
pub struct Scan<'a> {
    source: &'a dyn Source,
    filter: Filter,
    order: Order,
    /// In order of partition.
    readers: Vec<PartitionReader>,
    remaining: u64,
    /// The readers whose next record is not known, last first. [`pop`](Self::pop) is stuck at the last.
    unranked: Vec<usize>,
    /// The other readers that are not finished, by the time of their next record. Only in time order.
    ranked: BinaryHeap<Reverse<(i64, usize)>>,
    /// Where the next fetch's list of wants starts, so that every reader gets its turn at the byte limit.
    first_in_line: usize,
    /// When a scan that follows last looked for new partitions.
    following: Option<Instant>,
    /// The bar, and how many offsets there were to go through.
    progress: Option<(Progress, u64)>,
}

impl<'a> Scan<'a> {
    pub fn new(
        source: &'a dyn Source,
        filter: Filter,
        order: Order,
        readers: Vec<PartitionReader>,
        limit: Option<u64>,
    ) -> Self {
        let unranked = (0..readers.len()).rev().collect();
        let ranked = BinaryHeap::new();
        let remaining = limit.unwrap_or(u64::MAX);
        Self {
            source,
            filter,
            order,
            readers,
            remaining,
            unranked,
            ranked,
            first_in_line: 0,
            following: None,
            progress: None,
        }
    }

    pub fn readers(&self) -> &[PartitionReader] {
        &self.readers
    }

    pub fn with_progress(self, wanted: bool) -> Self {
        let total = self.offsets_left();
        Self { progress: wanted.then(|| (Progress::records(total), total)), ..self }
    }

    pub fn show_progress(&self) {
        if let Some((bar, total)) = &self.progress {
            bar.set(total.saturating_sub(self.offsets_left()));
        }
    }

    fn offsets_left(&self) -> u64 {
        self.readers.iter().map(|reader| reader.end - reader.position()).sum()
    }

    /// The next record, unless more must be read first.
    pub fn pop(&mut self) -> Result<Option<StoredRecord>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        while let Some(&index) = self.unranked.last() {
            let reader = &mut self.readers[index];
            match (reader.peek(&self.filter)?.map(|next| next.record.timestamp_ms), self.order) {
                (Some(_), Order::Offset) => return Ok(self.take(index)),
                (Some(ms), Order::Time) => self.ranked.push(Reverse((ms.unwrap_or_default(), index))),
                (None, Order::Time) if reader.has_more_to_read() => return Ok(None),
                (None, _) => {}
            }
            self.unranked.pop();
        }
        let Some(Reverse((_, index))) = self.ranked.pop() else { return Ok(None) };
        self.unranked.push(index);
        Ok(self.take(index))
    }

    fn take(&mut self, index: usize) -> Option<StoredRecord> {
        self.remaining -= 1;
        self.readers[index].take()
    }

    /// Reads some more. Says whether there was anything left to read.
    pub async fn read(&mut self) -> Result<bool> {
        let stuck = match self.order {
            Order::Offset => self.readers.iter().position(PartitionReader::has_more_to_read),
            Order::Time => self.unranked.last().copied(),
        };
        let Some(stuck) = stuck.filter(|_| self.remaining > 0) else { return Ok(false) };
        let times = self.filter.query.times;
        let looks_up =
            self.filter.query.is_indexed() || (times.max_ms < i64::MAX && !self.source.finds_ends());
        self.show_progress();
        if let Some(looked) = self.following {
            if looked.elapsed() > NEW_PARTITIONS_INTERVAL {
                self.add_new_partitions().await?;
            }
            self.fetch(FOLLOW_WAIT).await?;
        } else if looks_up {
            self.search(stuck).await?;
        } else {
            // A small topic is gathered whole, so that it comes out partition by partition.
            let mut gathered = self.fetch(Duration::ZERO).await?;
            let gathers = self.order == Order::Offset && self.remaining > PAGE_RECORDS;
            while gathers
                && gathered < READ_BYTES / 2
                && self.readers.iter().any(PartitionReader::has_more_to_read)
            {
                gathered += self.fetch(Duration::ZERO).await?;
            }
        }
        if self.order == Order::Offset {
            self.unranked = (0..self.readers.len()).rev().collect();
        }
        Ok(true)
    }

    /// Lifts the ends of a scan that has reached them, unless it has also reached its limit. Says whether it did.
    pub fn follow(&mut self) -> bool {
        self.following = Some(Instant::now());
        self.order = Order::Offset;
        self.filter.lift_start();
        self.progress = None;
        for reader in &mut self.readers {
            reader.end = Offset::MAX;
            reader.run_end = Offset::MAX;
        }
        self.remaining > 0
    }

    async fn add_new_partitions(&mut self) -> Result<()> {
        let last = self.readers.last().map(|reader| reader.partition);
        for (partition, bounds) in with_retries(async || self.source.partitions().await).await? {
            if Some(partition) > last && self.filter.query.partition.is_none() {
                self.readers.push(PartitionReader::new(partition, bounds.first..Offset::MAX, bounds.epoch));
            }
        }
        self.follow();
        Ok(())
    }
}
