//! Groups and their lag, as far as a user may see them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tierlog_auth::{Grant, Role};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Bounds, Commit, PartitionId, Shard, Topic, raw};
use tierlog_server::GroupMember;

use crate::api::*;
use crate::error::{hint, quoted};
use crate::server::Result;
use crate::server::call::{Call, unless_deleted};
use crate::server::routes::counts::{Count, Counter};
use crate::{ClientError, resume_point};

/// The topic and number of each partition that the user may describe, by id.
pub(in crate::server::routes) struct Visible {
    pub partitions: HashMap<PartitionId, (Arc<Topic>, u32)>,
}

impl Visible {
    pub(in crate::server::routes) async fn new(call: &Call) -> Result<Self> {
        let topics = call.topics().await?;
        let partitions = topics.iter().flat_map(|topic| {
            topic.shards().map(|partition| (partition.id, (topic.clone(), partition.partition)))
        });
        Ok(Self { partitions: partitions.collect() })
    }

    pub(super) async fn places(
        &self,
        call: &Call,
        counter: &mut Counter<'_>,
        group: &str,
    ) -> Result<Vec<GroupPlace>> {
        let mut places = Vec::new();
        for (id, Commit { offset, epoch, metadata }) in call.storage.group_commits(group).await? {
            let Some((topic, partition)) = self.partitions.get(&id) else { continue };
            let Some(raw) = unless_deleted(raw::bounds(&*call.storage, id).await)? else { continue };
            let topic = topic.name.clone();
            let end = raw.bounds.end;
            let is_reading = !resume_point::is_commit(group, &topic, &metadata);
            let from = if is_reading { offset } else { end };
            let Count { records: lag, is_upper_bound: upper_bound } = counter.unread(id, raw, from).await;
            places.push(GroupPlace {
                topic,
                partition: *partition,
                offset,
                epoch,
                metadata,
                end,
                lag,
                upper_bound,
            });
        }
        places.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(places)
    }

    /// A group, if the user may see any of it.
    async fn group(
        &self,
        call: &Call,
        counter: &mut Counter<'_>,
        name: &str,
    ) -> Result<Option<GroupDescription>> {
        let Some(grant) = call.rights.grant(Operation::Describe, Resource::Group(name)) else {
            return Ok(None);
        };
        let offsets = self.places(call, counter, name).await?;
        let live = call.app.live_group(name).await?.unwrap_or_default();
        let mut members = live.members;
        for member in &mut members {
            member
                .assignment
                .retain(|(topic, _)| call.rights.may(Operation::Describe, Resource::Topic(topic)));
        }
        let sees_all = grant == Grant::Outright || call.rights.has_role_everywhere(Role::Read);
        let seen = !offsets.is_empty()
            || members.iter().any(|member| sees_all || !member.assignment.is_empty())
            || (grant == Grant::Outright && !call.storage.group_commits(name).await?.is_empty());
        let lag = offsets.iter().map(|place| place.lag).sum();
        let without_commit = without_commit(call, &members, &offsets).await?;
        let backlog = without_commit.iter().map(|partition| partition.backlog).sum();
        Ok(seen.then(|| GroupDescription {
            name: name.to_owned(),
            state: live.state,
            members,
            upper_bound: offsets.iter().any(|place| place.upper_bound),
            offsets,
            lag,
            without_commit,
            backlog,
        }))
    }

    pub(super) async fn groups(&self, call: &Call) -> Result<Vec<GroupSummary>> {
        let names = BTreeSet::from_iter(
            call.storage.groups().await?.into_iter().chain(call.app.active_groups().await),
        );
        let mut list = Vec::new();
        let mut counter = Counter::new(&*call.storage);
        for name in names {
            tokio::task::consume_budget().await;
            let Some(GroupDescription { state, members, offsets, lag, backlog, upper_bound, .. }) =
                self.group(call, &mut counter, &name).await?
            else {
                continue;
            };
            let assigned = members.iter().flat_map(|member| &member.assignment).map(|(topic, _)| topic);
            let topics = BTreeSet::from_iter(assigned.chain(offsets.iter().map(|place| &place.topic)));
            list.push(GroupSummary {
                name,
                state,
                members: members.len(),
                topics: topics.into_iter().cloned().collect(),
                lag,
                backlog,
                upper_bound,
            });
        }
        Ok(list)
    }

    pub(super) async fn known_group(&self, call: &Call, name: &str) -> Result<GroupDescription> {
        if let Some(group) = self.group(call, &mut Counter::new(&*call.storage), name).await? {
            return Ok(group);
        }
        let groups = self.groups(call).await?;
        let typed = name.to_owned();
        let hint =
            call.app.cpu.work(move || hint(&typed, groups.iter().map(|group| group.name.as_str()))).await?;
        Err(ClientError::new("unknown_group", format!("there is no group {}{hint}", quoted(name))))
    }
}

/// The partitions that these members have, and that have none of these commits.
async fn without_commit(
    call: &Call,
    members: &[GroupMember],
    commits: &[GroupPlace],
) -> Result<Vec<PartitionWithoutCommit>> {
    let mut assigned = BTreeMap::new();
    for member in members {
        for (topic, partitions) in &member.assignment {
            assigned.extend(partitions.iter().map(|partition| ((topic, *partition), &member.member_id)));
        }
    }
    for commit in commits {
        assigned.remove(&(&commit.topic, commit.partition));
    }
    let mut found = Vec::new();
    for ((name, partition), member_id) in assigned {
        tokio::task::consume_budget().await;
        // The group's leader wrote the assignment, so it may name partitions that do not exist.
        let Some(topic) = unless_deleted(call.storage.topic(name).await)? else { continue };
        let Ok(&Shard { id, .. }) = topic.shard(partition) else { continue };
        let Some(Bounds { first, end, .. }) = unless_deleted(call.storage.bounds(id).await)? else {
            continue;
        };
        found.push(PartitionWithoutCommit {
            topic: name.clone(),
            partition,
            member_id: member_id.clone(),
            first,
            end,
            backlog: end - first,
        });
    }
    Ok(found)
}

/// How far one group is behind in one topic.
pub(in crate::server::routes) struct TopicLag {
    pub group: String,
    pub topic: String,
    pub records: u64,
    pub active: bool,
}

/// The lag of every group that this broker coordinates, as far as the user may see it, in order of group and
/// topic.
pub(in crate::server::routes) async fn lags(call: &Call) -> Result<Vec<TopicLag>> {
    let visible = Visible::new(call).await?;
    let mut lags = Vec::new();
    let mut counter = Counter::new(&*call.storage);
    let active = BTreeSet::from_iter(call.app.groups.active_groups());
    let is_ours = |group: &String| call.app.cluster().is_none_or(|cluster| cluster.coordinates(group));
    let is_visible = |group: &String| call.rights.may(Operation::Describe, Resource::Group(group));
    for group in call.storage.groups().await?.into_iter().filter(is_ours).filter(is_visible) {
        tokio::task::consume_budget().await;
        let places = visible.places(call, &mut counter, &group).await?;
        lags.extend(places.chunk_by(|a, b| a.topic == b.topic).map(|places| TopicLag {
            group: group.clone(),
            topic: places[0].topic.clone(),
            records: places.iter().map(|place| place.lag).sum(),
            active: active.contains(&group),
        }));
    }
    Ok(lags)
}
