//! AlterPartitionReassignments: a `tierlog cluster move` to the first broker of each list. The followers are those of
//! the log that the partition moves to.
//!
//! The reply waits for the moves, for a part of the request's timeout. A tool may next ask any broker for the
//! listing, and only this one knows of them.

use std::time::Duration;

use kafka_protocol::messages::AlterPartitionReassignmentsRequest;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    AlterPartitionReassignmentsResponse, ReassignablePartitionResponse, ReassignableTopicResponse,
};
use serde_json::json;
use tierlog_core::NodeId;
use tokio::time::{Instant, timeout_at};

use super::assignments::{check_brokers, invalid};
use super::prelude::*;
use crate::broker::find_partition;
use crate::limits;
use crate::reassignments::Moved;

api!(
    AlterPartitionReassignments,
    0..=1,
    &[I32, Since(1, &Bool), Structs(&[Str, Structs(&[I32, Nullable(&Array(&I32))])])]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: AlterPartitionReassignmentsRequest = call.decode()?;
    let mut response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_message(None);
    if let Err(denied) = session.authorize(Operation::Alter, Resource::Cluster) {
        return call.reply(&response.with_error_code(denied.code.code()).with_error_message(denied.message));
    }
    let mut begun = Vec::new();
    for topic in &request.topics {
        for asked in &topic.partitions {
            let moved = begin(session, &topic.name, asked, request.allow_replication_factor_change).await;
            if moved.is_ok() {
                let to = asked.replicas.iter().flatten().next().map(|broker| broker.0);
                let details = json!({"partition": asked.partition_index, "to": to});
                session.rights().note_change("move", Resource::Topic(&topic.name), details);
            }
            begun.push(moved);
        }
    }

    let timeout = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
    let deadline = Instant::now() + (timeout / 2).min(limits::COMMIT_TIME);
    let mut begun = begun.into_iter();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for (asked, begun) in topic.partitions.iter().zip(&mut begun) {
            let answer = match begun {
                // One that takes longer goes on, and is listed.
                Ok(Some(moved)) => timeout_at(deadline, moved.outcome()).await.unwrap_or(Ok(())),
                other => other.map(drop),
            };
            let partition =
                ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            partitions.push(partition.with_error_code(answer.code()).with_error_message(answer.message()));
        }
        response
            .responses
            .push(ReassignableTopicResponse::default().with_name(topic.name).with_partitions(partitions));
    }
    call.reply(&response)
}

/// `None` if there is nothing to wait for.
async fn begin(
    session: &Session,
    name: &str,
    asked: &ReassignablePartition,
    may_change_count: bool,
) -> ApiResult<Option<Moved>> {
    let partition_id = find_partition(&session.unchecked_topic(name).await, asked.partition_index)?;
    let partition = (name.to_owned(), asked.partition_index as u32);
    let reassignments = &session.broker.reassignments;
    let Some(replicas) = &asked.replicas else { return reassignments.cancel(&partition).map(|()| None) };
    check_brokers(session, [replicas.as_slice()])?;
    let count = session.routing.replicas(partition_id).len().max(1);
    if !may_change_count && replicas.len() != count {
        let message = format_args!("the partition has {count} replicas, and the request may not change that");
        return Err(ApiError::new(Code::InvalidReplicationFactor, message));
    }
    if session.broker.options.cluster.is_none() {
        return Ok(None);
    }
    partition_id.ok_or_else(|| invalid("this partition was deleted"))?;
    reassignments.add(partition, NodeId(replicas[0].0)).map(Some)
}
