//! The tail: the chunks that continue a log after its manifest, and how far they reach without a gap.
//!
//! Several chunks are uploaded at once, so a crash can leave a gap with chunks beyond it. Only the run up to the gap
//! counts. No write beyond it was acknowledged as being in the bucket, since that waits for every earlier chunk.

use tierlog_core::{Position, Result};

pub use crate::chunk::{Chunk, ChunkRef};
use crate::layout::Layout;
use crate::{Contents, Manifest, Store};

impl ChunkRef {
    /// A log's chunks, from the first that can count under this manifest. Earlier ones are mostly deleted, but a
    /// versioned bucket keeps a delete marker for each, and a listing from the start would page through all of them.
    pub async fn list_for<S>(store: &Store, layout: Layout, manifest: &Manifest<S>) -> Result<Vec<Self>> {
        let Some(oldest) = manifest.contents.tail_starts.first() else {
            return Self::list(store, layout).await;
        };
        // A leader archives whole segments, and none of its chunks crosses a segment's end, so its own chunks can be
        // listed from `archived`. An earlier epoch's chunk may start before `archived` and end after it, since a later
        // leader can have rolled its segments at other positions.
        let first = if oldest.epoch == manifest.epoch {
            oldest.position.max(manifest.contents.archived)
        } else {
            oldest.position
        };
        Self::list_from(store, layout, oldest.epoch, first).await
    }
}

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
