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
    priority: Priority,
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
enum Priority {
    Waited(u64),
    Ahead(u64),
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Waiting or under way.
    downloads: BTreeMap<Key, Download>,
    /// The decoded size of all of those.
    plain_bytes: u64,
    waiting: BTreeMap<Key, Job>,
    /// The waiting jobs in the order of download. Each is here once, however many readers ask for it.
    by_priority: BTreeMap<Priority, Key>,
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
        is_waited_for: bool,
        ahead_bytes: u64,
    ) -> Option<Download> {
        self.arrivals += 1;
        let priority =
            if is_waited_for { Priority::Waited(self.arrivals) } else { Priority::Ahead(self.arrivals) };
        if !self.downloads.contains_key(&key) {
            if !is_waited_for && self.plain_bytes.saturating_add(piece.plain_bytes) > ahead_bytes {
                return None;
            }
            let (done, download) = oneshot::channel();
            self.plain_bytes = self.plain_bytes.saturating_add(piece.plain_bytes);
            self.downloads.insert(key, download.shared());
            self.waiting.insert(key, Job { key, piece, decode, done, priority });
            self.by_priority.insert(priority, key);
        } else if let Some(job) = self.waiting.get_mut(&key).filter(|job| priority < job.priority) {
            self.by_priority.remove(&job.priority);
            self.by_priority.insert(priority, key);
            job.priority = priority;
        }
        self.downloads.get(&key).cloned()
    }

    /// Counts another worker if there is work for one. If so, the caller must start it.
    pub(super) fn try_add_worker(&mut self) -> bool {
        let wanted = self.workers < MAX_WORKERS.min(self.downloads.len()) && !self.waiting.is_empty();
        if wanted {
            self.workers += 1;
        }
        wanted
    }

    /// The pieces for one request, which lie back to back. If there are none, the worker is no longer counted,
    /// and must end.
    pub(super) fn take(&mut self) -> Option<VecDeque<Job>> {
        let next = self.by_priority.values().next().copied();
        let Some(first) = next.and_then(|key| self.start(key)) else {
            self.workers -= 1;
            return None;
        };
        let first_key = first.key;
        let mut range = first.piece.range.clone();
        let mut plain_bytes = first.piece.plain_bytes;
        let mut jobs = VecDeque::from([first]);
        while range.end.saturating_sub(range.start) < REQUEST_STORED_BYTES
            && plain_bytes < REQUEST_PLAIN_BYTES
        {
            let after = Key { start: range.end, ..first_key };
            let before = self.waiting_just_before(Key { start: range.start, ..first_key });
            let Some(job) = self.start(after).or_else(|| self.start(before?)) else {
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

    /// The waiting piece that ends where this one starts.
    fn waiting_just_before(&self, next: Key) -> Option<Key> {
        let (key, job) = self.waiting.range(..next).next_back()?;
        let is_same_object = key.log == next.log && key.object == next.object;
        (is_same_object && job.piece.range.end == next.start).then_some(*key)
    }

    /// Takes a job out of the waiting ones.
    fn start(&mut self, key: Key) -> Option<Job> {
        let job = self.waiting.remove(&key)?;
        self.by_priority.remove(&job.priority);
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
    fn a_piece_is_queued_once_however_often_it_is_asked_for_and_a_waiting_reader_goes_first() {
        let mut queue = Queue::default();
        let mut ask = |number, is_waited_for| {
            let object = Object { kind: ObjectKind::Archive, position: Position(0), epoch: Epoch(1), number };
            let key = Key { log: LogId(0), object, start: 0 };
            queue.add(key, Piece::at(object, 0..1), |_| unreachable!(), is_waited_for, u64::MAX);
        };
        ask(0, false);
        ask(1, false);
        for _ in 0..1000 {
            ask(1, true);
            ask(2, true);
        }
        assert_eq!(queue.by_priority.len(), 3);
        let order = [(); 3].map(|()| queue.take().unwrap()[0].piece.object.number);
        assert_eq!(order, [1, 2, 0]);
        assert!(queue.by_priority.is_empty());
    }
}
