//! Where a key or a tag may be: by the IndexFiles of local segments, and by index runs for all that is older.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tierlog_bucket::runs::{self, Run};
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::{Candidates, Offset, PartitionId, Position, Result, Span, Topic};
use tierlog_local::Segment;
use tierlog_local::frame::Frame;

use crate::log::{Blame, Fault, Log, View};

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

impl Log {
    pub async fn find_term(self: &Arc<Self>, lookup: &Lookup) -> Result<Candidates> {
        let &Lookup { term, times, from, .. } = lookup;
        let last = lookup.partitions.last().copied().unwrap_or_default();
        loop {
            let on_disk = lookup.clone();
            let (view, mut found) =
                self.on_disk(move |view| Ok((view.clone(), on_disk.in_segments(view)?))).await?;
            if !self.add_unindexed(&view, lookup, &mut found)? {
                self.await_backlog(&view.backlog).await?;
                continue;
            }
            let log = self.clone();
            let seen = view.clone();
            let in_runs = async move {
                let runs: Vec<_> =
                    needed_runs(&seen).iter().filter(|run| run.scope.times.overlaps(times)).collect();
                runs::find(&log.cache, &runs, term, from, last).await
            };
            match self.for_caller(in_runs).await {
                Ok(archived) => return Ok(lookup.merge([found, archived])),
                Err(error) => self.outgrow(&view, error).await?,
            }
        }
    }

    /// Adds the offsets that no index covers. Gives false if some of the partitions' records may be in the backlog.
    fn add_unindexed(&self, view: &View, lookup: &Lookup, found: &mut Candidates) -> Result<bool> {
        let inner = self.serving()?;
        for (&partition, state) in
            lookup.partitions.iter().filter_map(|partition| inner.state.partitions.get_key_value(partition))
        {
            if !view.backlog.is_empty() && state.next > view.archives().end_of(partition).max(state.first) {
                return Ok(false);
            }
            found.spans.extend(state.unindexed.clone().map(|offsets| Span { shard: partition, offsets }));
        }
        Ok(true)
    }
}

/// The runs that index anything before the unbroken series of segments that ends the log.
fn needed_runs(view: &View) -> &[Run] {
    let mut local_from = view.archived();
    for segment in view.segments.iter().rev() {
        if segment.end() >= local_from {
            local_from = local_from.min(segment.base());
        }
    }
    let runs = &view.manifest.contents.runs;
    &runs[..runs.partition_point(|run| run.scope.positions.start < local_from)]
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

    /// One answer from those of several places.
    pub fn merge(&self, answers: impl IntoIterator<Item = Candidates>) -> Candidates {
        let mut all = Candidates::default();
        for Candidates { spans, resume } in answers {
            all.spans.extend(spans);
            all.resume = all.resume.into_iter().chain(resume).min();
        }
        self.tidy(all)
    }

    fn in_segments(&self, view: &View) -> Result<Candidates, Fault> {
        let indexed_until = needed_runs(view).last().map_or(Position(0), |run| run.scope.positions.end);
        let mut found = Candidates::default();
        for segment in view.after(indexed_until) {
            found.spans.extend(self.in_segment(segment).of(segment)?);
            if found.spans.len() > 4 * MAX_SPANS {
                found = self.tidy(found);
            }
        }
        Ok(found)
    }

    fn in_segment(&self, segment: &Arc<Segment>) -> Result<Vec<Span>> {
        let Some(places) = segment.index()?.find(self.term) else {
            let queue = segment.queue()?;
            let whole =
                |&partition| Some(Span { shard: partition, offsets: queue.partition(partition)?.offsets() });
            return Ok(self.partitions.iter().filter_map(whole).collect());
        };
        let frames = segment.frames();
        let mut spans = Vec::new();
        for place in places {
            // The queue vouches for the frame's header, so a batch of another topic need not be read whole.
            let header = frames.get(place as usize..).and_then(|rest| Frame::trusted(rest, Position(0)));
            let claimed = header.and_then(|frame| frame.batch().ok()?);
            let queue = segment.queue()?;
            let vouched = claimed.and_then(|stored| {
                let entry = queue.partition(stored.partition)?.from(stored.batch.base_offset()).next()?;
                (entry.place == place).then_some((stored.partition, entry))
            });
            match vouched {
                Some((partition, entry)) if entry.times.overlaps(self.times) => {
                    spans.push(Span { shard: partition, offsets: entry.offsets() });
                }
                Some(_) => {}
                None => drop(segment.frame_at(&frames, place)?),
            }
        }
        Ok(spans)
    }

    /// Sorts and joins the spans, and cuts them to what was asked for and to what is complete.
    fn tidy(&self, Candidates { mut spans, mut resume }: Candidates) -> Candidates {
        spans.retain_mut(|span| {
            if span.shard == self.from.0 {
                span.offsets.start = span.offsets.start.max(self.from.1);
            }
            match resume {
                Some((partition, _)) if span.shard > partition => return false,
                Some((partition, end)) if span.shard == partition => {
                    span.offsets.end = span.offsets.end.min(end)
                }
                _ => {}
            }
            self.partitions.contains(&span.shard) && !span.offsets.is_empty()
        });
        spans.sort_unstable_by_key(|span| (span.shard, span.offsets.start));
        spans.dedup_by(|next, kept| {
            let joins = next.shard == kept.shard && next.offsets.start <= kept.offsets.end;
            if joins {
                kept.offsets.end = kept.offsets.end.max(next.offsets.end);
            }
            joins
        });
        if let Some(first_left) = spans.get(MAX_SPANS) {
            resume = Some((first_left.shard, first_left.offsets.start));
            spans.truncate(MAX_SPANS);
        }
        Candidates { spans, resume }
    }
}
