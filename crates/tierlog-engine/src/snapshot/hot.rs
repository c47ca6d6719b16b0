//! Serving a fetch from segments. Batches are slices of the mapping, and large ones carry their file for `sendfile`.

use std::sync::Arc;

use tierlog_core::{Offset, PartitionId, Result, Slice, Want};
use tierlog_local::{Entry, Segment};

use super::{Fetch, InSegment, Location, SegmentError};

/// A batch that was written this lately is still in memory, so it is served from the caller's thread, unchecked.
const RECENT_MS: i64 = 10_000;

/// The wants that the disk could not serve and the archives cannot, by their index in the results.
#[derive(Default)]
pub(crate) struct Unserved {
    pub unreadable: Vec<(usize, SegmentError)>,
    pub unrestored: Vec<usize>,
    pub in_neither_tier: Vec<(usize, Want)>,
}

impl Fetch {
    /// Serves every open want from the active segment, if all of them are recent, and says whether it did.
    pub fn read_recent(&mut self, active: &Segment, now_ms: i64) -> bool {
        let Ok(queue) = active.queue() else { return false };
        let entries = |want: &Want| {
            queue.partition(want.shard).into_iter().flat_map({
                let offset = want.offset;
                move |entries| entries.from(offset)
            })
        };
        let is_recent = |(_, want): &(usize, Want)| {
            !self.snapshot.is_rewritten(want.shard, want.offset)
                && entries(want).next().is_some_and(|first| {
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
            self.results[index].as_mut().expect("an open want has bounds").batches.extend(batches);
        }
        true
    }

    /// Serves the wants that are on the disk, and leaves open those that are in archives. Checking each batch
    /// also brings its pages in, so that sending it does not wait for the disk.
    pub fn read_disk(&mut self) -> Unserved {
        let mut unserved = Unserved::default();
        for (index, want) in std::mem::take(&mut self.open) {
            let mut batches = Vec::new();
            let outcome = self.snapshot.locate(want.shard, want.offset).and_then(|location| {
                match location {
                    Location::Disk(first) => self.read_segments(first, want, &mut batches)?,
                    Location::Archives => self.open.push((index, want)),
                    Location::Unrestored => unserved.unrestored.push(index),
                    Location::Nowhere => unserved.in_neither_tier.push((index, want)),
                }
                Ok(())
            });
            match (outcome, &mut self.results[index]) {
                (Err(failure), _) if batches.is_empty() => unserved.unreadable.push((index, failure)),
                (_, Ok(fetched)) => fetched.batches = batches,
                (_, Err(_)) => {}
            }
        }
        unserved
    }

    fn read_segments(
        &mut self,
        first: usize,
        want: Want,
        batches: &mut Vec<Slice>,
    ) -> Result<(), SegmentError> {
        let mut allowance = self.budget.allow(&want);
        let mut at = want.offset;
        for segment in &self.snapshot.segments[first..] {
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
                let stored = segment.batch(&frames, want.shard, entry).in_segment(segment)?;
                // It fits, as was checked before the batch was read.
                let _ = allowance.take(entry.size as usize);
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
) -> Result<Vec<Entry>, SegmentError> {
    let queue = segment.queue().in_segment(segment)?;
    Ok(queue
        .partition(partition)
        .into_iter()
        .flat_map(|entries| entries.from(from))
        .take_while(&mut wanted)
        .collect())
}
