//! Asking the time index and the key index which offsets are worth reading, in either direction.
//!
//! Both indexes only search forwards, so the last match in a range is found by bisection. Every answer is a range
//! of offsets, and no offset nearer to the walk's start can match. An empty range says how far the walk may skip.

use std::ops::{Range, RangeInclusive};

use futures_util::{StreamExt, stream};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Candidates, Offset, PartitionId, Query, Result, Span, StorageAdapter, Topic, Want};

use super::order::{Order, overlap};
use super::{LOOKUP_COST, REQUEST_COST};

/// Fewer gain little, and more would push each other out of the cache.
const WARMED_SPANS: RangeInclusive<usize> = 4..=128;
const WARMED_AT_ONCE: usize = 64;

pub(super) struct Indexes<'a> {
    storage: &'a dyn StorageAdapter,
    topic: &'a Topic,
    query: &'a Query,
    order: Order,
    last_partition: PartitionId,
    /// The latest answer of the key index. For a rare key, one covers the whole topic.
    known: Option<Known>,
    /// The work that lookups have taken, as bytes scanned.
    pub(super) cost: usize,
}

struct Known {
    from: (PartitionId, Offset),
    candidates: Candidates,
}

impl Known {
    /// The offsets of a partition that the answer is complete for.
    fn covered(&self, partition: PartitionId) -> Range<Offset> {
        let edge = |(edge_partition, offset): (PartitionId, Offset)| match edge_partition.cmp(&partition) {
            std::cmp::Ordering::Less => Offset(0),
            std::cmp::Ordering::Equal => offset,
            std::cmp::Ordering::Greater => Offset::MAX,
        };
        edge(self.from)..self.candidates.resume.map_or(Offset::MAX, edge)
    }

    /// The spans that reach into `offsets`.
    fn spans(&self, partition: PartitionId, offsets: &Range<Offset>) -> &[Span] {
        let spans = &self.candidates.spans;
        let before =
            spans.partition_point(|span| (span.shard, span.offsets.end) <= (partition, offsets.start));
        let spans = &spans[before..];
        &spans[..spans.partition_point(|span| (span.shard, span.offsets.start) < (partition, offsets.end))]
    }

    /// The nearest span in `offsets`, or `None` if the answer does not cover their near end.
    fn nearest(
        &self,
        order: Order,
        partition: PartitionId,
        offsets: &Range<Offset>,
    ) -> Option<Range<Offset>> {
        let covered = overlap(offsets, &self.covered(partition));
        if !covered.contains(&order.nearest(offsets, 1).start) {
            return None;
        }
        let span = match order {
            Order::Newest => self.spans(partition, &covered).last(),
            Order::Oldest => self.spans(partition, &covered).first(),
        };
        Some(span.map_or(order.far_end(&covered), |span| overlap(&span.offsets, &covered)))
    }
}

impl<'a> Indexes<'a> {
    pub(super) fn new(
        storage: &'a dyn StorageAdapter,
        topic: &'a Topic,
        query: &'a Query,
        order: Order,
        last_partition: PartitionId,
    ) -> Self {
        Self { storage, topic, query, order, last_partition, known: None, cost: 0 }
    }

    /// Whether it is known, with no lookup, that nothing in `offsets` has the key or the tag.
    pub(super) fn rules_out(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        self.known.as_ref().is_some_and(|known| {
            overlap(offsets, &known.covered(partition)) == *offsets
                && known.spans(partition, offsets).is_empty()
        })
    }

    /// The nearest part of `offsets` that may hold a match. About `wanted` offsets of it will be read.
    pub(super) async fn nearest(
        &mut self,
        partition: PartitionId,
        mut offsets: Range<Offset>,
        times: TimeRange,
        wanted: u64,
    ) -> Result<Range<Offset>> {
        let order = self.order;
        if let Some(span) = self.known.as_ref().and_then(|known| known.nearest(order, partition, &offsets)) {
            if span.is_empty() {
                return Ok(span);
            }
            offsets = order.starting_with(&offsets, &span);
        }
        let run = match order {
            _ if times == TimeRange::ALL => Some(offsets.clone()),
            _ if times.min_ms > times.max_ms => None,
            Order::Newest => self.last_run(partition, &offsets, times, wanted).await?,
            Order::Oldest => self.first_run(partition, offsets.clone(), times).await?,
        };
        let Some(run) = run else { return Ok(order.far_end(&offsets)) };
        if !self.query.is_indexed() {
            return Ok(run);
        }

        let span = self.nearest_span(partition, &order.starting_with(&offsets, &run), wanted).await?;
        let both = overlap(&run, &span);
        Ok(if both.is_empty() { order.nearest(&span, 0) } else { both })
    }

    async fn first_run(
        &mut self,
        partition: PartitionId,
        offsets: Range<Offset>,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.cost += LOOKUP_COST;
        let run = self.storage.find_time(partition, offsets.start, times).await?;
        Ok(run.map(|run| overlap(&run, &offsets)).filter(|run| !run.is_empty()))
    }

    async fn last_run(
        &mut self,
        partition: PartitionId,
        offsets: &Range<Offset>,
        times: TimeRange,
        wanted: u64,
    ) -> Result<Option<Range<Offset>>> {
        // Search back from the end in growing steps, so that a page of recent records needs nothing from the
        // bucket. If there is a minimum time, the index skips all older archives by itself, so the second step can
        // go straight to the start.
        let growth = if times.min_ms == i64::MIN { 4 } else { u64::MAX };
        let mut unsearched = offsets.clone();
        let mut step = wanted;
        let (mut last, mut end) = loop {
            if unsearched.is_empty() {
                return Ok(None);
            }
            let part = Order::Newest.nearest(&unsearched, step);
            if let Some(run) = self.first_run(partition, part.clone(), times).await? {
                break (run, part.end);
            }
            unsearched.end = part.start;
            step = step.saturating_mul(growth);
        };
        while last.end < end {
            let middle = last.end + (end - last.end) / 2;
            match self.first_run(partition, middle..end, times).await? {
                Some(later) => last = later,
                None => end = middle,
            }
        }
        Ok(Some(last))
    }

    async fn nearest_span(
        &mut self,
        partition: PartitionId,
        offsets: &Range<Offset>,
        wanted: u64,
    ) -> Result<Range<Offset>> {
        let mut from = offsets.start;
        loop {
            if let Some(span) = self.known.as_ref().and_then(|it| it.nearest(self.order, partition, offsets))
            {
                return Ok(span);
            }
            self.cost += REQUEST_COST;
            let place = (partition, from);
            let candidates =
                self.query.candidates(self.storage, self.topic, place, self.last_partition).await?;
            self.warm_cache(&candidates.spans, wanted).await;
            self.known = Some(Known { from: place, candidates });
            // An answer holds only so many spans. If it stopped short of the end, halve the distance.
            from = from + (offsets.end - from) / 2;
        }
    }

    /// The walk reads spans one after another. If a page will take most of them, their blocks are downloaded at once first.
    async fn warm_cache(&mut self, spans: &[Span], wanted: u64) {
        if !WARMED_SPANS.contains(&spans.len()) || spans.len() as u64 > 2 * wanted {
            return;
        }
        self.cost += spans.len() * LOOKUP_COST;
        let mut fetches = Vec::new();
        for &Span { shard, ref offsets } in spans {
            let want = Want { shard, offset: offsets.start, max_bytes: 1, until: offsets.start + 1 };
            let storage = self.storage;
            // The walk meets any error again.
            fetches.push(async move { drop(storage.fetch(&[want], 1).await) });
        }
        stream::iter(fetches).buffer_unordered(WARMED_AT_ONCE).collect().await
    }
}
