//! Where a key or a tag may be: by the IndexFiles of local segments, and by index runs for all that is older.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tierlog_bucket::runs::{self, Run};
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::{Candidates, Offset, PartitionId, Position, Result, Span, Topic};
use tierlog_local::Segment;
use tierlog_local::frame::Frame;

use super::{ColdTier, InSegment, SegmentError, Snapshot};
use crate::state::LogState;

/// The most spans in one answer.
const MAX_SPANS: usize = 16 << 10;

/// A search for a term in some partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    term: Term,
    times: TimeRange,
    from: (PartitionId, Offset),
    partitions: Arc<BTreeSet<PartitionId>>,
}

impl Snapshot {
    /// Where the IndexFiles of local segments have the term. It reads the disk.
    pub fn find_term_in_segments(&self, lookup: &Lookup) -> Result<Candidates, SegmentError> {
        let indexed_until = self.needed_runs().last().map_or(Position(0), |run| run.scope.positions.end);
        let mut found = Candidates::default();
        for segment in self.segments_after(indexed_until) {
            found.spans.extend(lookup.spans_in(segment).in_segment(segment)?);
            if found.spans.len() > 4 * MAX_SPANS {
                found = lookup.merge([found]);
            }
        }
        Ok(found)
    }

    /// Where the index runs have it.
    pub async fn find_term_in_runs(&self, cold: &ColdTier, lookup: &Lookup) -> Result<Candidates> {
        let last = lookup.partitions.last().copied().unwrap_or_default();
        let overlaps = |run: &&Run| run.scope.times.overlaps(lookup.times);
        let runs = Vec::from_iter(self.needed_runs().iter().filter(overlaps));
        runs::find(cold.cache(), &runs, lookup.term, lookup.from, last).await
    }

    /// The offsets that no index covers. Gives `None` if some of the partitions' records may be unrestored.
    pub fn unindexed_spans(&self, state: &LogState, lookup: &Lookup) -> Option<Vec<Span>> {
        let mut spans = Vec::new();
        for partition in lookup.partitions() {
            let Some(state) = state.partitions.get(&partition) else { continue };
            let has_unarchived = state.next > self.archives().end_of(partition).max(state.first);
            if has_unarchived && !self.unrestored.is_empty() {
                return None;
            }
            spans.extend(state.unindexed.clone().map(|offsets| Span { shard: partition, offsets }));
        }
        Some(spans)
    }

    /// The runs that index anything before the unbroken series of segments that ends the log.
    fn needed_runs(&self) -> &[Run] {
        let mut local_from = self.archived();
        for segment in self.segments.iter().rev() {
            if segment.end() >= local_from {
                local_from = local_from.min(segment.base());
            }
        }
        let runs = &self.manifest.contents.runs;
        &runs[..runs.partition_point(|run| run.scope.positions.start < local_from)]
    }
}

impl Lookup {
    /// That of [`find_term`](tierlog_core::StorageAdapter::find_term).
    pub fn new(
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (PartitionId, Offset),
        last: PartitionId,
    ) -> Self {
        let partitions = topic
            .shards()
            .map(|partition| partition.id)
            .filter(|partition| (from.0..=last).contains(partition));
        Self { term, times, from, partitions: Arc::new(partitions.collect()) }
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.partitions.iter().copied()
    }

    /// The same search in some of them.
    #[must_use]
    pub fn within(&self, partitions: Vec<PartitionId>) -> Self {
        Self { partitions: Arc::new(partitions.into_iter().collect()), ..*self }
    }

    /// One answer from those of several places: in order, and cut to what was asked for and to what is complete.
    pub fn merge(&self, answers: impl IntoIterator<Item = Candidates>) -> Candidates {
        let answers = answers.into_iter().map(|found| self.cut_to_what_was_asked(found));
        let Candidates { mut spans, mut resume } = Candidates::union(answers);
        if let Some(first_left) = spans.get(MAX_SPANS) {
            resume = Some((first_left.shard, first_left.offsets.start));
            spans.truncate(MAX_SPANS);
        }
        Candidates { spans, resume }
    }

    fn spans_in(&self, segment: &Segment) -> Result<Vec<Span>> {
        let Some(places) = segment.index()?.find(self.term) else {
            let queue = segment.queue()?;
            let whole =
                |&partition| Some(Span { shard: partition, offsets: queue.partition(partition)?.offsets() });
            return Ok(self.partitions.iter().filter_map(whole).collect());
        };
        let frames = segment.frames();
        let mut spans = Vec::new();
        for place in places {
            // If the queue agrees with the frame's header, a batch of another topic need not be read whole.
            let header = frames.get(place as usize..).and_then(|rest| Frame::trusted(rest, Position(0)));
            let claimed = header.and_then(|frame| frame.batch().ok()?);
            let queue = segment.queue()?;
            let confirmed = claimed.and_then(|stored| {
                let entry = queue.partition(stored.partition)?.from(stored.batch.base_offset()).next()?;
                (entry.place == place).then_some((stored.partition, entry))
            });
            match confirmed {
                Some((partition, entry)) if entry.times.overlaps(self.times) => {
                    spans.push(Span { shard: partition, offsets: entry.offsets() });
                }
                Some(_) => {}
                // Checking the whole frame reports the damage, if it is damage.
                None => drop(segment.frame_at(&frames, place)?),
            }
        }
        Ok(spans)
    }

    fn cut_to_what_was_asked(&self, mut found: Candidates) -> Candidates {
        found.spans.retain_mut(|span| {
            if span.shard == self.from.0 {
                span.offsets.start = span.offsets.start.max(self.from.1);
            }
            self.partitions.contains(&span.shard) && !span.offsets.is_empty()
        });
        found
    }
}
