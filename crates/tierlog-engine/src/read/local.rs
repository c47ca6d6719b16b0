//! Reading segments. Batches are slices of the mapping, and large ones carry their file for `sendfile`.

use std::sync::Arc;

use tierlog_core::{Offset, PartitionId, Result, Slice, Want};
use tierlog_local::{Entry, Segment};

use super::{Fetch, Place};
use crate::log::{Blame, Fault, View};

/// A batch that was written this lately is still in memory, so it is served from the caller's thread, unchecked.
const RECENT_MS: i64 = 10_000;

/// The wants that the disk could not serve and the archives cannot, by their place in the results.
#[derive(Default)]
pub(super) struct Left {
    pub faults: Vec<(usize, Fault)>,
    pub backlog: Vec<usize>,
    /// In neither tier.
    pub missing: Vec<(usize, Want)>,
}

impl View {
    pub(super) fn locate(&self, partition: PartitionId, offset: Offset) -> Result<Place, Fault> {
        // A bisection in which segments that have nothing of the partition are stepped over.
        let mut low = 0;
        let mut high = self.segments.len();
        while low < high {
            let middle = low.midpoint(high);
            let mut probed = None;
            for (index, segment) in self.segments.iter().enumerate().take(high).skip(middle) {
                probed = segment
                    .queue()
                    .of(segment)?
                    .partition(partition)
                    .map(|entries| (index, entries.offsets()));
                if probed.is_some() {
                    break;
                }
            }
            match probed {
                Some((index, offsets)) if offsets.contains(&offset) => return Ok(Place::Disk(index)),
                Some((index, offsets)) if offsets.end <= offset => low = index + 1,
                _ => high = middle,
            }
        }
        Ok(match () {
            () if offset < self.archives().end_of(partition) => Place::Archives,
            () if !self.backlog.is_empty() => Place::Backlog,
            () => Place::Nowhere,
        })
    }
}

impl Fetch {
    /// Serves every open want from the active segment, if all of them are recent, and says whether it did.
    pub(super) fn read_recent(&mut self, active: &Segment, now_ms: i64) -> bool {
        let Ok(queue) = active.queue() else { return false };
        let entries = |want: &Want| {
            queue.partition(want.shard).into_iter().flat_map({
                let offset = want.offset;
                move |entries| entries.from(offset)
            })
        };
        let is_recent = |(_, want): &(usize, Want)| {
            entries(want).next().is_some_and(|first| {
                first.base_offset <= want.offset && now_ms.saturating_sub(first.broker_ms) < RECENT_MS
            })
        };
        if !self.open.iter().all(is_recent) {
            return false;
        }
        let frames = active.frames();
        for (index, want) in self.open.drain(..) {
            let mut allowance = self.budget.allow(&want);
            let wanted =
                |entry: &Entry| entry.base_offset < want.until && allowance.take(entry.size as usize);
            let batches = entries(&want)
                .take_while(wanted)
                .map(|entry| active.slice(Segment::recent_batch(&frames, &entry)));
            self.results[index].iter_mut().next().expect("an open want has bounds").batches.extend(batches);
        }
        true
    }

    /// Serves the wants that are on the disk, and leaves open those that are in archives. Checking each batch
    /// also brings its pages in, so that sending it does not wait for the disk.
    pub(super) fn read_disk(&mut self) -> Left {
        let mut left = Left::default();
        for (index, want) in std::mem::take(&mut self.open) {
            let mut batches = Vec::new();
            let outcome = self.view.locate(want.shard, want.offset).and_then(|place| {
                match place {
                    Place::Disk(first) => self.read_segments(first, want, &mut batches)?,
                    Place::Archives => self.open.push((index, want)),
                    Place::Backlog => left.backlog.push(index),
                    Place::Nowhere => left.missing.push((index, want)),
                }
                Ok(())
            });
            match (outcome, &mut self.results[index]) {
                (Err(fault), _) if batches.is_empty() => left.faults.push((index, fault)),
                (_, Ok(fetched)) => fetched.batches = batches,
                (_, Err(_)) => {}
            }
        }
        left
    }

    fn read_segments(&mut self, first: usize, want: Want, batches: &mut Vec<Slice>) -> Result<(), Fault> {
        let mut allowance = self.budget.allow(&want);
        let mut at = want.offset;
        for segment in &self.view.segments[first..] {
            let mut room = allowance.room();
            let fits = |entry: &Entry| {
                let had_room = room > 0;
                room = room.saturating_sub(entry.size as usize);
                had_room && entry.base_offset < want.until
            };
            // The entries are copied out, so that no writer waits on the queue while this waits on the disk.
            let entries = entries_of(segment, want.shard, at, fits)?;
            let frames = segment.frames();
            for entry in &entries {
                if entry.base_offset > at || !allowance.fits(entry.size as usize) {
                    return Ok(());
                }
                let stored = segment.batch(&frames, want.shard, entry).of(segment)?;
                let _fits = allowance.take(entry.size as usize);
                batches.push(segment.slice(frames.slice_ref(stored.batch.bytes())));
                at = entry.offsets().end;
            }
            if at >= want.until || allowance.is_spent() {
                break;
            }
        }
        Ok(())
    }
}

fn entries_of(
    segment: &Arc<Segment>,
    partition: PartitionId,
    from: Offset,
    mut wanted: impl FnMut(&Entry) -> bool,
) -> Result<Vec<Entry>, Fault> {
    let queue = segment.queue().of(segment)?;
    Ok(queue
        .partition(partition)
        .into_iter()
        .flat_map(|entries| entries.from(from))
        .take_while(&mut wanted)
        .collect())
}
