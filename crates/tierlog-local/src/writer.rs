//! Appending to the active segment, and making the next one ahead of time so that a roll never waits.

use std::fs::File;
use std::sync::Arc;

use tierlog_core::{Position, Result};

use crate::data_dir::{COMMITLOG, DataDir, INDEX, QUEUE, SPARE};
use crate::disk::failure;
use crate::frame::Draft;
use crate::mapping::Appender;
use crate::segment::{self, Segment};
use crate::workload::{Route, Workload};
use crate::{Entry, Index, Queue};

/// The files of a segment to come. Only one can exist at a time.
#[derive(Debug)]
pub struct Spare {
    dir: Arc<DataDir>,
    file: Arc<File>,
    log: Appender,
    queue: Queue,
    index: Index,
}

impl Spare {
    /// Allocates the files. The active segment must not be [unnamed](Segment::is_unnamed).
    pub fn prepare(dir: &Arc<DataDir>, segment_bytes: u64) -> Result<Self> {
        let disk = &dir.disk;
        let path = dir.spare(COMMITLOG);
        let prepare = || {
            let file = Arc::new(disk.create(&path, segment_bytes)?);
            let log = Appender::new(file.clone()).map_err(|error| failure("map", &path, error))?;
            let queue = Queue::create(disk, &dir.spare(QUEUE), Queue::capacity_for(segment_bytes))?;
            let index = Index::create(disk, &dir.spare(INDEX), Index::capacity_for(segment_bytes))?;
            disk.fsync_dir(&dir.path().join(SPARE))?;
            Ok(Self { dir: dir.clone(), file, log, queue, index })
        };
        prepare().inspect_err(|_| {
            // Gives back the room of the files that were made. The next start removes any that stay.
            for kind in [COMMITLOG, QUEUE, INDEX] {
                let _ = disk.remove(&dir.spare(kind));
            }
        })
    }

    /// The disk that a spare takes.
    pub fn footprint(segment_bytes: u64) -> u64 {
        segment_bytes + segment_bytes / 2
    }

    /// The bytes of frames that an empty segment has room for.
    pub fn frame_limit(segment_bytes: u64) -> usize {
        segment_bytes as usize - segment::HEADER_BYTES
    }

    /// The terms that an empty segment's index has room for.
    pub fn term_limit(segment_bytes: u64) -> usize {
        Index::capacity_for(segment_bytes) as usize
    }

    /// Makes it the active segment, starting at `base`. Its files get their names at its first fsync.
    pub fn activate(mut self, base: Position) -> Writer {
        self.log.store(&[&segment::header(base)]);
        let segment = Segment::active(
            self.dir.clone(),
            base,
            self.log.published().clone(),
            self.file,
            self.queue,
            self.index,
        );
        Writer { dir: self.dir, segment: Arc::new(segment), log: self.log, workload: Workload::default() }
    }
}

/// The one writer of the active segment. Dropping it seals the segment.
#[derive(Debug)]
pub struct Writer {
    dir: Arc<DataDir>,
    segment: Arc<Segment>,
    log: Appender,
    workload: Workload,
}

impl Writer {
    /// The active segment.
    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    /// Notes that an fsync has begun.
    pub fn fsync_began(&mut self) {
        self.workload.note_fsync_began();
    }

    /// Whether another thread should now [make the next pages](Segment::prefault). It says so once for each step.
    pub fn take_prefault_request(&mut self) -> bool {
        self.workload.take_prefault_request()
    }

    /// Appends a frame, with its queue entry and its postings. Gives false if one of the three has no room.
    pub fn append(&mut self, draft: &mut Draft<'_>) -> Result<bool> {
        let segment = &self.segment;
        let terms = draft.batch.map_or(&[][..], |batch| batch.terms);
        let index_is_full = || {
            !terms.is_empty() && segment.index.read().as_ref().is_none_or(|index| index.room() < terms.len())
        };
        if draft.size() > self.log.room() || index_is_full() || !segment.queue()?.has_room() {
            return Ok(false);
        }

        let position = segment.end();
        match self.workload.route(draft.size()) {
            Route::SystemCall => {
                self.dir.disk.write_with(segment.path(), || self.log.write(draft.at(position)))?
            }
            Route::Store => self.log.store(&draft.at(position)),
        }

        let Some(batch) = draft.batch else { return Ok(true) };
        let entry = Entry {
            base_offset: batch.base_offset,
            span: batch.batch.span(),
            place: (position - segment.base()) as u32,
            size: batch.batch.bytes().len() as u32,
            times: batch.times,
            broker_ms: draft.origin.broker_ms,
        };
        segment.queue.write().as_mut().expect("the active segment has a queue").push(batch.partition, entry);
        if !terms.is_empty() {
            segment
                .index
                .write()
                .as_mut()
                .expect("the active segment has an index")
                .insert(entry.place, terms);
        }
        Ok(true)
    }
}
