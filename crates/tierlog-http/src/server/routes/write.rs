//! Writing records that come as JSON. All of a body is read and checked before any of it is written.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use axum::body::Body;
use axum::http::Uri;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::batch::BatchBuilder;
use tierlog_core::{Append, Error, Offset, PartitionId, Record, Shard, Topic, err, now_ms};

use super::openapi::JsonRecord;
use crate::api::PartitionOffset;
use crate::jsonl::{self, Line};
use crate::server::call::{Call, select_partitions};
use crate::server::params::{Name, Params, Route};
use crate::server::{Result, body};
use crate::{ClientError, partition_for_key};

const REQUEST_RECORDS: usize = 100_000;
/// Smaller batches make for finer reads; larger ones gain nothing.
const BATCH_BYTES: usize = 256 << 10;

/// Counts requests, so that records with no key go to each partition in turn.
static ROUND_ROBIN: AtomicUsize = AtomicUsize::new(0);

/// Write records
///
/// The body is one record, a list of them, `{"records": [...]}`, or a record on each line. A record goes to its
/// `partition` if the topic has it, or else by its key as in Java. Those with neither stay together.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/records", request_body = [JsonRecord],
    params(("partition" = Option<u32>, Query, description = "Put every record in this partition")),
    responses((status = 200, description = "Where each record is, in order", body = [PartitionOffset])),
)]
pub(super) async fn write_records(
    mut call: Call,
    Route(Name(name)): Route<Name>,
    uri: Uri,
    body: Body,
) -> Result<Json<Vec<PartitionOffset>>> {
    call.authorize(Operation::Write, Resource::Topic(&name))?;
    let only = Params::parse(&uri, &["partition"])?.number("partition")?;
    let body = body::read(&call.app, body, body::JSON_BYTES).await?;
    call.wait_to_write(body.len()).await?;
    let text = body.clone();
    let lines = call.app.cpu.work(move || parse(body::without_bom(&text))).await??;
    let topic = call.topic_for_writing(&name).await?;
    let (appends, mut places) = call.app.cpu.work(move || pack(&topic, lines, only)).await??;

    let placed = call.append(appends).await;
    let placed = placed.map_err(|error| error.context("the records may or may not have been written"))?;
    let written = places.iter().filter(|(batch, _)| placed[*batch].is_ok()).count();
    for (batch, place) in &mut places {
        let failed = |error: &Error| error.clone().context(format!("only {written} records were written"));
        place.offset = placed[*batch].as_ref().map_err(failed)?.base_offset + place.offset.0;
    }
    Ok(Json(places.into_iter().map(|(_, place)| place).collect()))
}

/// A page that was read can be written as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wrapped<'a> {
    #[serde(borrow)]
    records: Vec<&'a RawValue>,
    #[serde(default, rename = "next")]
    _next: IgnoredAny,
    #[serde(default, rename = "previous")]
    _previous: IgnoredAny,
    #[serde(default, rename = "range")]
    _range: IgnoredAny,
}

fn parse(body: &[u8]) -> Result<Vec<Line>> {
    let records: Vec<&RawValue> = match body.trim_ascii_start().first() {
        None => return Err(body::invalid_json("it is empty")),
        Some(b'[') => serde_json::from_slice(body),
        Some(_) => serde_json::from_slice(body).map(|Wrapped { records, .. }| records).or_else(|_| {
            serde_json::Deserializer::from_slice(body).into_iter().take(REQUEST_RECORDS + 1).collect()
        }),
    }
    .map_err(body::invalid_json)?;
    if records.len() > REQUEST_RECORDS {
        return Err(ClientError::new(
            "too_large",
            format!("a request holds at most {REQUEST_RECORDS} records"),
        ));
    }
    let line = |(index, json): (usize, &RawValue)| {
        jsonl::parse(json.get().as_bytes()).map_err(|error| refused(index, error))
    };
    records.into_iter().enumerate().map(line).collect()
}

fn refused(index: usize, error: Error) -> ClientError {
    error.context(format!("nothing was written, because of record {}", index + 1)).into()
}

/// The batches, and for each record its batch and its place within that.
type Packed = (Vec<Append>, Vec<(usize, PartitionOffset)>);

fn pack(topic: &Topic, lines: Vec<Line>, only: Option<u32>) -> Result<Packed> {
    let partitions = select_partitions(topic, only)?;
    let keyless = partitions[ROUND_ROBIN.fetch_add(1, Ordering::Relaxed) % partitions.len()];
    let mut packer =
        Packer { limit: topic.settings.max_batch_bytes(), batches: Vec::new(), open: BTreeMap::new() };
    let mut places = Vec::with_capacity(lines.len());
    for (index, Line { partition, record, .. }) in lines.iter().enumerate() {
        let named = only.or(*partition).and_then(|partition| topic.shard(partition).ok());
        let by_key = || {
            record
                .key
                .as_ref()
                .map(|key| partitions[partition_for_key(key, partitions.len() as u32) as usize])
        };
        places.push(
            packer
                .push(named.or_else(by_key).unwrap_or(keyless), record)
                .map_err(|error| refused(index, error))?,
        );
    }
    let finish = |OpenBatch { id, builder }| Ok(Append { shard: id, batch: builder.finish()? });
    Ok((packer.batches.into_iter().map(finish).collect::<Result<_>>()?, places))
}

struct OpenBatch {
    id: PartitionId,
    builder: BatchBuilder,
}

struct Packer {
    limit: usize,
    batches: Vec<OpenBatch>,
    /// Each partition's last batch.
    open: BTreeMap<u32, usize>,
}

impl Packer {
    fn push(&mut self, partition: &Shard, record: &Record) -> Result<(usize, PartitionOffset), Error> {
        let open = self.open.get(&partition.partition).copied();
        let batch =
            match open.filter(|open| self.batches[*open].builder.push(record, self.limit.min(BATCH_BYTES))) {
                Some(open) => open,
                None => {
                    let mut builder = BatchBuilder::new(now_ms());
                    let limit = self.limit;
                    if !builder.push(record, limit) {
                        return Err(err!(
                            TooLarge,
                            "its {} bytes do not fit in {limit} (max.message.bytes)",
                            record.size()
                        ));
                    }
                    self.open.insert(partition.partition, self.batches.len());
                    self.batches.push(OpenBatch { id: partition.id, builder });
                    self.batches.len() - 1
                }
            };
        let offset = Offset(u64::from(self.batches[batch].builder.count() - 1));
        Ok((batch, PartitionOffset { partition: partition.partition, offset }))
    }
}
