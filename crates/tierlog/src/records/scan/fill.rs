//! Filling a scan's readers from its source.
//!
//! One fetch asks for every partition that has room, so that storage can download an archive's share in one
//! range. A key or a tag is looked up instead, in one search that runs across the partitions.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_http::api::PartitionWant;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Cursor, ErrorKind, Offset, ReadLimit, StoredRecord};

use super::{Order, PAGE_RECORDS, PartitionReader, READ_BYTES, Scan};
use crate::connect::with_retries;
use crate::output;
use crate::records::filter::place_of;

/// What a merge by time may hold of all partitions together, though each needs at least one batch.
const MERGE_BYTES: usize = 256 << 20;
/// More than a block of an archive, so that none has to stay cached until a second visit.
const PARTITION_BYTES: usize = 2 << 20;
const CONCURRENT_LOOKUPS: usize = 32;

impl Scan<'_> {
    /// The most that one read brings for one reader.
    fn bytes_per_partition(&self) -> usize {
        match self.order {
            Order::Offset => PARTITION_BYTES.max(READ_BYTES / self.readers.len()),
            Order::Time => PARTITION_BYTES.min(MERGE_BYTES / self.readers.len()),
        }
    }

    /// Gives the bytes that it got.
    pub(super) async fn fetch(&mut self, wait: Duration) -> Result<usize> {
        self.skip_other_times().await?;
        let count = self.readers.len();
        let share = self.bytes_per_partition();
        let has_room =
            |reader: &PartitionReader| self.order == Order::Offset || reader.waiting_bytes() <= share / 2;
        let in_line = (0..count).map(|place| (self.first_in_line + place) % count);
        let most_records = if self.filter.accepts_all() { self.remaining } else { u64::MAX };
        // When the first partitions are sure to meet the limit, the others are not downloaded.
        let mut needed = most_records;
        let is_sure = self.order == Order::Offset && self.following.is_none();
        let mut is_needed = |reader: &PartitionReader| {
            let before = needed;
            needed = needed.saturating_sub(reader.end - reader.next);
            before > 0 || !is_sure
        };
        let open = in_line
            .map(|at| (at, &self.readers[at]))
            .filter(|(_, reader)| reader.has_more_to_read() && has_room(reader));
        let asking: Vec<_> = open.take_while(|(_, reader)| is_needed(reader)).map(|(at, _)| at).collect();
        if asking.is_empty() {
            return Ok(0);
        }
        let want = |reader: &PartitionReader| PartitionWant {
            partition: reader.partition,
            offset: reader.next,
            max_bytes: share,
            until: reader.end.min(reader.run_end).min(reader.next + most_records),
        };
        let wants: Vec<_> = asking.iter().map(|index| want(&self.readers[*index])).collect();
        let results = with_retries(async || {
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
            let reader = &mut self.readers[index];
            match result {
                Ok(fetched) if fetched.size() > 0 => {
                    reader.add_fetched(&fetched)?;
                    bytes += fetched.size();
                    self.first_in_line = index + 1;
                }
                Ok(fetched) if self.following.is_none() && fetched.bounds.end < reader.end => {
                    bounds_moved = true
                }
                Ok(_) => {}
                // Every error but an offset out of range was handled above.
                Err(_) => bounds_moved = true,
            }
        }
        if bounds_moved {
            self.check_bounds().await?;
        }
        Ok(bytes)
    }

    /// Moves each reader that has finished a run to the next run that may hold the wanted times.
    async fn skip_other_times(&mut self) -> Result<()> {
        let source = self.source;
        let times = self.filter.query.times;
        let due = self
            .readers
            .iter_mut()
            .filter(|reader| reader.has_more_to_read() && reader.next >= reader.run_end);
        let lookups = stream::iter(due).map(async |reader: &mut PartitionReader| {
            let run = match times {
                TimeRange::ALL => reader.next..Offset::MAX,
                times => {
                    with_retries(async || source.next_run(reader.partition, reader.next, times).await).await?
                }
            };
            reader.skip_to(run.start);
            reader.run_end = run.end;
            Ok(())
        });
        lookups.buffer_unordered(CONCURRENT_LOOKUPS).try_collect().await
    }

    /// Goes on past records that have expired, and fails if a broker has come back without its newest ones.
    async fn check_bounds(&mut self) -> Result<()> {
        let following = self.following.is_some();
        for (partition, bounds) in with_retries(async || self.source.partitions().await).await? {
            let Some(reader) = self.reader(partition) else { continue };
            let expected_end = if following { reader.next } else { reader.end };
            if bounds.end < expected_end {
                bail!("partition {partition} has lost the records from offset {} on", bounds.end);
            }
            if reader.next < bounds.first && reader.has_more_to_read() {
                let gone =
                    format!("offsets {} to {} of partition {partition}", reader.next, bounds.first.0 - 1);
                output::say(format_args!("warning: {gone} expired before they were read"));
                reader.skip_to(bounds.first);
            }
        }
        Ok(())
    }

    /// Reads a page from one reader's position on. The page may run on into later partitions.
    pub(super) async fn search(&mut self, index: usize) -> Result<()> {
        let from = Cursor { partition: self.readers[index].partition, offset: self.readers[index].next };
        let later = &self.readers[index..];
        let mut query = self.filter.query.clone();
        query.from_offset =
            later.iter().map(|reader| reader.next).min().unwrap_or_default().max(query.from_offset);
        query.until_offset = later.iter().map(|reader| reader.end).max().unwrap_or_default();
        let enough = if self.filter.is_all_in_query() { self.remaining } else { u64::MAX };
        let max_bytes = self.bytes_per_partition();
        let max_records = (enough.min(PAGE_RECORDS) as usize).min(max_bytes / size_of::<StoredRecord>());
        let limit = ReadLimit { max_records, max_bytes };
        let page = with_retries(async || self.source.search(&query, from, limit).await).await?;

        for found in page.records {
            if self.filter.accepts(place_of(&found), found.record.value.as_deref())
                && let Some(reader) = self.reader(found.partition)
            {
                reader.add_found(found);
            }
        }
        for reader in &mut self.readers[index..] {
            match page.next {
                Some(next) if next.partition < reader.partition => break,
                Some(next) if next.partition == reader.partition => reader.skip_to(next.offset),
                _ => reader.skip_to(Offset::MAX),
            }
        }
        Ok(())
    }

    fn reader(&mut self, partition: u32) -> Option<&mut PartitionReader> {
        let index = self.readers.binary_search_by_key(&partition, |reader| reader.partition).ok()?;
        Some(&mut self.readers[index])
    }
}
