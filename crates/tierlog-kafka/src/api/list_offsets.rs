//! ListOffsets: a partition's first offset or its end, the first record at a time, or the record with the latest time.
//! With `read_committed` the partition ends at its last stable offset.
//!
//! Readers never see the tiers, so the earliest local offset is the earliest, and no offset counts as tiered.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsResponse, ListOffsetsTopicResponse,
};
use tierlog_core::{Bounds, Commit, Epoch, Isolation, Moment};

use super::prelude::*;
use crate::broker::{Broker, MaybePartition, find_partition};
use crate::routing::{check_epoch, wire_epoch};

api!(
    ListOffsets,
    1..=10,
    &[I32, Since(2, &I8), Structs(&[Str, Structs(&[I32, Since(4, &I32), I64])]), Since(10, &I32)]
);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
/// A lookup by time may go to the bucket, so several are made at once.
const CONCURRENCY: usize = 16;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ListOffsetsRequest = call.decode()?;
    let broker = &*session.broker;
    let version = call.version();
    let isolation = super::fetch::isolation(request.isolation_level);
    let mut topics = Vec::new();
    for asked in request.topics {
        let topic = &session.topic(&asked.name, Operation::Describe).await;
        let lookups = stream::iter(asked.partitions).map(|asked| async move {
            let answer = find(broker, find_partition(topic, asked.partition_index), &asked, isolation).await;
            let partition = ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(answer.as_ref().err().map_or(0, |error| error.code_for(version >= 3)));
            let Ok(Some(found)) = answer else { return partition };
            partition
                .with_offset(found.offset.0 as i64)
                .with_timestamp(found.timestamp_ms)
                .with_leader_epoch(if version >= 4 { wire_epoch(found.epoch) } else { -1 })
        });
        let partitions = lookups.buffered(CONCURRENCY).collect().await;
        topics.push(ListOffsetsTopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    call.reply(&ListOffsetsResponse::default().with_topics(topics))
}

async fn find(
    broker: &Broker,
    partition_id: ApiResult<MaybePartition>,
    asked: &ListOffsetsPartition,
    isolation: Isolation,
) -> ApiResult<Option<Moment>> {
    let partition_id = partition_id?;
    let bounds = broker.bounds(partition_id, isolation).await?;
    check_epoch(asked.current_leader_epoch, bounds.epoch)?;
    if !matches!(asked.timestamp, LATEST | EARLIEST) {
        // Each of these reads records, and one request may ask for thousands.
        tokio::task::yield_now().await;
    }
    let without_time = |offset, epoch| Some(Moment { offset, timestamp_ms: -1, epoch });
    Ok(match (asked.timestamp, partition_id) {
        (LATEST, _) => without_time(bounds.end, bounds.epoch),
        (EARLIEST | EARLIEST_LOCAL, _) => {
            without_time(bounds.first, epoch_of_first(broker, partition_id, bounds).await?)
        }
        (LATEST_TIERED, _) | (_, None) => None,
        (MAX_TIMESTAMP, Some(partition_id)) => broker.view(isolation).latest_in_time(partition_id).await?,
        (..0, _) => return Err(Code::UnsupportedVersion.into()),
        (timestamp_ms, Some(partition_id)) => {
            broker.view(isolation).first_at_time(partition_id, timestamp_ms).await?
        }
    })
}

/// The epoch of the first record, or the present one if there is no record.
async fn epoch_of_first(broker: &Broker, partition_id: MaybePartition, bounds: Bounds) -> ApiResult<Epoch> {
    let Some(partition_id) = partition_id.filter(|_| bounds.first < bounds.end) else {
        return Ok(bounds.epoch);
    };
    // A commit gets the epoch of the record before it. Describing the partition would tell too, but may need the
    // bucket.
    let after_first = Commit { epoch: Some(bounds.epoch), ..Commit::at(bounds.first + 1) };
    let clamped = broker.storage.clamp_commit(partition_id, &after_first).await?;
    Ok(clamped.epoch.unwrap_or(bounds.epoch))
}
