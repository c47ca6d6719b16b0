//! OffsetFetch. From version 8 one request asks about many groups, in the same layout under other names.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, TopicName};
use tierlog_core::{Commit, Epoch, PartitionId};

use super::distinct;
use super::group_access::{GroupAuthorizer, check_group, commits};
use super::prelude::*;
use crate::broker::find_partition;
use crate::routing::wire_epoch;
use crate::wire::shape::Field;

const TOPICS: Field = Nullable(&Structs(&[Str, Array(&I32)]));

api!(
    OffsetFetch,
    1..=9,
    &[
        Until(7, &Str),
        Until(7, &TOPICS),
        Since(8, &Structs(&[Str, Since(9, &Nullable(&Str)), Since(9, &I32), TOPICS])),
        Since(7, &Bool),
    ]
);

type Asked = Vec<(TopicName, Vec<i32>)>;
type Found = Vec<(TopicName, Vec<OffsetFetchResponsePartitions>)>;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: OffsetFetchRequest = call.decode()?;
    let mut authorizer = GroupAuthorizer::new(session);
    let mut response = OffsetFetchResponse::default();
    if call.version() < 8 {
        let asked =
            request.topics.map(|all| all.into_iter().map(|one| (one.name, one.partition_indexes)).collect());
        let (code, found) = find(session, &mut authorizer, &request.group_id, asked).await;
        let topics = found.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(in_old_layout).collect();
            OffsetFetchResponseTopic::default().with_name(name).with_partitions(partitions)
        });
        return call.reply(&response.with_error_code(code).with_topics(topics.collect()));
    }
    for group in distinct(request.groups, |group| group.group_id.clone()) {
        let asked =
            group.topics.map(|all| all.into_iter().map(|one| (one.name, one.partition_indexes)).collect());
        let (code, found) = find(session, &mut authorizer, &group.group_id, asked).await;
        let topics = found
            .into_iter()
            .map(|(name, all)| OffsetFetchResponseTopics::default().with_name(name).with_partitions(all));
        let group = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        response.groups.push(group.with_error_code(code).with_topics(topics.collect()));
    }
    call.reply(&response)
}

/// The group's error code, and its commits in the partitions that were asked for, or else in all.
async fn find(
    session: &Session,
    authorizer: &mut GroupAuthorizer<'_>,
    group: &str,
    asked: Option<Asked>,
) -> (i16, Found) {
    let mut present = BTreeMap::new();
    let commits = match check_group(session, group) {
        Ok(()) => {
            // The Java client tracks epochs, and may look up a commit while it holds a position in a lost tail.
            if let Some(asked) = asked.as_ref().filter(|_| !session.is_java) {
                present = leader_epochs(session, asked).await;
            }
            commits(session, group).await
        }
        Err(error) => Err(error),
    };
    let Some(asked) = asked else {
        let found = async {
            let partitions = authorizer.partitions().await?;
            let mut by_topic = BTreeMap::<_, Vec<_>>::new();
            for (partition_id, commit) in &commits? {
                if let Some((topic, number)) = partitions.of(*partition_id) {
                    by_topic.entry(&topic.name).or_default().push(partition(number, Ok(Some(commit))));
                }
            }
            Ok(by_topic.into_iter().map(|(name, all)| (TopicName(name.clone().into()), all)).collect())
        };
        let found: ApiResult<Found> = found.await;
        return (found.code(), found.unwrap_or_default());
    };

    for (partition_id, commit) in commits.iter().flatten() {
        if let Some(present) = present.get(partition_id) {
            session.fetched_epochs.note(group, *partition_id, commit, *present);
        }
    }
    let mut found = Found::new();
    let mut seen = BTreeSet::new();
    for (name, numbers) in asked {
        let topic = session.topic(&name, Role::Read).await.map_err(ApiError::of_coordinator);
        let commit_in = |number| {
            let commits = commits.as_ref().map_err(|error| error.code)?;
            let partition_id = match find_partition(&topic, number) {
                Err(unknown) if unknown.code == Code::UnknownTopicOrPartition => None,
                found => found?,
            };
            let at = partition_id
                .and_then(|partition_id| commits.binary_search_by_key(&partition_id, |(id, _)| *id).ok());
            let Some(at) = at else { return Ok(None) };
            let (_, commit) = &commits[at];
            Ok(Some(commit))
        };
        // A partition that is named twice is answered once.
        let numbers = numbers.into_iter().filter(|number| seen.insert((name.clone(), *number)));
        let partitions = numbers.map(|number| partition(number, commit_in(number))).collect();
        found.push((name, partitions));
    }
    (commits.code(), found)
}

/// The present leader epoch of each partition that is asked for and has a leader.
async fn leader_epochs(session: &Session, asked: &Asked) -> BTreeMap<PartitionId, Epoch> {
    let mut partition_ids = BTreeSet::new();
    for (name, numbers) in asked {
        let topic = session.topic(name, Role::Read).await;
        partition_ids
            .extend(numbers.iter().filter_map(|number| find_partition(&topic, *number).ok().flatten()));
    }
    let mut epochs = BTreeMap::new();
    for partition_id in partition_ids {
        if let Some(leader) = session.routing.leader(&session.broker, Some(partition_id)).await {
            epochs.insert(partition_id, leader.epoch);
        }
    }
    epochs
}

fn partition(number: i32, answer: ApiResult<Option<&Commit>>) -> OffsetFetchResponsePartitions {
    let partition = OffsetFetchResponsePartitions::default().with_partition_index(number);
    let Ok(Some(commit)) = answer else {
        return partition.with_error_code(answer.code()).with_committed_offset(-1);
    };
    partition
        .with_committed_offset(commit.offset.0 as i64)
        .with_committed_leader_epoch(commit.epoch.map_or(-1, wire_epoch))
        .with_metadata(Some(commit.metadata.clone().into()))
}

fn in_old_layout(new: OffsetFetchResponsePartitions) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition::default()
        .with_partition_index(new.partition_index)
        .with_committed_offset(new.committed_offset)
        .with_committed_leader_epoch(new.committed_leader_epoch)
        .with_metadata(new.metadata)
        .with_error_code(new.error_code)
}
