//! Consumer groups: their commits, from storage, and their members, from the group directory.
//!
//! A user sees a group as far as it may describe the group's topics. By its role alone, it cannot touch a group whose
//! commits are all in other topics. While a group has members, only they commit.

mod visible;

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tierlog_auth::{Grant, Role};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Commit, Epoch, Offset, PartitionId, Shard};

pub(super) use self::visible::{TopicLag, Visible, lags};
use super::counts::Counter;
use crate::api::*;
use crate::error::quoted;
use crate::server::Result;
use crate::server::call::{Call, select_partitions};
use crate::server::params::{Name, Route};
use crate::{ClientError, Point};

/// `None` removes a commit.
type Commits = Vec<(PartitionId, Option<Commit>)>;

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
