//! Loading, rebuilding and finishing the two files that are derived from a segment's frames.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use parking_lot::{MappedRwLockReadGuard, MutexGuard, RwLock, RwLockReadGuard};
use tierlog_core::batch::CheckedBatch;
use tierlog_core::{ErrorKind, Position, Result, err};

use super::Segment;
use crate::data_dir::{INDEX, QUEUE};
use crate::disk::Disk;
use crate::frame::{Frames, StoredBatch};
use crate::{Entry, Index, Queue};

impl Segment {
    /// Its queue, which is loaded or rebuilt first if need be.
    pub fn queue(&self) -> Result<MappedRwLockReadGuard<'_, Queue>> {
        self.derived(&self.queue, QUEUE, Queue::open, Self::rebuild_queue)
    }

    /// Its queue, if that is loaded. It never waits.
    pub fn loaded_queue(&self) -> Option<MappedRwLockReadGuard<'_, Queue>> {
        RwLockReadGuard::try_map(self.queue.try_read()?, Option::as_ref).ok()
    }

    /// Its index, which is loaded or rebuilt first if need be.
    pub fn index(&self) -> Result<MappedRwLockReadGuard<'_, Index>> {
        self.derived(&self.index, INDEX, Index::open, Self::rebuild_index)
    }

    /// Shrinks and fsyncs a closed segment's queue and index, so that the next start need not rebuild them.
    pub fn finish(&self) -> Result<()> {
        self.finish_tables().inspect_err(|error| {
            // After a failed write-back, pages of either may read as zeros. A full disk leaves them as they were.
            if error.kind() != ErrorKind::Full {
                self.discard_tables();
            }
        })
    }

    /// Has both rebuilt from the frames when they are next needed.
    fn discard_tables(&self) {
        for kind in [QUEUE, INDEX] {
            // If this fails, the rebuild replaces the file.
            let _ = self.dir.disk.remove(&self.dir.file(kind, self.base));
        }
        *self.queue.write() = None;
        *self.index.write() = None;
    }

    fn finish_tables(&self) -> Result<()> {
        // Both are loaded first, because loading takes the `deriving` lock too.
        drop(self.queue()?);
        drop(self.index()?);
        let _deriving = self.begin_deriving()?;
        let queue = self.queue()?;
        if !queue.table.is_finished() {
            let finished = self.finished_queue(&queue)?;
            drop(queue);
            *self.queue.write() = Some(finished);
        }
        let index = self.index()?;
        if !index.table.is_finished() {
            let finished = self.finished_index(&index)?;
            drop(index);
            *self.index.write() = Some(finished);
        }
        Ok(())
    }

    fn begin_deriving(&self) -> Result<MutexGuard<'_, ()>> {
        let deriving = self.deriving.lock();
        if self.removed.load(Ordering::Relaxed) {
            return Err(err!(Unavailable, "{:?} has just been evicted", self.path));
        }
        Ok(deriving)
    }

    fn derived<'a, T>(
        &self,
        slot: &'a RwLock<Option<T>>,
        kind: &str,
        open: fn(&Disk, &Path, &Range<Position>) -> Result<T>,
        rebuild: fn(&Self, &Path) -> Result<T>,
    ) -> Result<MappedRwLockReadGuard<'a, T>> {
        loop {
            if let Ok(loaded) = RwLockReadGuard::try_map(slot.read(), Option::as_ref) {
                return Ok(loaded);
            }
            let _deriving = self.begin_deriving()?;
            let path = self.dir.file(kind, self.base);
            if slot.read().is_none() {
                let loaded = open(&self.dir.disk, &path, &(self.base..self.end())).or_else(|error| {
                    if error.kind() == ErrorKind::Damaged {
                        tracing::debug!("rebuilding {path:?}: {error}");
                    }
                    rebuild(self, &path)
                });
                *slot.write() = Some(loaded?);
            }
        }
    }

    /// Calls `add` with every batch, and gives false as soon as that does.
    fn replay(&self, mut add: impl FnMut(Entry, StoredBatch<'_>, &Bytes) -> Result<bool>) -> Result<bool> {
        let bytes = self.frames();
        let mut frames = Frames::checked(&bytes, self.base);
        for frame in frames.by_ref() {
            let Some(stored) = frame.batch()? else { continue };
            let entry = Entry {
                base_offset: stored.batch.base_offset(),
                span: stored.batch.span(),
                place: (frame.position - self.base) as u32,
                size: stored.batch.bytes().len() as u32,
                times: stored.times,
                broker_ms: frame.origin().broker_ms,
            };
            if !add(entry, stored, &bytes)? {
                return Ok(false);
            }
        }
        frames.finish().map_err(|error| self.with_path(error))?;
        Ok(true)
    }

    fn rebuild_queue(&self, path: &Path) -> Result<Queue> {
        let mut capacity = Queue::capacity_for(self.end() - self.base);
        loop {
            let mut queue = Queue::create(&self.dir.disk, path, capacity)?;
            let complete = self.replay(|entry, stored, _| {
                if !queue.has_room() {
                    return Ok(false);
                }
                queue.push(stored.partition, entry);
                Ok(true)
            })?;
            if complete {
                return self.finished_queue(&queue);
            }
            capacity = capacity.saturating_mul(2);
        }
    }

    fn rebuild_index(&self, path: &Path) -> Result<Index> {
        let mut capacity = Index::capacity_for(self.end() - self.base);
        loop {
            let mut index = Index::create(&self.dir.disk, path, capacity)?;
            let complete = self.replay(|entry, stored, frames| {
                if !stored.indexed {
                    return Ok(true);
                }
                let checked = CheckedBatch::check_stored(frames.slice_ref(stored.batch.bytes()))?;
                if checked.terms().len() > index.room() {
                    return Ok(false);
                }
                index.insert(entry.place, checked.terms());
                Ok(true)
            })?;
            if complete {
                return self.finished_index(&index);
            }
            capacity = capacity.saturating_mul(4);
        }
    }

    fn finished_queue(&self, queue: &Queue) -> Result<Queue> {
        queue.finish(&self.dir.disk, &self.dir.file(QUEUE, self.base), self.base..self.end())
    }

    fn finished_index(&self, index: &Index) -> Result<Index> {
        let disk = &self.dir.disk;
        let path = self.dir.file(INDEX, self.base);
        let span = self.base..self.end();
        if !index.is_sparse() {
            return index.finish(disk, &path, span);
        }
        let mut dense = Index::create(disk, &path, index.count())?;
        for posting in index.postings() {
            dense.insert(posting.place, &[posting.term]);
        }
        dense.finish(disk, &path, span)
    }
}
