//! Finding records by key, tag and time. Indexes only say where not to look: every hit is checked here.

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};

use super::{Candidates, ReadLimit, Span, StorageAdapter};
use crate::batch::{Batch, RecordView, Term, TimeRange};
use crate::{Bytes, ErrorKind, Fetched, Offset, Result, Shard, StoredRecord, Topic, Want};

/// The bytes asked for in one fetch.
const FETCH_BYTES: usize = 1 << 20;
/// One page reads about this many bytes at most, however few records match.
const PAGE_SCAN_BYTES: usize = 64 << 20;
/// What a visit to a span counts as, so that many empty ones end a page too.
const SPAN_COST_BYTES: usize = 4 << 10;

/// What to look for. A record must meet every condition. Start from the default, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// Its key.
    pub key: Option<Bytes>,
    /// Its tag.
    pub tag: Option<Bytes>,
    /// Its partition.
    pub partition: Option<u32>,
    /// The least offset, in each partition.
    pub from_offset: Offset,
    /// The offset to stop before, in each partition.
    pub until_offset: Offset,
    /// Its time. Every record is judged by its own, so one that came late is still found.
    pub times: TimeRange,
}

/// Everything.
impl Default for Query {
    fn default() -> Self {
        Self {
            key: None,
            tag: None,
            partition: None,
            from_offset: Offset(0),
            until_offset: Offset::MAX,
            times: TimeRange::ALL,
        }
    }
}

impl Query {
    /// Whether a record meets the conditions, leaving its partition aside.
    pub fn matches(&self, record: &RecordView<'_>) -> bool {
        (self.from_offset..self.until_offset).contains(&record.offset)
            && self.times.overlaps(TimeRange::at(record.timestamp_ms))
            && self.key.as_deref().is_none_or(|key| record.key == Some(key))
            && self.tag.as_deref().is_none_or(|tag| record.tag == Some(tag))
    }

    /// The term to look up. A key is rarer than a tag.
    pub fn term(&self) -> Option<Term> {
        self.key.as_deref().map(Term::key).or_else(|| self.tag.as_deref().map(Term::tag))
    }
}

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
        let candidates = match query.term() {
            Some(term) => {
                store.find_term(topic, term, query.times, (resume_id, resume_offset), last.id).await?
            }
            None => {
                let start = |id| if id == resume_id { resume_offset } else { Offset(0) };
                let whole = |partition: &&Shard| Span {
                    shard: partition.id,
                    offsets: start(partition.id)..Offset::MAX,
                };
                Candidates { spans: partitions.iter().map(whole).collect(), resume: None }
            }
        };
        for span in candidates.spans {
            let Ok(index) = partitions.binary_search_by_key(&span.shard, |partition| partition.id) else {
                continue;
            };
            if let ControlFlow::Break(offset) =
                collector.visit(store, partitions[index], span.offsets).await?
            {
                let next = Some(Cursor { partition: partitions[index].partition, offset });
                return Ok(Page { records: collector.records, next });
            }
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
}

impl<'a> Collector<'a> {
    pub(super) fn new(query: &'a Query, limit: ReadLimit) -> Self {
        Self { query, room: limit, scanned_bytes: 0, scanned_until: Offset(0), records: Vec::new() }
    }

    /// Scans the parts of a span that the query's times and the partition's bounds leave.
    async fn visit<S: StorageAdapter + ?Sized>(
        &mut self,
        store: &S,
        partition: &Shard,
        span: Range<Offset>,
    ) -> Result<ControlFlow<Offset>> {
        let mut at = span.start.max(self.query.from_offset);
        loop {
            let bounds = store.bounds(partition.id).await?;
            let end = span.end.min(self.query.until_offset).min(bounds.end);
            at = at.max(bounds.first);
            if at >= end {
                return Ok(ControlFlow::Continue(()));
            }
            if self.is_full() {
                return Ok(ControlFlow::Break(at));
            }
            self.scanned_bytes += SPAN_COST_BYTES;
            let run = match self.query.times {
                TimeRange::ALL => Some(at..end),
                times => store.find_time(partition.id, at, times).await?,
            };
            let Some(run) = run.filter(|run| run.start < end) else { return Ok(ControlFlow::Continue(())) };
            match self.scan(store, partition, run.start..run.end.min(end)).await {
                Ok(ControlFlow::Continue(())) if run.end >= end => return Ok(ControlFlow::Continue(())),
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
            let until = match self.query.term() {
                None => offsets.end.min(at + (self.room.max_records as u64).max(1).saturating_mul(16)),
                Some(_) => offsets.end,
            };
            let fetched =
                fetch_one(store, Want { shard: partition.id, offset: at, max_bytes: FETCH_BYTES, until })
                    .await?;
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

pub(super) async fn fetch_one<S: StorageAdapter + ?Sized>(store: &S, want: Want) -> Result<Fetched> {
    let mut results = store.fetch(&[want], want.max_bytes).await;
    results.pop().expect("an adapter answers every want")
}
