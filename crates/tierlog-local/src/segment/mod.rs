//! One segment as readers see it: its frames, its queue and its index.
//!
//! ```text
//! 0 envelope: the first position u64          40 frames, then zeros until the segment is closed
//! ```
//!
//! A segment is *active* while a [`Writer`](crate::Writer) has it, then *sealed*, then *closed* once it is
//! fsynced and truncated to its length. Only calls on the active segment are sure not to wait for the disk.

mod derived;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::{Buf, Bytes};
use parking_lot::{Mutex, RwLock};
use tierlog_core::parts::envelope::{self, Kind};
use tierlog_core::{Epoch, Error, FileRef, PartitionId, Position, Result, Slice, err};

use crate::data_dir::{COMMITLOG, DataDir, INDEX, QUEUE};
use crate::disk::failure;
use crate::frame::{BATCH_OVERHEAD_BYTES, Frame, Frames, StoredBatch};
use crate::mapping::Published;
use crate::{Entry, Index, Queue};

const KIND: Kind = Kind::new(*b"SEGM");
pub(crate) const HEADER_BYTES: usize = envelope::HEADER_BYTES + 8;
/// Enough that a flood does not catch up while the thread that makes them is being woken.
const PREFAULT_BYTES: usize = 8 << 20;

pub(crate) fn header(base: Position) -> Vec<u8> {
    KIND.wrap(&base.0.to_le_bytes())
}

/// The first position that a segment's file gives in its header.
pub(crate) fn base_in_header(file: &[u8]) -> Result<Position> {
    let (mut body, _) = KIND.unwrap(&file[..file.len().min(HEADER_BYTES)])?;
    body.try_get_u64_le().map(Position).map_err(|_| err!(Damaged, "its header is malformed"))
}

/// One segment of the log. Dropping it leaves its files.
#[derive(Debug)]
pub struct Segment {
    dir: Arc<DataDir>,
    base: Position,
    path: PathBuf,
    log: Arc<Published>,
    /// For `sendfile`. `None` if the file could not be identified: its batches are then sent from the mapping.
    file_ref: Option<Arc<FileRef>>,
    /// Until it is closed.
    open: Mutex<Option<Open>>,
    /// `None` until first used, for a segment that was found on disk.
    pub(crate) queue: RwLock<Option<Queue>>,
    pub(crate) index: RwLock<Option<Index>>,
    /// Held while the queue or the index is loaded, rebuilt or finished, so that `retire` waits for that.
    deriving: Mutex<()>,
    removed: AtomicBool,
}

#[derive(Debug)]
struct Open {
    file: Arc<File>,
    /// Whether its files have left `spare/`.
    named: bool,
}

impl Segment {
    pub(crate) fn active(
        dir: Arc<DataDir>,
        base: Position,
        log: Arc<Published>,
        file: Arc<File>,
        queue: Queue,
        index: Index,
    ) -> Self {
        let segment = Self::new(dir, base, log, &file);
        *segment.open.lock() = Some(Open { file, named: false });
        *segment.queue.write() = Some(queue);
        *segment.index.write() = Some(index);
        segment
    }

    /// Maps a closed segment.
    pub(crate) fn closed(dir: &Arc<DataDir>, base: Position) -> Result<Arc<Self>> {
        let path = dir.file(COMMITLOG, base);
        let file = dir.disk.open(&path)?;
        let log = Published::whole(&file).map_err(|error| failure("map", &path, error))?;
        match base_in_header(&log.bytes()).map_err(|error| error.context(format_args!("{path:?}")))? {
            found if found == base => Ok(Arc::new(Self::new(dir.clone(), base, log, &file))),
            found => Err(err!(Damaged, "{path:?} holds the segment at position {found}")),
        }
    }

    fn new(dir: Arc<DataDir>, base: Position, log: Arc<Published>, file: &File) -> Self {
        let path = dir.file(COMMITLOG, base);
        let file_ref = FileRef::new(file, path.clone()).ok().map(Arc::new);
        Self {
            dir,
            base,
            path,
            log,
            file_ref,
            open: Mutex::default(),
            queue: RwLock::default(),
            index: RwLock::default(),
            deriving: Mutex::default(),
            removed: AtomicBool::new(false),
        }
    }

    /// Its first position.
    pub fn base(&self) -> Position {
        self.base
    }

    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.base + (self.log.len() - HEADER_BYTES) as u64
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its frames so far, as a slice of the mapping.
    pub fn frames(&self) -> Bytes {
        self.log.bytes().slice(HEADER_BYTES..)
    }

    /// Its frames at these positions, which it has.
    pub fn frames_in(&self, positions: Range<Position>) -> Bytes {
        self.frames().slice((positions.start - self.base) as usize..(positions.end - self.base) as usize)
    }

    /// The epoch of its frames, unless the first is damaged.
    pub fn epoch(&self) -> Option<Epoch> {
        Frame::checked(&self.frames(), self.base).map(|first| first.origin().epoch)
    }

    /// The end of the frames that pass their checksums. This reads all of them.
    pub fn sound_end(&self) -> Position {
        Frames::checked(&self.frames(), self.base).end()
    }

    /// Has the kernel make the pages for the next frames now, so that no write waits for that.
    pub fn prefault(&self) {
        self.log.prefault(PREFAULT_BYTES);
    }

    /// The frame at `place` in what [`frames`](Self::frames) gave, checked.
    pub fn frame_at<'a>(&self, frames: &'a [u8], place: u32) -> Result<Frame<'a>> {
        let position = self.base + u64::from(place);
        let frame = frames.get(place as usize..).and_then(|rest| Frame::checked(rest, position));
        frame.ok_or_else(|| {
            self.with_path(err!(Damaged, "the frame at position {position} fails its checksum"))
        })
    }

    /// The batch that a queue entry points at, checked against its checksum and against the entry.
    pub fn batch<'a>(
        &self,
        frames: &'a [u8],
        partition: PartitionId,
        entry: &Entry,
    ) -> Result<StoredBatch<'a>> {
        let frame = self.frame_at(frames, entry.place)?;
        let stored = frame.batch()?.filter(|stored| {
            (stored.partition, stored.batch.base_offset()) == (partition, entry.base_offset)
        });
        stored.ok_or_else(|| {
            self.with_path(err!(Damaged, "its queue is wrong about position {}", frame.position))
        })
    }

    /// The same batch unchecked and untouched, for an entry that this process wrote a moment ago.
    pub fn recent_batch(frames: &Bytes, entry: &Entry) -> Bytes {
        let start = entry.place as usize + BATCH_OVERHEAD_BYTES;
        frames.slice(start..start + entry.size as usize)
    }

    /// Joins a part of what [`frames`](Self::frames) gave with its place in the file, for `sendfile`.
    #[inline]
    pub fn slice(&self, bytes: Bytes) -> Slice {
        match (&self.file_ref, self.log.offset_of(&bytes)) {
            (Some(file), Some(offset)) => Slice::in_file(bytes, file, offset),
            _ => Slice::from(bytes),
        }
    }

    /// Puts the file's name in front of an error.
    pub fn with_path(&self, error: Error) -> Error {
        error.context(format_args!("{:?}", self.path))
    }

    /// Fsyncs the frames so far. The first call also moves its files out of `spare/`.
    pub fn fsync(&self) -> Result<()> {
        let mut open = self.open.lock();
        let disk = &self.dir.disk;
        match &mut *open {
            None => Ok(()),
            Some(Open { file, named: true }) => disk.fsync(&self.path, file),
            Some(Open { file, named }) => {
                disk.publish(&self.dir.spare(COMMITLOG), file, &self.path)?;
                // These renames need not be durable: a missing queue or index is rebuilt.
                for kind in [QUEUE, INDEX] {
                    disk.rename(&self.dir.spare(kind), &self.dir.file(kind, self.base))?;
                }
                *named = true;
                Ok(())
            }
        }
    }

    /// Whether its files still have the names that the next [`Spare`](crate::Spare) needs. An fsync ends that.
    pub fn is_unnamed(&self) -> bool {
        self.open.lock().as_ref().is_some_and(|open| !open.named)
    }

    /// Fsyncs a sealed segment, and durably gives back the room that it did not use.
    pub fn close(&self) -> Result<()> {
        self.fsync()?;
        let Some(file) = self.open.lock().as_ref().map(|open| open.file.clone()) else { return Ok(()) };
        self.dir.disk.truncate(&self.path, &file, self.log.len() as u64)?;
        self.dir.disk.fsync(&self.path, &file)?;
        *self.open.lock() = None;
        Ok(())
    }

    /// Takes it out of the directory by `remove`. Readers that have it can go on.
    pub fn remove_with<T>(&self, remove: impl FnOnce(&DataDir, Position) -> Result<T>) -> Result<T> {
        let _deriving = self.deriving.lock();
        self.removed.store(true, Ordering::Relaxed);
        remove(&self.dir, self.base)
    }
}
