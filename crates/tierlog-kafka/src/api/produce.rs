//! Produce. Every partition of a request goes to storage in one append.
//!
//! Versions 0 to 2 carry old message formats and are refused, but librdkafka compresses only if they are
//! advertised. `acks=1` and `acks=all` both wait for the topic's durability.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tierlog_core::batch::{Batch, Sequence};
use tierlog_core::{Append, Appended, Bytes, Placed, ShardId};
use tokio::time::Instant;

use super::call::Head;
use super::prelude::*;
use super::topic_ref::TopicRef;
use crate::broker::{durable_within, slot};
use crate::holdback::Lane;
use crate::limits::WAIT_TIME;
use crate::net::Reply;
use crate::refusal::Hangup;
use crate::wire::Frame;

api!(
    Produce,
    0..=13,
    &[
        Since(3, &Nullable(&Str)),
        I16,
        I32,
        Structs(&[Until(12, &Str), Since(13, &Id), Structs(&[I32, Nullable(&Blob)])]),
    ]
);

/// Kafka ignores the timeout when it has no follower to wait for, so some clients send none.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);

/// A request, without its batches.
struct Request {
    head: Head,
    acks: i16,
    timeout: Duration,
    /// Each with how many of the writes are its own.
    topics: Vec<(TopicRef, usize)>,
    writes: Vec<Write>,
}

struct Write {
    topic: usize,
    partition: i32,
    sequence: Option<Sequence>,
}

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let started = std::time::Instant::now();
    let (request, mut targets, batches) = route(session, &call).await?;

    let mut appends = Vec::with_capacity(batches.len());
    let verdicts = session.broker.checker.check(batches).await?;
    for (target, verdict) in targets.iter_mut().filter(|target| target.is_ok()).zip(verdicts) {
        match verdict {
            Ok(batch) => appends.extend(target.as_ref().map(|&shard| Append { shard, batch })),
            Err(error) => *target = Err(error.into()),
        }
    }

    let Appended { places, durable } = session.broker.storage.append(&appends).await;
    session.broker.options.traffic.note_placed(&appends, &places);
    let mut places = places.into_iter();
    let mut next_place = || Ok(places.next().ok_or(Code::KafkaStorageError)??);
    let mut outcomes: Vec<_> = targets.into_iter().map(|target| target.and_then(|_| next_place())).collect();
    hold_back_after_failures(session, &request, &outcomes);

    let traffic = &session.broker.options.traffic;
    if request.acks == 0 || durable.is_done() {
        traffic.note_write(started, outcomes.iter().any(Result::is_err));
    }
    if request.acks == 0 {
        // Hanging up is the only way to tell this client, and makes it look up its metadata again.
        return match outcomes.into_iter().find_map(Result::err) {
            Some(refusal) => Err(Hangup::new(format_args!("a write with acks=0 failed: {refusal}"))),
            None => Ok(Reply::Nothing),
        };
    }
    if durable.is_done() {
        return Ok(Reply::Now(request.answer(&outcomes)));
    }
    let durable = durable_within(request.timeout, durable);
    let traffic = traffic.clone();
    Ok(Reply::after(request.reply_bytes(), async move {
        if let Err(refusal) = durable.await {
            outcomes
                .iter_mut()
                .filter(|outcome| outcome.is_ok())
                .for_each(|placed| *placed = Err(refusal.clone()));
        }
        traffic.note_write(started, outcomes.iter().any(Result::is_err));
        Ok(request.answer(&outcomes))
    }))
}

/// Reads the request. It gives a shard or a refusal for each write, and the batches of those with a shard.
async fn route(
    session: &mut Session,
    call: &Call,
) -> Result<(Request, Vec<Answer<ShardId>>, Vec<Bytes>), Hangup> {
    let mut reader = call.reader();
    let transactional = call.version() >= 3 && reader.string()?.is_some_and(|id| !id.is_empty());
    let acks = reader.i16()?;
    let timeout_ms = reader.i32()?;
    let timeout = Duration::from_millis(timeout_ms.max(0) as u64).clamp(LEAST_TIMEOUT, WAIT_TIME);
    let allowed = check_request(call.version(), acks, transactional);
    let mut request = Request { head: call.head, acks, timeout, topics: Vec::new(), writes: Vec::new() };
    let mut targets = Vec::new();
    let mut batches = Vec::new();

    for index in 0..reader.count()? {
        let name = TopicRef::read(&mut reader, call.version())?;
        let count = reader.count()?;
        let topic = name.find(session, Role::Write).await;
        request.topics.push((name, count));
        for _ in 0..count {
            let partition = reader.i32()?;
            let records = reader.bytes()?.unwrap_or_default();
            reader.tags()?;
            let sequence = Batch::first_of(records).ok().and_then(Batch::sequence);
            let write = Write { topic: index, partition, sequence };
            let target = allowed.clone().and_then(|()| {
                request.check_turn(session, &write)?;
                let hole = || Refusal::new(Code::PolicyViolation, "this partition's shard was deleted");
                slot(&topic, partition)?.ok_or_else(hole)
            });
            batches.extend(target.is_ok().then(|| call.body.slice_ref(records)));
            targets.push(target);
            request.writes.push(write);
        }
        reader.tags()?;
    }
    Ok((request, targets, batches))
}

fn check_request(version: i16, acks: i16, transactional: bool) -> Answer {
    if version < 3 {
        Err(Code::UnsupportedVersion.into())
    } else if !(-1..=1).contains(&acks) {
        Err(Code::InvalidRequiredAcks.into())
    } else if transactional {
        Err(super::init_producer_id::no_transactions(false))
    } else {
        Ok(())
    }
}

fn hold_back_after_failures(session: &mut Session, request: &Request, outcomes: &[Answer<Placed>]) {
    for (write, outcome) in request.writes.iter().zip(outcomes) {
        if let (Some(sequence), Err(refusal)) = (write.sequence, outcome)
            && refusal.code.is_retriable()
            && !session.holdback.hold(request.lane(write), sequence, Instant::now())
        {
            session.last_word = Some(Hangup::new("too many of its partitions wait for a retry"));
            return;
        }
    }
}

impl Request {
    fn lane(&self, write: &Write) -> Lane {
        (BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.topics[write.topic].0), write.partition)
    }

    fn check_turn(&self, session: &mut Session, write: &Write) -> Answer {
        match write.sequence.filter(|_| !session.holdback.is_empty()) {
            Some(sequence) if !session.holdback.admits(self.lane(write), sequence, Instant::now()) => {
                Err(Refusal::new(Code::KafkaStorageError, "an earlier batch failed, and must be sent first"))
            }
            _ => Ok(()),
        }
    }

    fn reply_bytes(&self) -> usize {
        self.topics.len() * 48 + self.writes.len() * 40
    }

    fn answer(&self, outcomes: &[Answer<Placed>]) -> Frame {
        let version = self.head.version;
        let mut out = self.head.writer(self.reply_bytes());
        let mut writes = self.writes.iter().zip(outcomes);
        out.length(self.topics.len());
        for (topic, count) in &self.topics {
            topic.write(&mut out);
            out.length(*count);
            for (write, outcome) in writes.by_ref().take(*count) {
                let placed = outcome.as_ref().ok();
                let refusal = outcome.as_ref().err();
                out.i32(write.partition);
                out.i16(refusal.map_or(0, |refusal| refusal.code_for(version >= 4)));
                out.i64(placed.map_or(-1, |placed| placed.base_offset.0 as i64));
                if version >= 2 {
                    out.i64(placed.and_then(|placed| placed.append_time_ms).unwrap_or(-1));
                }
                if version >= 5 {
                    out.i64(placed.map_or(-1, |placed| placed.first_offset.0 as i64));
                }
                if version >= 8 {
                    out.length(0); // Errors of single records.
                    out.string(refusal.and_then(|refusal| refusal.message.as_deref()));
                }
                out.tags();
            }
            out.tags();
        }
        if version >= 1 {
            out.i32(0); // Throttle time.
        }
        out.tags();
        out.finish()
    }
}
