//! Uploading the tail: new frames go up as chunks, several at a time, and count in order.

mod cutter;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tierlog_bucket::layout::ChunkName;
use tierlog_bucket::tail::{Body, Head, StoredChunk};
use tierlog_core::{Format, Position, Result};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

pub(super) use self::cutter::wake_if_a_chunk_is_full;
use self::cutter::{Cut, Cutter};
use self::pace::Pace;
use super::Committer;
use super::fencing::UncheckedChunks;
use super::kept_blocks::KeptBlocks;
use crate::job::Job;
use crate::log::{Log, Progress};
use crate::options::Options;
use crate::packing::{self, Packing};

const CHUNKS_IN_FLIGHT: usize = 16;
/// Of frames. It bounds the heap that compressed chunks take.
const BYTES_IN_FLIGHT: u64 = 128 << 20;
/// A new leader reads about this much before it takes writes: in chunks, in their bytes, or in their frames' bytes.
const CHECKPOINT_CHUNKS: u32 = 256;
const CHECKPOINT_STORED_BYTES: u64 = 32 << 20;
const CHECKPOINT_FRAME_BYTES: u64 = 128 << 20;

pub(super) fn start(
    committer: &Arc<Committer>,
    options: &Arc<Options>,
    interval: Duration,
    kept_blocks: &Arc<KeptBlocks>,
    unchecked: &Arc<UncheckedChunks>,
) {
    let log = committer.log();
    let uploader = Arc::new(Uploader {
        committer: committer.clone(),
        options: options.clone(),
        kept_blocks: kept_blocks.clone(),
        unchecked: unchecked.clone(),
        packers: Semaphore::new(log.host().cores()),
    });
    log.spawn(Job::UploadTail, uploader.run(Cutter::new(interval, Pace::new(options))).boxed());
}

struct Uploader {
    committer: Arc<Committer>,
    options: Arc<Options>,
    kept_blocks: Arc<KeptBlocks>,
    unchecked: Arc<UncheckedChunks>,
    /// More chunks at once than there are cores would only make the oldest later.
    packers: Semaphore,
}

/// A chunk that has landed, or that archives stand in for.
struct Uploaded {
    name: ChunkName,
    frame_bytes: u64,
    stored_bytes: u64,
    end: Position,
}

/// The chunks that have been uploaded since a checkpoint was last asked for.
#[derive(Default)]
struct SinceCheckpoint {
    chunks: u32,
    stored_bytes: u64,
    frame_bytes: u64,
}

impl SinceCheckpoint {
    /// Says whether the next checkpoint is due.
    fn add(&mut self, chunk: &Uploaded) -> bool {
        self.chunks += 1;
        self.stored_bytes += chunk.stored_bytes;
        self.frame_bytes += chunk.frame_bytes;
        let is_due = self.chunks >= CHECKPOINT_CHUNKS
            || self.stored_bytes >= CHECKPOINT_STORED_BYTES
            || self.frame_bytes >= CHECKPOINT_FRAME_BYTES;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

impl Uploader {
    fn log(&self) -> &Arc<Log> {
        self.committer.log()
    }

    /// It ends when the log stops.
    async fn run(self: Arc<Self>, mut cutter: Cutter) {
        let log = self.log();
        let waker = log.lock().watermarks().upload().waker().clone();
        let mut in_flight = FuturesOrdered::new();
        let mut bytes_in_flight = 0;
        let mut since_checkpoint = SinceCheckpoint::default();
        loop {
            let has_room = in_flight.len() < CHUNKS_IN_FLIGHT && bytes_in_flight < BYTES_IN_FLIGHT;
            let due = cutter.due(&mut log.lock()).filter(|_| has_room);
            let is_due = due.is_some_and(|due| due <= Instant::now());
            tokio::select! {
                biased;
                Some(uploaded) = in_flight.next() => {
                    let Ok::<Uploaded, _>(uploaded) = uploaded else { return };
                    bytes_in_flight -= uploaded.frame_bytes;
                    cutter.note_landed();
                    self.count(&uploaded);
                    if since_checkpoint.add(&uploaded) {
                        self.committer.request_checkpoint();
                    }
                }
                () = std::future::ready(()), if is_due => match self.cut_next(&mut cutter).await {
                    Ok(Some((cut, name))) => {
                        bytes_in_flight += cut.positions.end - cut.positions.start;
                        in_flight.push_back(log.host().run(self.clone().upload(cut, name)));
                    }
                    Ok(None) => {}
                    Err(_) => return,
                },
                () = sleep_until_due(due) => {}
                () = waker.notified(), if has_room => {}
            }
        }
    }

    /// Acknowledges the writes in a chunk. Every chunk before it must have been counted.
    fn count(&self, uploaded: &Uploaded) {
        // The ledger comes first, so that a manifest lists every chunk that its state covers.
        if let ChunkName::Number(number) = uploaded.name
            && let Some(ledger) = self.log().lock().ledger_mut()
        {
            ledger.note_landed(number, uploaded.stored_bytes);
        }
        self.log().advance(Progress::uploaded(uploaded.end));
    }

    async fn cut_next(&self, cutter: &mut Cutter) -> Result<Option<(Cut, ChunkName)>> {
        let log = self.log();
        if log.lock().ledger().is_none() && log.catalog().format() >= Format::V2 {
            self.begin_numbering().await?;
        }
        let Some(cut) = cutter.cut(log).await? else { return Ok(None) };
        let name = match log.lock().ledger_mut() {
            Some(ledger) => ChunkName::Number(ledger.add(cut.positions.clone())),
            None => ChunkName::Position(cut.positions.start),
        };
        Ok(Some((cut, name)))
    }

    /// For a bucket whose format has been raised under this leader.
    ///
    /// A new leader stops an epoch only if its manifest says that its chunks are numbered. So no chunk gets a number
    /// until such a manifest has passed the fencing check.
    async fn begin_numbering(&self) -> Result<()> {
        let next = self.committer.begin_with_same_state().await;
        self.log().lock().begin_numbering();
        next.commit().await
    }

    /// Uploads one chunk, however long that takes.
    async fn upload(self: Arc<Self>, cut: Cut, name: ChunkName) -> Result<Uploaded> {
        let log = self.log();
        let confirmed = log.lock().watermarks().upload().finished();
        let head = Head { positions: cut.positions.clone(), segment: cut.segment.base(), confirmed };
        let body = log.retry(Job::CheckTail, &self.options, || self.pack(&cut, name)).await?;
        let chunk = StoredChunk { head, body };
        let stored_bytes = log.retry(Job::UploadTail, &self.options, || self.write(&chunk, name)).await?;

        let Cut { positions, .. } = cut;
        if positions.end <= log.snapshot().archived() {
            self.committer.note_superseded_chunks();
        }
        Ok(Uploaded { name, frame_bytes: positions.end - positions.start, stored_bytes, end: positions.end })
    }

    /// Checks a chunk's frames, and compresses them if its format allows.
    async fn pack(&self, Cut { segment, positions }: &Cut, name: ChunkName) -> Result<Body> {
        let compresses = self.options.compress && matches!(name, ChunkName::Number(_));
        let pack = if compresses { packing::pack } else { packing::plain };
        let segment = segment.clone();
        let positions = positions.clone();
        let kept_blocks = self.kept_blocks.clone();
        let work = move || {
            let packing = pack(segment.frames_in(positions.clone()), positions.start);
            let Packing { body, blocks } = packing.map_err(|error| segment.with_path(error))?;
            kept_blocks.keep(segment.base(), &blocks);
            Ok(body)
        };
        let _packer = self.packers.acquire().await;
        self.log().host().blocking(work).await
    }

    /// One attempt, which gives the chunk's size. Once it has succeeded, any new leader will read the chunk's records.
    async fn write(&self, chunk: &StoredChunk, name: ChunkName) -> Result<u64> {
        // A chunk that a full bucket refuses would otherwise hold up later ones, though archives have replaced it.
        if self.is_stood_in_for(chunk, name) {
            return Ok(0);
        }
        let leadership = self.committer.leadership();
        let stored_bytes = chunk.upload(leadership, name).await?;
        if matches!(name, ChunkName::Number(_)) && leadership.store.is_remote() {
            // A new leader either counts this chunk, or has stopped the epoch at its number or before.
            self.unchecked.add().await?;
        } else {
            // No stop can fence a chunk that is named by its position: the new leader may have listed the tail already,
            // and would go on without it. If no later epoch has been claimed by now, any new leader will find it.
            //
            // In a directory the check is free, and it notices a volume that is no longer mounted.
            leadership.check().await?;
        }
        Ok(stored_bytes)
    }

    /// Whether a checked manifest has archives in a chunk's place.
    fn is_stood_in_for(&self, chunk: &StoredChunk, name: ChunkName) -> bool {
        let locked = self.log().lock();
        let is_archived = chunk.head.positions.end <= locked.snapshot().archived();
        let (ChunkName::Number(number), Some(ledger)) = (name, locked.ledger()) else { return is_archived };
        if is_archived && !ledger.is_stood_in_for(number) {
            // It was cut while the manifest was on its way. Skipping it would leave a free number, at which a new
            // leader would stop the epoch after this one had gone past. The next manifest counts from a later number.
            self.committer.request_checkpoint();
        }
        ledger.is_stood_in_for(number)
    }
}

async fn sleep_until_due(due: Option<Instant>) {
    match due {
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}
