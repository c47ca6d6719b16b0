//! Compressing a tail chunk so that its archive need not compress it again, and rebuilding its frames byte for byte.
//!
//! A partition with a large share of the chunk has all its batches taken out, into blocks that an archive copies as
//! they are. What is left is the *skeleton*: the fronts of those batches' frames, and every other frame whole, in
//! order.

use std::collections::{BTreeMap, VecDeque};

use tierlog_bucket::archive::{BLOCK_BYTES, SealedBlock};
use tierlog_bucket::tail::{Body, Packed, StoredChunk, Unpacked};
use tierlog_bucket::tree::Extent;
use tierlog_core::{Bytes, PartitionId, PartitionMap, Position, Result, err};
use tierlog_local::frame::{BATCH_OVERHEAD_BYTES, Frame, Frames, Outline};

use crate::blocks::fits_after;

/// A smaller block would compress worse than the one that its batches get at the seal, and cost a cold read more.
const LEAST_SHARE_BYTES: u64 = 256 << 10;
/// The batches in a skeleton are compressed at the seal. Doing so now as well costs more CPU than sending them does, so
/// it is done only for a skeleton of up to this size, where it shortens the wait for the upload.
const SMALL_SKELETON_BYTES: usize = 2 << 20;
/// A chunk of up to this size has nothing to gain.
const TINY_BYTES: usize = 1 << 10;

/// A chunk's body, and the blocks that were made for it.
pub(crate) struct Packing {
    pub body: Body,
    pub blocks: Vec<SealedBlock>,
}

/// One partition's frames in a chunk.
struct Share<'a> {
    batch_bytes: u64,
    frames: Vec<Frame<'a>>,
}

/// Checks frames, and leaves them as they are.
pub(crate) fn plain(frames: Bytes, start: Position) -> Result<Packing> {
    Frames::checked(&frames, start).finish()?;
    Ok(Packing { body: Body::Plain(frames), blocks: Vec::new() })
}

/// Checks frames, and compresses them if that pays. This is slow.
pub(crate) fn pack(frames: Bytes, start: Position) -> Result<Packing> {
    let mut shares = large_shares(&frames, start);
    if shares.is_empty() && !(TINY_BYTES..=SMALL_SKELETON_BYTES).contains(&frames.len()) {
        return plain(frames, start);
    }

    let mut skeleton = Vec::new();
    let mut unchecked = Frames::trusted(&frames, start);
    for frame in unchecked.by_ref() {
        match frame.outline().batch_of.and_then(|partition| shares.get_mut(&partition)) {
            Some(share) => {
                // It is checked when its block is made, so that it is fetched from memory only once.
                skeleton.extend_from_slice(&frame.bytes()[..BATCH_OVERHEAD_BYTES]);
                share.frames.push(frame);
            }
            None => skeleton.extend_from_slice(frame.check()?.bytes()),
        }
    }
    unchecked.finish()?;

    let mut blocks = Vec::new();
    let mut batches = Vec::with_capacity(BLOCK_BYTES);
    for (partition, share) in shares {
        seal_share(partition, share, &mut batches, &mut blocks)?;
    }
    let packed = Packed::new(start, &skeleton, skeleton.len() <= SMALL_SKELETON_BYTES, &blocks);
    // Plain frames are sent from the mapping, and take no heap while they are on their way.
    let pays = packed.stored_bytes() < frames.len() - frames.len() / 16;
    let body = if pays { Body::Packed(packed) } else { Body::Plain(frames) };
    Ok(Packing { body, blocks })
}

/// The partitions whose batches go in blocks. Their frames are still to be gathered.
fn large_shares<'a>(frames: &[u8], start: Position) -> BTreeMap<PartitionId, Share<'a>> {
    let mut sizes = PartitionMap::<u64>::default();
    for Outline { length, batch_of } in Frames::trusted(frames, start).map(Frame::outline) {
        if let Some(partition) = batch_of {
            *sizes.entry(partition).or_default() += (length - BATCH_OVERHEAD_BYTES) as u64;
        }
    }
    let large = sizes.into_iter().filter(|(_, batch_bytes)| *batch_bytes >= LEAST_SHARE_BYTES);
    large.map(|(partition, batch_bytes)| (partition, Share { batch_bytes, frames: Vec::new() })).collect()
}

/// Checks a share's frames, and adds its blocks. `batches` is a buffer to gather them in.
fn seal_share(
    partition: PartitionId,
    share: Share<'_>,
    batches: &mut Vec<u8>,
    blocks: &mut Vec<SealedBlock>,
) -> Result<()> {
    // Blocks of even size, so that the last is not a small remainder.
    let even_bytes = share.batch_bytes.div_ceil(share.batch_bytes.div_ceil(BLOCK_BYTES as u64));
    let mut seal = |extent: Extent, batches: &mut Vec<u8>| {
        blocks.push(SealedBlock::new(partition, extent, batches, true));
        batches.clear();
    };
    let mut gathered: Option<Extent> = None;
    for frame in share.frames {
        let next = extent_of(frame.check()?)?;
        gathered = match gathered {
            Some(earlier) if earlier.bytes < even_bytes && fits_after(&earlier, &next) => {
                Some(earlier.join(&next))
            }
            Some(earlier) => {
                seal(earlier, batches);
                Some(next)
            }
            None => Some(next),
        };
        batches.extend_from_slice(&frame.bytes()[BATCH_OVERHEAD_BYTES..]);
    }
    if let Some(last) = gathered {
        seal(last, batches);
    }
    Ok(())
}

fn extent_of(frame: Frame<'_>) -> Result<Extent> {
    let stored = frame.batch()?.expect("its outline has a batch");
    Ok(Extent {
        offsets: stored.batch.base_offset()..stored.batch.end_offset(),
        times: stored.times,
        broker_ms: frame.origin().broker_ms,
        bytes: (frame.bytes().len() - BATCH_OVERHEAD_BYTES) as u64,
    })
}

/// A chunk's frames, which are not checked. This is slow.
pub(crate) fn unpack(chunk: StoredChunk) -> Result<Bytes> {
    let packed = match chunk.body {
        Body::Plain(frames) => return Ok(frames),
        Body::Packed(packed) => packed,
    };
    let positions = chunk.head.positions;
    let Unpacked { skeleton, blocks } = packed.open(positions.clone())?;
    let mut shares = BTreeMap::<PartitionId, VecDeque<&[u8]>>::new();
    for (partition, batches) in &blocks {
        shares.entry(*partition).or_default().push_back(batches);
    }

    let mut frames = Vec::with_capacity((positions.end - positions.start) as usize);
    let mut skeleton = &skeleton[..];
    while !skeleton.is_empty() {
        let position = positions.start + frames.len() as u64;
        rebuild_frame(&mut skeleton, &mut shares, &mut frames)
            .ok_or_else(|| err!(Damaged, "the frame at position {position} cannot be rebuilt"))?;
    }
    if shares.values().any(|blocks| !blocks.is_empty()) {
        return Err(err!(Damaged, "it has a batch that belongs to no frame"));
    }
    Ok(frames.into())
}

/// Moves the next frame's bytes from `skeleton`, and from its partition's blocks if it has any, to `frames`.
fn rebuild_frame(
    skeleton: &mut &[u8],
    shares: &mut BTreeMap<PartitionId, VecDeque<&[u8]>>,
    frames: &mut Vec<u8>,
) -> Option<()> {
    let Outline { length, batch_of } = Outline::of(skeleton)?;
    let Some(blocks) = batch_of.and_then(|partition| shares.get_mut(&partition)) else {
        frames.extend_from_slice(skeleton.split_off(..length)?);
        return Some(());
    };
    let block = blocks.front_mut()?;
    frames.extend_from_slice(skeleton.split_off(..BATCH_OVERHEAD_BYTES)?);
    frames.extend_from_slice(block.split_off(..length - BATCH_OVERHEAD_BYTES)?);
    if block.is_empty() {
        blocks.pop_front();
    }
    Some(())
}
