//! Turning a segment's IndexFile into an index run, a range of hashes at a time so that memory is bounded.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Leadership;
use tierlog_bucket::runs::{Posting, Run, RunWriter, Scope, ShortTerm};
use tierlog_core::{Position, Result};
use tierlog_local::Segment;

use super::segment_blocks::PlannedBlock;

/// The postings that are sorted at once, at 16 bytes each.
const PASS_POSTINGS: usize = 2 << 20;
const SHORT_TERMS: u64 = 1 << 48;

/// `blocks` are in order of partition and offset.
pub(super) async fn upload(
    leadership: &Leadership,
    segment: &Arc<Segment>,
    positions: Range<Position>,
    blocks: Vec<PlannedBlock>,
) -> Result<Option<Run>> {
    let host = leadership.store.host();
    let counted = segment.clone();
    let count = host.blocking(move || Ok(counted.index()?.count())).await?;
    let times = blocks.iter().map(|block| block.extent.times).reduce(|all, next| all.join(next));
    let Some(times) = times.filter(|_| count > 0) else { return Ok(None) };
    let record_bytes = blocks.iter().map(|block| block.extent.bytes).sum();
    let mut writer = RunWriter::begin(leadership, Scope { positions, times, record_bytes, level: 0 }).await?;

    let blocks = Arc::new(blocks);
    let find_places = {
        let segment = segment.clone();
        let blocks = blocks.clone();
        move || places_of(&segment, &blocks).map(Arc::new)
    };
    let places = host.blocking(find_places).await?;
    let width = SHORT_TERMS.div_ceil(u64::from(count).div_ceil(PASS_POSTINGS as u64));
    for first in (0..SHORT_TERMS).step_by(width as usize) {
        let segment = segment.clone();
        let places = places.clone();
        let sorted = host.blocking(move || gather(&segment, &places, first..first + width)).await?;
        let posting = |(term, block): (ShortTerm, u32)| {
            let PlannedBlock { partition, extent } = &blocks[block as usize];
            Posting { term, partition: *partition, start: extent.offsets.start, end: extent.offsets.end }
        };
        writer.extend(sorted.into_iter().map(posting)).await?;
    }
    writer.finish().await
}

/// The place of each batch's frame, with the number of its block, in order of place.
fn places_of(segment: &Segment, blocks: &[PlannedBlock]) -> Result<Vec<(u32, u32)>> {
    let queue = segment.queue()?;
    let mut places = Vec::new();
    for (number, block) in (0..).zip(blocks) {
        places.extend(block.entries(&queue).map(|entry| (entry.place, number)));
    }
    places.sort_unstable();
    Ok(places)
}

/// The terms in this range, each with the number of a block that has it, in order.
fn gather(segment: &Segment, places: &[(u32, u32)], terms: Range<u64>) -> Result<Vec<(ShortTerm, u32)>> {
    let index = segment.index()?;
    let deduplicate = |found: &mut Vec<_>| {
        found.sort_unstable();
        found.dedup();
    };

    let mut found = Vec::new();
    // The postings are in order of place too.
    let mut places = places.iter().copied().peekable();
    let mut limit = 2 * PASS_POSTINGS;
    for posting in index.postings() {
        let term = ShortTerm::from(posting.term);
        if !terms.contains(&term.0) {
            continue;
        }
        while places.next_if(|(place, _)| *place < posting.place).is_some() {}
        if let Some(&(place, block)) = places.peek()
            && place == posting.place
        {
            found.push((term, block));
        }
        // A tag that is on every record falls in one range, but is in few blocks.
        if found.len() >= limit {
            deduplicate(&mut found);
            limit = limit.max(2 * found.len());
        }
    }
    deduplicate(&mut found);
    Ok(found)
}
