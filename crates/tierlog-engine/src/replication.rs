//! Copying frames from a leader's log to a follower's, byte for byte. Carrying them between the two is left to the
//! cluster or, for a read-only broker, to the bucket.

use std::sync::Arc;

use tierlog_core::batch::{CheckedBatch, Codec};
use tierlog_core::{Bytes, Position, Result, err};
use tierlog_local::Spare;
use tierlog_local::frame::{Frame, Frames};

use crate::log::{CopiedFrame, Log, Outcome, SegmentKind};

/// The most that is read at a time, or checked on the caller's thread.
const RUN_BYTES: u64 = 1 << 20;

/// Whole frames of one segment.
#[derive(Clone, Debug)]
pub struct Run {
    /// The first position of their segment.
    pub segment: Position,
    /// Their own.
    pub start: Position,
    /// The frames. Whoever stores them checks them.
    pub frames: Bytes,
}

impl Run {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.start + self.frames.len() as u64
    }

    fn is_quick_to_check(&self) -> bool {
        let is_uncompressed = |frame: Frame<'_>| {
            frame.batch().is_ok_and(|stored| stored.is_none_or(|it| it.batch.codec() == Ok(Codec::None)))
        };
        self.frames.len() as u64 <= 2 * RUN_BYTES
            && Frames::trusted(&self.frames, self.start).all(is_uncompressed)
    }
}

/// On the leader: waits for the frames that start at `start`.
pub(crate) async fn read_run(log: &Log, start: Position) -> Result<Run> {
    let segment = loop {
        let appended = {
            let mut locked = log.lock_if_running()?;
            if start < locked.end() {
                let segment = locked.snapshot().segments_after(start).first();
                break segment.filter(|segment| segment.base() <= start).cloned();
            }
            locked.next_append()
        };
        appended.await;
    };
    let segment = segment.ok_or_else(|| err!(Unavailable, "position {start} is no longer on the disk"))?;
    let mut frames = segment.frames_in(start..segment.end());
    if frames.len() as u64 > RUN_BYTES {
        let end = Frames::trusted(&frames, start).end_within(RUN_BYTES);
        let length = if end > start { end - start } else { RUN_BYTES };
        frames.truncate(length as usize);
    }
    Ok(Run { segment: segment.base(), start, frames })
}

/// The follower's side.
#[derive(Clone)]
pub(crate) struct Copier {
    log: Arc<Log>,
    segment_bytes: u64,
}

impl Copier {
    pub fn new(log: Arc<Log>, segment_bytes: u64) -> Self {
        Self { log, segment_bytes }
    }

    /// Checks and appends those of a run's frames that are new. They are then in the page cache, and not fsynced.
    pub async fn append(&self, run: &Run) -> Result<()> {
        let is_quick = run.is_quick_to_check();
        loop {
            let outcome = if is_quick {
                self.append_while_they_fit(run)?
            } else {
                let copier = self.clone();
                let run = run.clone();
                self.log.host().blocking(move || copier.append_while_they_fit(&run)).await?
            };
            self.log.consumers().wake_all();
            match outcome {
                Outcome::Appended => return Ok(()),
                Outcome::MustWait => self.log.wait_to_append(SegmentKind::Regular).await?,
            }
        }
    }

    fn append_while_they_fit(&self, run: &Run) -> Result<Outcome> {
        let start = self.log.end().max(run.start);
        let new = run.frames.get((start - run.start) as usize..).unwrap_or(&[]);
        let mut frames = Frames::checked(new, start);
        for frame in frames.by_ref() {
            if self.append_frame(run, frame)? == Outcome::MustWait {
                return Ok(Outcome::MustWait);
            }
        }
        frames.finish().map(|()| Outcome::Appended)
    }

    fn append_frame(&self, run: &Run, frame: Frame<'_>) -> Result<Outcome> {
        let content = frame.content()?;
        let batch = frame.batch()?;
        // Frames do not carry their keys and tags, so those are read from the batch again.
        let indexed = batch.filter(|stored| stored.indexed);
        let checked = indexed
            .map(|it| CheckedBatch::check_stored(run.frames.slice_ref(it.batch.bytes())))
            .transpose()?;
        let terms = checked.as_ref().map_or(&[][..], CheckedBatch::terms);
        if frame.bytes().len() > Spare::frame_limit(self.segment_bytes)
            || terms.len() > Spare::term_limit(self.segment_bytes)
        {
            return Err(err!(
                Config,
                "the leader has a batch that no segment takes; raise storage.segment_size"
            ));
        }
        let begins_segment = frame.position == run.segment;
        self.log.lock().append_copy(CopiedFrame { frame, content, batch, terms, begins_segment })
    }
}
