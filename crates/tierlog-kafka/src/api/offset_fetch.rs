//! OffsetFetch. From version 8 one request asks about many groups, in the same layout under other names.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use tierlog_core::{Commit, Epoch, PartitionId};
use uuid::Uuid;

use super::distinct;
use super::group_access::{GroupAuthorizer, check_group, commits};
use super::prelude::*;
use crate::broker::find_partition;
use crate::error::Disconnect;
use crate::group::Caller;
use crate::routing::wire_epoch;
use crate::wire::shape::Field;
use crate::wire::{Reader, TopicRef};

const TOPICS: Field = Nullable(&Structs(&[Until(9, &Str), Since(10, &Id), Array(&I32)]));

api!(
    OffsetFetch,
    1..=10,
    &[
        Until(7, &Str),
        Until(7, &TOPICS),
        Since(8, &Structs(&[Str, Since(9, &Nullable(&Str)), Since(9, &I32), TOPICS])),
        Since(7, &Bool),
    ]
);

type Topics = Vec<(TopicRef, Vec<i32>)>;
type Found = Vec<(TopicRef, Vec<OffsetFetchResponsePartitions>)>;

/// What is asked of one group.
struct Asked<'a> {
    group: &'a str,
    /// A member under KIP-848's protocol names itself.
    member: Option<Caller<'a>>,
    /// `None` for all that have a commit.
    topics: Option<Topics>,
}

/// What goes for every group of a request.
#[derive(Clone, Copy)]
struct Wishes {
    by_id: bool,
    requires_stable: bool,
}

/// A group's commits, and what may yet change them.
struct Stored {
    /// In order of partition.
    commits: Vec<(PartitionId, Commit)>,
    /// The partitions in which an open transaction has a commit, if the client cares.
    unstable: BTreeSet<PartitionId>,
}

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let version = call.version();
    let mut reader = call.reader();
    let count = if version >= 8 { reader.count()? } else { 1 };
    let groups = (0..count).map(|_| Asked::read(&mut reader, version)).collect::<Result<Vec<_>, _>>()?;
    let wishes = Wishes { by_id: version >= 10, requires_stable: version >= 7 && reader.i8()? != 0 };

    let mut authorizer = GroupAuthorizer::new(session);
    let mut response = OffsetFetchResponse::default();
    for asked in distinct(groups, |asked| asked.group) {
        let name = StrBytes::from(asked.group.to_owned());
        let (code, found) = find(session, &mut authorizer, asked, wishes).await;
        let topics = found.into_iter().map(|(topic, partitions)| {
            let answer = OffsetFetchResponseTopics::default().with_partitions(partitions);
            match topic {
                TopicRef::Name(name) => answer.with_name(TopicName(name.into())),
                TopicRef::Id(id) => answer.with_topic_id(Uuid::from_u128(id)),
            }
        });
        if version < 8 {
            return call
                .reply(&response.with_error_code(code).with_topics(topics.map(in_old_layout).collect()));
        }
        let group = OffsetFetchResponseGroup::default().with_group_id(name.into());
        response.groups.push(group.with_error_code(code).with_topics(topics.collect()));
    }
    call.reply(&response)
}

impl<'a> Asked<'a> {
    fn read(reader: &mut Reader<'a>, version: i16) -> Result<Self, Disconnect> {
        let group = reader.string()?.unwrap_or_default();
        let (member_id, epoch) = if version >= 9 { (reader.string()?, reader.i32()?) } else { (None, -1) };
        let member = (epoch >= 0).then(|| Caller::new(member_id.unwrap_or_default(), None, epoch));
        let count = reader.length()?;
        let mut read_topic = || {
            let topic = TopicRef::read(reader, version >= 10)?;
            let numbers = (0..reader.count()?).map(|_| reader.i32()).collect::<Result<_, _>>()?;
            reader.tags().map(|_| (topic, numbers))
        };
        let topics = count.map(|count| (0..count).map(|_| read_topic()).collect()).transpose()?;
        if version >= 8 {
            reader.tags()?;
        }
        Ok(Self { group, member, topics })
    }
}

/// The group's error code, and its commits in the partitions that were asked for, or else in all.
async fn find(
    session: &Session,
    authorizer: &mut GroupAuthorizer<'_>,
    Asked { group, member, topics }: Asked<'_>,
    wishes: Wishes,
) -> (i16, Found) {
    let mut present = BTreeMap::new();
    let read = async {
        session.authorize(Operation::Describe, Resource::Group(group))?;
        check_group(session, group)?;
        // The Java client tracks epochs, and may look up a commit while it holds a position in a lost tail.
        if let Some(topics) = topics.as_ref().filter(|_| !session.is_java) {
            present = leader_epochs(session, topics).await;
        }
        if let Some(member) = member {
            session.broker.groups.check_offset_fetch(group, member)?;
        }
        Stored::read(session, group, wishes.requires_stable).await
    };
    let stored = read.await;
    let Some(topics) = topics else {
        let found = async { all_commits(authorizer, stored?, wishes.by_id).await }.await;
        return (found.code(), found.unwrap_or_default());
    };

    for (partition_id, commit) in stored.iter().flat_map(|stored| &stored.commits) {
        if let Some(present) = present.get(partition_id) {
            session.fetched_epochs.note(group, *partition_id, commit, *present);
        }
    }
    let mut found = Found::new();
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, numbers) in topics {
        let topic = session.find(&name, Operation::Describe).await.map_err(ApiError::of_coordinator);
        let commit_in = |number| {
            let stored = stored.as_ref().map_err(|error| error.code)?;
            match find_partition(&topic, number) {
                Err(unknown) if unknown.code == Code::UnknownTopicOrPartition => Ok(None),
                found => found?.map_or(Ok(None), |partition_id| stored.commit_in(partition_id)),
            }
        };
        // A partition that is named twice is answered once.
        let seen = seen.entry(name.clone()).or_default();
        let numbers = numbers.into_iter().filter(|number| seen.insert(*number));
        found.push((name, numbers.map(|number| partition(number, commit_in(number))).collect()));
    }
    (stored.code(), found)
}

async fn all_commits(authorizer: &mut GroupAuthorizer<'_>, stored: Stored, by_id: bool) -> ApiResult<Found> {
    let visible = authorizer.partitions().await?;
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for &(partition_id, _) in &stored.commits {
        let Some((topic, number)) = visible.of(partition_id) else { continue };
        let name = if by_id { TopicRef::Id(topic.id.0) } else { TopicRef::Name(topic.name.clone()) };
        by_topic.entry(name).or_default().push(partition(number, stored.commit_in(partition_id)));
    }
    Ok(by_topic.into_iter().collect())
}

impl Stored {
    async fn read(session: &Session, group: &str, requires_stable: bool) -> ApiResult<Self> {
        // A commit of the partition's last consumer may have passed its check, and be on its way to the log.
        drop(session.broker.commit_locks.lock(group).await);
        // These come first. A transaction that ends in between is then seen as open, and never as neither.
        let unstable = match session.broker.storage.transactions().filter(|_| requires_stable) {
            Some(transactions) => transactions.unstable_commits(group).await,
            None => Ok(Vec::new()),
        };
        let unstable = unstable.map_err(|error| ApiError::from(error).of_coordinator())?;
        Ok(Self { unstable: unstable.into_iter().collect(), commits: commits(session, group).await? })
    }

    fn commit_in(&self, partition_id: PartitionId) -> ApiResult<Option<&Commit>> {
        if self.unstable.contains(&partition_id) {
            return Err(Code::UnstableOffsetCommit.into());
        }
        let at = self.commits.binary_search_by_key(&partition_id, |(id, _)| *id).ok();
        Ok(at.map(|at| &self.commits[at].1))
    }
}

/// The present leader epoch of each partition that is asked for and has a leader.
async fn leader_epochs(session: &Session, asked: &Topics) -> BTreeMap<PartitionId, Epoch> {
    let mut partition_ids = BTreeSet::new();
    for (name, numbers) in asked {
        let topic = session.find(name, Operation::Describe).await;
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

fn in_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|new| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(new.partition_index)
            .with_committed_offset(new.committed_offset)
            .with_committed_leader_epoch(new.committed_leader_epoch)
            .with_metadata(new.metadata)
            .with_error_code(new.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
