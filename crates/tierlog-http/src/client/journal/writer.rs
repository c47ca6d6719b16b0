//! Writing plain records so that they are stored once, however often they are sent.
//!
//! A write borrows an idempotent producer that nobody else is using, so the broker knows a repeat of its
//! batches, across restarts too. A write that fails in doubt keeps its producer. The next write of the same
//! records to the same shard is taken for its retry, and carries on from where it stopped.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{Append, Offset, Record, Remedy, Result, ShardId, Topic, TopicId, closed, now_ms, parts};
use tokio::sync::Semaphore;

use super::link::{Link, Repeat};
use crate::api::journal::Request;

/// How many of a producer's last batches a broker knows again.
const WINDOW: usize = 5;
const WRITES_AT_ONCE: u32 = 64;
const IDLE_LANES: usize = 65_536;
const DOUBTED_WRITES: usize = 4096;

/// A shard. The topic's id tells it from that of another broker at the same address.
type Lane = (TopicId, ShardId);

pub(super) struct Writer {
    turns: Arc<Semaphore>,
    /// The next sequence of each producer that is not in use.
    idle: Mutex<HashMap<Lane, Vec<Sequence>>>,
    /// Oldest first, each with the hash of its records.
    doubted: Mutex<VecDeque<(u64, Attempt)>>,
    hasher: RandomState,
}

/// All that it takes to build the same batches again.
struct Attempt {
    lane: Lane,
    topic: Arc<Topic>,
    now_ms: i64,
    start: Sequence,
    /// The first offsets of the batches that are acknowledged.
    placed: Vec<Offset>,
}

impl Default for Writer {
    fn default() -> Self {
        let turns = Arc::new(Semaphore::new(WRITES_AT_ONCE as usize));
        Self { turns, idle: Mutex::default(), doubted: Mutex::default(), hasher: RandomState::new() }
    }
}

impl Writer {
    pub(super) async fn write(
        self: &Arc<Self>,
        link: &Arc<Link>,
        topic: &Arc<Topic>,
        shard: ShardId,
        records: &[Record],
    ) -> Result<Vec<Offset>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| closed())?;
        let lane = (topic.id, shard);
        let mut attempt = match self.take_doubted(lane, records) {
            Some(attempt) => attempt,
            None => {
                let start = self.borrow_producer(link, lane).await?;
                Attempt { lane, topic: topic.clone(), now_ms: now_ms(), start, placed: Vec::new() }
            }
        };
        let (appends, next) = attempt.batches(records)?;
        // It is a task, so that a write of several requests is finished even if its caller leaves.
        let writer = self.clone();
        let link = link.clone();
        let task = tokio::spawn(async move {
            let outcome = attempt.send(&link, &appends).await;
            if outcome.is_ok() {
                writer.return_producer(lane, next);
            }
            drop(turn);
            (outcome, attempt)
        });
        let (outcome, attempt) = task.await.map_err(|_| closed())?;
        if outcome.as_ref().is_err_and(|error| error.remedy() == Remedy::Retry) {
            let hash = self.hash(records);
            let mut doubted = self.doubted.lock();
            if doubted.len() >= DOUBTED_WRITES {
                doubted.pop_front();
            }
            doubted.push_back((hash, attempt));
        }
        outcome
    }

    /// Waits for the writes that have begun, and refuses any more.
    pub(super) async fn finish(&self) {
        let _all = self.turns.acquire_many(WRITES_AT_ONCE).await;
        self.turns.close();
    }

    async fn borrow_producer(&self, link: &Link, lane: Lane) -> Result<Sequence> {
        let idle = self.idle.lock().get_mut(&lane).and_then(Vec::pop);
        match idle {
            Some(next) => Ok(next),
            None => Ok(Sequence { producer: link.ask(Request::NewProducerId).await?, epoch: 0, first: 0 }),
        }
    }

    fn return_producer(&self, lane: Lane, next: Sequence) {
        let mut idle = self.idle.lock();
        if idle.len() >= IDLE_LANES {
            idle.clear();
        }
        idle.entry(lane).or_default().push(next);
    }

    fn take_doubted(&self, lane: Lane, records: &[Record]) -> Option<Attempt> {
        let any = self.doubted.lock().iter().any(|(_, attempt)| attempt.lane == lane);
        let wanted = any.then(|| self.hash(records))?;
        let mut doubted = self.doubted.lock();
        let index = doubted.iter().position(|(hash, attempt)| (*hash, attempt.lane) == (wanted, lane))?;
        doubted.remove(index).map(|(_, attempt)| attempt)
    }

    fn hash(&self, records: &[Record]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        for Record { key, value, headers, timestamp_ms } in records {
            (key, value, timestamp_ms, headers.len()).hash(&mut hasher);
            headers.iter().for_each(|header| (&header.key, &header.value).hash(&mut hasher));
        }
        hasher.finish()
    }
}

impl Attempt {
    /// The batches, and the sequence after them.
    fn batches(&self, records: &[Record]) -> Result<(Vec<Append>, Sequence)> {
        let mut appends = Vec::new();
        let mut next = self.start;
        for builder in parts::pack(&self.topic, records, self.now_ms) {
            let batch = builder?.finish_with(Codec::None, Some(next))?;
            next.first = next.first.wrapping_add_unsigned(batch.batch().span()) & i32::MAX;
            appends.push(Append { shard: self.lane.1, batch });
        }
        Ok((appends, next))
    }

    async fn send(&mut self, link: &Link, appends: &[Append]) -> Result<Vec<Offset>> {
        while self.placed.len() < appends.len() {
            // A producer that is new to a shard may start anywhere, so a second batch could pass a refused first.
            let most = if self.start.first == 0 && self.placed.is_empty() { 1 } else { WINDOW };
            for place in link.append_some(&appends[self.placed.len()..], most, Repeat::Safe).await? {
                self.placed.push(place?.base_offset);
            }
        }
        let offsets = |(base, append): (&Offset, &Append)| {
            let base = *base;
            (0..append.batch.batch().span()).map(move |index| base + u64::from(index))
        };
        Ok(self.placed.iter().zip(appends).flat_map(offsets).collect())
    }
}
