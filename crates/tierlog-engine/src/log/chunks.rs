//! The numbers that a leader has given its tail chunks, and which of those chunks have landed.

use std::collections::VecDeque;
use std::ops::Range;

use tierlog_bucket::tail::{ChunkSize, NumberedChunks};
use tierlog_core::{Epoch, Position};

pub(crate) struct ChunkLedger {
    epoch: Epoch,
    /// The number from which chunks count, by the last manifest that passed the fencing check.
    first: u64,
    /// That chunk and all that were cut after it.
    cut: VecDeque<CutChunk>,
    /// Where the last chunk that was cut ends.
    end: Position,
}

struct CutChunk {
    positions: Range<Position>,
    /// Its size in the bucket, once it and all before it have landed.
    stored_bytes: Option<u64>,
}

impl ChunkLedger {
    /// For an epoch whose chunks are numbered from `start` on.
    pub fn new(epoch: Epoch, start: Position) -> Self {
        Self { epoch, first: 0, cut: VecDeque::new(), end: start }
    }

    /// Gives the next chunk its number.
    pub fn add(&mut self, positions: Range<Position>) -> u64 {
        let number = self.first + self.cut.len() as u64;
        self.end = positions.end;
        self.cut.push_back(CutChunk { positions, stored_bytes: None });
        number
    }

    pub fn note_landed(&mut self, number: u64, stored_bytes: u64) {
        if let Some(index) = number.checked_sub(self.first) {
            self.cut[index as usize].stored_bytes = Some(stored_bytes);
        }
    }

    /// Whether a checked manifest has archives in this chunk's place, so that it need not land.
    pub fn is_stood_in_for(&self, number: u64) -> bool {
        number < self.first
    }

    /// Whether the next manifest would have archives stand in for a chunk, even if it archived no more.
    pub fn has_archived_chunk(&self, archived: Position) -> bool {
        self.cut.front().is_some_and(|chunk| chunk.positions.end <= archived)
    }

    /// What a manifest with archives up to `archived` says of them.
    pub fn for_manifest(&self, archived: Position) -> NumberedChunks {
        let passed = self.cut.partition_point(|chunk| chunk.positions.end <= archived);
        let size = |CutChunk { positions, stored_bytes }: &CutChunk| {
            Some(ChunkSize { frame_bytes: positions.end - positions.start, stored_bytes: (*stored_bytes)? })
        };
        NumberedChunks {
            epoch: self.epoch,
            first: self.first + passed as u64,
            start: self.cut.get(passed).map_or(self.end, |chunk| chunk.positions.start),
            landed: self.cut.range(passed..).map_while(size).collect(),
        }
    }

    /// Notes that a manifest which counts them from `first` has passed the fencing check.
    pub(super) fn count_from(&mut self, first: u64) {
        self.cut.drain(..(first - self.first) as usize);
        self.first = first;
    }
}
