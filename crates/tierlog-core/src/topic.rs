//! Topics, their shards, and the changes that can be made to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Format, Result, ShardId, TopicId, TopicSettings, err, limits, settings};

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shard {
    /// Its id.
    pub id: ShardId,
    /// Its partition number.
    pub partition: u32,
    /// Its name: the one it was given, or else its partition number.
    pub name: Arc<str>,
}

/// A topic as it was at one moment. Embedding programs call it a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: String,
    /// Its settings.
    pub settings: TopicSettings,
    /// By partition number. A deleted shard leaves a hole, so that the others keep their numbers.
    pub(crate) partitions: Vec<Option<Shard>>,
    pub(crate) partition_of_name: BTreeMap<Arc<str>, u32>,
}

impl Topic {
    pub(crate) fn new(id: TopicId, name: String, settings: TopicSettings) -> Self {
        Self { id, name, settings, partitions: Vec::new(), partition_of_name: BTreeMap::new() }
    }

    /// One more than its highest partition number.
    pub fn partition_count(&self) -> u32 {
        self.partitions.len() as u32
    }

    /// Its shards, in order of partition number and so of id.
    pub fn shards(&self) -> impl DoubleEndedIterator<Item = &Shard> {
        self.partitions.iter().flatten()
    }

    /// The shard with this partition number.
    pub fn shard(&self, partition: u32) -> Result<&Shard> {
        let shard = self.partitions.get(partition as usize).and_then(Option::as_ref);
        shard.ok_or_else(|| err!(UnknownShard, "topic {:?} has no partition {partition}", self.name))
    }

    /// The shard with this name.
    pub fn shard_named(&self, name: &str) -> Result<&Shard> {
        match self.partition_of_name.get(name) {
            Some(partition) => self.shard(*partition),
            None => Err(err!(UnknownShard, "namespace {:?} has no shard {name:?}", self.name)),
        }
    }

    pub(crate) fn push_shard(&mut self, id: ShardId, name: Option<&str>) -> Result<()> {
        let partition = self.partition_count();
        let name: Arc<str> = name.map_or_else(|| partition.to_string().into(), Arc::from);
        if self.partition_of_name.insert(name.clone(), partition).is_some() {
            return Err(err!(AlreadyExists, "namespace {:?} already has a shard {name:?}", self.name));
        }
        self.partitions.push(Some(Shard { id, partition, name }));
        Ok(())
    }

    pub(crate) fn remove_shard(&mut self, name: &str) -> Result<()> {
        let partition = self.shard_named(name)?.partition;
        self.partition_of_name.remove(name);
        self.partitions[partition as usize] = None;
        while self.partitions.pop_if(|last| last.is_none()).is_some() {}
        Ok(())
    }
}

/// The shards to give a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NewShards {
    /// As many as bring it to this many partitions, each named by its number.
    UpTo(u32),
    /// One, with this name.
    Named(String),
}

/// A change to the topics. Each is atomic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TopicChange {
    /// Creates a topic.
    Create {
        /// Its name.
        topic: String,
        /// Its first shards.
        shards: NewShards,
        /// Its settings.
        settings: TopicSettings,
    },
    /// Adds shards.
    Grow {
        /// The topic's name.
        topic: String,
        /// What to add.
        shards: NewShards,
    },
    /// Changes settings.
    Configure {
        /// The topic's name.
        topic: String,
        /// Names and new values. `None` goes back to the default.
        values: Vec<(String, Option<String>)>,
        /// Whether every setting that is not named goes back to its default too.
        reset_others: bool,
    },
    /// Deletes a topic. A back end may allow it to be restored for a while.
    Delete {
        /// Its name.
        topic: String,
    },
    /// Brings back the last topic that was deleted under this name.
    Restore {
        /// Its name.
        topic: String,
    },
    /// Deletes one shard for good, and the topic with its last shard.
    DeleteShard {
        /// The topic's name.
        topic: String,
        /// The shard's name.
        shard: String,
    },
}

impl TopicChange {
    /// The change as it is to be stored, with its settings' values checked. An adapter calls this on a new change
    /// and never on a stored one, which must replay even if today's checks would refuse it.
    pub fn checked(&self) -> Result<Self> {
        self.checked_for(Format::V1)
    }

    /// The same, for a catalog in this format.
    #[doc(hidden)]
    pub fn checked_for(&self, format: Format) -> Result<Self> {
        let mut change = self.clone();
        match &mut change {
            Self::Create { settings, .. } => *settings = settings.for_new_topic(format)?,
            Self::Configure { values, .. } => *values = settings::checked_values(values, format)?,
            _ => {}
        }
        Ok(change)
    }

    /// Marks it as asked for through the Kafka or the HTTP API, where `cleanup.policy=compact` means what it does in
    /// Kafka.
    pub(crate) fn mark_as_a_clients(&mut self) {
        match self {
            Self::Create { settings, .. } => settings.mark_as_a_clients(),
            Self::Configure { values, .. } => {
                values.push((settings::compaction::DEFAULT.to_owned(), Some(true.to_string())));
            }
            _ => {}
        }
    }
}

/// Checks that Kafka's clients can use a name. Storage itself takes any text within the length limit.
pub fn check_kafka_topic_name(name: &str) -> Result<()> {
    check_name("topic", name, limits::NAME_BYTES)?;
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if name == "." || name == ".." || !name.bytes().all(allowed) {
        return Err(err!(InvalidName, "{name:?} is not a topic name: use letters, digits, '.', '_' and '-'"));
    }
    Ok(())
}

pub(crate) fn check_name(what: &str, name: &str, max_bytes: usize) -> Result<()> {
    if name.is_empty() || name.len() > max_bytes {
        return Err(err!(InvalidName, "a {what}'s name has 1 to {max_bytes} bytes, not {}", name.len()));
    }
    Ok(())
}
