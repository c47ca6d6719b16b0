//! OffsetForLeaderEpoch: where an epoch ended, from which a consumer learns of a truncation.

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderEpochResponse, OffsetForLeaderTopicResult,
};
use tierlog_core::{Epoch, Offset};

use super::prelude::*;
use crate::broker::{Broker, MaybePartition, find_partition};
use crate::routing::{check_epoch, wire_epoch};

api!(OffsetForLeaderEpoch, 2..=4, &[Since(3, &I32), Structs(&[Str, Structs(&[I32, I32, I32])])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: OffsetForLeaderEpochRequest = call.decode()?;
    let mut topics = Vec::new();
    for asked in request.topics {
        let topic = session.topic(&asked.topic, Operation::Describe).await;
        let mut partitions = Vec::new();
        for asked in asked.partitions {
            let answer = end_of(&session.broker, find_partition(&topic, asked.partition), &asked).await;
            let result =
                EpochEndOffset::default().with_partition(asked.partition).with_error_code(answer.code());
            partitions.push(match answer {
                Ok(Some((epoch, end))) => {
                    result.with_leader_epoch(wire_epoch(epoch)).with_end_offset(end.0 as i64)
                }
                _ => result,
            });
        }
        topics
            .push(OffsetForLeaderTopicResult::default().with_topic(asked.topic).with_partitions(partitions));
    }
    call.reply(&OffsetForLeaderEpochResponse::default().with_topics(topics))
}

async fn end_of(
    broker: &Broker,
    partition_id: ApiResult<MaybePartition>,
    asked: &OffsetForLeaderPartition,
) -> ApiResult<Option<(Epoch, Offset)>> {
    let details = broker.details(partition_id?).await?;
    let present = details.bounds.epoch;
    let end = details.bounds.end;
    check_epoch(asked.current_leader_epoch, present)?;
    let epoch = u32::try_from(asked.leader_epoch).ok().map(Epoch).filter(|epoch| *epoch <= present);
    Ok(epoch.map(|epoch| match epoch {
        // There never was an epoch 0, so a client that sends it knows none, and must not be sent back.
        Epoch(0) => (epoch, end),
        _ if epoch == present => (epoch, end),
        _ => (details.epochs.floor(epoch).unwrap_or(epoch), details.epochs.end_of(epoch, end).min(end)),
    }))
}
