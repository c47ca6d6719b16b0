//! Which groups a user may touch, and the partitions that commits belong to.
//!
//! An ACL on a group settles the matter. A role does not: its prefixes limit topics, not group names. So a user with
//! only a role is kept out of a group that is somebody else's: one whose members read other topics or, when it has no
//! members, whose commits are all in them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use tierlog_auth::{Grant, Role};
use tierlog_core::{Commit, PartitionId, Topic, limits};

use super::operations;
use super::prelude::*;

/// The topic and partition number of each partition that a user may describe.
pub struct VisiblePartitions(HashMap<PartitionId, (Arc<Topic>, i32)>);

impl VisiblePartitions {
    pub async fn load(session: &Session) -> ApiResult<Self> {
        let topics = session.visible_topics().await.map_err(ApiError::of_coordinator)?;
        let partitions = topics.iter().flat_map(|topic| {
            topic.shards().map(move |stored| (stored.id, (topic.clone(), stored.partition as i32)))
        });
        Ok(Self(partitions.collect()))
    }

    pub fn of(&self, partition_id: PartitionId) -> Option<(&Topic, i32)> {
        self.0.get(&partition_id).map(|(topic, partition)| (&**topic, *partition))
    }
}

/// Decides which groups the user may touch, for one request.
pub struct GroupAuthorizer<'a> {
    session: &'a Session,
    /// Loaded when first needed.
    partitions: Option<VisiblePartitions>,
}

impl<'a> GroupAuthorizer<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, partitions: None }
    }

    /// Also checks that this broker coordinates the group.
    pub async fn check(&mut self, operation: Operation, group: &str) -> ApiResult<Grant> {
        let grant = self.grant(operation, group).await?;
        grant.ok_or_else(|| self.session.rights().refuse(operation, Resource::Group(group)).into())
    }

    /// The same with no entry in the audit log.
    pub async fn grant(&mut self, operation: Operation, group: &str) -> ApiResult<Option<Grant>> {
        let Some(grant) = self.session.rights().grant(operation, Resource::Group(group)) else {
            return Ok(None);
        };
        check_group(self.session, group)?;
        Ok((grant == Grant::Outright || self.is_the_users(group).await?).then_some(grant))
    }

    async fn is_the_users(&mut self, group: &str) -> ApiResult<bool> {
        let rights = self.session.rights();
        if rights.has_role_everywhere(Role::Read) {
            return Ok(true);
        }
        let readable = |topic: &str| rights.may(Operation::Read, Resource::Topic(topic));
        let by_members = self
            .session
            .broker
            .groups
            .inspect(group, |live| live.is_open_to(rights.session().name(), readable));
        if let Some(is_open) = by_members.flatten() {
            return Ok(is_open);
        }
        let commits = commits(self.session, group).await?;
        let partitions = self.partitions().await?;
        let mut topics = commits.iter().filter_map(|(partition_id, _)| partitions.of(*partition_id));
        Ok(commits.is_empty() || topics.any(|(topic, _)| readable(&topic.name)))
    }

    /// By a role, deleting a group takes `admin` on every topic that it has commits in.
    pub async fn may_delete(&mut self, group: &str) -> ApiResult<bool> {
        let rights = self.session.rights();
        match self.grant(Operation::Delete, group).await? {
            Some(Grant::ByRole) if !rights.has_role_everywhere(Role::Admin) => {}
            grant => return Ok(grant.is_some()),
        }
        let commits = commits(self.session, group).await?;
        let partitions = self.partitions().await?;
        let is_admin_of = |(topic, _): (&Topic, _)| rights.has_role(Role::Admin, &topic.name);
        Ok(rights.has_role_somewhere(Role::Admin)
            && commits.iter().all(|(partition_id, _)| partitions.of(*partition_id).is_some_and(is_admin_of)))
    }

    /// A group's authorized operations.
    pub async fn operations(&mut self, group: &str) -> i32 {
        operations::on_group(self.session, group, self.may_delete(group).await.unwrap_or(false))
    }

    pub async fn partitions(&mut self) -> ApiResult<&VisiblePartitions> {
        let partitions = match self.partitions.take() {
            Some(partitions) => partitions,
            None => VisiblePartitions::load(self.session).await?,
        };
        Ok(self.partitions.insert(partitions))
    }
}

/// The check of a member's request. A member's id cannot be guessed, so a role needs no look at whose the group is.
pub fn check_member(session: &Session, group: &str) -> ApiResult {
    session.authorize(Operation::Read, Resource::Group(group))?;
    Ok(session.routing.check_coordinator(group)?)
}

/// Checks that a group can have this name, and that this broker coordinates it.
pub fn check_group(session: &Session, group: &str) -> ApiResult {
    check_group_name(group)?;
    Ok(session.routing.check_coordinator(group)?)
}

pub fn check_group_name(group: &str) -> ApiResult {
    if (1..=limits::GROUP_NAME_BYTES).contains(&group.len()) {
        Ok(())
    } else {
        Err(Code::InvalidGroupId.into())
    }
}

/// A group's commits, in order of partition.
pub async fn commits(session: &Session, group: &str) -> ApiResult<Vec<(PartitionId, Commit)>> {
    tokio::task::coop::consume_budget().await;
    session.broker.storage.group_commits(group).await.map_err(|error| ApiError::from(error).of_coordinator())
}

/// Durably removes commits, and notes that in the audit log as `action`.
pub async fn remove(
    session: &Session,
    group: &str,
    partition_ids: Vec<PartitionId>,
    action: &str,
    details: Value,
) -> ApiResult {
    let removals = Vec::from_iter(partition_ids.into_iter().map(|partition_id| (partition_id, None)));
    let remove = async {
        if removals.is_empty() {
            return Ok(());
        }
        session.broker.storage.commit_group(group, removals).await?.await
    };
    let removed = session.rights().audited(action, Resource::Group(group), details, remove).await;
    removed.map_err(|error| ApiError::from(error).of_coordinator())
}
