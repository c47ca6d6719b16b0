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
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// Waiting or under way.
    downloads: BTreeMap<Key, Download>,
    plain_bytes: u64,
    waiting: BTreeMap<Key, Job>,
    /// What readers wait for, and then what is read ahead. A key that is no longer waiting is passed over.
    turns: [VecDeque<Key>; 2],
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
        if !self.downloads.contains_key(&key) {
            if !waited && self.plain_bytes.saturating_add(piece.plain_bytes) > ahead_bytes {
                return None;
            }
            let (done, download) = oneshot::channel();
            self.plain_bytes = self.plain_bytes.saturating_add(piece.plain_bytes);
            self.downloads.insert(key, download.shared());
            self.waiting.insert(key, Job { key, piece, decode, done });
            self.turns[1].push_back(key);
        }
        if waited && self.waiting.contains_key(&key) {
            self.turns[0].push_back(key);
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
        let mut turns = std::iter::from_fn(|| self.turns.iter_mut().find_map(VecDeque::pop_front));
        let Some(first) = turns.find_map(|key| self.waiting.remove(&key)) else {
            self.workers -= 1;
            return None;
        };
        let (object, mut range, mut plain_bytes) =
            (first.key.0, first.piece.range.clone(), first.piece.plain_bytes);
        let mut jobs = VecDeque::from([first]);
        while range.end.saturating_sub(range.start) < REQUEST_STORED_BYTES
            && plain_bytes < REQUEST_PLAIN_BYTES
        {
            let before = self.waiting.range(..(object, range.start)).next_back();
            let before = before
                .filter(|(key, job)| key.0 == object && job.piece.range.end == range.start)
                .map(|(key, _)| *key);
            let Some(job) =
                self.waiting.remove(&(object, range.end)).or_else(|| self.waiting.remove(&before?))
            else {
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

    /// Forgets a download that has ended.
    pub(super) fn finish(&mut self, job: &Job) {
        self.downloads.remove(&job.key);
        self.plain_bytes = self.plain_bytes.saturating_sub(job.piece.plain_bytes);
    }
}
