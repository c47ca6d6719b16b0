//! Writing plain records so that they are stored once, however often they are sent.
//!
//! A write borrows an idempotent producer that no other write is using, so the broker recognises a retry of its
//! batches, even after a restart. A write that fails with an unknown outcome is *in doubt*, and keeps its producer.
//! The next write of the same records to the same partition is treated as its retry, and carries on from where it
//! stopped.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{
    Append, Offset, PartitionId, Record, Remedy, Result, Topic, TopicId, closed, now_ms, parts,
};
use tokio::sync::Semaphore;

use super::link::{Link, Retry};
use crate::api::journal::Request;

/// A broker recognises duplicates among this many of a producer's last batches.
const DUPLICATE_WINDOW: usize = 5;
const WRITES_AT_ONCE: u32 = 64;
const MAX_IDLE_PARTITIONS: usize = 65_536;
const MAX_WRITES_IN_DOUBT: usize = 4096;

/// A partition. Another broker at the same address could use the same partition id, but not the same topic id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TopicPartition {
    topic: TopicId,
    partition: PartitionId,
}

pub(super) struct Writer {
    permits: Arc<Semaphore>,
    /// The next sequence of each producer that is not in use.
    idle: Mutex<HashMap<TopicPartition, Vec<Sequence>>>,
    /// Oldest first, each with the hash of its records.
    in_doubt: Mutex<VecDeque<(u64, Attempt)>>,
    hasher: RandomState,
}

/// All that it takes to build the same batches again.
struct Attempt {
    target: TopicPartition,
    topic: Arc<Topic>,
    now_ms: i64,
    start: Sequence,
    /// The first offsets of the batches that are acknowledged.
    placed: Vec<Offset>,
}

impl Default for Writer {
    fn default() -> Self {
        let permits = Arc::new(Semaphore::new(WRITES_AT_ONCE as usize));
        Self { permits, idle: Mutex::default(), in_doubt: Mutex::default(), hasher: RandomState::new() }
    }
}

impl Writer {
    pub(super) async fn write(
        self: &Arc<Self>,
        link: &Arc<Link>,
        topic: &Arc<Topic>,
        partition: PartitionId,
        records: &[Record],
    ) -> Result<Vec<Offset>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| closed())?;
        let target = TopicPartition { topic: topic.id, partition };
        let mut attempt = match self.take_in_doubt(target, records) {
            Some(attempt) => attempt,
            None => {
                let start = self.borrow_producer(link, target).await?;
                Attempt { target, topic: topic.clone(), now_ms: now_ms(), start, placed: Vec::new() }
            }
        };
        let (appends, next) = attempt.batches(records)?;
        // The write runs as a task, so that one of several requests is finished even if its caller is cancelled.
        let writer = self.clone();
        let link = link.clone();
        let task = tokio::spawn(async move {
            let outcome = attempt.send(&link, &appends).await;
            if outcome.is_ok() {
                writer.return_producer(target, next);
            }
            drop(permit);
            (outcome, attempt)
        });
        let (outcome, attempt) = task.await.map_err(|_| closed())?;
        if outcome.as_ref().is_err_and(|error| error.remedy() == Remedy::Retry) {
            let hash = self.hash(records);
            let mut in_doubt = self.in_doubt.lock();
            if in_doubt.len() >= MAX_WRITES_IN_DOUBT {
                in_doubt.pop_front();
            }
            in_doubt.push_back((hash, attempt));
        }
        outcome
    }

    /// Waits for the writes that have begun, and refuses any more.
    pub(super) async fn finish(&self) {
        let _permits = self.permits.acquire_many(WRITES_AT_ONCE).await;
        self.permits.close();
    }

    async fn borrow_producer(&self, link: &Link, target: TopicPartition) -> Result<Sequence> {
        let idle = self.idle.lock().get_mut(&target).and_then(Vec::pop);
        match idle {
            Some(next) => Ok(next),
            None => Ok(Sequence { producer: link.ask(Request::NewProducerId).await?, epoch: 0, first: 0 }),
        }
    }

    fn return_producer(&self, target: TopicPartition, next: Sequence) {
        let mut idle = self.idle.lock();
        if idle.len() >= MAX_IDLE_PARTITIONS {
            idle.clear();
        }
        idle.entry(target).or_default().push(next);
    }

    fn take_in_doubt(&self, target: TopicPartition, records: &[Record]) -> Option<Attempt> {
        if !self.in_doubt.lock().iter().any(|(_, attempt)| attempt.target == target) {
            return None;
        }
        let wanted = self.hash(records);
        let mut in_doubt = self.in_doubt.lock();
        let index =
            in_doubt.iter().position(|(hash, attempt)| *hash == wanted && attempt.target == target)?;
        in_doubt.remove(index).map(|(_, attempt)| attempt)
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
            appends.push(Append { shard: self.target.partition, batch });
        }
        Ok((appends, next))
    }

    async fn send(&mut self, link: &Link, appends: &[Append]) -> Result<Vec<Offset>> {
        while self.placed.len() < appends.len() {
            // A new producer sends its first batch alone. A broker lets an unknown producer start at any sequence,
            // so if it refused the first batch it would still store the second, out of order.
            let max_batches =
                if self.start.first == 0 && self.placed.is_empty() { 1 } else { DUPLICATE_WINDOW };
            for place in link.append_some(&appends[self.placed.len()..], max_batches, Retry::Safe).await? {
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
