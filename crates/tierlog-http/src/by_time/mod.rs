//! A topic's records in order of timestamp, across partitions, a page at a time.
//!
//! Timestamps need not rise with offsets, so a page is not a merge of the partitions' ends. It is made in two
//! steps: find the *places* of the first records after the cursor, and then read those records. As soon as a
//! page's worth of places is in hand, the indexes rule out all that cannot displace one.
//!
//! - Pages that follow each other give every match once, in order, whatever the timestamps are.
//! - Memory is a page's places and records, and one fetch.
//! - A request stops when it has done its share of work. Its page is then empty, and its cursor holds the places
//!   in hand and where the walk goes on.

mod indexes;
mod load;
mod order;
mod selection;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::batch::Batch;
use tierlog_core::{
    ErrorKind, Fetched, Offset, Query, ReadLimit, Result, Shard, StorageAdapter, StoredRecord, Topic, Want,
    err,
};

use self::indexes::Indexes;
pub use self::order::Order;
use self::order::{Place, overlap};
use self::selection::Selection;
use crate::opaque;

/// The most records in a page. The cursor of an unfinished search lists as many places, and must fit in a URL.
pub const PAGE_RECORDS: usize = 1000;
/// The work that one request does, as bytes scanned.
pub const PAGE_WORK: usize = 64 << 20;
/// What asking for a partition's bounds, or asking the time index, counts as.
const LOOKUP_COST: usize = 16 << 10;
/// What a fetch or a lookup of a key counts as at least, since either may download from the bucket.
const REQUEST_COST: usize = 256 << 10;
const FETCH_BYTES: usize = 1 << 20;
/// The most offsets that are read before the indexes are asked again.
const WINDOW_OFFSETS: u64 = 16 << 10;

/// Where a search goes on from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cursor(Progress);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
enum Progress {
    #[default]
    Start,
    /// It holds for either order.
    After(Place),
    Unfinished(Selection, Walk),
}

/// How far a search has got. Partitions before this one are done.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Walk {
    partition: u32,
    /// The offsets that are being read. Records can only be read forwards, whichever way the walk goes.
    window: Range<Offset>,
    /// The offsets that the walk has yet to reach.
    left: Range<Offset>,
}

impl Walk {
    fn starting(partition: u32) -> Self {
        Self { partition, window: Offset(0)..Offset(0), left: Offset(0)..Offset::MAX }
    }

    fn keep_within(&mut self, offsets: &Range<Offset>) {
        self.window = overlap(&self.window, offsets);
        self.left = overlap(&self.left, offsets);
    }

    fn is_done(&self) -> bool {
        self.window.is_empty() && self.left.is_empty()
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub records: Vec<StoredRecord>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Cursor>,
    /// Where the records before this page start, in the opposite order. An empty page has none.
    pub previous: Option<Cursor>,
}

pub struct Search<'a> {
    pub storage: &'a dyn StorageAdapter,
    pub topic: &'a Topic,
    pub query: &'a Query,
    /// The partitions to look in, in order, each with its offsets.
    pub scope: Vec<(&'a Shard, Range<Offset>)>,
    pub order: Order,
    /// The work after which a request stops, as bytes scanned.
    pub work: usize,
}

/// A page of a topic's matches, newest first, and the cursor of the next, as [`Client::search_newest`](crate::Client) gives.
pub async fn search_newest(
    storage: &dyn StorageAdapter,
    topic: &Topic,
    query: &Query,
    cursor: Option<&str>,
    limit: ReadLimit,
) -> Result<(Vec<StoredRecord>, Option<String>)> {
    let selected = topic.shards().filter(|it| query.partition.is_none_or(|only| it.partition == only));
    let scope = selected.map(|partition| (partition, query.from_offset..query.until_offset)).collect();
    let search = Search { storage, topic, query, scope, order: Order::Newest, work: PAGE_WORK };
    let page = search.page(cursor.and_then(opaque::read).unwrap_or_default(), limit).await?;
    Ok((page.records, page.next.as_ref().map(opaque::write)))
}

impl Search<'_> {
    pub async fn page(&self, Cursor(from): Cursor, limit: ReadLimit) -> Result<Page> {
        // One place more than the page holds tells whether another page follows.
        let capacity = limit.max_records.clamp(1, PAGE_RECORDS) + 1;
        let (selection, walk) = match from {
            Progress::Start => (Selection::new(self.order, None, capacity), Walk::starting(0)),
            Progress::After(place) => (Selection::new(self.order, Some(place), capacity), Walk::starting(0)),
            Progress::Unfinished(selection, walk) if selection.is_sound(self.order, PAGE_RECORDS + 1) => {
                (selection, walk)
            }
            Progress::Unfinished(..) => {
                return Err(err!(InvalidRequest, "the cursor is from a search in another order"));
            }
        };
        let Some((last, _)) = self.scope.last() else { return Ok(Page::default()) };
        let indexes = Indexes::new(self.storage, self.topic, self.query, self.order, last.id);
        let mut walker = Walker { search: self, indexes, selection, cost: 0 };
        if let Some(walk) = walker.walk_partitions(walk).await? {
            let next = Cursor(Progress::Unfinished(walker.selection, walk));
            return Ok(Page { next: Some(next), ..Page::default() });
        }

        let page_size = capacity.min(walker.selection.capacity()) - 1;
        let places = walker.selection.in_order();
        let wanted = &places[..page_size.min(places.len())];
        let (records, passed) = self.load(wanted, limit.max_bytes).await?;
        let after = |place: &Place| Cursor(Progress::After(*place));
        let next = places[..passed].last().filter(|_| passed < places.len()).map(after);
        let previous = places.first().filter(|_| !records.is_empty()).map(after);
        Ok(Page { records, next, previous })
    }

    async fn fetch(&self, partition: &Shard, offsets: &Range<Offset>) -> Result<Fetched> {
        let want =
            Want { shard: partition.id, offset: offsets.start, max_bytes: FETCH_BYTES, until: offsets.end };
        let mut results = self.storage.fetch(&[want], FETCH_BYTES).await;
        results.pop().expect("an adapter answers every want")
    }
}

/// The first step of a page: finding the places.
struct Walker<'a> {
    search: &'a Search<'a>,
    indexes: Indexes<'a>,
    selection: Selection,
    cost: usize,
}

impl Walker<'_> {
    fn is_spent(&self) -> bool {
        self.cost + self.indexes.cost >= self.search.work
    }

    /// Gives where to go on, if the work ran out.
    async fn walk_partitions(&mut self, from: Walk) -> Result<Option<Walk>> {
        for (partition, offsets) in &self.search.scope {
            let mut walk = match partition.partition.cmp(&from.partition) {
                std::cmp::Ordering::Less => continue,
                std::cmp::Ordering::Equal => from.clone(),
                std::cmp::Ordering::Greater => Walk::starting(partition.partition),
            };
            walk.keep_within(offsets);
            if walk.is_done() || self.indexes.rules_out(partition.id, offsets) {
                continue;
            }
            if !self.is_spent() {
                self.walk_partition(partition, &mut walk).await?;
            }
            if !walk.is_done() {
                return Ok(Some(walk));
            }
        }
        Ok(None)
    }

    /// Takes at least one step, so that every request gets further.
    async fn walk_partition(&mut self, partition: &Shard, walk: &mut Walk) -> Result<()> {
        let mut window_size = self.selection.capacity() as u64;
        self.keep_in_bounds(partition, walk).await?;
        while !walk.is_done() {
            if walk.window.is_empty() {
                self.choose_window(partition, walk, window_size).await?;
                if walk.window.end - walk.window.start == window_size {
                    window_size = (window_size * 2).min(WINDOW_OFFSETS);
                }
            } else {
                match self.read_window(partition, &mut walk.window).await {
                    // Retention has deleted these offsets since the search began.
                    Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => {
                        self.keep_in_bounds(partition, walk).await?;
                    }
                    outcome => outcome?,
                }
            }
            if self.is_spent() {
                break;
            }
        }
        Ok(())
    }

    async fn keep_in_bounds(&mut self, partition: &Shard, walk: &mut Walk) -> Result<()> {
        self.cost += LOOKUP_COST;
        let bounds = self.search.storage.bounds(partition.id).await?;
        walk.keep_within(&(bounds.first..bounds.end));
        Ok(())
    }

    async fn choose_window(&mut self, partition: &Shard, walk: &mut Walk, size: u64) -> Result<()> {
        let Search { order, query, .. } = self.search;
        let (stretch, times) = self.selection.nearest_stretch(partition.partition, &walk.left, query.times);
        let worth_reading = self.indexes.nearest(partition.id, stretch, times, size).await?;
        walk.window = order.nearest(&worth_reading, size);
        walk.left = order.beyond(&walk.left, &walk.window);
        Ok(())
    }

    /// Offers the matches of one fetch, and moves the window's start past them.
    async fn read_window(&mut self, partition: &Shard, window: &mut Range<Offset>) -> Result<()> {
        self.cost += REQUEST_COST;
        let fetched = self.search.fetch(partition, window).await?;
        if fetched.batches.is_empty() {
            window.start = window.end;
        }
        for slice in &fetched.batches {
            for batch in Batch::each(slice) {
                let batch = batch?;
                let records = batch.records(slice)?;
                for record in records.iter() {
                    let record = record?;
                    if window.contains(&record.offset) && self.search.query.matches(&record) {
                        self.selection.offer(Place {
                            timestamp_ms: record.timestamp_ms,
                            offset: record.offset,
                            partition: partition.partition,
                        });
                    }
                }
                self.cost += records.size();
                window.start = window.start.max(batch.end_offset());
                if window.is_empty() || self.is_spent() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
