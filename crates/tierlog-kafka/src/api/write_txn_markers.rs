//! WriteTxnMarkers, by which `kafka-transactions abort` ends a hanging transaction in one partition. Only a
//! coordinator commits, and coordinators don't use this.

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
    WriteTxnMarkersResponse,
};
use serde_json::json;

use super::prelude::*;
use super::transaction_access;
use crate::broker::{MaybePartition, find_partition};

api!(WriteTxnMarkers, 1..=1, &[Structs(&[I64, I16, Bool, Structs(&[Str, Array(&I32)]), I32])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let is_a_broker = session.rights().may(Operation::ClusterAction, Resource::Cluster);
    let operation = if is_a_broker { Operation::ClusterAction } else { Operation::Alter };
    let allowed = session.authorize(operation, Resource::Cluster);
    let mut results = Vec::new();
    for marker in call.decode::<WriteTxnMarkersRequest>()?.markers {
        let mut topics = Vec::new();
        for asked in &marker.topics {
            let topic = allowed.clone().and(session.unchecked_topic(&asked.name).await);
            let mut partitions = Vec::new();
            for &number in &asked.partition_indexes {
                let answer = abort(session, &marker, &asked.name, find_partition(&topic, number)).await;
                let result = WritableTxnMarkerPartitionResult::default().with_partition_index(number);
                partitions.push(result.with_error_code(answer.code()));
            }
            let result = WritableTxnMarkerTopicResult::default().with_name(asked.name.clone());
            topics.push(result.with_partitions(partitions));
        }
        results.push(
            WritableTxnMarkerResult::default().with_producer_id(marker.producer_id).with_topics(topics),
        );
    }
    call.reply(&WriteTxnMarkersResponse::default().with_markers(results))
}

async fn abort(
    session: &Session,
    marker: &WritableTxnMarker,
    topic: &str,
    partition_id: ApiResult<MaybePartition>,
) -> ApiResult {
    let commits = marker.transaction_result;
    if commits {
        return Err(Code::ClusterAuthorizationFailed.into());
    }
    let Some(partition_id) = partition_id? else { return Ok(()) };
    let transactions = transaction_access::enabled(session)?;
    let open = transactions.open_in(partition_id).await?;
    let Some(open) = open.into_iter().find(|open| open.key.producer.0 == marker.producer_id.0) else {
        return Ok(());
    };
    // The epoch shows that the transaction is still the one that was looked at.
    if open.producer_epoch != marker.producer_epoch {
        return Err(Code::InvalidProducerEpoch.into());
    }
    let details = json!({"producer_id": marker.producer_id.0});
    let abort = transactions.abort_in(partition_id, open.key);
    Ok(session.rights().audited("abort_transaction", Resource::Topic(topic), details, abort).await?)
}
