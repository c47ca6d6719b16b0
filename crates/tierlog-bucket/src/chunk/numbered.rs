//! What a manifest says of one epoch's numbered chunks.
//!
//! A listing gives only their numbers. With their positions in the manifest, a new leader has to read only the
//! chunks that came after it.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, Position};

use super::ChunkRef;
use crate::layout::ChunkName;

/// The chunks of one epoch that had landed, and were not all archived, when a manifest was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberedChunks {
    /// The epoch.
    pub epoch: Epoch,
    /// The number from which its chunks count. Archives stand in for any before it, which may never have landed.
    pub first: u64,
    /// Where that chunk starts. If it has not been cut yet, it starts here or where the archives end.
    pub start: Position,
    /// The sizes of that chunk and of those after it. Each starts where the one before it ends.
    pub landed: Vec<ChunkSize>,
}

/// The size of a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkSize {
    /// In the log.
    pub frame_bytes: u64,
    /// In the bucket.
    pub stored_bytes: u64,
}

impl NumberedChunks {
    /// Those of an epoch that has none yet, and will number them from `start` on.
    pub fn none(epoch: Epoch, start: Position) -> Self {
        Self { epoch, first: 0, start, landed: Vec::new() }
    }

    /// The numbers of those that had landed.
    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.landed.len() as u64)
    }

    /// Where they end.
    pub fn end(&self) -> Position {
        self.landed.iter().fold(self.start, |end, size| end + size.frame_bytes)
    }

    /// Each of them.
    pub fn chunks(&self) -> impl Iterator<Item = ChunkRef> {
        let mut end = self.start;
        self.numbers().zip(&self.landed).map(move |(number, size)| {
            let start = end;
            end = start + size.frame_bytes;
            let name = ChunkName::Number(number);
            ChunkRef { epoch: self.epoch, name, start, end, stored_bytes: size.stored_bytes }
        })
    }

    /// Adds the chunk that follows the last one. If there is none, they count from this one.
    pub(crate) fn push(&mut self, number: u64, chunk: &ChunkRef) {
        if self.landed.is_empty() {
            self.first = number;
            self.start = chunk.start;
        }
        self.landed
            .push(ChunkSize { frame_bytes: chunk.end - chunk.start, stored_bytes: chunk.stored_bytes });
    }

    /// Keeps only those that have some of these positions.
    pub(crate) fn keep_within(&mut self, positions: Range<Position>) {
        let begun = self.chunks().take_while(|chunk| chunk.start < positions.end).count();
        self.landed.truncate(begun);
        let passed = self.chunks().take_while(|chunk| chunk.end <= positions.start).count();
        for size in self.landed.drain(..passed) {
            self.first = self.first.saturating_add(1);
            self.start = self.start + size.frame_bytes;
        }
    }
}
