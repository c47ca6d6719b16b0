//! Produce. Every partition of a request goes to storage in one append.
//!
//! Versions 0 to 2 carry old message formats and are refused, but librdkafka compresses only if they are
//! advertised. `acks=1` and `acks=all` both wait for the topic's durability. From version 12, a write adds its
//! partition to its transaction.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tierlog_auth::Turn;
use tierlog_core::access::QuotaKind;
use tierlog_core::batch::{Batch, Sequence};
use tierlog_core::{Append, Appended, Bytes, PartitionId, Placed, TransactionProtocol};
use tokio::time::{Instant, sleep};

use super::call::Header;
use super::prelude::*;
use super::transaction_access;
use crate::broker::{durable_within, find_partition};
use crate::error::Disconnect;
use crate::limits::{PRODUCE_QUOTA_TIME, WAIT_TIME};
use crate::net::Reply;
use crate::retry_order::PartitionKey;
use crate::wire::{Frame, TopicRef};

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
const MIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A request, without its batches.
struct Request {
    header: Header,
    transactional_id: Option<String>,
    acks: i16,
    timeout: Duration,
    /// How long its client should hold back its next.
    throttle: Duration,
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
    let results = session.broker.validator.check(batches).await?;
    for (target, result) in targets.iter_mut().filter(|target| target.is_ok()).zip(results) {
        match result {
            Ok(batch) => appends.extend(target.as_ref().map(|&id| Append { shard: id, batch })),
            Err(error) => *target = Err(error.into()),
        }
    }

    if appends.iter().any(|append| append.batch.batch().is_transactional()) {
        let mut begun = begin_transaction(session, &request, &appends).await.into_iter();
        let mut checked = targets.iter_mut().filter(|target| target.is_ok());
        appends.retain(|_| match (checked.next(), begun.next()) {
            (Some(target), Some(Err(error))) => {
                *target = Err(error.of_transactional_write(request.header.version >= 11));
                false
            }
            _ => true,
        });
    }

    let Appended { places, durable } = session.broker.storage.append(&appends).await;
    session.broker.options.traffic.note_placed(&appends, &places);
    let mut places = places.into_iter();
    let refused = |error| ApiError::from(error).of_transactional_write(request.header.version >= 11);
    let mut next_place = || places.next().ok_or(Code::KafkaStorageError)?.map_err(refused);
    let mut outcomes: Vec<_> = targets.into_iter().map(|target| target.and_then(|_| next_place())).collect();
    hold_back_after_failures(session, &request, &outcomes);

    let traffic = &session.broker.options.traffic;
    if request.acks == 0 || durable.is_done() {
        traffic.note_write(started, outcomes.iter().any(Result::is_err));
    }
    if request.acks == 0 {
        // Closing the connection is the only way to tell this client, and makes it look up its metadata again.
        return match outcomes.into_iter().find_map(Result::err) {
            Some(error) => Err(Disconnect::new(format_args!("a write with acks=0 failed: {error}"))),
            None => Ok(Reply::Nothing),
        };
    }
    if durable.is_done() {
        return Ok(Reply::Now(request.response(&outcomes)));
    }
    let durable = durable_within(request.timeout, durable);
    let traffic = traffic.clone();
    Ok(Reply::after(request.reply_bytes(), async move {
        if let Err(error) = durable.await {
            for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_ok()) {
                *outcome = Err(error.clone());
            }
        }
        traffic.note_write(started, outcomes.iter().any(Result::is_err));
        Ok(request.response(&outcomes))
    }))
}

/// Reads the request. It gives a partition or an error for each write, and the batches of those with a partition.
async fn route(
    session: &mut Session,
    call: &Call,
) -> Result<(Request, Vec<ApiResult<PartitionId>>, Vec<Bytes>), Disconnect> {
    let mut reader = call.reader();
    let transactional_id = if call.version() >= 3 { reader.string()? } else { None };
    let transactional_id = transactional_id.filter(|id| !id.is_empty()).map(str::to_owned);
    let acks = reader.i16()?;
    let timeout_ms = reader.i32()?;
    let timeout = Duration::from_millis(timeout_ms.max(0) as u64).clamp(MIN_TIMEOUT, WAIT_TIME);
    let turn = wait_for_turn(session, call, acks, timeout).await?;
    let allowed = check_request(session, call.version(), acks, transactional_id.as_deref(), turn);
    let mut request = Request {
        header: call.header,
        transactional_id,
        acks,
        timeout,
        throttle: turn.throttle,
        topics: Vec::new(),
        writes: Vec::new(),
    };
    let mut targets = Vec::new();
    let mut batches = Vec::new();

    for index in 0..reader.count()? {
        let name = TopicRef::read(&mut reader, call.version() >= 13)?;
        let count = reader.count()?;
        let topic = session.find(&name, Operation::Write).await;
        request.topics.push((name, count));
        for _ in 0..count {
            let partition = reader.i32()?;
            let records = reader.bytes()?.unwrap_or_default();
            reader.tags()?;
            let sequence = Batch::first_of(records).ok().and_then(Batch::sequence);
            let write = Write { topic: index, partition, sequence };
            let target = allowed.clone().and_then(|()| {
                request.check_retry_order(session, &write)?;
                let deleted = || ApiError::new(Code::PolicyViolation, "this partition was deleted");
                find_partition(&topic, partition)?.ok_or_else(deleted)
            });
            if target.is_ok() {
                batches.push(call.body.slice_ref(records));
            }
            targets.push(target);
            request.writes.push(write);
        }
        reader.tags()?;
    }
    Ok((request, targets, batches))
}

/// Holds the request until its quota lets it through. The connection handles nothing else meanwhile, so this binds a
/// client that ignores throttle times too.
async fn wait_for_turn(
    session: &mut Session,
    call: &Call,
    acks: i16,
    timeout: Duration,
) -> Result<Turn, Disconnect> {
    // A write with acks=0 is never sent again, so it waits for as long as any request may.
    let longest_wait =
        if acks == 0 { WAIT_TIME - PRODUCE_QUOTA_TIME } else { timeout.min(PRODUCE_QUOTA_TIME) };
    let turn = session.rights().take_turn(
        QuotaKind::Produce,
        &call.client_id(),
        call.body.len() as u64,
        longest_wait,
    );
    if !turn.wait.is_zero() {
        sleep(turn.wait).await;
        session.access.check_revoked()?;
        session.access.refresh_rules(&*session.broker.storage)?;
    }
    Ok(turn)
}

fn check_request(
    session: &Session,
    version: i16,
    acks: i16,
    transactional_id: Option<&str>,
    turn: Turn,
) -> ApiResult {
    if let Some(id) = transactional_id {
        session.authorize(Operation::Write, Resource::TransactionalId(id))?;
    }
    if version < 3 {
        Err(Code::UnsupportedVersion.into())
    } else if !(-1..=1).contains(&acks) {
        Err(Code::InvalidRequiredAcks.into())
    } else if !turn.is_granted {
        Err(ApiError::new(Code::RequestTimedOut, "its producer_byte_rate is used up, and nothing was stored"))
    } else {
        Ok(())
    }
}

/// Has the partitions take the batches of their producer's transaction. Gives an outcome for each of `appends`.
async fn begin_transaction(session: &Session, request: &Request, appends: &[Append]) -> Vec<ApiResult> {
    let producer_of = |append: &Append| {
        let batch = append.batch.batch();
        batch
            .sequence()
            .filter(|_| batch.is_transactional())
            .map(|sequence| (sequence.producer, sequence.epoch))
    };
    let begin = async {
        let id = request.transactional_id.as_deref().ok_or(Code::TransactionalIdAuthorizationFailed)?;
        let transactions = transaction_access::for_producer(session, id)?;
        let first = appends.iter().find_map(producer_of);
        let (producer_id, epoch) =
            first.filter(|_| appends.iter().all(|append| producer_of(append) == first)).ok_or_else(|| {
                ApiError::new(Code::InvalidRecord, "a request's batches must be of one transaction")
            })?;
        let producer = transaction_access::producer(session, id, producer_id.0, epoch);
        let protocol = TransactionProtocol::implicit_if(request.header.version >= 12);
        let partitions = Vec::from_iter(appends.iter().map(|append| append.shard));
        ApiResult::Ok(transactions.begin_in(&producer, protocol, &partitions).await)
    };
    match begin.await {
        Ok(outcomes) => outcomes.into_iter().map(|outcome| Ok(outcome?)).collect(),
        Err(error) => vec![Err(error); appends.len()],
    }
}

fn hold_back_after_failures(session: &mut Session, request: &Request, outcomes: &[ApiResult<Placed>]) {
    for (write, outcome) in request.writes.iter().zip(outcomes) {
        if let (Some(sequence), Err(error)) = (write.sequence, outcome)
            && error.code.is_retriable()
            && !session.retry_order.hold(request.partition_key(write), sequence, Instant::now())
        {
            session.close_after_reply = Some(Disconnect::new("too many of its partitions wait for a retry"));
            return;
        }
    }
}

impl Request {
    fn partition_key(&self, write: &Write) -> PartitionKey {
        let (topic, _) = &self.topics[write.topic];
        let topic_hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(topic);
        PartitionKey { topic_hash, partition: write.partition }
    }

    fn check_retry_order(&self, session: &mut Session, write: &Write) -> ApiResult {
        match write.sequence.filter(|_| !session.retry_order.is_empty()) {
            Some(sequence)
                if !session.retry_order.admits(self.partition_key(write), sequence, Instant::now()) =>
            {
                Err(ApiError::new(Code::KafkaStorageError, "an earlier batch failed, and must be sent first"))
            }
            _ => Ok(()),
        }
    }

    fn reply_bytes(&self) -> usize {
        self.topics.len() * 48 + self.writes.len() * 40
    }

    fn response(&self, outcomes: &[ApiResult<Placed>]) -> Frame {
        let version = self.header.version;
        let mut out = self.header.writer(self.reply_bytes());
        let mut writes = self.writes.iter().zip(outcomes);
        out.length(self.topics.len());
        for (topic, count) in &self.topics {
            topic.write(&mut out);
            out.length(*count);
            for (write, outcome) in writes.by_ref().take(*count) {
                let placed = outcome.as_ref().ok();
                let error = outcome.as_ref().err();
                out.i32(write.partition);
                out.i16(error.map_or(0, |error| error.code_for(version >= 4)));
                out.i64(placed.map_or(-1, |placed| placed.base_offset.0 as i64));
                if version >= 2 {
                    out.i64(placed.and_then(|placed| placed.append_time_ms).unwrap_or(-1));
                }
                if version >= 5 {
                    out.i64(placed.map_or(-1, |placed| placed.first_offset.0 as i64));
                }
                if version >= 8 {
                    out.length(0); // Errors of single records.
                    out.string(error.and_then(|error| error.message.as_deref()));
                }
                out.tags();
            }
            out.tags();
        }
        if version >= 1 {
            out.millis(self.throttle);
        }
        out.tags();
        out.finish()
    }
}
