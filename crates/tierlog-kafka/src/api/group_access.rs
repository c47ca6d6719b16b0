//! Which groups a user may touch, and the partitions that commits belong to.
//!
//! Prefixes limit topics, not group names. So a user with prefixes is kept out of a group that is somebody
//! else's: one whose members read other topics or, when it has no members, whose commits are all in them.

use std::collections::HashMap;
use std::sync::Arc;

use tierlog_core::{Commit, ShardId, Topic, limits};

use super::prelude::*;

/// The topic and partition number of each shard that a user may read.
pub struct Places(HashMap<ShardId, (Arc<Topic>, i32)>);

impl Places {
    pub async fn load(session: &Session) -> Answer<Self> {
        let topics = session.readable_topics().await.map_err(Refusal::of_coordinator)?;
        let places = topics.iter().flat_map(|topic| {
            topic.shards().map(move |shard| (shard.id, (topic.clone(), shard.partition as i32)))
        });
        Ok(Self(places.collect()))
    }

    pub fn of(&self, shard: ShardId) -> Option<(&Topic, i32)> {
        self.0.get(&shard).map(|(topic, partition)| (&**topic, *partition))
    }
}

/// Decides for one request.
pub struct Gate<'a> {
    session: &'a Session,
    /// Loaded when first needed.
    places: Option<Places>,
}

impl<'a> Gate<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, places: None }
    }

    pub async fn check(&mut self, group: &str) -> Answer {
        check_group(self.session, group)?;
        let access = &self.session.access;
        let groups = &self.session.broker.groups;
        let Some(user) = access.user().filter(|_| !access.may_everywhere(Role::Read)) else { return Ok(()) };
        let readable = |topic: &str| access.may(Role::Read, topic);
        let admitted = match groups.look(group, |live| live.is_open_to(&user.name, readable)).flatten() {
            Some(admitted) => admitted,
            None => {
                let commits = commits(self.session, group).await?;
                let places = self.places().await?;
                commits.is_empty() || commits.iter().any(|(shard, _)| places.of(*shard).is_some())
            }
        };
        if admitted { Ok(()) } else { Err(Code::GroupAuthorizationFailed.into()) }
    }

    /// Checks that the user may delete a group that has commits in these shards.
    pub async fn check_admin_of(&mut self, shards: &[ShardId]) -> Answer {
        let access = &self.session.access;
        if access.may_everywhere(Role::Admin) {
            return Ok(());
        }
        let places = self.places().await?;
        if access.may_somewhere(Role::Admin) && shards.iter().all(|shard| places.of(*shard).is_some()) {
            return Ok(());
        }
        Err(Code::GroupAuthorizationFailed.into())
    }

    pub async fn places(&mut self) -> Answer<&Places> {
        let places = match self.places.take() {
            Some(places) => places,
            None => Places::load(self.session).await?,
        };
        Ok(self.places.insert(places))
    }
}

/// Checks that a group can have this name, and that this broker coordinates it.
pub fn check_group(session: &Session, group: &str) -> Answer {
    if (1..=limits::GROUP_NAME_BYTES).contains(&group.len()) {
        Ok(session.routing.check_coordinator(group)?)
    } else {
        Err(Code::InvalidGroupId.into())
    }
}

/// A group's commits, in order of shard.
pub async fn commits(session: &Session, group: &str) -> Answer<Vec<(ShardId, Commit)>> {
    tokio::task::coop::consume_budget().await;
    session.broker.storage.group_commits(group).await.map_err(|error| Refusal::from(error).of_coordinator())
}

/// Durably removes commits.
pub async fn remove(session: &Session, group: &str, shards: impl IntoIterator<Item = ShardId>) -> Answer {
    let removals: Vec<_> = shards.into_iter().map(|shard| (shard, None)).collect();
    if removals.is_empty() {
        return Ok(());
    }
    let removed = async { session.broker.storage.commit_group(group, removals).await?.await };
    removed.await.map_err(|error| Refusal::from(error).of_coordinator())
}
