//! Finding offsets by what queues and block directories say about them, without reading records.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use tierlog_bucket::tree::{Extent, Level};
use tierlog_bucket::{History, Urgency};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Offset, PartitionId, Result};
use tierlog_local::{Entry, PartitionQueue, Segment};

use super::{Place, missing};
use crate::log::{Blame, Fault, Log, View};

/// How far a run is followed past its first block, in directories that are cached.
const RUN_BYTES: u64 = 64 << 20;

/// How far a search got on the disk.
enum Step {
    Found(Option<Range<Offset>>),
    /// It goes on elsewhere, from this offset.
    Left(Offset, Place, Arc<View>),
}

impl Log {
    /// The first run of offsets, not before `from`, that may hold a record with a time in `times`.
    pub async fn find_time(
        self: &Arc<Self>,
        partition: PartitionId,
        mut from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        loop {
            let bounds = self.bounds(&mut *self.serving()?, partition)?;
            let offsets = from.max(bounds.first)..bounds.end;
            let (at, place, view) =
                match self.on_disk(move |view| find_on_disk(view, partition, offsets, times)).await? {
                    Step::Found(run) => return Ok(run),
                    Step::Left(at, place, view) => (at, place, view),
                };
            from = at;
            match place {
                Place::Archives => {
                    let log = self.clone();
                    let seen = view.clone();
                    match self
                        .for_caller(async move { log.find_in_archives(&seen, partition, at, times).await })
                        .await
                    {
                        Ok(None) => from = view.archives().end_of(partition),
                        Ok(run) => return Ok(run),
                        Err(error) => self.outgrow(&view, error).await?,
                    }
                }
                Place::Backlog => self.await_backlog(&view.backlog).await?,
                Place::Nowhere if self.has_expired(partition, at).await? => {}
                Place::Disk(_) | Place::Nowhere => return Err(missing(partition, at)),
            }
        }
    }

    async fn find_in_archives(
        &self,
        view: &View,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let history = History::new(&self.cache, view.archives(), partition);
        let Some(first) = history.seek(from, |extent| extent.times.overlaps(times)).await? else {
            return Ok(None);
        };
        let Range { start, end } = first.extent.offsets;
        let next =
            history.with(Urgency::IfCached).blocks(end, Offset::MAX, RUN_BYTES).await.unwrap_or_default();
        let last = next.iter().take_while(|block| block.extent.times.overlaps(times)).last();
        Ok(Some(start.max(from)..last.map_or(end, |last| last.extent.offsets.end)))
    }

    /// Shows `wanted` a partition's records from `from` on, each once and the archived ones first, in ever smaller extents
    /// where it accepts one. Gives the first block or batch that it accepts. `view` has no backlog.
    pub async fn first_accepted(
        self: &Arc<Self>,
        view: &Arc<View>,
        partition: PartitionId,
        from: Offset,
        mut wanted: impl FnMut(&Extent, Level) -> bool + Send + 'static,
    ) -> Result<Option<Extent>> {
        let history = History::new(&self.cache, view.archives(), partition);
        if let Some(block) = history.seek_by_level(from, &mut wanted).await? {
            return Ok(Some(block.extent));
        }
        let view = view.clone();
        let search = move || {
            for segment in view.after(view.archived()) {
                let queue = segment.queue()?;
                let Some(entries) = queue.partition(partition) else { continue };
                let Some(all) = view.unarchived_part(segment, entries) else { continue };
                if all.offsets.end <= from || !wanted(&all, Level::Branch) {
                    continue;
                }
                let mut batches = entries.from(from.max(all.offsets.start)).map(extent_of);
                if let Some(found) = batches.find(|batch| wanted(batch, Level::Leaf)) {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        };
        self.host.blocking(search).await
    }
}

impl View {
    /// The size of a partition's batches that are not archived.
    pub fn unarchived_bytes(&self, partition: PartitionId) -> Result<u64, Fault> {
        let bytes_in = |segment: &Arc<Segment>| {
            let queue = segment.queue().of(segment)?;
            let part = queue.partition(partition).and_then(|entries| self.unarchived_part(segment, entries));
            Ok(part.map_or(0, |part| part.bytes))
        };
        self.after(self.archived()).iter().map(bytes_in).sum()
    }

    /// Those of a partition's entries in a segment that are not archived. Another disk may have ended a segment, and
    /// archived it, in the middle of this one. If that part counted twice, a limit in bytes would trim too much.
    fn unarchived_part(&self, segment: &Segment, entries: PartitionQueue<'_>) -> Option<Extent> {
        // The last batch need not be the newest, as clocks can be set back.
        let broker_ms = i64::MAX;
        let mut part =
            Extent { offsets: entries.offsets(), times: entries.times(), broker_ms, bytes: entries.bytes() };
        let is_archived = |entry: &Entry| segment.base() + u64::from(entry.place) < self.archived();
        if segment.base() < self.archived() {
            for entry in entries.from(Offset(0)).take_while(is_archived) {
                part.offsets.start = entry.offsets().end;
                part.bytes = part.bytes.saturating_sub(entry.size.into());
            }
        }
        (!part.offsets.is_empty()).then_some(part)
    }
}

pub(crate) fn extent_of(entry: Entry) -> Extent {
    Extent {
        offsets: entry.offsets(),
        times: entry.times,
        broker_ms: entry.broker_ms,
        bytes: entry.size.into(),
    }
}

fn find_on_disk(
    view: &Arc<View>,
    partition: PartitionId,
    offsets: Range<Offset>,
    times: TimeRange,
) -> Result<Step, Fault> {
    let mut at = offsets.start;
    loop {
        at = view.manifest.contents.past_losses(partition, at);
        if at >= offsets.end {
            return Ok(Step::Found(None));
        }
        let segment = match view.locate(partition, at)? {
            Place::Disk(index) => &view.segments[index],
            elsewhere => return Ok(Step::Left(at, elsewhere, view.clone())),
        };
        let queue = segment.queue().of(segment)?;
        let entries = queue.partition(partition).expect("the offset was located here");
        match first_run(entries, at, times) {
            ControlFlow::Break(run) => return Ok(Step::Found(Some(run))),
            ControlFlow::Continue(end) => at = end,
        }
    }
}

/// The first batches in a row that overlap `times`, or else the end of the entries.
fn first_run(
    entries: PartitionQueue<'_>,
    from: Offset,
    times: TimeRange,
) -> ControlFlow<Range<Offset>, Offset> {
    /// Bounds the time for which the active segment's writer can be kept waiting.
    const RUN_BATCHES: usize = 4096;
    let mut rest = entries.from(if entries.times().overlaps(times) { from } else { Offset::MAX });
    let Some(first) = rest.find(|entry| entry.times.overlaps(times)) else {
        return ControlFlow::Continue(entries.offsets().end);
    };
    let last = rest.take(RUN_BATCHES).take_while(|entry| entry.times.overlaps(times)).last().unwrap_or(first);
    ControlFlow::Break(first.base_offset.max(from)..last.offsets().end)
}
