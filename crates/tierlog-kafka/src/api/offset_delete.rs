//! OffsetDelete: removes a group's commits in topics that none of its members reads.

use std::collections::BTreeSet;

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use serde_json::json;
use tierlog_auth::Grant;

use super::group_access::{GroupAuthorizer, commits, remove};
use super::prelude::*;
use crate::broker::find_partition;

api!(OffsetDelete, 0..=0, &[Str, Structs(&[Str, Structs(&[I32])])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = delete(session, call.decode()?).await;
    let response = OffsetDeleteResponse::default().with_error_code(answer.code());
    call.reply(&response.with_topics(answer.unwrap_or_default()))
}

async fn delete(
    session: &Session,
    request: OffsetDeleteRequest,
) -> ApiResult<Vec<OffsetDeleteResponseTopic>> {
    let group = request.group_id.as_str();
    let on_topics = match GroupAuthorizer::new(session).check(Operation::Delete, group).await? {
        Grant::Outright => Operation::Read,
        // Of the roles, only `admin` has this.
        Grant::ByRole => Operation::Delete,
    };
    let subscribed = match session.broker.groups.inspect(group, |live| live.subscribed_topics()) {
        Some(topics) => topics.ok_or(Code::NonEmptyGroup)?,
        None if commits(session, group).await?.is_empty() => return Err(Code::GroupIdNotFound.into()),
        None => BTreeSet::new(),
    };
    let mut topics = Vec::new();
    let mut partition_ids = Vec::new();
    for asked in request.topics {
        let topic = match session.topic(&asked.name, on_topics).await {
            Ok(topic) if subscribed.contains(&topic.name) => Err(Code::GroupSubscribedToTopic.into()),
            topic => topic.map_err(ApiError::of_coordinator),
        };
        let partitions = asked.partitions.iter().map(|asked| {
            let answer = find_partition(&topic, asked.partition_index);
            if let Ok(Some(partition_id)) = answer {
                partition_ids.push(partition_id);
            }
            let partition = OffsetDeleteResponsePartition::default().with_error_code(answer.code());
            partition.with_partition_index(asked.partition_index)
        });
        topics.push(
            OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(asked.name),
        );
    }
    if !partition_ids.is_empty() {
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.as_str()));
        let details = json!({"count": partition_ids.len(), "topics": names});
        remove(session, group, partition_ids, "delete_offsets", details).await?;
    }
    Ok(topics)
}
