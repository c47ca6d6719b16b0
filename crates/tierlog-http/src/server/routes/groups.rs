//! Consumer groups: their commits, from storage, and their members, from the group directory.
//!
//! A user sees a group as far as it may describe the group's topics. By its role alone, it cannot touch a group whose
//! commits are all in other topics. While a group has members, only they commit.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tierlog_auth::{Grant, Role};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Bounds, Commit, Epoch, Offset, PartitionId, Shard, Topic, raw};
use tierlog_server::GroupMember;

use super::counts::{Count, Counter};
use crate::api::*;
use crate::error::{hint, quoted};
use crate::server::Result;
use crate::server::call::{Call, select_partitions, unless_deleted};
use crate::server::params::{Name, Route};
use crate::{ClientError, Point, resume_point};

/// `None` removes a commit.
type Commits = Vec<(PartitionId, Option<Commit>)>;

/// The topic and number of each partition that the user may describe, by id.
pub(super) struct Visible {
    pub partitions: HashMap<PartitionId, (Arc<Topic>, u32)>,
}

impl Visible {
    pub(super) async fn new(call: &Call) -> Result<Self> {
        let topics = call.topics().await?;
        let partitions = topics.iter().flat_map(|topic| {
            topic.shards().map(|partition| (partition.id, (topic.clone(), partition.partition)))
        });
        Ok(Self { partitions: partitions.collect() })
    }

    async fn places(&self, call: &Call, counter: &mut Counter<'_>, group: &str) -> Result<Vec<GroupPlace>> {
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
        let uncommitted = uncommitted(call, &members, &offsets).await?;
        let backlog = uncommitted.iter().map(|partition| partition.backlog).sum();
        Ok(seen.then(|| GroupDescription {
            name: name.to_owned(),
            state: live.state,
            members,
            upper_bound: offsets.iter().any(|place| place.upper_bound),
            offsets,
            lag,
            uncommitted,
            backlog,
        }))
    }

    async fn groups(&self, call: &Call) -> Result<Vec<GroupSummary>> {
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

    async fn known_group(&self, call: &Call, name: &str) -> Result<GroupDescription> {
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
async fn uncommitted(
    call: &Call,
    members: &[GroupMember],
    commits: &[GroupPlace],
) -> Result<Vec<UncommittedPartition>> {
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
        found.push(UncommittedPartition {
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
pub(super) struct TopicLag {
    pub group: String,
    pub topic: String,
    pub records: u64,
    pub active: bool,
}

/// The lag of every group that this broker coordinates, as far as the user may see it, in order of group and
/// topic.
pub(super) async fn lags(call: &Call) -> Result<Vec<TopicLag>> {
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

/// Checks that the user may commit for a group, or reset it.
pub(super) async fn authorize_commits(call: &Call, group: &str) -> Result<()> {
    let grant = call.authorize(Operation::Read, Resource::Group(group))?;
    if grant == Grant::Outright || call.rights.has_role_everywhere(Role::Read) {
        return Ok(());
    }
    let visible = Visible::new(call).await?;
    let present = call.storage.group_commits(group).await?;
    let mut topics = present.iter().filter_map(|(id, _)| visible.partitions.get(id));
    if present.is_empty()
        || topics.any(|(topic, _)| call.rights.may(Operation::Read, Resource::Topic(&topic.name)))
    {
        return Ok(());
    }
    Err(call.rights.refuse(Operation::Read, Resource::Group(group)).into())
}

/// Checks that the user may remove a group's commits, and gives what that takes on their topics.
pub(super) fn authorize_removals(call: &Call, group: &str) -> Result<Operation> {
    Ok(match call.authorize(Operation::Delete, Resource::Group(group))? {
        Grant::Outright => Operation::Read,
        Grant::ByRole => Operation::Write,
    })
}

/// Stores a client's own commits and removals.
pub(super) async fn store_commits(call: &Call, group: &str, commits: Commits) -> Result<()> {
    check_is_idle(call, group).await?;
    let removals = commits.iter().filter(|(_, commit)| commit.is_none()).count();
    if removals < commits.len() {
        call.rights.note_commit(group);
    }
    let store = store(call, group, commits);
    if removals == 0 {
        return Ok(store.await?);
    }
    Ok(call
        .rights
        .audited("delete_offsets", Resource::Group(group), json!({"count": removals}), store)
        .await?)
}

async fn check_is_idle(call: &Call, group: &str) -> Result<()> {
    if call.app.live_group(group).await?.is_some() {
        let message = format!("the group {} has members: stop them first", quoted(group));
        return Err(ClientError::new("group_active", message));
    }
    Ok(())
}

async fn store(call: &Call, group: &str, commits: Commits) -> tierlog_core::Result<()> {
    call.storage.commit_group(group, commits).await?.await
}

/// The groups that the user may see, with their lag
#[utoipa::path(get, path = "/v1/groups", responses((status = 200, description = "The groups", body = [GroupSummary])))]
pub(super) async fn list_groups(call: Call) -> Result<Json<Vec<GroupSummary>>> {
    Visible::new(&call).await?.groups(&call).await.map(Json)
}

/// A group's members, commits and lag
#[utoipa::path(get, path = "/v1/groups/{group}", responses((status = 200, description = "The group", body = GroupDescription)))]
pub(super) async fn describe_group(
    call: Call,
    Route(Name(group)): Route<Name>,
) -> Result<Json<GroupDescription>> {
    call.authorize(Operation::Describe, Resource::Group(&group))?;
    Visible::new(&call).await?.known_group(&call, &group).await.map(Json)
}

/// A group's commits, of which an unknown group has none
#[utoipa::path(get, path = "/v1/groups/{group}/offsets", responses((status = 200, description = "The commits", body = [GroupPlace])))]
pub(super) async fn list_commits(
    call: Call,
    Route(Name(group)): Route<Name>,
) -> Result<Json<Vec<GroupPlace>>> {
    call.authorize(Operation::Describe, Resource::Group(&group))?;
    Visible::new(&call).await?.places(&call, &mut Counter::new(&*call.storage), &group).await.map(Json)
}

/// Set or remove commits of a group that has no members, all or none
#[utoipa::path(
    post, path = "/v1/groups/{group}/offsets", request_body = [NewCommit],
    responses((status = 204, description = "They are durable")),
)]
pub(super) async fn commit(call: Call, Route(Name(group)): Route<Name>, body: Body) -> Result<StatusCode> {
    let asked: Vec<_> = call.json(body).await?;
    authorize_commits(&call, &group).await?;
    let mut commits = Vec::new();
    for NewCommit { topic, partition, offset, epoch, metadata } in asked {
        let operation = if offset.is_some() { Operation::Read } else { authorize_removals(&call, &group)? };
        let id = call.topic(operation, &topic).await?.shard(partition)?.id;
        if offset.is_some_and(|offset| i64::try_from(offset).is_err())
            || epoch.is_some_and(|epoch| i32::try_from(epoch).is_err())
        {
            return Err(ClientError::new(
                "invalid_request",
                "an offset or an epoch is too large for Kafka's clients",
            ));
        }
        commits.push((
            id,
            offset.map(|offset| Commit { offset: Offset(offset), epoch: epoch.map(Epoch), metadata }),
        ));
    }
    store_commits(&call, &group, commits).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Move a group that has no members
#[utoipa::path(
    post, path = "/v1/groups/{group}/reset", request_body = Reset,
    responses((status = 200, description = "The move in each partition", body = [Moved])),
)]
pub(super) async fn reset_group(
    call: Call,
    Route(Name(group)): Route<Name>,
    body: Body,
) -> Result<Json<Vec<Moved>>> {
    let Reset { to, topic, partition, dry_run } = call.json(body).await?;
    let on_topics = match call.authorize(Operation::Read, Resource::Group(&group))? {
        Grant::Outright => Operation::Read,
        // Of the roles, only `admin` has this.
        Grant::ByRole => Operation::Delete,
    };
    let details = json!({"to": to, "topic": topic, "partition": partition});
    let to: Point = to.as_str().map_or_else(|| to.to_string().parse(), str::parse)?;
    let names = match topic {
        Some(topic) => BTreeSet::from([topic]),
        None => {
            let known = Visible::new(&call).await?.known_group(&call, &group).await?;
            known.offsets.into_iter().map(|place| place.topic).collect()
        }
    };
    let before = HashMap::<_, _>::from_iter(call.storage.group_commits(&group).await?);
    let mut moves = Vec::new();
    let mut commits = Vec::new();
    for name in names {
        let topic = call.topic(on_topics, &name).await?;
        let partitions = select_partitions(&topic, partition)?;
        let offsets = call.offsets_at(&partitions, to).await?;
        for (&Shard { id, .. }, PartitionOffset { partition, offset }) in partitions.into_iter().zip(offsets)
        {
            let from = before.get(&id).map(|commit| commit.offset);
            moves.push(Moved { topic: name.clone(), partition, from, to: offset });
            // If a failover loses the records before a commit, the commit moves back only if it has a leader epoch.
            // So give it the present epoch, which storage lowers to that of the record before the offset.
            let epoch = Some(call.storage.bounds(id).await?.epoch);
            commits.push((id, Some(Commit { epoch, ..Commit::at(offset) })));
        }
    }
    // Offsets are clamped to each partition's bounds. So if `to` is past every end, the highest new offset is the
    // highest end.
    to.check_is_no_time(moves.iter().map(|moved| moved.to).max().unwrap_or(Offset::MAX))?;
    if !dry_run {
        authorize_commits(&call, &group).await?;
        check_is_idle(&call, &group).await?;
        call.rights
            .audited("reset_group", Resource::Group(&group), details, store(&call, &group, commits))
            .await?;
    }
    Ok(Json(moves))
}

/// Delete the commits of a group that has no members
#[utoipa::path(delete, path = "/v1/groups/{group}", responses((status = 204, description = "It is deleted")))]
pub(super) async fn delete_group(
    call: Call,
    Route(Name(group)): Route<Name>,
    body: Body,
) -> Result<StatusCode> {
    call.no_fields(body).await?;
    let grant = call.authorize(Operation::Delete, Resource::Group(&group))?;
    let visible = Visible::new(&call).await?;
    visible.known_group(&call, &group).await?;
    let commits = call.storage.group_commits(&group).await?;
    let administers = |id| {
        visible.partitions.get(id).is_some_and(|(topic, _)| call.rights.has_role(Role::Admin, &topic.name))
    };
    let is_allowed = grant == Grant::Outright
        || call.rights.has_role_everywhere(Role::Admin)
        || commits.iter().all(|(id, _)| administers(id));
    if !is_allowed {
        return Err(call.rights.refuse(Operation::Delete, Resource::Group(&group)).into());
    }
    check_is_idle(&call, &group).await?;
    let delete = store(&call, &group, commits.into_iter().map(|(id, _)| (id, None)).collect());
    call.rights.audited("delete_group", Resource::Group(&group), Value::Null, delete).await?;
    Ok(StatusCode::NO_CONTENT)
}
