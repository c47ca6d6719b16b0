//! Finding records by key, tag and time. Indexes only say where not to look: every hit is checked here.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Candidates, Query, ReadLimit, Span, StorageAdapter};
use crate::batch::{Batch, TimeRange};
use crate::{ErrorKind, Fetched, Offset, PartitionId, Result, Shard, StoredRecord, Topic, Want};

/// The bytes asked for in one fetch.
const FETCH_BYTES: usize = 1 << 20;
/// One page reads about this many bytes at most, however few records match.
const PAGE_SCAN_BYTES: usize = 64 << 20;
/// What a visit to a span counts as, so that many empty ones end a page too.
const SPAN_COST_BYTES: usize = 4 << 10;
/// The most spans whose first batches are fetched at once. A key that lies in many archives then takes few round trips.
const SPANS_AT_ONCE: usize = 64;

/// Where a search goes on from. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cursor {
    /// The partition.
    pub partition: u32,
    /// The offset in it.
    pub offset: Offset,
}

/// Part of a search's results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The records.
    pub records: Vec<StoredRecord>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Cursor>,
}

impl Page {
    /// These records, and where the search goes on.
    pub fn new(records: Vec<StoredRecord>, next: Option<Cursor>) -> Self {
        Self { records, next }
    }
}

pub(super) async fn search<S: StorageAdapter + ?Sized>(
    store: &S,
    topic: &Topic,
    query: &Query,
    from: Cursor,
    limit: ReadLimit,
) -> Result<Page> {
    let mut partitions = match query.partition {
        Some(partition) => vec![topic.shard(partition)?],
        None => topic.shards().collect(),
    };
    partitions.retain(|partition| partition.partition >= from.partition);
    let (Some(first), Some(last)) = (partitions.first(), partitions.last()) else {
        return Ok(Page::default());
    };
    let start = if first.partition == from.partition { from.offset } else { Offset(0) };

    let mut collector = Collector::new(query, limit);
    let mut resume = Some((first.id, start.max(query.from_offset)));
    while let Some((resume_id, resume_offset)) = resume {
        let candidates = match query.is_indexed() {
            true => query.candidates(store, topic, (resume_id, resume_offset), last.id).await?,
            false => {
                let start = |id| if id == resume_id { resume_offset } else { Offset(0) };
                let whole = |partition: &&Shard| Span {
                    shard: partition.id,
                    offsets: start(partition.id)..Offset::MAX,
                };
                Candidates { spans: partitions.iter().map(whole).collect(), resume: None }
            }
        };
        let with_partition = |span: Span| {
            let index = partitions.binary_search_by_key(&span.shard, |partition| partition.id).ok()?;
            Some((partitions[index], span.offsets))
        };
        let spans = Vec::from_iter(candidates.spans.into_iter().filter_map(with_partition));
        if let ControlFlow::Break(next) = collector.visit_all(store, &spans).await? {
            return Ok(Page { records: collector.records, next: Some(next) });
        }
        resume = candidates.resume;
    }
    Ok(Page { records: collector.records, next: None })
}

/// Gathers one page. When the page is full, its methods break with the offset to go on from.
pub(super) struct Collector<'a> {
    query: &'a Query,
    room: ReadLimit,
    scanned_bytes: usize,
    /// The end of the last batch that it went all through.
    pub scanned_until: Offset,
    pub(super) records: Vec<StoredRecord>,
    /// What has been fetched ahead, by the partition and the offset that were asked for.
    fetched: BTreeMap<(PartitionId, Offset), Fetched>,
    visited_spans: usize,
    largest_fetch_bytes: usize,
}

impl<'a> Collector<'a> {
    pub(super) fn new(query: &'a Query, limit: ReadLimit) -> Self {
        Self {
            query,
            room: limit,
            scanned_bytes: 0,
            scanned_until: Offset(0),
            records: Vec::new(),
            fetched: BTreeMap::new(),
            visited_spans: 0,
            largest_fetch_bytes: 0,
        }
    }

    async fn visit_all<S: StorageAdapter + ?Sized>(
        &mut self,
        store: &S,
        mut spans: &[(&Shard, Range<Offset>)],
    ) -> Result<ControlFlow<Cursor>> {
        while let Some(some) =
            spans.split_off(..self.spans_to_fetch().min(spans.len())).filter(|it| !it.is_empty())
        {
            if some.len() > 1 {
                self.fetch_ahead(store, some).await;
            }
            for (partition, span) in some {
                if let ControlFlow::Break(offset) = self.visit(store, partition, span.clone()).await? {
                    return Ok(ControlFlow::Break(Cursor { partition: partition.partition, offset }));
                }
                self.visited_spans += 1;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// As many as the page is likely to have room for, going by those so far. The first comes alone, as it may fill it.
    fn spans_to_fetch(&self) -> usize {
        if self.visited_spans == 0 || !self.query.is_indexed() {
            return 1;
        }
        let by_records = self.room.max_records / (self.records.len() / self.visited_spans).max(1);
        let kept_bytes: usize = self.records.iter().map(|found| found.record.size()).sum();
        let by_bytes = self.room.max_bytes / (kept_bytes / self.visited_spans).max(1);
        let by_work = PAGE_SCAN_BYTES.saturating_sub(self.scanned_bytes) / self.largest_fetch_bytes.max(1);
        by_records.min(by_bytes).min(by_work).clamp(1, SPANS_AT_ONCE)
    }

    /// Makes each span's first fetch. One that fails is made again in its turn, and its error is dealt with then.
    async fn fetch_ahead<S: StorageAdapter + ?Sized>(
        &mut self,
        store: &S,
        spans: &[(&Shard, Range<Offset>)],
    ) {
        let query = self.query;
        let mut fetches = Vec::new();
        for (partition, span) in spans {
            fetches.push(async move {
                let offsets = readable(store, query, partition, span.clone()).await.ok()?;
                let run = next_run(store, query, partition, offsets).await.ok()??;
                let want =
                    Want { shard: partition.id, offset: run.start, max_bytes: FETCH_BYTES, until: run.end };
                Some(((partition.id, run.start), fetch_one(store, want).await.ok()?))
            });
        }
        self.fetched = join_all(fetches).await.into_iter().flatten().collect();
    }

    /// Scans the parts of a span that the query's times and the partition's bounds leave.
    async fn visit<S: StorageAdapter + ?Sized>(
        &mut self,
        store: &S,
        partition: &Shard,
        span: Range<Offset>,
    ) -> Result<ControlFlow<Offset>> {
        let mut at = span.start;
        loop {
            let offsets = readable(store, self.query, partition, at..span.end).await?;
            if offsets.is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            if self.is_full() {
                return Ok(ControlFlow::Break(offsets.start));
            }
            self.scanned_bytes += SPAN_COST_BYTES;
            let Some(run) = next_run(store, self.query, partition, offsets.clone()).await? else {
                return Ok(ControlFlow::Continue(()));
            };
            match self.scan(store, partition, run.clone()).await {
                Ok(ControlFlow::Continue(())) if run.end >= offsets.end => {
                    return Ok(ControlFlow::Continue(()));
                }
                Ok(ControlFlow::Continue(())) => at = run.end,
                // Retention overtook the search, which goes on from the new first offset.
                Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => {}
                stopped => return stopped,
            }
        }
    }

    /// Reads every record in `offsets`, up to the partition's end, and keeps those that match.
    pub(super) async fn scan<S: StorageAdapter + ?Sized>(
        &mut self,
        store: &S,
        partition: &Shard,
        offsets: Range<Offset>,
    ) -> Result<ControlFlow<Offset>> {
        let mut at = offsets.start;
        loop {
            // `until` limits read-ahead, which is wasted on a reader that wants few records.
            let until = match self.query.is_indexed() || !self.query.headers.is_empty() {
                false => offsets.end.min(at + (self.room.max_records as u64).max(1).saturating_mul(16)),
                true => offsets.end,
            };
            let fetched = match self.fetched.remove(&(partition.id, at)) {
                Some(fetched) => fetched,
                None => {
                    fetch_one(store, Want { shard: partition.id, offset: at, max_bytes: FETCH_BYTES, until })
                        .await?
                }
            };
            self.largest_fetch_bytes = self.largest_fetch_bytes.max(fetched.size());
            for slice in &fetched.batches {
                for batch in Batch::each(slice) {
                    let batch = batch?;
                    if self.is_full() && at < offsets.end {
                        return Ok(ControlFlow::Break(at));
                    }
                    let records = batch.records(slice)?;
                    for view in records.iter() {
                        let view = view?;
                        if (at..offsets.end).contains(&view.offset) && self.query.matches(&view) {
                            let record = records.to_record(&view);
                            if !self.keep(StoredRecord::new(partition.partition, view.offset, record)) {
                                return Ok(ControlFlow::Break(view.offset));
                            }
                        }
                    }
                    self.scanned_bytes += records.size();
                    at = batch.end_offset();
                    self.scanned_until = at;
                }
            }
            if fetched.batches.is_empty() || at >= offsets.end.min(fetched.bounds.end) {
                return Ok(ControlFlow::Continue(()));
            }
            if self.is_full() {
                return Ok(ControlFlow::Break(at));
            }
        }
    }

    fn keep(&mut self, found: StoredRecord) -> bool {
        let size = found.record.size();
        if self.room.max_records == 0 || (size > self.room.max_bytes && !self.records.is_empty()) {
            return false;
        }
        self.room.max_records -= 1;
        self.room.max_bytes = self.room.max_bytes.saturating_sub(size);
        self.records.push(found);
        true
    }

    fn is_full(&self) -> bool {
        self.room.max_records == 0 || self.scanned_bytes >= PAGE_SCAN_BYTES
    }
}

/// The part of a span that the query's offsets and the partition's bounds leave.
async fn readable<S: StorageAdapter + ?Sized>(
    store: &S,
    query: &Query,
    partition: &Shard,
    span: Range<Offset>,
) -> Result<Range<Offset>> {
    let bounds = store.bounds(partition.id).await?;
    Ok(span.start.max(query.from_offset).max(bounds.first)..span.end.min(query.until_offset).min(bounds.end))
}

/// The first of these offsets that may have the query's times.
async fn next_run<S: StorageAdapter + ?Sized>(
    store: &S,
    query: &Query,
    partition: &Shard,
    offsets: Range<Offset>,
) -> Result<Option<Range<Offset>>> {
    let run = match query.times {
        TimeRange::ALL => Some(offsets.clone()),
        times => store.find_time(partition.id, offsets.start, times).await?,
    };
    Ok(run.filter(|run| run.start < offsets.end).map(|run| run.start..run.end.min(offsets.end)))
}

pub(super) async fn fetch_one<S: StorageAdapter + ?Sized>(store: &S, want: Want) -> Result<Fetched> {
    let mut results = store.fetch(&[want], want.max_bytes).await;
    results.pop().expect("an adapter answers every want")
}
