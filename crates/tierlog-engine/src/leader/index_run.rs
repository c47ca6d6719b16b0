//! Turning a segment's IndexFile into an index run, a range of hashes at a time so that memory is bounded.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Leadership;
use tierlog_bucket::runs::{Posting, Run, RunWriter, Scope, ShortTerm};
use tierlog_core::{Position, Result};
use tierlog_local::Segment;
use tierlog_local::frame::Frame;

use super::archive::PlannedBlock;

/// The postings that are sorted at once, at 16 bytes each.
const PASS_POSTINGS: usize = 2 << 20;
const SHORT_TERMS: u64 = 1 << 48;

/// `blocks` are in order of partition and offset, and their frames have just been checked.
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
    let width = SHORT_TERMS.div_ceil(u64::from(count).div_ceil(PASS_POSTINGS as u64));
    for first in (0..SHORT_TERMS).step_by(width as usize) {
        let segment = segment.clone();
        let planned = blocks.clone();
        let sorted = host.blocking(move || gather(&segment, &planned, first..first + width)).await?;
        let posting = |(term, block): (ShortTerm, u32)| {
            let PlannedBlock { partition, extent } = &blocks[block as usize];
            Posting { term, partition: *partition, start: extent.offsets.start, end: extent.offsets.end }
        };
        writer.extend(sorted.into_iter().map(posting)).await?;
    }
    writer.finish().await
}

/// The terms in this range, each with the number of a block that has it, in order.
fn gather(segment: &Segment, blocks: &[PlannedBlock], terms: Range<u64>) -> Result<Vec<(ShortTerm, u32)>> {
    let frames = segment.frames();
    let index = segment.index()?;
    let block_at = |place: u32| {
        let frame = Frame::trusted(frames.get(place as usize..)?, segment.base() + u64::from(place))?;
        let stored = frame.batch().ok()??;
        let partition = stored.partition;
        let offset = stored.batch.base_offset();
        let number = blocks
            .partition_point(|block| (block.partition, block.extent.offsets.end) <= (partition, offset));
        let has_it =
            |block: &&PlannedBlock| block.partition == partition && block.extent.offsets.contains(&offset);
        blocks.get(number).filter(has_it).map(|_| number as u32)
    };
    let deduplicate = |found: &mut Vec<_>| {
        found.sort_unstable();
        found.dedup();
    };

    let mut found = Vec::new();
    // A batch's postings lie together, so its block is looked up once.
    let mut place = u32::MAX;
    let mut block = None;
    let mut limit = 2 * PASS_POSTINGS;
    for posting in index.postings() {
        let term = ShortTerm::from(posting.term);
        if !terms.contains(&term.0) {
            continue;
        }
        if place != posting.place {
            place = posting.place;
            block = block_at(place);
        }
        found.extend(block.map(|block| (term, block)));
        // A tag that is on every record falls in one range, but is in few blocks.
        if found.len() >= limit {
            deduplicate(&mut found);
            limit = limit.max(2 * found.len());
        }
    }
    deduplicate(&mut found);
    Ok(found)
}
