//! DeleteRecords. The first offset moves at once, and space returns later.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsResponse, DeleteRecordsTopicResult,
};
use serde_json::json;
use tierlog_core::{Isolation, Offset, Topic};

use super::prelude::*;
use crate::broker::find_partition;

api!(DeleteRecords, 0..=2, &[Structs(&[Str, Structs(&[I32, I64])]), I32]);

const UP_TO_THE_END: i64 = -1;
/// Trims that wait together share an fsync or an upload.
const CONCURRENCY: usize = 256;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DeleteRecordsRequest = call.decode()?;
    let session = &*session;
    let mut topics = Vec::new();
    for asked in request.topics {
        let topic = &session.topic(&asked.name, Operation::Delete).await;
        let trims = stream::iter(asked.partitions).map(|asked| async move {
            let answer = trim(session, topic, asked.partition_index, asked.offset).await;
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(answer.code())
                .with_low_watermark(answer.map_or(-1, |first| first.0 as i64))
        });
        let partitions = trims.buffered(CONCURRENCY).collect().await;
        topics.push(DeleteRecordsTopicResult::default().with_name(asked.name).with_partitions(partitions));
    }
    call.reply(&DeleteRecordsResponse::default().with_topics(topics))
}

async fn trim(
    session: &Session,
    topic: &ApiResult<Arc<Topic>>,
    number: i32,
    before: i64,
) -> ApiResult<Offset> {
    let broker = &*session.broker;
    let (Some(partition_id), Ok(topic)) = (find_partition(topic, number)?, topic) else {
        return Ok(Offset(0));
    };
    let before = match before {
        UP_TO_THE_END => broker.bounds(Some(partition_id), Isolation::Uncommitted).await?.end,
        offset => Offset(offset.try_into().map_err(|_| Code::OffsetOutOfRange)?),
    };
    let details = json!({"partition": number, "before": before});
    let trim = broker.storage.trim(partition_id, before);
    Ok(session.rights().audited("trim", Resource::Topic(&topic.name), details, trim).await?)
}
