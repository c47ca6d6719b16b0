//! Deciding when the next tail chunk is cut, and where.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Position, Result};
use tierlog_local::Segment;
use tierlog_local::frame::Frames;
use tokio::time::Instant;

use super::pace::Pace;
use crate::log::{Locked, Log};

/// A chunk has at most this, or else one frame.
const CHUNK_BYTES: u64 = 16 << 20;
/// Bounds the requests that restoring one segment takes.
const CHUNKS_PER_SEGMENT: u32 = 4096;

pub(in crate::leader) fn wake_if_a_chunk_is_full(locked: &Locked) {
    if is_a_chunk_full(locked) {
        locked.watermarks().upload().waker().notify_one();
    }
}

fn is_a_chunk_full(locked: &Locked) -> bool {
    locked.end() - locked.watermarks().upload().begun() >= CHUNK_BYTES
}

/// The frames of a chunk to be.
pub(super) struct Cut {
    pub segment: Arc<Segment>,
    pub positions: Range<Position>,
}

pub(super) struct Cutter {
    /// The longest that a frame is left when nobody waits for it.
    interval: Duration,
    pace: Pace,
    /// The first position of the last chunk's segment.
    segment: Position,
    chunks_of_segment: u32,
}

impl Cutter {
    pub fn new(interval: Duration, pace: Pace) -> Self {
        Self { interval, pace, segment: Position(0), chunks_of_segment: 0 }
    }

    pub fn due(&mut self, locked: &mut Locked) -> Option<Instant> {
        if is_a_chunk_full(locked) {
            return Some(Instant::now());
        }
        if locked.watermarks_mut().take_upload_overlap() {
            self.pace.note_overlap();
        }
        let cursor = locked.watermarks().upload();
        let by_request = self.pace.next_cut(cursor.requested_at()).filter(|_| cursor.is_requested());
        [by_request, cursor.deadline(self.interval)].into_iter().flatten().min()
    }

    pub fn note_landed(&mut self) {
        self.pace.note_landed();
    }

    pub async fn cut(&mut self, log: &Log) -> Result<Option<Cut>> {
        let Some(mut cut) = self.rest_of_segment(&mut log.lock()) else { return Ok(None) };
        let Range { start, end } = cut.positions;
        if end - start > CHUNK_BYTES {
            let frames = cut.segment.frames_in(start..end);
            let find_end = move || {
                let found = Frames::trusted(&frames, start).end_within(CHUNK_BYTES);
                Ok(if found > start { found } else { end })
            };
            cut.positions.end = log.host().blocking(find_end).await?;
            log.lock().begin_upload(cut.positions.end);
        }
        self.pace.note_cut();
        Ok(Some(cut))
    }

    /// What is left of the oldest segment that is not all uploaded, up to any barrier. If that fits in a chunk, it is
    /// marked as begun.
    fn rest_of_segment(&mut self, locked: &mut Locked) -> Option<Cut> {
        let begun = locked.watermarks().upload().begun();
        let log_end = locked.end();
        let segment =
            locked.snapshot().segments_after(begun).first().filter(|it| it.base() < log_end).cloned();
        let Some(segment) = segment else {
            locked.begin_upload(log_end);
            return None;
        };
        // A segment that was archived before it was uploaded may be gone.
        let mut positions = begun.max(segment.base())..segment.end();
        let boundary = locked.pause().chunk_boundary();
        if boundary > positions.start {
            positions.end = positions.end.min(boundary);
        }
        if positions.end - positions.start <= CHUNK_BYTES {
            locked.begin_upload(positions.end);
        }
        if self.segment != segment.base() {
            self.segment = segment.base();
            self.chunks_of_segment = 0;
        }
        self.chunks_of_segment += 1;
        if self.chunks_of_segment >= CHUNKS_PER_SEGMENT && segment.end() == log_end {
            locked.seal();
        }
        Some(Cut { segment, positions })
    }
}
