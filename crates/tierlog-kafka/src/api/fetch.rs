//! Fetch. Every partition of a request is read in one call, and records go out as the slices that storage gave.
//!
//! There are no fetch sessions, so every request is a full one. With no transactions, `read_committed` sees
//! all that others do.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::batch::Batch;
use tierlog_core::{FetchedSlices, Offset, Want};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::Head;
use super::prelude::*;
use super::topic_ref::TopicRef;
use crate::broker::{Broker, Slot, slot};
use crate::limits;
use crate::net::Reply;
use crate::refusal::Hangup;
use crate::routing::check_epoch;
use crate::wire::{Frame, Reader};

api!(
    Fetch,
    4..=18,
    &[
        Until(14, &I32),
        I32,
        I32,
        I32,
        I8,
        Since(7, &I32),
        Since(7, &I32),
        Structs(&[
            Until(12, &Str),
            Since(13, &Id),
            Structs(&[I32, Since(9, &I32), I64, Since(12, &I32), Since(5, &I64), I32]),
        ]),
        Since(7, &Structs(&[Until(12, &Str), Since(13, &Id), Array(&I32)])),
        Since(11, &Nullable(&Str)),
    ]
);

/// The pause before reading again when records trickle in below `min_bytes`.
const TRICKLE_PAUSE: Duration = Duration::from_millis(5);
/// What a fetch may take however short of memory the broker is.
const LEAST_BYTES: usize = 64 << 10;

struct Request {
    head: Head,
    deadline: Instant,
    min_bytes: usize,
    max_bytes: usize,
    /// Each with how many of the reads are its own.
    topics: Vec<(TopicRef, usize)>,
    reads: Vec<Read>,
}

struct Read {
    partition: i32,
    slot: Answer<Slot>,
    believed_epoch: i32,
    offset: Offset,
    max_bytes: usize,
}

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let version = call.version();
    let mut reader = call.reader();
    if version <= 14 {
        let _replica = reader.i32()?;
    }
    let wait = Duration::from_millis(size(reader.i32()?) as u64).min(limits::WAIT_TIME);
    let min_bytes = size(reader.i32()?);
    let max_bytes = size(reader.i32()?);
    let _isolation = reader.take(1)?;
    let (_session_id, session_epoch) = if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, -1) };
    let head = call.head;
    let deadline = Instant::now() + wait;
    let mut request = Request { head, deadline, min_bytes, max_bytes, topics: Vec::new(), reads: Vec::new() };
    if session_epoch > 0 {
        return Ok(Reply::Now(request.answer(Code::FetchSessionIdNotFound.code(), Vec::new())));
    }

    for _ in 0..reader.count()? {
        let name = TopicRef::read(&mut reader, version)?;
        let count = reader.count()?;
        let topic = name.find(session, Role::Read).await;
        request.topics.push((name, count));
        request.reads.reserve(count);
        for _ in 0..count {
            request.reads.push(Read::parse(&mut reader, version, |partition| slot(&topic, partition))?);
        }
        reader.tags()?;
    }
    let held_bytes = call.body.len() + request.reads.len() * (size_of::<Read>() + size_of::<Want>());
    Ok(Reply::poll(held_bytes, request.poll(session.broker.clone())))
}

fn size(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}

impl Read {
    fn parse(
        reader: &mut Reader<'_>,
        version: i16,
        find: impl Fn(i32) -> Answer<Slot>,
    ) -> Result<Self, Hangup> {
        let partition = reader.i32()?;
        let believed_epoch = if version >= 9 { reader.i32()? } else { -1 };
        // A negative offset comes out past every end, and so out of range.
        let offset = Offset(reader.i64()? as u64);
        let followers_bytes = if version >= 12 { 4 } else { 0 } + if version >= 5 { 8 } else { 0 };
        reader.take(followers_bytes)?;
        let max_bytes = size(reader.i32()?);
        reader.tags()?;
        Ok(Self { partition, slot: find(partition), believed_epoch, offset, max_bytes })
    }

    fn want(&self, offset: Offset) -> Option<Want> {
        Some(Want::new((*self.slot.as_ref().ok()?)?, offset, self.max_bytes))
    }

    /// Whether storage has records for it that did not come, because of a limit or because they are cold.
    fn is_behind(&self, fetched: &FetchedSlices) -> bool {
        let last = fetched.batches.last().and_then(|slice| Batch::each(slice).last()?.ok());
        last.map_or(self.offset, Batch::end_offset) < fetched.bounds.end
    }
}

impl Request {
    /// Reads until there is enough, something fails, or time is up.
    async fn poll(self, broker: Arc<Broker>) -> Result<Frame, Hangup> {
        let mut first_attempt = true;
        loop {
            let started = std::time::Instant::now();
            let outcomes = self.attempt(&broker).await;
            let Some(ends) = self.ends_to_watch(&outcomes).filter(|_| Instant::now() < self.deadline) else {
                let bytes = outcomes.iter().flatten().map(FetchedSlices::size).sum();
                broker.options.traffic.note_read(started, bytes, outcomes.iter().any(Result::is_err));
                return Ok(self.answer(0, outcomes));
            };
            drop(outcomes);
            if !std::mem::take(&mut first_attempt) {
                sleep_until(self.deadline.min(Instant::now() + TRICKLE_PAUSE)).await;
            }
            // Either way the next attempt decides.
            let _ = timeout_at(self.deadline, broker.storage.wait_for_records(&ends)).await;
        }
    }

    async fn attempt(&self, broker: &Broker) -> Vec<Answer<FetchedSlices>> {
        let wants: Vec<_> = self.reads.iter().filter_map(|read| read.want(read.offset)).collect();
        let share = (broker.budget.room_bytes() / 8).clamp(LEAST_BYTES, limits::FETCH_BYTES);
        let mut results = broker.storage.fetch_slices(&wants, self.max_bytes.min(share)).await.into_iter();
        let mut outcomes = Vec::with_capacity(self.reads.len());
        for read in &self.reads {
            let outcome = read.slot.clone().and_then(|slot| match slot {
                Some(_) => Ok(results.next().ok_or(Code::KafkaStorageError)??),
                None => {
                    let bounds = broker.bounds_of_hole();
                    Ok(bounds.check(read.offset).map(|()| FetchedSlices { batches: Vec::new(), bounds })?)
                }
            });
            outcomes.push(match (outcome, &read.slot) {
                (Ok(fetched), _) => check_epoch(read.believed_epoch, fetched.bounds.epoch).map(|()| fetched),
                // A client from before a lost tail must learn of the new epoch, not reset its position.
                (Err(refusal), Ok(slot)) if refusal.code == Code::OffsetOutOfRange => {
                    let bounds = broker.bounds(*slot).await;
                    bounds.and_then(|bounds| check_epoch(read.believed_epoch, bounds.epoch)).and(Err(refusal))
                }
                (Err(refusal), _) => Err(refusal),
            });
        }
        outcomes
    }

    /// The ends of the shards, if waiting for them to grow could give a better answer than this.
    fn ends_to_watch(&self, outcomes: &[Answer<FetchedSlices>]) -> Option<Vec<Want>> {
        let bytes = outcomes
            .iter()
            .map(|outcome| outcome.as_ref().ok().map(FetchedSlices::size))
            .sum::<Option<usize>>()?;
        if bytes >= self.min_bytes || self.reads.is_empty() {
            return None;
        }
        let mut ends = Vec::with_capacity(self.reads.len());
        for (read, fetched) in self.reads.iter().zip(outcomes.iter().flatten()) {
            match read.is_behind(fetched) {
                true if bytes > 0 => return None,
                true => ends.extend(read.want(read.offset)),
                false => ends.extend(read.want(fetched.bounds.end)),
            }
        }
        Some(ends)
    }

    fn answer(&self, error_code: i16, outcomes: Vec<Answer<FetchedSlices>>) -> Frame {
        let version = self.head.version;
        let mut out = self.head.writer(self.topics.len() * 48 + self.reads.len() * 44);
        out.i32(0); // Throttle time.
        if version >= 7 {
            out.i16(error_code);
            out.i32(0); // No session.
        }
        let mut reads = self.reads.iter().zip(outcomes);
        out.length(self.topics.len());
        for (topic, count) in &self.topics {
            topic.write(&mut out);
            out.length(*count);
            for (read, outcome) in reads.by_ref().take(*count) {
                let bounds = outcome.as_ref().ok().map(|fetched| fetched.bounds);
                let (first, end) =
                    bounds.map_or((-1, -1), |bounds| (bounds.first.0 as i64, bounds.end.0 as i64));
                out.i32(read.partition);
                out.i16(outcome.as_ref().err().map_or(0, |refusal| refusal.code_for(version >= 6)));
                out.i64(end);
                out.i64(end); // The last stable offset.
                if version >= 5 {
                    out.i64(first);
                }
                out.length(0); // Aborted transactions.
                if version >= 11 {
                    out.i32(-1); // No replica is preferred.
                }
                out.records(outcome.map(|fetched| fetched.batches).unwrap_or_default());
                out.tags();
            }
            out.tags();
        }
        out.tags();
        out.finish()
    }
}
