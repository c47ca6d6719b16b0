//! Finding the log's end after a stop of any kind.
//!
//! Segments before the checkpoint were closed, and are taken as they are: their frames are checked when they
//! are read. The others are scanned.
//!
//! A power cut can leave any part of what was written after the last fsync. So an invalid frame at or beyond the
//! fsynced position is a torn tail, and the log is truncated there. An invalid frame before that position was durable
//! once, and may have been acknowledged. Truncating there would silently lose every record after it, so it is reported
//! as damage.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tierlog_core::{ErrorKind, Position, Result, err};

use crate::data_dir::{COMMITLOG, DataDir, INDEX, QUEUE, SPARE, position_in_name};
use crate::disk::{self, failure};
use crate::frame::Frame;
use crate::mapping::Published;
use crate::segment::{HEADER_BYTES, Segment, base_in_header};

/// The log as it was found.
#[derive(Debug)]
pub struct Recovered {
    /// In order, all closed, none empty. There may be gaps between them.
    pub segments: Vec<Arc<Segment>>,
    /// The log is known to have been durable up to here, whether or not the segments reach that far.
    pub fsynced: Position,
}

/// A place where bytes that were once durable are wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Its first position.
    pub base: Position,
    /// The first position that is wrong.
    pub position: Position,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is damaged at position {}", self.path, self.position)
    }
}

impl DataDir {
    /// Recovers the log, given the position of its checkpoint, and the one before which segments may have been
    /// evicted. After damage is repaired it can be called again.
    pub fn recover(
        self: &Arc<Self>,
        checkpoint: Position,
        evicted: Position,
    ) -> Result<Result<Recovered, Damage>> {
        self.adopt_spare()?;
        let bases = self.bases()?;
        // Without a readable `synced` file, any frame may have been durable, so nothing may be taken for a torn tail.
        let recorded_fsync = self.fsynced()?;
        let fsynced = recorded_fsync.unwrap_or_default().max(checkpoint);

        let mut segments = Vec::new();
        let mut end = checkpoint;
        for (index, &base) in bases.iter().enumerate() {
            let path = self.file(COMMITLOG, base);
            let damage = |position| Ok(Err(Damage { path: path.clone(), base, position }));
            if recorded_fsync.is_some() && base > end.max(fsynced).max(evicted) {
                tracing::warn!("removing {path:?}, which follows a torn tail");
                self.remove_segment(base)?;
                continue;
            }
            let mut segment = match Segment::closed(self, base) {
                Err(error) if error.kind() == ErrorKind::Damaged => return damage(base),
                opened => opened?,
            };
            if base >= checkpoint {
                let bytes = segment.frames();
                let valid_end = segment.sound_end();
                let rest = &bytes[(valid_end - base) as usize..];
                let is_complete = rest.is_empty() || bases.get(index + 1) == Some(&valid_end);
                if !is_complete {
                    if valid_end < fsynced {
                        return damage(valid_end);
                    }
                    // Zeros are only room that was allocated and never written.
                    if recorded_fsync.is_none() && rest.iter().any(|byte| *byte != 0) {
                        return damage(valid_end);
                    }
                }
                let unsynced_start = (fsynced.clamp(base, valid_end) - base) as usize;
                let unsynced = unsynced_start..(valid_end - base) as usize;
                self.rewrite_and_truncate(&path, &bytes, unsynced)?;
                segment = Segment::closed(self, base)?;
                end = valid_end;
            }
            if segment.end() > base {
                segments.push(segment);
            } else {
                self.remove_segment(base)?;
            }
        }
        self.remove_orphans(&segments)?;
        Ok(Ok(Recovered { segments, fsynced }))
    }

    /// Removes every segment, for a directory that holds only copies.
    pub fn discard_segments(&self) -> Result<()> {
        self.adopt_spare()?;
        self.bases()?.into_iter().try_for_each(|base| self.remove_segment(base))
    }

    /// Durably truncates a scanned segment after `unsynced`, the valid frames that may not be on the disk yet.
    ///
    /// After a failed fsync, Linux marks the pages clean although they were never written. They still read back from
    /// the page cache, and a new fsync would succeed without writing them, so the next power cut would lose frames
    /// that count as durable. Writing the frames again makes their pages dirty.
    fn rewrite_and_truncate(&self, path: &Path, frames: &[u8], unsynced: Range<usize>) -> Result<()> {
        const PIECE_BYTES: usize = 1 << 20;
        let file = self.disk.open(path)?;
        for at in unsynced.clone().step_by(PIECE_BYTES) {
            let piece = frames[at..unsynced.end.min(at + PIECE_BYTES)].to_vec();
            self.disk.write(path, &file, (HEADER_BYTES + at) as u64, &piece)?;
        }
        self.disk.truncate(path, &file, (HEADER_BYTES + unsynced.end) as u64)?;
        self.disk.fsync(path, &file)
    }

    /// Renames into place a spare that became the active segment but was never fsynced, and removes any other. After a
    /// crash of the process, it holds records that were acknowledged at `async`.
    fn adopt_spare(&self) -> Result<()> {
        let spare = self.spare(COMMITLOG);
        if let Some(base) = base_of_spare(&spare)?
            && !self.file(COMMITLOG, base).exists()
        {
            self.disk.publish(&spare, &self.disk.open(&spare)?, &self.file(COMMITLOG, base))?;
        }
        let dir = self.path().join(SPARE);
        for path in disk::list(&dir)? {
            self.disk.remove(&path)?;
        }
        self.disk.fsync_dir(&dir)?;
        self.disk.fsync_dir(&self.path().join(COMMITLOG))
    }

    /// Removes the queues and indexes whose segment is gone.
    fn remove_orphans(&self, segments: &[Arc<Segment>]) -> Result<()> {
        for kind in [QUEUE, INDEX] {
            for path in disk::list(&self.path().join(kind))? {
                let has_segment =
                    |base| segments.binary_search_by_key(&base, |segment| segment.base()).is_ok();
                if position_in_name(&path).is_some_and(|base| !has_segment(base)) {
                    self.disk.remove(&path)?;
                }
            }
        }
        Ok(())
    }
}

fn map(path: &Path) -> Result<Bytes> {
    let mapped = File::open(path).and_then(|file| Published::whole(&file));
    mapped.map(|file| file.bytes()).map_err(|error| failure("read", path, error))
}

/// A spare has a first position once it has become the active segment.
fn base_of_spare(path: &Path) -> Result<Option<Position>> {
    if !path.exists() {
        return Ok(None);
    }
    match base_in_header(&map(path)?) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Err(error.context(format_args!("{path:?}"))),
        base => Ok(base.ok()),
    }
}

/// Calls `found` with every valid frame in the segments under `dir`, and the buffer that it lies in. Damage is
/// stepped over byte by byte, and its files and positions are returned. Nothing is changed.
pub fn readable_frames(
    dir: &Path,
    mut found: impl FnMut(Frame<'_>, &Bytes) -> Result<()>,
) -> Result<Vec<Damage>> {
    // A directory under `set-aside/` holds its segments directly.
    let commitlog = dir.join(COMMITLOG);
    let log_dir = if commitlog.is_dir() { commitlog } else { dir.to_owned() };
    let mut files: Vec<_> =
        disk::list(&log_dir)?.into_iter().filter_map(|path| Some((position_in_name(&path)?, path))).collect();
    let spare = dir.join(SPARE).join(COMMITLOG);
    let unnamed = base_of_spare(&spare)?.filter(|base| files.iter().all(|(named, _)| named != base));
    files.extend(unnamed.map(|base| (base, spare)));
    if files.is_empty() {
        return Err(err!(
            Config,
            "{dir:?} has no segments; name a data directory, or one under its set-aside/"
        ));
    }
    let mut damage = Vec::new();
    for (base, path) in files {
        let bytes = map(&path)?;
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        let mut at = HEADER_BYTES;
        let mut in_damage = false;
        while at < used {
            let position = base + (at - HEADER_BYTES) as u64;
            // The cheap checks come first, since in damage this runs at every byte.
            let plausible = Frame::trusted(&bytes[at..], position).filter(|frame| frame.content().is_ok());
            let frame = plausible.and_then(|_| Frame::checked(&bytes[at..], position));
            match frame {
                Some(frame) => found(frame, &bytes)?,
                None if !in_damage => damage.push(Damage { path: path.clone(), base, position }),
                None => {}
            }
            at += frame.map_or(1, |frame| (frame.end() - position) as usize);
            in_damage = frame.is_none();
        }
    }
    Ok(damage)
}
