//! The tail: the chunks that continue a log after its manifest, and how far they reach without a gap.
//!
//! Several chunks are uploaded at once, so a crash can leave a gap with chunks beyond it. Only the run up to the gap
//! counts. No write beyond it was acknowledged as being in the bucket, since that waits for every earlier chunk.
//!
//! `listing` finds the chunks, `stop` keeps an old leader from adding to them, and `tidy` deletes those that no longer
//! count.

mod listing;
mod stop;
mod tidy;

use tierlog_core::Position;

pub use self::listing::{Lister, is_unused};
pub use self::stop::stop_and_list;
pub use self::tidy::delete_superseded;
use crate::Contents;
pub use crate::chunk::{Body, ChunkRef, ChunkSize, Head, NumberedChunks, Packed, StoredChunk, Unpacked};

/// The chunks that count under one manifest, in order of position.
#[derive(Clone, Debug, Default)]
pub struct Tail {
    chunks: Vec<ChunkRef>,
}

impl Tail {
    /// Picks them from a listing.
    pub fn new(mut listed: Vec<ChunkRef>, contents: &Contents) -> Self {
        listed.retain(|chunk| contents.is_in_tail(chunk));
        Self { chunks: listed }
    }

    /// All of them.
    pub fn chunks(&self) -> &[ChunkRef] {
        &self.chunks
    }

    /// The unbroken run of chunks that starts with the one that holds `from`.
    pub fn contiguous_from(&self, from: Position) -> &[ChunkRef] {
        let after = &self.chunks[self.chunks.partition_point(|chunk| chunk.end <= from)..];
        if after.first().is_none_or(|first| first.start > from) {
            return &[];
        }
        let adjacent = after.windows(2).take_while(|pair| pair[0].end == pair[1].start).count();
        &after[..=adjacent]
    }

    /// Where that run ends, or `from` if no chunk holds it.
    pub fn contiguous_end(&self, from: Position) -> Position {
        self.contiguous_from(from).last().map_or(from, |last| last.end)
    }

    /// The chunks that start at or after `from`.
    pub fn starting_from(&self, from: Position) -> &[ChunkRef] {
        &self.chunks[self.chunks.partition_point(|chunk| chunk.start < from)..]
    }
}
