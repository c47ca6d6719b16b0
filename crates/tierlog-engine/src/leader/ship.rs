//! Shipping the tail: new frames go up as chunks, several at a time, and count in order.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tierlog_bucket::tail::Chunk;
use tierlog_core::{Position, Result};
use tierlog_local::Segment;
use tierlog_local::frame::Frames;
use tokio::time::{Instant, sleep_until};

use super::Leader;
use crate::log::{Inner, Marks};

pub(super) const JOB: &str = "shipping";
/// A chunk has at most this, or else one frame.
const CHUNK_BYTES: u64 = 8 << 20;
const IN_FLIGHT: usize = 16;
/// A successor reads about this much before it takes writes.
const CHECKPOINT_BYTES: u64 = 32 << 20;
const CHECKPOINT_CHUNKS: u32 = 256;
/// Bounds the requests that restoring one segment takes.
const SEGMENT_CHUNKS: u32 = 4096;

pub(super) fn wake_if_full(inner: &Inner) {
    if inner.state.position - inner.ship.taken >= CHUNK_BYTES {
        inner.ship.wake.notify_one();
    }
}

pub(super) async fn run(leader: Arc<Leader>, interval: Duration) {
    let log = &leader.log;
    let wake = leader.log.lock().ship.wake.clone();
    let mut flying = FuturesOrdered::new();
    let mut cutter = Cutter::default();
    let mut since_checkpoint = 0;
    loop {
        let has_room = flying.len() < IN_FLIGHT;
        let due = cutter.due(&log.lock(), interval, log.options.commit_interval).filter(|_| has_room);
        let is_due = async {
            match due {
                Some(due) if due <= Instant::now() => {}
                Some(due) => sleep_until(due).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Some(landed) = flying.next() => {
                let Ok(shipped) = landed else { return };
                log.reach(Marks { shipped, ..Marks::default() });
                since_checkpoint += 1;
                if since_checkpoint >= CHECKPOINT_CHUNKS || shipped - log.manifest().state.position >= CHECKPOINT_BYTES {
                    since_checkpoint = 0;
                    leader.checkpoint_due.notify_one();
                }
            }
            () = is_due => match cutter.cut(&leader).await {
                Ok(Some((segment, range))) => flying.push_back(log.host.run(ship(leader.clone(), segment, range))),
                Ok(None) => {}
                Err(_closed) => return,
            },
            () = wake.notified(), if has_room => {}
        }
    }
}

/// Decides when the next chunk is cut, and where.
#[derive(Default)]
struct Cutter {
    last_cut: Option<Instant>,
    /// The last chunk's segment, and how many it has given.
    segment: (Position, u32),
}

impl Cutter {
    fn due(&self, inner: &Inner, interval: Duration, commit_interval: Duration) -> Option<Instant> {
        let now = Instant::now();
        if inner.state.position - inner.ship.taken >= CHUNK_BYTES {
            return Some(now);
        }
        let asked = inner
            .ship
            .is_wanted()
            .then(|| self.last_cut.map_or(Some(now), |last| last.checked_add(commit_interval)));
        asked.flatten().into_iter().chain(inner.ship.deadline(interval)).min()
    }

    async fn cut(&mut self, leader: &Leader) -> Result<Option<(Arc<Segment>, Range<Position>)>> {
        let log = &leader.log;
        let (segment, mut range) = {
            let inner = &mut *log.lock();
            let taken = inner.ship.taken;
            let end = inner.state.position;
            let Some(segment) = inner.view.after(taken).first().filter(|it| it.base() < end).cloned() else {
                inner.ship.take(end, end);
                return Ok(None);
            };
            // A segment that was archived before it was shipped may be gone.
            let range = taken.max(segment.base())..segment.end();
            if range.end - range.start <= CHUNK_BYTES {
                inner.ship.take(range.end, end);
            }
            self.segment =
                (segment.base(), if self.segment.0 == segment.base() { self.segment.1 + 1 } else { 1 });
            if self.segment.1 >= SEGMENT_CHUNKS && segment.end() == end {
                inner.seal();
            }
            (segment, range)
        };
        if range.end - range.start > CHUNK_BYTES {
            let frames = segment.frames_in(range.clone());
            let Range { start, end } = range.clone();
            let find_end = move || {
                let found = Frames::trusted(&frames, start).end_within(CHUNK_BYTES);
                Ok(if found > start { found } else { end })
            };
            range.end = log.host.blocking(find_end).await?;
            let inner = &mut *log.lock();
            inner.ship.take(range.end, inner.state.position);
        }
        self.last_cut = Some(Instant::now());
        Ok(Some((segment, range)))
    }
}

/// Ships one chunk, however long that takes, and gives its end once leadership has been checked.
async fn ship(leader: Arc<Leader>, segment: Arc<Segment>, range: Range<Position>) -> Result<Position> {
    let log = &leader.log;
    let frames = segment.frames_in(range.clone());
    let chunk =
        Chunk { start: range.start, segment: segment.base(), confirmed: log.lock().ship.done, frames };
    let check = || {
        let chunk = chunk.clone();
        let segment = segment.clone();
        log.host.blocking(move || {
            Frames::checked(&chunk.frames, chunk.start).finish().map_err(|error| segment.blame(error))
        })
    };
    log.persist("checking the tail", check).await?;
    let write = || async {
        // A chunk that a full bucket refuses would otherwise hold up later ones, though archives have replaced it.
        if range.end > log.view().archived() {
            chunk.ship(&leader.leadership).await?;
        }
        leader.leadership.check().await
    };
    log.persist(JOB, write).await?;
    if range.end <= log.view().archived() {
        leader.has_spent_chunks.store(true, Ordering::Relaxed);
        leader.tidy_due.notify_one();
    }
    Ok(range.end)
}
