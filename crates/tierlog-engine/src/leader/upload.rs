//! Uploading the tail: new frames go up as chunks, several at a time, and count in order.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tierlog_bucket::tail::Chunk;
use tierlog_core::{Position, Result};
use tierlog_local::Segment;
use tierlog_local::frame::Frames;
use tokio::time::{Instant, sleep_until};

use super::Committer;
use crate::job::Job;
use crate::log::{Cursor, Locked, Log, Progress};
use crate::options::Options;

/// A chunk has at most this, or else one frame.
const CHUNK_BYTES: u64 = 8 << 20;
const CHUNKS_IN_FLIGHT: usize = 16;
/// A new leader reads about this much before it takes writes.
const CHECKPOINT_BYTES: u64 = 32 << 20;
const CHECKPOINT_CHUNKS: u32 = 256;
/// Bounds the requests that restoring one segment takes.
const CHUNKS_PER_SEGMENT: u32 = 4096;

pub(super) fn start(committer: &Arc<Committer>, options: &Arc<Options>, interval: Duration) {
    let uploader = Arc::new(Uploader { committer: committer.clone(), options: options.clone() });
    let cutter = Cutter {
        interval,
        commit_interval: options.commit_interval,
        last_cut: None,
        segment: Position(0),
        chunks_of_segment: 0,
    };
    committer.log().spawn(Job::UploadTail, uploader.run(cutter).boxed());
}

pub(super) fn wake_if_a_chunk_is_full(locked: &Locked) {
    if is_a_chunk_full(locked) {
        locked.watermarks().upload().waker().notify_one();
    }
}

fn is_a_chunk_full(locked: &Locked) -> bool {
    locked.end() - locked.watermarks().upload().begun() >= CHUNK_BYTES
}

struct Uploader {
    committer: Arc<Committer>,
    options: Arc<Options>,
}

/// The frames of a chunk to be.
struct Cut {
    segment: Arc<Segment>,
    positions: Range<Position>,
}

impl Uploader {
    /// It ends when the log stops.
    async fn run(self: Arc<Self>, mut cutter: Cutter) {
        let log = self.committer.log();
        let waker = log.lock().watermarks().upload().waker().clone();
        let mut in_flight = FuturesOrdered::new();
        let mut chunks_since_checkpoint = 0;
        loop {
            let has_room = in_flight.len() < CHUNKS_IN_FLIGHT;
            let due = cutter.due(&log.lock()).filter(|_| has_room);
            tokio::select! {
                biased;
                Some(uploaded) = in_flight.next() => {
                    let Ok(end) = uploaded else { return };
                    log.advance(Progress::uploaded(end));
                    chunks_since_checkpoint += 1;
                    let bytes_since_checkpoint = end - log.manifest().state.position;
                    if chunks_since_checkpoint >= CHECKPOINT_CHUNKS || bytes_since_checkpoint >= CHECKPOINT_BYTES {
                        chunks_since_checkpoint = 0;
                        self.committer.request_checkpoint();
                    }
                }
                () = sleep_until_due(due) => match cutter.cut(log).await {
                    Ok(Some(cut)) => in_flight.push_back(log.host().run(self.clone().upload(cut))),
                    Ok(None) => {}
                    Err(_) => return,
                },
                () = waker.notified(), if has_room => {}
            }
        }
    }

    /// Uploads one chunk, however long that takes, and gives its end.
    ///
    /// A fenced leader can still write chunks, but the new leader may have listed the tail already, and would go on
    /// without them. So leadership is checked after the write: if no later epoch has been claimed by then, any new
    /// leader will find this chunk, and its records may be acknowledged.
    async fn upload(self: Arc<Self>, Cut { segment, positions }: Cut) -> Result<Position> {
        let log = self.committer.log();
        let leadership = self.committer.leadership();
        let frames = segment.frames_in(positions.clone());
        let confirmed = log.lock().watermarks().upload().finished();
        let chunk = Chunk { start: positions.start, segment: segment.base(), confirmed, frames };
        let check = || {
            let chunk = chunk.clone();
            let segment = segment.clone();
            log.host().blocking(move || {
                Frames::checked(&chunk.frames, chunk.start).finish().map_err(|error| segment.with_path(error))
            })
        };
        log.retry(Job::CheckTail, &self.options, check).await?;

        let is_archived = || positions.end <= log.snapshot().archived();
        let write = || async {
            // A chunk that a full bucket refuses would otherwise hold up later ones, though archives have replaced it.
            if !is_archived() {
                chunk.upload(leadership).await?;
            }
            leadership.check().await
        };
        log.retry(Job::UploadTail, &self.options, write).await?;
        if is_archived() {
            self.committer.note_superseded_chunks();
        }
        Ok(positions.end)
    }
}

async fn sleep_until_due(due: Option<Instant>) {
    match due {
        // A timer would round this up to its next tick.
        Some(due) if due <= Instant::now() => {}
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}

/// Decides when the next chunk is cut, and where.
struct Cutter {
    /// The longest that a frame is left when nobody waits for it.
    interval: Duration,
    /// The least time between chunks when somebody does.
    commit_interval: Duration,
    last_cut: Option<Instant>,
    /// The first position of the last chunk's segment.
    segment: Position,
    chunks_of_segment: u32,
}

impl Cutter {
    fn due(&self, locked: &Locked) -> Option<Instant> {
        if is_a_chunk_full(locked) {
            return Some(Instant::now());
        }
        let cursor = locked.watermarks().upload();
        [self.due_by_request(cursor), cursor.deadline(self.interval)].into_iter().flatten().min()
    }

    fn due_by_request(&self, cursor: &Cursor) -> Option<Instant> {
        match self.last_cut {
            _ if !cursor.is_requested() => None,
            Some(last_cut) => last_cut.checked_add(self.commit_interval),
            None => Some(Instant::now()),
        }
    }

    async fn cut(&mut self, log: &Log) -> Result<Option<Cut>> {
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
        self.last_cut = Some(Instant::now());
        Ok(Some(cut))
    }

    /// What is left of the oldest segment that is not all uploaded. If that fits in a chunk, it is marked as begun.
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
        let positions = begun.max(segment.base())..segment.end();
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
