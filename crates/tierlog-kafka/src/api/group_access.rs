//! Which groups a user may touch, and the partitions that commits belong to.
//!
//! Prefixes limit topics, not group names. So a user with prefixes is kept out of a group that is somebody
//! else's: one whose members read other topics or, when it has no members, whose commits are all in them.

use std::collections::HashMap;
use std::sync::Arc;

use tierlog_core::{Commit, PartitionId, Topic, limits};

use super::prelude::*;

/// The topic and partition number of each partition that a user may read.
pub struct ReadablePartitions(HashMap<PartitionId, (Arc<Topic>, i32)>);

impl ReadablePartitions {
    pub async fn load(session: &Session) -> ApiResult<Self> {
        let topics = session.readable_topics().await.map_err(ApiError::of_coordinator)?;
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
    partitions: Option<ReadablePartitions>,
}

impl<'a> GroupAuthorizer<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, partitions: None }
    }

    pub async fn check(&mut self, group: &str) -> ApiResult {
        check_group(self.session, group)?;
        let access = &self.session.access;
        let groups = &self.session.broker.groups;
        let Some(user) = access.user().filter(|_| !access.may_everywhere(Role::Read)) else { return Ok(()) };
        let readable = |topic: &str| access.may(Role::Read, topic);
        let admitted = match groups.inspect(group, |live| live.is_open_to(&user.name, readable)).flatten() {
            Some(admitted) => admitted,
            None => {
                let commits = commits(self.session, group).await?;
                let partitions = self.partitions().await?;
                commits.is_empty()
                    || commits.iter().any(|(partition_id, _)| partitions.of(*partition_id).is_some())
            }
        };
        if admitted { Ok(()) } else { Err(Code::GroupAuthorizationFailed.into()) }
    }

    /// Checks that the user may delete a group that has commits in these partitions.
    pub async fn check_admin_of(&mut self, partition_ids: &[PartitionId]) -> ApiResult {
        let access = &self.session.access;
        if access.may_everywhere(Role::Admin) {
            return Ok(());
        }
        let partitions = self.partitions().await?;
        if access.may_somewhere(Role::Admin)
            && partition_ids.iter().all(|partition_id| partitions.of(*partition_id).is_some())
        {
            return Ok(());
        }
        Err(Code::GroupAuthorizationFailed.into())
    }

    pub async fn may_delete(&mut self, group: &str) -> bool {
        if self.session.access.may_everywhere(Role::Admin) {
            return true;
        }
        let Ok(commits) = commits(self.session, group).await else { return false };
        let partition_ids = Vec::from_iter(commits.into_iter().map(|(partition_id, _)| partition_id));
        self.check_admin_of(&partition_ids).await.is_ok()
    }

    pub async fn partitions(&mut self) -> ApiResult<&ReadablePartitions> {
        let partitions = match self.partitions.take() {
            Some(partitions) => partitions,
            None => ReadablePartitions::load(self.session).await?,
        };
        Ok(self.partitions.insert(partitions))
    }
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

/// Durably removes commits.
pub async fn remove(
    session: &Session,
    group: &str,
    partition_ids: impl IntoIterator<Item = PartitionId>,
) -> ApiResult {
    let removals: Vec<_> = partition_ids.into_iter().map(|partition_id| (partition_id, None)).collect();
    if removals.is_empty() {
        return Ok(());
    }
    let removed = async { session.broker.storage.commit_group(group, removals).await?.await };
    removed.await.map_err(|error| ApiError::from(error).of_coordinator())
}
