//! Reading a partition across the logs that it has been on. Its present log has its bounds, and earlier ones archives.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tierlog_bucket::Assignment;
use tierlog_core::batch::TimeRange;
use tierlog_core::{
    Aborted, Bounds, Candidates, FetchedSlices, Isolation, LogId, Offset, PartitionId, RawBounds, Result,
    ShardDetails, Want,
};

use super::Engine;
use crate::ReaderMode;
use crate::earlier_logs::Stretch;
use crate::scatter::{fetch_from_each, split};
use crate::snapshot::Lookup;

/// How long records that are at hand wait for those of another log.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Present(LogId),
    Earlier(LogId),
    /// There is nothing to read yet.
    Nothing,
}

impl Engine {
    pub(super) fn bounds_of(&self, partition: PartitionId) -> Result<Bounds> {
        self.reader_of(partition)?.log().lock_if_running()?.bounds(partition)
    }

    pub(super) fn raw_bounds_of(&self, partition: PartitionId) -> Result<RawBounds> {
        self.reader_of(partition)?.log().lock_if_running()?.raw_bounds(partition)
    }

    pub(super) fn fetch_across<'a>(
        &'a self,
        wants: &'a [Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> BoxFuture<'a, Vec<Result<FetchedSlices>>> {
        let nothing = |want: &Want| self.raw_bounds_of(want.shard).map(FetchedSlices::nothing);
        let fetch = move |source, wants: Vec<Want>, max_bytes| async move {
            let fetched = match source {
                Source::Present(id) => {
                    async { Ok(self.reader(id)?.fetch(&wants, max_bytes, isolation).await) }.await
                }
                Source::Earlier(id) => self.fetch_earlier(id, &wants, max_bytes, isolation).await,
                Source::Nothing => Ok(wants.iter().map(nothing).collect()),
            };
            fetched.unwrap_or_else(|error| vec![Err(error); wants.len()])
        };
        async move {
            let results =
                fetch_from_each(wants, max_bytes, GRACE, |want| self.source(want, isolation), fetch).await;
            wants.iter().zip(results).map(|(want, result)| result.unwrap_or_else(|| nothing(want))).collect()
        }
        .boxed()
    }

    fn source(&self, want: &Want, isolation: Isolation) -> Result<(Source, Want)> {
        let present = self.assignment(want.shard);
        let earlier = if want.offset < present.from {
            self.earlier_logs.stretches_before(want.shard, present)
        } else {
            Vec::new()
        };
        let Some(Stretch { log: id, offsets }) =
            earlier.into_iter().find(|it| it.offsets.contains(&want.offset))
        else {
            return Ok((Source::Present(present.log), *want));
        };
        let raw = self.raw_bounds_of(want.shard)?;
        raw.bounds.check(want.offset)?;
        // A transaction may have stayed open through the move, which only the present log knows.
        let end = raw.at(isolation).end;
        if want.offset >= end {
            return Ok((Source::Nothing, *want));
        }
        Ok((Source::Earlier(id), Want { until: want.until.min(offsets.end).min(end), ..*want }))
    }

    async fn fetch_earlier(
        &self,
        id: LogId,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Vec<Result<FetchedSlices>>> {
        let entry = wants.iter().map(|want| self.assignment(want.shard).entry).max().unwrap_or_default();
        let earlier = self.earlier_logs.open_current(id, entry).await?;
        let mut results = earlier.fetch(wants, max_bytes, isolation).await;
        for (want, result) in wants.iter().zip(&mut results) {
            let earlier_first = earlier.log().lock().state().offsets(want.shard).start;
            // A repair may have given up the last records that the partition left there.
            let offset = earlier.log().snapshot().skip_lost(want.shard, want.offset);
            if offset > want.offset && offset >= want.until {
                *result =
                    self.fetch_across(&[Want { offset, ..*want }], max_bytes, isolation).await.remove(0);
            } else if self.shared.read_only.is_some() && result.is_err() && want.offset < earlier_first {
                // The records have expired since this read-only broker opened the log. Its bounds must say so, or its
                // caller would ask for them for ever.
                self.reader_of(want.shard)?.expire(want.shard, earlier_first);
            } else if let Ok(fetched) = result {
                let fetched = std::mem::take(fetched);
                *result = self.raw_bounds_of(want.shard).map(|raw| FetchedSlices { raw, ..fetched });
            }
        }
        Ok(results)
    }

    /// The aborted transactions that overlap `offsets`, in order. One that was open through a move has its entry in a
    /// later log than its first records.
    pub(super) async fn aborted_across(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
    ) -> Result<Vec<Aborted>> {
        let present = self.assignment(partition);
        let reader = self.reader(present.log)?;
        if reader.log().lock().aborted_until(partition)? <= offsets.start {
            return Ok(Vec::new());
        }
        let mut aborted = reader.aborted(partition, offsets.clone()).await?;
        for id in BTreeSet::from_iter(self.other_logs_with(partition, present, offsets.start)) {
            let earlier = self.earlier_logs.open(id, present.entry).await?;
            aborted.extend(earlier.aborted(partition, offsets.clone()).await?);
            // A read-only broker may have a later manifest of that log than of the present one.
            if self.shared.read_only.is_some_and(|mode| mode != ReaderMode::SnapshotWithTrimmed) {
                let earlier_first = earlier.log().lock().state().offsets(partition).start;
                reader.expire(partition, earlier_first);
            }
        }
        // If the records have been trimmed since they were fetched, their entries may have gone.
        self.bounds_of(partition)?.check(offsets.start)?;
        // An entry is written again if a crash came between it and its marker, and the later one then holds.
        aborted.sort_unstable_by_key(|it| (it.first, it.producer, Reverse(it.last)));
        aborted.dedup_by_key(|it| (it.first, it.producer));
        Ok(aborted)
    }

    pub(super) async fn describe_across(&self, partition: PartitionId) -> Result<ShardDetails> {
        let present = self.assignment(partition);
        let mut details = self.reader(present.log)?.describe(partition).await?;
        for id in BTreeSet::from_iter(self.other_logs_with(partition, present, details.bounds.first)) {
            let earlier = self.earlier_logs.open(id, present.entry).await?;
            let left = earlier.sizes().archived_size(partition, details.bounds.first).await;
            details.bytes += left.record_bytes;
            details.archived_bytes += left.record_bytes;
            details.stored_bytes += left.stored_bytes;
        }
        Ok(details)
    }

    pub(super) async fn find_time_across(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let present = self.assignment(partition);
        let from = from.max(self.bounds_of(partition)?.first);
        for Stretch { log: id, offsets } in self.earlier_logs.stretches_before(partition, present) {
            if offsets.end <= from {
                continue;
            }
            let earlier = self.earlier_logs.open(id, present.entry).await?;
            let run = earlier.find_time(partition, from.max(offsets.start), times).await?;
            if let Some(run) = run.filter(|run| run.start < offsets.end) {
                return Ok(Some(run.start..run.end.min(offsets.end)));
            }
        }
        self.reader(present.log)?.find_time(partition, from.max(present.from), times).await
    }

    /// The logs, other than its present one, that have a partition's records from `first` on.
    fn other_logs_with(
        &self,
        partition: PartitionId,
        present: Assignment,
        first: Offset,
    ) -> impl Iterator<Item = LogId> + use<> {
        let earlier = self.earlier_logs.stretches_before(partition, present).into_iter();
        earlier.filter(move |it| it.log != present.log && it.offsets.end > first).map(|it| it.log)
    }

    /// Where a term may be, in partitions that this engine serves.
    pub fn look_up<'a>(&'a self, lookup: &'a Lookup) -> BoxFuture<'a, Result<Candidates>> {
        Box::pin(async move {
            let mut sources = Vec::new();
            let mut entry = 0;
            for partition in lookup.partitions() {
                let present = self.assignment(partition);
                if present.entry > 0 {
                    let first = self.bounds_of(partition)?.first;
                    let others = self.other_logs_with(partition, present, first);
                    sources.extend(others.map(|id| (Source::Earlier(id), 0, partition)));
                }
                sources.push((Source::Present(present.log), 0, partition));
                entry = entry.max(present.entry);
            }
            let find = |(source, (_, partitions))| async move {
                let reader = match source {
                    Source::Present(id) => self.reader(id)?,
                    Source::Earlier(id) => self.earlier_logs.open(id, entry).await?,
                    Source::Nothing => return Ok(Candidates::default()),
                };
                reader.find_term(&lookup.within(partitions)).await
            };
            Ok(lookup.merge(try_join_all(split(sources).into_iter().map(find)).await?))
        })
    }
}
