//! Filling a scan's lanes from its source.
//!
//! One fetch asks for every partition that has room, so that storage can download an archive's share in one
//! range. A key or a tag is looked up instead, in one search that runs across the partitions.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_http::api::PartitionWant;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Cursor, ErrorKind, Offset, ReadLimit, StoredRecord};

use super::{Lane, Order, PAGE_RECORDS, READ_BYTES, Scan};
use crate::connect::persist;
use crate::output;

/// What a merge by time may hold of all partitions together, though each needs at least one batch.
const MERGE_BYTES: usize = 256 << 20;
/// More than a block of an archive, so that none has to stay cached until a second visit.
const LANE_BYTES: usize = 2 << 20;
const CONCURRENT_LOOKUPS: usize = 32;

impl Scan<'_> {
    /// The most that one read brings for one lane.
    fn lane_bytes(&self) -> usize {
        match self.order {
            Order::Offset => LANE_BYTES.max(READ_BYTES / self.lanes.len()),
            Order::Time => LANE_BYTES.min(MERGE_BYTES / self.lanes.len()),
        }
    }

    /// Gives the bytes that it got.
    pub(super) async fn fetch(&mut self, wait: Duration) -> Result<usize> {
        self.skip_other_times().await?;
        let count = self.lanes.len();
        let share = self.lane_bytes();
        let has_room = |lane: &Lane| self.order == Order::Offset || lane.waiting_bytes() <= share / 2;
        let in_line = (0..count).map(|place| (self.first_in_line + place) % count);
        let most_records = if self.filter.accepts_all() { self.remaining } else { u64::MAX };
        // When the first lanes are sure to meet the limit, the others are not downloaded.
        let mut needed = most_records;
        let is_sure = self.order == Order::Offset && self.following.is_none();
        let mut is_needed = |lane: &Lane| {
            let before = needed;
            needed = needed.saturating_sub(lane.end - lane.next);
            before > 0 || !is_sure
        };
        let open = in_line
            .map(|at| (at, &self.lanes[at]))
            .filter(|(_, lane)| lane.has_more_to_read() && has_room(lane));
        let asking: Vec<_> = open.take_while(|(_, lane)| is_needed(lane)).map(|(at, _)| at).collect();
        if asking.is_empty() {
            return Ok(0);
        }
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

        let mut bytes = 0;
        let mut bounds_moved = false;
        for (index, result) in asking.into_iter().zip(results) {
            let lane = &mut self.lanes[index];
            match result {
                Ok(fetched) if fetched.size() > 0 => {
                    lane.add_fetched(&fetched)?;
                    bytes = bytes + fetched.size();
                    self.first_in_line = index + 1;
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
        let source = self.source;
        let times = self.filter.query.times;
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
    pub(super) async fn search(&mut self, index: usize) -> Result<()> {
        let from = Cursor { partition: self.lanes[index].partition, offset: self.lanes[index].next };
        let later = &self.lanes[index..];
        let mut query = self.filter.query.clone();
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
