//! Fetch. Every partition of a request is read in one call, and records go out as the slices that storage gave.
//!
//! There are no fetch sessions, so every request is a full one. With no transactions, `read_committed` sees
//! all that others do.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::batch::Batch;
use tierlog_core::{FetchedSlices, Offset, Want};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::call::Header;
use super::prelude::*;
use super::topic_ref::TopicRef;
use crate::broker::{Broker, MaybePartition, find_partition};
use crate::error::Disconnect;
use crate::limits;
use crate::net::Reply;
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
const MIN_SHARE_BYTES: usize = 64 << 10;

struct Request {
    header: Header,
    deadline: Instant,
    min_bytes: usize,
    max_bytes: usize,
    /// Each with how many of the reads are its own.
    topics: Vec<(TopicRef, usize)>,
    reads: Vec<Read>,
}

struct Read {
    partition: i32,
    partition_id: ApiResult<MaybePartition>,
    current_leader_epoch: i32,
    offset: Offset,
    max_bytes: usize,
}

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let version = call.version();
    let mut reader = call.reader();
    if version <= 14 {
        reader.i32()?; // The replica id.
    }
    let wait = Duration::from_millis(size(reader.i32()?) as u64).min(limits::WAIT_TIME);
    let min_bytes = size(reader.i32()?);
    let max_bytes = size(reader.i32()?);
    reader.take(1)?; // The isolation level.
    let mut session_epoch = -1;
    if version >= 7 {
        reader.i32()?; // The session id.
        session_epoch = reader.i32()?;
    }
    let header = call.header;
    let deadline = Instant::now() + wait;
    let mut request =
        Request { header, deadline, min_bytes, max_bytes, topics: Vec::new(), reads: Vec::new() };
    if session_epoch > 0 {
        return Ok(Reply::Now(request.response(Code::FetchSessionIdNotFound.code(), Vec::new())));
    }

    for _ in 0..reader.count()? {
        let name = TopicRef::read(&mut reader, version)?;
        let count = reader.count()?;
        let topic = name.find(session, Role::Read).await;
        request.topics.push((name, count));
        request.reads.reserve(count);
        for _ in 0..count {
            request
                .reads
                .push(Read::parse(&mut reader, version, |partition| find_partition(&topic, partition))?);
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
        find: impl Fn(i32) -> ApiResult<MaybePartition>,
    ) -> Result<Self, Disconnect> {
        let partition = reader.i32()?;
        let current_leader_epoch = if version >= 9 { reader.i32()? } else { -1 };
        // A negative offset comes out past every end, and so out of range.
        let offset = Offset(reader.i64()? as u64);
        if version >= 12 {
            reader.i32()?; // The last fetched epoch, which only followers send.
        }
        if version >= 5 {
            reader.i64()?; // The log start offset, likewise.
        }
        let max_bytes = size(reader.i32()?);
        reader.tags()?;
        Ok(Self { partition, partition_id: find(partition), current_leader_epoch, offset, max_bytes })
    }

    fn want(&self, offset: Offset) -> Option<Want> {
        let Ok(Some(partition_id)) = self.partition_id else { return None };
        Some(Want::new(partition_id, offset, self.max_bytes))
    }

    /// Whether storage has records for it that did not come, because of a limit or because they are cold.
    fn is_behind(&self, fetched: &FetchedSlices) -> bool {
        let last = fetched.batches.last().and_then(|slice| Batch::each(slice).last()?.ok());
        last.map_or(self.offset, Batch::end_offset) < fetched.bounds.end
    }
}

impl Request {
    /// Reads until there is enough, something fails, or time is up.
    async fn poll(self, broker: Arc<Broker>) -> Result<Frame, Disconnect> {
        let mut first_attempt = true;
        loop {
            let started = std::time::Instant::now();
            let outcomes = self.attempt(&broker).await;
            let Some(ends) = self.ends_to_watch(&outcomes).filter(|_| Instant::now() < self.deadline) else {
                let bytes = outcomes.iter().flatten().map(FetchedSlices::size).sum();
                broker.options.traffic.note_read(started, bytes, outcomes.iter().any(Result::is_err));
                return Ok(self.response(0, outcomes));
            };
            drop(outcomes);
            if !first_attempt {
                sleep_until(self.deadline.min(Instant::now() + TRICKLE_PAUSE)).await;
            }
            first_attempt = false;
            // Either way the next attempt decides.
            let _ = timeout_at(self.deadline, broker.storage.wait_for_records(&ends)).await;
        }
    }

    async fn attempt(&self, broker: &Broker) -> Vec<ApiResult<FetchedSlices>> {
        let wants: Vec<_> = self.reads.iter().filter_map(|read| read.want(read.offset)).collect();
        let share = (broker.budget.room_bytes() / 8).clamp(MIN_SHARE_BYTES, limits::FETCH_BYTES);
        let mut results = broker.storage.fetch_slices(&wants, self.max_bytes.min(share)).await.into_iter();
        let mut outcomes = Vec::with_capacity(self.reads.len());
        for read in &self.reads {
            let outcome = read.partition_id.clone().and_then(|partition_id| match partition_id {
                Some(_) => Ok(results.next().ok_or(Code::KafkaStorageError)??),
                None => {
                    let bounds = broker.bounds_of_deleted();
                    Ok(bounds.check(read.offset).map(|()| FetchedSlices { batches: Vec::new(), bounds })?)
                }
            });
            outcomes.push(match (outcome, &read.partition_id) {
                (Ok(fetched), _) => {
                    check_epoch(read.current_leader_epoch, fetched.bounds.epoch).map(|()| fetched)
                }
                // After a failover that lost a tail, a consumer may be past the end. Told "out of range", it would
                // reset its position, and skip or repeat records. Told of the new epoch, it finds where the log was
                // truncated.
                (Err(error), Ok(partition_id)) if error.code == Code::OffsetOutOfRange => {
                    let bounds = broker.bounds(*partition_id).await;
                    bounds
                        .and_then(|bounds| check_epoch(read.current_leader_epoch, bounds.epoch))
                        .and(Err(error))
                }
                (Err(error), _) => Err(error),
            });
        }
        outcomes
    }

    /// The high watermarks of the partitions, if waiting for them to rise could give a better answer than this.
    fn ends_to_watch(&self, outcomes: &[ApiResult<FetchedSlices>]) -> Option<Vec<Want>> {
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

    fn response(&self, error_code: i16, outcomes: Vec<ApiResult<FetchedSlices>>) -> Frame {
        let version = self.header.version;
        let mut out = self.header.writer(self.topics.len() * 48 + self.reads.len() * 44);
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
                let log_start_offset = bounds.map_or(-1, |bounds| bounds.first.0 as i64);
                let high_watermark = bounds.map_or(-1, |bounds| bounds.end.0 as i64);
                out.i32(read.partition);
                out.i16(outcome.as_ref().err().map_or(0, |error| error.code_for(version >= 6)));
                out.i64(high_watermark);
                out.i64(high_watermark); // The last stable offset.
                if version >= 5 {
                    out.i64(log_start_offset);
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
