//! Putting frames that came from elsewhere onto the disk.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tierlog_core::{Position, Result, err};

use crate::data_dir::{COMMITLOG, DataDir};
use crate::frame::{self, Draft, Event, Origin};
use crate::segment::{self, HEADER_BYTES, Segment};

/// A segment that is being written from copies of its frames. Only one can exist at a time.
#[derive(Debug)]
pub struct Restoring {
    dir: Arc<DataDir>,
    draft: PathBuf,
    file: File,
    base: Position,
    end: Position,
}

impl Restoring {
    /// Starts a segment at `base`.
    pub fn begin(dir: &Arc<DataDir>, base: Position) -> Result<Self> {
        let draft = dir.spare("restoring");
        let file = dir.disk.create(&draft, 0)?;
        dir.disk.write(&draft, &file, 0, &segment::header(base))?;
        Ok(Self { dir: dir.clone(), draft, file, base, end: base })
    }

    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.end
    }

    /// Adds whole frames, which the caller has checked.
    pub fn append(&mut self, frames: &[u8]) -> Result<()> {
        self.dir.disk.write(&self.draft, &self.file, HEADER_BYTES as u64 + (self.end - self.base), frames)?;
        self.end = self.end + frames.len() as u64;
        Ok(())
    }

    /// Adds filler up to `until`, which is at least a frame's header away.
    pub fn fill(&mut self, origin: Origin, until: Position) -> Result<()> {
        const PIECE: u64 = 1 << 20;
        while let left @ 1.. = until - self.end() {
            let size = if left >= 2 * PIECE { PIECE } else { left } as usize;
            let payload = size
                .checked_sub(frame::HEADER_BYTES)
                .ok_or_else(|| err!(Damaged, "no frame fits between positions {} and {until}", self.end()))?;
            let mut filler = Draft::event(origin, &Event::Filler(payload));
            self.append(&filler.at(self.end()).concat())?;
        }
        Ok(())
    }

    /// Durably makes it one of the log's closed segments.
    pub fn finish(self) -> Result<Arc<Segment>> {
        // A queue or index that was left behind may describe other frames in the same positions.
        self.dir.remove_segment(self.base)?;
        self.dir.disk.publish(&self.draft, &self.file, &self.dir.file(COMMITLOG, self.base))?;
        Segment::closed(&self.dir, self.base)
    }
}

impl Drop for Restoring {
    fn drop(&mut self) {
        // If this fails, the next start removes it.
        let _ = self.dir.disk.remove(&self.draft);
    }
}

impl DataDir {
    /// Durably sets a segment's frames from `at` on aside, and gives the rest as a segment, and the directory.
    /// Both parts are copied, because truncating the file would crash a reader that still has it mapped. The part
    /// that is set aside is made durable first, so that a crash in between loses no frame.
    pub fn split(
        self: &Arc<Self>,
        segment: &Segment,
        at: Position,
        now_ms: i64,
    ) -> Result<(Arc<Segment>, PathBuf)> {
        let copy = |positions: Range<Position>| -> Result<Restoring> {
            let mut part = Restoring::begin(self, positions.start)?;
            part.append(&segment.frames_in(positions))?;
            Ok(part)
        };
        let surplus = copy(at..segment.end())?;
        let (dir, path) = self.set_aside_path(at, now_ms)?;
        self.disk.publish(&surplus.draft, &surplus.file, &path)?;
        drop(surplus);
        let kept = copy(segment.base()..at)?.finish()?;
        Ok((kept, dir))
    }

    /// Before recovery, durably writes good frames over damaged ones, and the segment's header too.
    pub fn patch(&self, base: Position, position: Position, frames: &[u8]) -> Result<()> {
        let path = self.file(COMMITLOG, base);
        let file = self.disk.open(&path)?;
        self.disk.write(&path, &file, 0, &segment::header(base))?;
        self.disk.write(&path, &file, HEADER_BYTES as u64 + (position - base), frames)?;
        self.disk.fsync(&path, &file)
    }
}
