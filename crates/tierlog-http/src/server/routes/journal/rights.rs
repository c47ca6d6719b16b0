//! Rights, for calls that name partitions and topics by id.

use std::collections::HashMap;
use std::sync::Arc;

use tierlog_auth::Role;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{PartitionId, Topic, TopicChange, TopicId, TopicSettings, err};

use crate::server::Result;
use crate::server::call::Call;

/// Stands in for a partition that the user may not see, so that storage answers as it does for any that is missing.
const NO_PARTITION: PartitionId = PartitionId(u64::MAX);

/// The topic of each partition.
pub(super) struct Partitions {
    /// `None` if nothing turns on it: the user may do what it asks anywhere, and there is no audit log.
    topics: Option<HashMap<PartitionId, Arc<Topic>>>,
}

impl Partitions {
    /// `role` is enough for all that the call does.
    pub async fn load(call: &Call, role: Role) -> Result<Self> {
        if call.rights.is_certain_of(role) && !call.rights.is_audited() {
            return Ok(Self { topics: None });
        }
        let topics = call.storage.topics().await?;
        let ids =
            topics.iter().flat_map(|topic| topic.shards().map(|partition| (partition.id, topic.clone())));
        Ok(Self { topics: Some(ids.collect()) })
    }

    pub fn topic_of(&self, partition: PartitionId) -> Option<&Topic> {
        self.topics.as_ref()?.get(&partition).map(Arc::as_ref)
    }

    pub fn is_visible(&self, call: &Call, partition: PartitionId) -> bool {
        let may_describe = |topic: &Topic| call.rights.may(Operation::Describe, Resource::Topic(&topic.name));
        self.topics.is_none() || self.topic_of(partition).is_some_and(may_describe)
    }

    /// The id to give storage. Only a user that may see the partition is told that it lacks a right.
    pub fn authorize(
        &self,
        call: &Call,
        operation: Operation,
        partition: PartitionId,
    ) -> Result<PartitionId> {
        if self.topics.is_none() {
            return Ok(partition);
        }
        let Some(topic) = self.topic_of(partition) else { return Ok(NO_PARTITION) };
        match call.authorize(operation, Resource::Topic(&topic.name)) {
            Ok(_) => Ok(partition),
            Err(denied) if self.is_visible(call, partition) => Err(denied),
            Err(_) => Ok(NO_PARTITION),
        }
    }
}

pub(super) async fn topic_by_id(call: &Call, operation: Operation, id: TopicId) -> Result<Arc<Topic>> {
    let topic = call.storage.topic_by_id(id).await?;
    match call.authorize(operation, Resource::Topic(&topic.name)) {
        Ok(_) => Ok(topic),
        Err(denied) if call.rights.may(Operation::Describe, Resource::Topic(&topic.name)) => Err(denied),
        Err(_) => Err(err!(UnknownTopic, "there is no topic with id {id}").into()),
    }
}

/// A topic as far as the user may see it.
pub(super) fn shown(call: &Call, mut topic: Arc<Topic>) -> Arc<Topic> {
    if !call.rights.may(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
        Arc::make_mut(&mut topic).settings = TopicSettings::default();
    }
    topic
}

pub(super) fn authorize_change(call: &Call, change: TopicChange) -> Result<TopicChange> {
    use TopicChange::{Configure, Create, Delete, DeleteShard, Grow, Restore};

    let authorize = |operation, topic| call.authorize(operation, Resource::Topic(topic)).map(drop);
    match &change {
        Create { topic, settings, .. } => {
            call.rights.authorize_creating(topic)?;
            settings.check()?;
        }
        Restore { topic } => call.rights.authorize_creating(topic)?,
        Grow { topic, .. } => authorize(Operation::Alter, topic)?,
        Configure { topic, .. } => authorize(Operation::AlterConfigs, topic)?,
        Delete { topic } | DeleteShard { topic, .. } => authorize(Operation::Delete, topic)?,
        _ => return Err(err!(Unsupported, "this broker takes no such change from a client").into()),
    }
    Ok(change)
}
