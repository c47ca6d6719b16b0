//! DeleteRecords. The first offset moves at once, and space returns later.

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsResponse, DeleteRecordsTopicResult,
};
use serde_json::json;
use tierlog_core::{Isolation, Offset};

use super::prelude::*;
use crate::broker::{Broker, MaybePartition, find_partition};

api!(DeleteRecords, 0..=2, &[Structs(&[Str, Structs(&[I32, I64])]), I32]);

const UP_TO_THE_END: i64 = -1;
/// Trims that wait together share an fsync or an upload.
const CONCURRENCY: usize = 256;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DeleteRecordsRequest = call.decode()?;
    let broker = &*session.broker;
    let mut topics = Vec::new();
    for asked in request.topics {
        let topic = &session.topic(&asked.name, Operation::Delete).await;
        let trims = stream::iter(asked.partitions).map(|asked| async move {
            let answer = trim(broker, find_partition(topic, asked.partition_index), asked.offset).await;
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(answer.code())
                .with_low_watermark(answer.map_or(-1, |first| first.0 as i64))
        });
        let partitions: Vec<_> = trims.buffered(CONCURRENCY).collect().await;
        for trimmed in partitions.iter().filter(|partition| partition.error_code == 0) {
            let details = json!({"partition": trimmed.partition_index, "before": trimmed.low_watermark});
            session.rights().note_change("trim", Resource::Topic(&asked.name), details);
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(asked.name).with_partitions(partitions));
    }
    call.reply(&DeleteRecordsResponse::default().with_topics(topics))
}

async fn trim(broker: &Broker, partition_id: ApiResult<MaybePartition>, before: i64) -> ApiResult<Offset> {
    let Some(partition_id) = partition_id? else { return Ok(Offset(0)) };
    let before = match before {
        UP_TO_THE_END => broker.bounds(Some(partition_id), Isolation::Uncommitted).await?.end,
        offset => Offset(offset.try_into().map_err(|_| Code::OffsetOutOfRange)?),
    };
    Ok(broker.storage.trim(partition_id, before).await?)
}
