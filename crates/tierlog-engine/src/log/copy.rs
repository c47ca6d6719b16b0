//! Copying frames from one log to another: giving them as they are written, and taking them byte for byte.

use std::sync::Arc;

use tierlog_core::batch::{CheckedBatch, Codec};
use tierlog_core::{Bytes, Position, Result, err};
use tierlog_local::Spare;
use tierlog_local::frame::{Draft, Frame, Frames};

use super::{Log, Room};

/// The most that is given at a time, or taken on the caller's thread.
const RUN_BYTES: u64 = 1 << 20;

/// Whole frames of one segment.
#[derive(Clone, Debug)]
pub struct Run {
    /// The first position of their segment.
    pub segment: Position,
    /// Their own.
    pub start: Position,
    /// The frames, which have not been checked.
    pub frames: Bytes,
}

impl Run {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.start + self.frames.len() as u64
    }

    fn is_quick_to_check(&self) -> bool {
        let is_plain = |frame: Frame<'_>| {
            frame.batch().is_ok_and(|stored| stored.is_none_or(|it| it.batch.codec() == Ok(Codec::None)))
        };
        self.frames.len() as u64 <= 2 * RUN_BYTES && Frames::trusted(&self.frames, self.start).all(is_plain)
    }
}

impl Log {
    /// Waits for the frames that start at `start`.
    pub async fn run_from(&self, start: Position) -> Result<Run> {
        let segment = loop {
            let grown = {
                let mut inner = self.serving()?;
                if start < inner.state.position {
                    break inner.view.after(start).first().filter(|it| it.base() <= start).cloned();
                }
                inner.grown.get_or_insert_default().clone().notified_owned()
            };
            grown.await;
        };
        let segment =
            segment.ok_or_else(|| err!(Unavailable, "position {start} is no longer on the disk"))?;
        let mut frames = segment.frames_in(start..segment.end());
        if frames.len() as u64 > RUN_BYTES {
            let end = Frames::trusted(&frames, start).end_within(RUN_BYTES);
            frames.truncate(if end > start { end - start } else { RUN_BYTES } as usize);
        }
        Ok(Run { segment: segment.base(), start, frames })
    }

    /// Checks and appends those of a run's frames that are new.
    pub async fn copy_in(self: &Arc<Self>, run: &Run) -> Result<()> {
        let is_quick = run.is_quick_to_check();
        loop {
            let log = self.clone();
            let replicated = run.clone();
            let append = move || log.append_copies(&replicated);
            let is_done = if is_quick { append() } else { self.host.blocking(append).await }?;
            self.waiters.wake_all();
            if is_done {
                return Ok(());
            }
            self.room(Room::Full).await?;
        }
    }

    /// Gives false if it must wait for a segment.
    fn append_copies(&self, run: &Run) -> Result<bool> {
        let start = self.lock().state.position.max(run.start);
        let size = self.options.segment_size;
        let mut frames =
            Frames::checked(run.frames.get((start - run.start) as usize..).unwrap_or(&[]), start);
        for frame in frames.by_ref() {
            let origin = frame.origin();
            let content = frame.content()?;
            let stored = frame.batch()?;
            let indexed = stored.filter(|stored| stored.indexed);
            let checked =
                indexed.map(|it| CheckedBatch::check(run.frames.slice_ref(it.batch.bytes()))).transpose()?;
            let terms = checked.as_ref().map_or(&[][..], CheckedBatch::terms);
            if frame.bytes().len() > Spare::frame_limit(size) || terms.len() > Spare::term_limit(size) {
                return Err(err!(
                    Config,
                    "the leader has a batch that no segment takes; raise storage.segment_size"
                ));
            }
            let inner = &mut *self.lock();
            inner.check_takes_writes()?;
            inner.state.check_next(frame, &content)?;
            // A segment has frames of one epoch.
            if frame.position == run.segment || origin.epoch != inner.state.epoch() {
                inner.seal();
            }
            if !inner.put(origin, &mut Draft::copy(frame, stored, terms), Room::Full)? {
                return Ok(false);
            }
            inner.state.add(origin, content);
        }
        frames.finish().map(|()| true)
    }
}
