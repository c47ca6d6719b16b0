//! Kafka's record batches, written and read as they are. `api/batches.rs` draws the two binary bodies.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::batch::{Batch, CheckedBatch};
use tierlog_core::{Append, Bounds, Bytes, Error, Fetched, Placed, Topic, Want, err};

use super::openapi::Binary;
use crate::api::*;
use crate::server::call::Call;
use crate::server::params::{Name, Route};
use crate::server::{Result, body, quotas};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Get an id for an idempotent producer
#[utoipa::path(post, path = "/v1/producers", responses((status = 200, description = "The id", body = NewProducer)))]
pub(super) async fn new_producer(call: Call) -> Result<Json<NewProducer>> {
    call.rights.authorize_producer_id()?;
    Ok(Json(NewProducer { id: call.storage.new_producer_id().await?.to_string() }))
}

/// The idempotent producers that a partition remembers
#[utoipa::path(
    get, path = "/v1/topics/{topic}/partitions/{partition}/producers",
    responses((status = 200, description = "The producers", body = [Producer])),
)]
pub(super) async fn list_producers(
    call: Call,
    Route((Name(name), partition)): Route<(Name, u32)>,
) -> Result<Json<Vec<Producer>>> {
    let id = call.topic(Operation::Read, &name).await?.shard(partition)?.id;
    let producers = call.storage.describe_shard(id).await?.producers.into_iter().map(|producer| Producer {
        id: producer.id.to_string(),
        epoch: producer.epoch,
        last_sequence: producer.last_sequence,
        last_write_ms: producer.last_write_ms,
    });
    Ok(Json(producers.collect()))
}

/// Append Kafka record batches
///
/// The body is any number of a big-endian 32-bit partition and one v2 batch. If any is unsound, none is written.
/// A batch with a producer id and a sequence is stored once, however often it is sent.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/batches", request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "For each batch, its place or an `error`", body = [BatchPlace])),
)]
pub(super) async fn append(
    mut call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<Vec<Outcome<BatchPlace>>>> {
    call.authorize(Operation::Write, Resource::Topic(&name))?;
    let body = body::read(&call.app, body, APPEND_BYTES).await?;
    call.wait_to_write(body.len()).await?;
    let topic = call.topic(Operation::Write, &name).await?;
    let appends = call.app.cpu.work(move || check_batches(&topic, &body)).await??;
    let places = call.append(appends).await?;
    let place = |Placed { base_offset, first_offset, append_time_ms }| BatchPlace {
        offset: base_offset.0,
        first: first_offset.0,
        append_time_ms,
    };
    Ok(Json(places.into_iter().map(|placed| placed.map(place).into()).collect()))
}

fn check_batches(topic: &Topic, body: &Bytes) -> Result<Vec<Append>, Error> {
    let mut appends = Vec::new();
    let mut rest = &body[..];
    while !rest.is_empty() {
        check_parts(appends.len() + 1)?;
        let mut next = || {
            let (partition, after) =
                rest.split_first_chunk().ok_or_else(|| err!(CorruptBatch, "it is cut short"))?;
            let batch = Batch::first_of(after)?.bytes();
            rest = &after[batch.len()..];
            let id = topic.shard(u32::from_be_bytes(*partition))?.id;
            Ok(Append { shard: id, batch: CheckedBatch::check(body.slice_ref(batch))? })
        };
        let refused = |error: Error| {
            error.context(format!("nothing was written, because of batch {}", appends.len() + 1))
        };
        appends.push(next().map_err(refused)?);
    }
    Ok(appends)
}

pub(super) fn check_parts(count: usize) -> Result<(), Error> {
    match count <= REQUEST_PARTS {
        true => Ok(()),
        false => Err(err!(TooLarge, "a request holds at most {REQUEST_PARTS} batches or partitions")),
    }
}

/// Fetch Kafka record batches from several partitions, waiting if there are none
///
/// The answer is a big-endian 32-bit length, that much JSON, and then each partition's batches in turn. The JSON
/// lists for each partition either `error`, or `bytes`, `first`, `end` and `epoch`. An empty batch stands for a
/// transaction's marker, or for aborted records.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/fetch", request_body = Fetch,
    responses((status = 200, description = "The batches", body = Binary, content_type = "application/octet-stream")),
)]
pub(super) async fn fetch(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<impl IntoResponse> {
    let topic = call.topic(Operation::Read, &name).await?;
    // Holding the body keeps it charged to the budget, which accounts for the parsed wants while they wait.
    let body = body::read(&call.app, body, body::JSON_BYTES).await?;
    let Fetch { partitions, max_bytes, wait_ms, uncommitted } = body::json(&body)?;
    let mut call = call.seeing(uncommitted);
    check_parts(partitions.len())?;
    let want = |PartitionWant { partition, offset, max_bytes, until }| {
        Ok(Want { shard: topic.shard(partition)?.id, offset, max_bytes, until })
    };
    let wants = partitions.into_iter().map(want).collect::<Result<Vec<_>>>()?;
    let max_bytes = max_bytes.min(FETCH_BYTES);
    let mut results = call.fetch(&wants, max_bytes).await;
    if wait_ms > 0
        && results.iter().all(|result| result.as_ref().is_ok_and(|fetched| fetched.batches.is_empty()))
    {
        let wait = Duration::from_millis(wait_ms).min(LONGEST_WAIT);
        call.app
            .stop
            .run_until_cancelled(tokio::time::timeout(wait, call.storage.wait_for_records(&wants)))
            .await;
        results = call.fetch(&wants, max_bytes).await;
    }
    let bytes = results.iter().flatten().map(Fetched::size).sum();
    call.deliver(&[(Some(&name), bytes)], quotas::LONGEST_WAIT).await?;
    let mut pieces = frame(results);
    let size: usize = pieces.iter().map(Bytes::len).sum();
    if let Some(last) = pieces.last_mut() {
        *last = call.app.budget.charge(last.clone(), size)?;
    }
    let body = Body::from_stream(futures_util::stream::iter(pieces.into_iter().map(Ok::<_, Infallible>)));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], [(CONTENT_LENGTH, size)], body))
}

/// The answer in pieces, all but the first of them storage's own slices.
fn frame(results: Vec<Result<Fetched, Error>>) -> Vec<Bytes> {
    let mut pieces = vec![Bytes::new()];
    let mut describe = |fetched: Fetched| {
        let bytes = fetched.size();
        let Bounds { first, end, epoch } = fetched.bounds;
        pieces.extend(fetched.batches);
        FetchedPartition { bytes, first: first.0, end: end.0, epoch: epoch.0 }
    };
    let outcomes: Vec<Outcome<FetchedPartition>> =
        results.into_iter().map(|result| result.map(&mut describe).into()).collect();
    let head = serde_json::to_vec(&outcomes).expect("outcomes have only strings as names");
    pieces[0] = [&(head.len() as u32).to_be_bytes(), &head[..]].concat().into();
    pieces
}
