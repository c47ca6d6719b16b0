//! The pieces that are being downloaded or wait to be, and which of them go into one request.

use std::collections::{BTreeMap, VecDeque};

use futures_util::FutureExt;
use futures_util::future::Shared;
use tierlog_core::Result;
use tokio::sync::oneshot;

use super::{Decode, Decoded, Key, Piece};

/// The most requests in flight.
const MAX_WORKERS: usize = 24;
/// A request takes neighbouring pieces up to this size as stored, or as decoded.
const REQUEST_STORED_BYTES: u64 = 4 << 20;
const REQUEST_PLAIN_BYTES: u64 = 8 << 20;

pub(super) type Download = Shared<oneshot::Receiver<Result<Decoded>>>;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) key: Key,
    pub(super) piece: Piece,
    pub(super) decode: Decode,
    pub(super) done: oneshot::Sender<Result<Decoded>>,
    turn: Turn,
}

impl Job {
    /// The memory that its download takes: the piece as stored, and beside that as decoded.
    pub(super) fn memory_bytes(&self) -> u64 {
        let stored_bytes = self.piece.range.end.saturating_sub(self.piece.range.start);
        stored_bytes.saturating_add(self.piece.plain_bytes)
    }
}

/// A place in the queue. What readers wait for sorts before what is read ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Waited(u64),
    Ahead(u64),
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Waiting or under way.
    downloads: BTreeMap<Key, Download>,
    plain_bytes: u64,
    waiting: BTreeMap<Key, Job>,
    /// One for each waiting job, however many readers ask for it.
    turns: BTreeMap<Turn, Key>,
    arrivals: u64,
    workers: usize,
}

impl Queue {
    /// Joins the piece's download or queues one. Read-ahead is refused while `ahead_bytes` are on their way.
    pub(super) fn add(
        &mut self,
        key: Key,
        piece: Piece,
        decode: Decode,
        waited: bool,
        ahead_bytes: u64,
    ) -> Option<Download> {
        self.arrivals += 1;
        let turn = if waited { Turn::Waited(self.arrivals) } else { Turn::Ahead(self.arrivals) };
        if !self.downloads.contains_key(&key) {
            if !waited && self.plain_bytes.saturating_add(piece.plain_bytes) > ahead_bytes {
                return None;
            }
            let (done, download) = oneshot::channel();
            self.plain_bytes = self.plain_bytes.saturating_add(piece.plain_bytes);
            self.downloads.insert(key, download.shared());
            self.waiting.insert(key, Job { key, piece, decode, done, turn });
            self.turns.insert(turn, key);
        } else if let Some(job) = self.waiting.get_mut(&key).filter(|job| turn < job.turn) {
            self.turns.remove(&job.turn);
            self.turns.insert(turn, key);
            job.turn = turn;
        }
        self.downloads.get(&key).cloned()
    }

    /// Says whether another worker should start, and counts it.
    pub(super) fn hire(&mut self) -> bool {
        let wanted = self.workers < MAX_WORKERS.min(self.downloads.len()) && !self.waiting.is_empty();
        self.workers += usize::from(wanted);
        wanted
    }

    /// The pieces for one request, which lie back to back. With none, the worker is counted out.
    pub(super) fn take(&mut self) -> Option<VecDeque<Job>> {
        let next = self.turns.values().next().copied();
        let Some(first) = next.and_then(|key| self.start(key)) else {
            self.workers -= 1;
            return None;
        };
        let object = first.key.0;
        let mut range = first.piece.range.clone();
        let mut plain_bytes = first.piece.plain_bytes;
        let mut jobs = VecDeque::from([first]);
        while range.end.saturating_sub(range.start) < REQUEST_STORED_BYTES
            && plain_bytes < REQUEST_PLAIN_BYTES
        {
            let before = self.waiting.range(..(object, range.start)).next_back();
            let before = before
                .filter(|(key, job)| key.0 == object && job.piece.range.end == range.start)
                .map(|(key, _)| *key);
            let Some(job) = self.start((object, range.end)).or_else(|| self.start(before?)) else {
                break;
            };
            plain_bytes = plain_bytes.saturating_add(job.piece.plain_bytes);
            if job.piece.range.start < range.start {
                range.start = job.piece.range.start;
                jobs.push_front(job);
            } else {
                range.end = job.piece.range.end;
                jobs.push_back(job);
            }
        }
        Some(jobs)
    }

    fn start(&mut self, key: Key) -> Option<Job> {
        let job = self.waiting.remove(&key)?;
        self.turns.remove(&job.turn);
        Some(job)
    }

    /// Forgets a download that has ended.
    pub(super) fn finish(&mut self, job: &Job) {
        self.downloads.remove(&job.key);
        self.plain_bytes = self.plain_bytes.saturating_sub(job.piece.plain_bytes);
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::{Epoch, LogId, Position};

    use super::*;
    use crate::layout::{Object, ObjectKind};

    #[test]
    fn a_piece_has_one_turn_however_often_it_is_asked_for_and_a_waiting_reader_goes_first() {
        let mut queue = Queue::default();
        let mut ask = |number, waited| {
            let object = Object { kind: ObjectKind::Archive, position: Position(0), epoch: Epoch(1), number };
            queue.add(((LogId(0), object), 0), Piece::at(object, 0..1), |_| unreachable!(), waited, u64::MAX);
        };
        ask(0, false);
        ask(1, false);
        for _ in 0..1000 {
            ask(1, true);
            ask(2, true);
        }
        assert_eq!(queue.turns.len(), 3);
        let order = [(); 3].map(|()| queue.take().unwrap()[0].piece.object.number);
        assert_eq!(order, [1, 2, 0]);
        assert!(queue.turns.is_empty());
    }
}
