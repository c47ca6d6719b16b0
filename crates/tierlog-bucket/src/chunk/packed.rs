//! The body of a compressed chunk. Taking frames apart, and putting them together again, is left to the engine.
//!
//! ```text
//! directory     a piece: the partition and the first offset of each block
//! skeleton      a piece: the frames, without the batches that are in blocks
//! blocks        a piece each, exactly as an archive has them
//! ```

use std::ops::Range;

use bytes::Bytes;
use tierlog_core::{Offset, PartitionId, Position, Result, err};

use crate::archive::SealedBlock;
use crate::piece::{self, Salt};

/// The first pieces, by their index in a chunk.
const DIRECTORY: u64 = 0;
const SKELETON: u64 = 1;

/// A compressed chunk's pieces, back to back.
#[derive(Clone, Debug)]
pub struct Packed {
    parts: Vec<Bytes>,
}

/// What they hold.
#[derive(Debug)]
pub struct Unpacked {
    /// The frames, without the batches that are in blocks.
    pub skeleton: Bytes,
    /// The batches of each block. A partition's are in order.
    pub blocks: Vec<(PartitionId, Bytes)>,
}

impl Packed {
    /// The body of the chunk that starts at `start`. With `compress_skeleton` this is slow.
    pub fn new(start: Position, skeleton: &[u8], compress_skeleton: bool, blocks: &[SealedBlock]) -> Self {
        let directory = Vec::from_iter(blocks.iter().map(|it| (it.partition(), it.extent().offsets.start)));
        let mut parts = vec![
            piece::seal_value(&directory, Salt::in_chunk(start, DIRECTORY)),
            piece::seal(skeleton, Salt::in_chunk(start, SKELETON), compress_skeleton),
        ];
        parts.extend(blocks.iter().map(|block| block.stored().clone()));
        Self { parts }
    }

    pub(super) fn from_stored(body: Bytes) -> Self {
        Self { parts: vec![body] }
    }

    pub(super) fn parts(&self) -> &[Bytes] {
        &self.parts
    }

    /// Its size in the bucket.
    pub fn stored_bytes(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }

    /// Checks and decompresses the body of the chunk at these positions. This is slow.
    pub fn open(&self, positions: Range<Position>) -> Result<Unpacked> {
        let mut pieces = self.parts.iter().flat_map(|part| piece::each(part));
        let mut next_piece = || pieces.next().ok_or_else(|| err!(Damaged, "it is cut short"));
        let directory = piece::open(next_piece()?, Salt::in_chunk(positions.start, DIRECTORY))?;
        let directory = piece::parse::<Vec<(PartitionId, Offset)>>(&directory)?;

        // However many pieces there are, and whatever they claim, no more is kept than the chunk spans.
        let mut bytes_left = positions.end - positions.start;
        let wrong_length = || err!(Damaged, "its parts do not add up to its length");
        let mut open_next = |salt| {
            let plain = piece::open(next_piece()?, salt)?;
            if plain.is_empty() || plain.len() as u64 > bytes_left {
                return Err(wrong_length());
            }
            bytes_left -= plain.len() as u64;
            Ok(plain)
        };
        let skeleton = open_next(Salt::in_chunk(positions.start, SKELETON))?;
        let mut blocks = Vec::new();
        for (partition, first) in directory {
            blocks.push((partition, open_next(Salt::of_block(partition, first))?));
        }
        if bytes_left > 0 || pieces.next().is_some() {
            return Err(wrong_length());
        }
        Ok(Unpacked { skeleton, blocks })
    }
}
