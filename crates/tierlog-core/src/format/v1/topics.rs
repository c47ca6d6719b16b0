//! Topics, the changes that were asked of them, and the catalog of all.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::format::Frozen;
use crate::{ShardId, TopicId, TopicSettings, parts};

pub type Settings = Vec<(String, String)>;

impl Frozen for TopicSettings {
    type V1 = Settings;

    fn freeze(&self) -> Settings {
        self.to_stored()
    }

    fn thaw(stored: Settings) -> Self {
        Self::from_stored(stored)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Topic {
    id: TopicId,
    name: String,
    settings: Settings,
    partitions: Vec<Option<Shard>>,
    partition_of_name: Vec<(Arc<str>, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Shard {
    id: ShardId,
    partition: u32,
    name: Arc<str>,
}

impl Frozen for Arc<crate::Topic> {
    type V1 = Topic;

    fn freeze(&self) -> Topic {
        let shard = |crate::Shard { id, partition, name }| Shard { id, partition, name };
        Topic {
            id: self.id,
            name: self.name.clone(),
            settings: self.settings.freeze(),
            partitions: self.partitions.iter().map(|slot| slot.clone().map(shard)).collect(),
            partition_of_name: self.partition_of_name.clone().into_iter().collect(),
        }
    }

    fn thaw(stored: Topic) -> Self {
        let shard = |Shard { id, partition, name }| crate::Shard { id, partition, name };
        Arc::new(crate::Topic {
            id: stored.id,
            name: stored.name,
            settings: Frozen::thaw(stored.settings),
            partitions: stored.partitions.into_iter().map(|slot| slot.map(shard)).collect(),
            partition_of_name: stored.partition_of_name.into_iter().collect(),
        })
    }
}

#[derive(Serialize, Deserialize)]
pub enum NewShards {
    UpTo(u32),
    Named(String),
}

impl Frozen for crate::NewShards {
    type V1 = NewShards;

    fn freeze(&self) -> NewShards {
        match self.clone() {
            Self::UpTo(count) => NewShards::UpTo(count),
            Self::Named(name) => NewShards::Named(name),
        }
    }

    fn thaw(stored: NewShards) -> Self {
        match stored {
            NewShards::UpTo(count) => Self::UpTo(count),
            NewShards::Named(name) => Self::Named(name),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum TopicChange {
    Create { topic: String, shards: NewShards, settings: Settings },
    Grow { topic: String, shards: NewShards },
    Configure { topic: String, values: Vec<(String, Option<String>)>, reset_others: bool },
    Delete { topic: String },
    Restore { topic: String },
    DeleteShard { topic: String, shard: String },
}

impl Frozen for crate::TopicChange {
    type V1 = TopicChange;

    fn freeze(&self) -> TopicChange {
        match self.clone() {
            Self::Create { topic, shards, settings } => {
                TopicChange::Create { topic, shards: shards.freeze(), settings: settings.freeze() }
            }
            Self::Grow { topic, shards } => TopicChange::Grow { topic, shards: shards.freeze() },
            Self::Configure { topic, values, reset_others } => {
                TopicChange::Configure { topic, values, reset_others }
            }
            Self::Delete { topic } => TopicChange::Delete { topic },
            Self::Restore { topic } => TopicChange::Restore { topic },
            Self::DeleteShard { topic, shard } => TopicChange::DeleteShard { topic, shard },
        }
    }

    fn thaw(stored: TopicChange) -> Self {
        match stored {
            TopicChange::Create { topic, shards, settings } => {
                Self::Create { topic, shards: Frozen::thaw(shards), settings: Frozen::thaw(settings) }
            }
            TopicChange::Grow { topic, shards } => Self::Grow { topic, shards: Frozen::thaw(shards) },
            TopicChange::Configure { topic, values, reset_others } => {
                Self::Configure { topic, values, reset_others }
            }
            TopicChange::Delete { topic } => Self::Delete { topic },
            TopicChange::Restore { topic } => Self::Restore { topic },
            TopicChange::DeleteShard { topic, shard } => Self::DeleteShard { topic, shard },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Catalog {
    by_name: Vec<(String, TopicId)>,
    live: Vec<(TopicId, Topic)>,
    /// Each with the time of its deletion.
    deleted: Vec<(Topic, i64)>,
    topic_ids: Vec<(ShardId, TopicId)>,
    next_partition_id: ShardId,
}

impl Frozen for parts::Catalog {
    type V1 = Catalog;

    fn freeze(&self) -> Catalog {
        Catalog {
            by_name: self.by_name.clone().into_iter().collect(),
            live: self.live.iter().map(|(id, topic)| (*id, topic.freeze())).collect(),
            deleted: self.deleted.iter().map(|deleted| (deleted.topic.freeze(), deleted.at_ms)).collect(),
            topic_ids: self.topic_ids.iter().map(|(partition, topic)| (*partition, *topic)).collect(),
            next_partition_id: self.next_partition_id,
        }
    }

    fn thaw(stored: Catalog) -> Self {
        let deleted = |(topic, at_ms)| parts::DeletedTopic { topic: Frozen::thaw(topic), at_ms };
        Self {
            by_name: stored.by_name.into_iter().collect(),
            live: stored.live.into_iter().map(|(id, topic)| (id, Frozen::thaw(topic))).collect(),
            deleted: stored.deleted.into_iter().map(deleted).collect(),
            topic_ids: stored.topic_ids.into_iter().collect(),
            next_partition_id: stored.next_partition_id,
        }
    }
}
