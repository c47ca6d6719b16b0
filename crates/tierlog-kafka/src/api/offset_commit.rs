//! OffsetCommit. Commits meet their topics' durability and never expire. A negative offset removes the commit.

use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, TopicName};
use tierlog_core::{Ack, Commit, Epoch, Offset, PartitionId, limits};

use super::group_access::{self, check_group};
use super::prelude::*;
use crate::broker::{durable_within, find_partition};
use crate::group::{Caller, MayCommit};
use crate::limits::COMMIT_TIME;
use crate::net::Reply;

api!(
    OffsetCommit,
    2..=9,
    &[
        Str,
        I32,
        Str,
        Since(7, &Nullable(&Str)),
        Until(4, &I64),
        Structs(&[Str, Structs(&[I32, I64, Since(6, &I32), Nullable(&Str)])]),
    ]
);

/// A partition's new commit, or its removal.
type Change = (PartitionId, Option<Commit>);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: OffsetCommitRequest = call.decode()?;
    let header = call.header;
    let mut response = OffsetCommitResponse::default();
    let mut commits = Vec::new();
    for asked in &request.topics {
        let topic = session.topic(&asked.name, Role::Read).await.map_err(ApiError::of_coordinator);
        let partitions = asked.partitions.iter().map(|asked| {
            let answer = find_partition(&topic, asked.partition_index)
                .and_then(|partition_id| Ok((partition_id, commit(asked)?)));
            let partition = OffsetCommitResponsePartition::default().with_error_code(answer.code());
            if let Ok((Some(partition_id), commit)) = answer {
                commits.push((partition_id, commit));
            }
            partition.with_partition_index(asked.partition_index)
        });
        let topic = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.topics.push(topic.with_name(TopicName(asked.name.to_string().into())));
    }

    let generation = request.generation_id_or_member_epoch;
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), generation);
    let stored = store(session, &request.group_id, caller, commits).await;
    let stored = stored.map(|ack| durable_within(COMMIT_TIME, ack));
    Ok(Reply::after(call.body.len() * 4, async move {
        let durable = async { stored?.await }.await.map_err(ApiError::of_coordinator);
        let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        for partition in partitions.filter(|partition| partition.error_code == 0) {
            partition.error_code = durable.code();
        }
        header.frame(&response)
    }))
}

async fn store(
    session: &Session,
    group: &str,
    caller: Caller<'_>,
    mut commits: Vec<Change>,
) -> ApiResult<Ack> {
    let broker = &session.broker;
    check_group(session, group)?;
    // This may wait for another broker, so it comes before the check that the member is still in the group.
    session.fetched_epochs.correct(&*broker.storage, group, &mut commits).await;
    let _guard = broker.commit_locks.lock(group).await;
    if broker.groups.check_commit(group, caller)? == MayCommit::OnlyForward {
        let present = group_access::commits(session, group).await?;
        if commits.iter().any(|change| goes_back(&present, change)) {
            return Err(Code::UnknownMemberId.into());
        }
        // Reading the commits may have waited, and a generation may have formed meanwhile.
        broker.groups.check_commit(group, caller)?;
    }
    if commits.is_empty() {
        return Ok(Ack::done());
    }
    Ok(broker.storage.commit_group(group, commits).await?)
}

/// `present` is in order of partition.
fn goes_back(present: &[(PartitionId, Commit)], (partition_id, commit): &Change) -> bool {
    let Ok(index) = present.binary_search_by_key(partition_id, |(id, _)| *id) else {
        return false;
    };
    let (_, before) = &present[index];
    commit.as_ref().is_none_or(|commit| commit.offset < before.offset)
}

fn commit(asked: &OffsetCommitRequestPartition) -> ApiResult<Option<Commit>> {
    let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
    if metadata.len() > limits::COMMIT_METADATA_BYTES {
        return Err(Code::OffsetMetadataTooLarge.into());
    }
    let epoch = u32::try_from(asked.committed_leader_epoch).ok().map(Epoch);
    let offset = u64::try_from(asked.committed_offset).ok().map(Offset);
    Ok(offset.map(|offset| Commit { offset, epoch, metadata: metadata.to_owned() }))
}
