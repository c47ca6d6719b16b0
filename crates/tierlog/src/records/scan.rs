//! Reading the selected records of many partitions.
//!
//! One fetch asks for every partition that has room, so that storage can download an archive's share in one
//! range. A key or a tag is looked up instead, in one search that runs across the partitions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_http::api::PartitionWant;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Cursor, ErrorKind, Offset, ReadLimit, StoredRecord};

use super::source::READ_BYTES;
use super::{Filter, Lane, Order, Source};
use crate::connect::persist;
use crate::output;
use crate::progress::Progress;

/// What a merge by time may hold of all partitions together, though each needs at least one batch.
const MERGE_BYTES: usize = 256 << 20;
/// More than a block of an archive, so that none has to stay cached until a second visit.
const LANE_BYTES: usize = 2 << 20;
const PAGE_RECORDS: u64 = 10_000;
const CONCURRENT_LOOKUPS: usize = 32;
const NEW_PARTITIONS_INTERVAL: Duration = Duration::from_secs(3);
const FOLLOW_WAIT: Duration = Duration::from_secs(2);

/// Call [`pop`](Self::pop) until it gives nothing, then [`read`](Self::read), and so on until that says no more.
pub struct Scan<'a> {
    source: &'a dyn Source,
    filter: Filter,
    order: Order,
    /// In order of partition.
    lanes: Vec<Lane>,
    remaining: u64,
    /// The lanes whose next record is not known, last first. [`pop`](Self::pop) is stuck at the last.
    unranked: Vec<usize>,
    /// The other lanes that are not finished, by the time of their next record. Only in time order.
    ranked: BinaryHeap<Reverse<(i64, usize)>>,
    /// Where the next fetch's list of wants starts, so that every lane gets its turn at the byte limit.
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
        lanes: Vec<Lane>,
        limit: Option<u64>,
    ) -> Self {
        let (unranked, ranked) = ((0..lanes.len()).rev().collect(), BinaryHeap::new());
        let remaining = limit.unwrap_or(u64::MAX);
        Self {
            source,
            filter,
            order,
            lanes,
            remaining,
            unranked,
            ranked,
            first_in_line: 0,
            following: None,
            progress: None,
        }
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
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
        self.lanes.iter().map(|lane| lane.end - lane.position()).sum()
    }

    /// The next record, unless more must be read first.
    pub fn pop(&mut self) -> Result<Option<StoredRecord>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        while let Some(&index) = self.unranked.last() {
            let lane = &mut self.lanes[index];
            match (lane.peek(&self.filter)?.map(|next| next.record.timestamp_ms), self.order) {
                (Some(_), Order::Offset) => return Ok(self.take(index)),
                (Some(ms), Order::Time) => self.ranked.push(Reverse((ms.unwrap_or_default(), index))),
                (None, Order::Time) if lane.has_more_to_read() => return Ok(None),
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
        self.lanes[index].take()
    }

    /// Reads some more. Says whether there was anything left to read.
    pub async fn read(&mut self) -> Result<bool> {
        let stuck = match self.order {
            Order::Offset => self.lanes.iter().position(Lane::has_more_to_read),
            Order::Time => self.unranked.last().copied(),
        };
        let Some(stuck) = stuck.filter(|_| self.remaining > 0) else { return Ok(false) };
        let times = self.filter.query.times;
        let looks_up =
            self.filter.query.term().is_some() || (times.max_ms < i64::MAX && !self.source.finds_ends());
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
            while gathers && gathered < READ_BYTES / 2 && self.lanes.iter().any(Lane::has_more_to_read) {
                gathered += self.fetch(Duration::ZERO).await?;
            }
        }
        if self.order == Order::Offset {
            self.unranked = (0..self.lanes.len()).rev().collect();
        }
        Ok(true)
    }

    /// Lifts the ends of a scan that has reached them, unless it has also reached its limit. Says whether it did.
    pub fn follow(&mut self) -> bool {
        (self.following, self.order, self.progress) = (Some(Instant::now()), Order::Offset, None);
        for lane in &mut self.lanes {
            (lane.end, lane.run_end) = (Offset::MAX, Offset::MAX);
        }
        self.remaining > 0
    }

    async fn add_new_partitions(&mut self) -> Result<()> {
        let last = self.lanes.last().map(|lane| lane.partition);
        for (partition, bounds) in persist(async || self.source.partitions().await).await? {
            if Some(partition) > last && self.filter.query.partition.is_none() {
                self.lanes.push(Lane::new(partition, bounds.first..Offset::MAX, bounds.epoch));
            }
        }
        self.follow();
        Ok(())
    }

    /// The most that one read brings for one lane.
    fn lane_bytes(&self) -> usize {
        match self.order {
            Order::Offset => LANE_BYTES.max(READ_BYTES / self.lanes.len()),
            Order::Time => LANE_BYTES.min(MERGE_BYTES / self.lanes.len()),
        }
    }

    /// Gives the bytes that it got.
    async fn fetch(&mut self, wait: Duration) -> Result<usize> {
        self.skip_other_times().await?;
        let count = self.lanes.len();
        let share = self.lane_bytes();
        let has_room = |lane: &Lane| self.order == Order::Offset || lane.waiting_bytes() <= share / 2;
        let in_line = (0..count).map(|place| (self.first_in_line + place) % count);
        let asking: Vec<_> =
            in_line.filter(|at| self.lanes[*at].has_more_to_read() && has_room(&self.lanes[*at])).collect();
        if asking.is_empty() {
            return Ok(0);
        }
        let most_records = if self.filter.accepts_all() { self.remaining } else { u64::MAX };
        let want = |lane: &Lane| PartitionWant {
            partition: lane.partition,
            offset: lane.next,
            max_bytes: share,
            until: lane.end.min(lane.run_end).min(lane.next + most_records),
        };
        let wants: Vec<_> = asking.iter().map(|index| want(&self.lanes[*index])).collect();
        let results = persist(async || {
            let results = self.source.fetch(&wants, wait).await?;
            let failure = results
                .iter()
                .filter_map(|it| it.as_ref().err())
                .find(|it| it.kind() != ErrorKind::OffsetOutOfRange);
            failure.cloned().map_or(Ok(results), Err)
        })
        .await?;

        let (mut bytes, mut bounds_moved) = (0, false);
        for (index, result) in asking.into_iter().zip(results) {
            let lane = &mut self.lanes[index];
            match result {
                Ok(fetched) if fetched.size() > 0 => {
                    lane.add_fetched(&fetched)?;
                    (bytes, self.first_in_line) = (bytes + fetched.size(), index + 1);
                }
                Ok(fetched) => bounds_moved |= self.following.is_none() && fetched.bounds.end < lane.end,
                Err(_out_of_range) => bounds_moved = true,
            }
        }
        if bounds_moved {
            self.check_bounds().await?;
        }
        Ok(bytes)
    }

    /// Moves each lane that has finished a run to the next one that may hold the wanted times.
    async fn skip_other_times(&mut self) -> Result<()> {
        let (source, times) = (self.source, self.filter.query.times);
        let due = self.lanes.iter_mut().filter(|lane| lane.has_more_to_read() && lane.next >= lane.run_end);
        let lookups = stream::iter(due).map(async |lane: &mut Lane| {
            let run = match times {
                TimeRange::ALL => lane.next..Offset::MAX,
                times => persist(async || source.next_run(lane.partition, lane.next, times).await).await?,
            };
            lane.skip_to(run.start);
            lane.run_end = run.end;
            Ok(())
        });
        lookups.buffer_unordered(CONCURRENT_LOOKUPS).try_collect().await
    }

    /// Goes on past records that have expired, and fails if a broker has come back without its newest ones.
    async fn check_bounds(&mut self) -> Result<()> {
        let following = self.following.is_some();
        for (partition, bounds) in persist(async || self.source.partitions().await).await? {
            let Some(lane) = self.lane(partition) else { continue };
            if bounds.end < if following { lane.next } else { lane.end } {
                bail!("partition {partition} has lost the records from offset {} on", bounds.end);
            }
            if lane.next < bounds.first && lane.has_more_to_read() {
                let gone =
                    format!("offsets {} to {} of partition {partition}", lane.next, bounds.first.0 - 1);
                output::say(format_args!("warning: {gone} expired before they were read"));
                lane.skip_to(bounds.first);
            }
        }
        Ok(())
    }

    /// Reads a page from one lane's place on. It may run through the lanes after that one.
    async fn search(&mut self, index: usize) -> Result<()> {
        let from = Cursor { partition: self.lanes[index].partition, offset: self.lanes[index].next };
        let (later, mut query) = (&self.lanes[index..], self.filter.query.clone());
        query.from_offset =
            later.iter().map(|lane| lane.next).min().unwrap_or_default().max(query.from_offset);
        query.until_offset = later.iter().map(|lane| lane.end).max().unwrap_or_default();
        let enough = if self.filter.accepts_value(None) { self.remaining } else { u64::MAX };
        let max_bytes = self.lane_bytes();
        let max_records = (enough.min(PAGE_RECORDS) as usize).min(max_bytes / size_of::<StoredRecord>());
        let limit = ReadLimit { max_records, max_bytes };
        let page = persist(async || self.source.search(&query, from, limit).await).await?;

        for found in page.records {
            if self.filter.accepts_value(found.record.value.as_deref())
                && let Some(lane) = self.lane(found.partition)
            {
                lane.add_found(found);
            }
        }
        for lane in &mut self.lanes[index..] {
            match page.next {
                Some(next) if next.partition < lane.partition => break,
                Some(next) if next.partition == lane.partition => lane.skip_to(next.offset),
                _ => lane.skip_to(Offset::MAX),
            }
        }
        Ok(())
    }

    fn lane(&mut self, partition: u32) -> Option<&mut Lane> {
        let index = self.lanes.binary_search_by_key(&partition, |lane| lane.partition).ok()?;
        Some(&mut self.lanes[index])
    }
}
