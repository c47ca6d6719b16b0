//! The topics, as a state machine. A change is first planned, which can fail, and then installed, which cannot.
//!
//! Planning is a pure function of the catalog, the change and its [`Stamp`], so whoever replays stored changes
//! reaches the same catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::topic::check_name;
use crate::{ErrorKind, NewShards, Result, ShardId, Token, Topic, TopicChange, TopicId, err, limits};

/// The randomness and the time that a change needs, fixed so that a replay gives the same result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Becomes the id of a new topic.
    pub token: Token,
    /// When the change was made.
    pub at_ms: i64,
}

/// A topic that is deleted but can still be restored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeletedTopic {
    /// The topic as it was.
    pub topic: Arc<Topic>,
    /// When it was deleted.
    pub at_ms: i64,
}

/// Every topic.
// Programs may have stored it as JSON, so its fields keep their released names there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    pub(crate) by_name: BTreeMap<String, TopicId>,
    pub(crate) live: BTreeMap<TopicId, Arc<Topic>>,
    /// Oldest first.
    pub(crate) deleted: Vec<DeletedTopic>,
    /// The topic of each partition that is live or can be restored.
    #[serde(rename = "owners")]
    pub(crate) topic_ids: BTreeMap<ShardId, TopicId>,
    #[serde(rename = "next_shard")]
    pub(crate) next_partition_id: ShardId,
}

/// The outcome of a change, ready to be installed.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The topic afterwards or, if it is deleted, before.
    pub topic: Arc<Topic>,
    pub(crate) deleted_at_ms: Option<i64>,
}

impl Catalog {
    /// The live topics, in order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values().map(|id| &self.live[id])
    }

    /// The live topic with this name.
    pub fn topic(&self, name: &str) -> Result<&Arc<Topic>> {
        let topic = self.by_name.get(name).and_then(|id| self.live.get(id));
        topic.ok_or_else(|| {
            err!(UnknownTopic, "there is no topic {:?}", &name[..name.floor_char_boundary(300)])
        })
    }

    /// The live topic with this id.
    pub fn topic_by_id(&self, id: TopicId) -> Result<&Arc<Topic>> {
        self.live.get(&id).ok_or_else(|| err!(UnknownTopic, "there is no topic with id {id}"))
    }

    /// The live topic that has this partition.
    pub fn topic_of(&self, shard: ShardId) -> Result<&Arc<Topic>> {
        let topic = self.owner(shard).and_then(|id| self.live.get(&id));
        topic.ok_or_else(|| err!(UnknownShard, "there is no shard {shard}; its topic may have been deleted"))
    }

    /// The id of the topic, live or restorable, that has this partition.
    pub fn owner(&self, shard: ShardId) -> Option<TopicId> {
        self.topic_ids.get(&shard).copied()
    }

    /// The topics that can be restored, oldest first.
    pub fn deleted(&self) -> &[DeletedTopic] {
        &self.deleted
    }

    /// Whether a partition is gone for good. One that this catalog has not heard of yet is not.
    pub fn is_dead(&self, shard: ShardId) -> bool {
        let partition = shard.visible();
        partition < self.next_partition_id && !self.topic_ids.contains_key(&partition)
    }

    /// How many partitions are gone for good. It never falls.
    #[doc(hidden)]
    pub fn dead_partitions(&self) -> u64 {
        self.next_partition_id.0.saturating_sub(self.topic_ids.len() as u64)
    }

    /// Works out what a change would do. The partitions of deleted topics count against [`limits::SHARDS`].
    pub fn plan(&self, change: &TopicChange, stamp: Stamp) -> Result<Plan> {
        self.plan_with_count(self.topic_ids.len(), change, stamp)
    }

    /// The same, but deleted topics give way to new partitions, oldest first. If any must, this also gives the time to
    /// [`purge`](Self::purge) up to, before the plan is installed.
    ///
    /// Stored changes are replayed through [`plan`](Self::plan), by earlier releases too. So a change that needs
    /// the room must follow a stored purge, or the catalog would never open again.
    #[doc(hidden)]
    pub fn plan_with_purge(&self, change: &TopicChange, stamp: Stamp) -> Result<(Plan, Option<i64>)> {
        match self.plan(change, stamp) {
            Err(error) if error.kind() == ErrorKind::LimitReached => {}
            planned => return planned.map(|plan| (plan, None)),
        }
        let deleted_partitions: usize =
            self.deleted.iter().map(|deleted| deleted.topic.shards().count()).sum();
        let plan =
            self.plan_with_count(self.topic_ids.len().saturating_sub(deleted_partitions), change, stamp)?;
        let new_partitions =
            plan.topic.shards().filter(|partition| partition.id >= self.next_partition_id).count();
        let mut excess = (self.topic_ids.len() + new_partitions).saturating_sub(limits::SHARDS);

        // A purge goes by time, and brokers' clocks need not agree with the order of their changes.
        let mut by_time = Vec::from_iter(&self.deleted);
        by_time.sort_by_key(|deleted| deleted.at_ms);
        let last_purged = by_time.into_iter().find(|deleted| {
            excess = excess.saturating_sub(deleted.topic.shards().count());
            excess == 0
        });
        Ok((plan, last_purged.map(|deleted| deleted.at_ms)))
    }

    /// `counted` is how many of the present partitions count against the limit.
    fn plan_with_count(&self, counted: usize, change: &TopicChange, stamp: Stamp) -> Result<Plan> {
        let edit = |name| self.topic(name).map(|topic| Topic::clone(topic));
        let topic = match change {
            TopicChange::Create { topic, shards, settings } => {
                check_name("topic", topic, limits::NAME_BYTES)?;
                self.check_free(topic)?;
                let empty = Topic::new(TopicId(stamp.token.0), topic.clone(), settings.clone());
                self.grow(counted, empty, shards)?
            }
            TopicChange::Grow { topic, shards } => self.grow(counted, edit(topic)?, shards)?,
            TopicChange::Configure { topic, values, reset_others } => {
                let mut topic = edit(topic)?;
                topic.settings.configure(values, *reset_others)?;
                topic
            }
            TopicChange::Delete { topic } => {
                return Ok(Plan { topic: self.topic(topic)?.clone(), deleted_at_ms: Some(stamp.at_ms) });
            }
            TopicChange::Restore { topic } => {
                self.check_free(topic)?;
                let deleted = self.deleted.iter().rfind(|deleted| deleted.topic.name == *topic);
                let gone = || err!(UnknownTopic, "no deleted topic {topic:?} is left to restore");
                Topic::clone(&deleted.ok_or_else(gone)?.topic)
            }
            TopicChange::DeleteShard { topic, shard } => {
                let mut topic = edit(topic)?;
                topic.remove_shard(shard)?;
                topic
            }
        };
        Ok(Plan { topic: Arc::new(topic), deleted_at_ms: None })
    }

    /// Carries out a plan that was made from this catalog as it is now.
    pub fn install(&mut self, Plan { topic, deleted_at_ms }: Plan) {
        self.deleted.retain(|deleted| deleted.topic.id != topic.id);
        self.by_name.remove(&topic.name);
        if let Some(old) = self.live.remove(&topic.id) {
            self.unregister_partitions(&old);
        }
        for partition in topic.shards() {
            self.topic_ids.insert(partition.id, topic.id);
            self.next_partition_id = self.next_partition_id.max(ShardId(partition.id.0 + 1));
        }
        if let Some(at_ms) = deleted_at_ms {
            self.deleted.push(DeletedTopic { topic, at_ms });
        } else if topic.partition_count() > 0 {
            self.by_name.insert(topic.name.clone(), topic.id);
            self.live.insert(topic.id, topic);
        }
    }

    /// Forgets the topics that were deleted at or before this time. Their partitions are then dead.
    pub fn purge(&mut self, until_ms: i64) {
        let purged: Vec<_> = self.deleted.extract_if(.., |deleted| deleted.at_ms <= until_ms).collect();
        for deleted in purged {
            self.unregister_partitions(&deleted.topic);
        }
    }

    fn unregister_partitions(&mut self, topic: &Topic) {
        for partition in topic.shards() {
            self.topic_ids.remove(&partition.id);
        }
    }

    pub(super) fn check_free(&self, name: &str) -> Result<()> {
        if self.by_name.contains_key(name) {
            Err(err!(AlreadyExists, "topic {name:?} already exists"))
        } else {
            Ok(())
        }
    }

    fn grow(&self, counted: usize, mut topic: Topic, shards: &NewShards) -> Result<Topic> {
        let had = topic.partition_count() as usize;
        let (total, name) = match shards {
            NewShards::UpTo(total) => (*total as usize, None),
            NewShards::Named(name) => {
                check_name("shard", name, limits::NAME_BYTES)?;
                (had + 1, Some(name))
            }
        };
        if total <= had || total > limits::TOPIC_PARTITIONS {
            let name = &topic.name;
            let least = had + 1;
            let most = limits::TOPIC_PARTITIONS;
            return Err(err!(
                InvalidPartitions,
                "topic {name:?} can go to {least} to {most} partitions, not {total}"
            ));
        }
        if counted + total - had > limits::SHARDS {
            return Err(err!(LimitReached, "all topics together may have {} partitions", limits::SHARDS));
        }
        for index in 0..(total - had) as u64 {
            topic.push_shard(ShardId(self.next_partition_id.0 + index), name.map(String::as_str))?;
        }
        Ok(topic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicSettings;

    fn apply(catalog: &mut Catalog, at_ms: i64, change: TopicChange) -> Result<Arc<Topic>> {
        let plan = catalog.plan(&change, Stamp { token: Token(at_ms as u128), at_ms })?;
        catalog.install(plan.clone());
        Ok(plan.topic)
    }

    fn create() -> TopicChange {
        TopicChange::Create {
            topic: "t".into(),
            shards: NewShards::UpTo(2),
            settings: TopicSettings::default(),
        }
    }

    #[test]
    fn the_released_field_names_stay() {
        let catalog = r#"{"by_name":{},"live":{},"deleted":[],"owners":{},"next_shard":0}"#;
        assert_eq!(serde_json::to_string(&Catalog::default()).unwrap(), catalog);
        let producers = r#"{"shards":{},"count":0,"last_sweep_ms":0}"#;
        assert_eq!(serde_json::to_string(&crate::parts::Producers::default()).unwrap(), producers);
    }

    #[test]
    fn a_deleted_topic_is_dead_only_once_it_is_purged() {
        let mut catalog = Catalog::default();
        let created = apply(&mut catalog, 1, create()).unwrap();
        apply(&mut catalog, 2, TopicChange::Delete { topic: "t".into() }).unwrap();
        catalog.purge(1);
        assert!(catalog.topic_of(ShardId(0)).is_err() && !catalog.is_dead(ShardId(0)));
        assert_eq!(apply(&mut catalog, 3, TopicChange::Restore { topic: "t".into() }), Ok(created));

        apply(&mut catalog, 4, TopicChange::Delete { topic: "t".into() }).unwrap();
        catalog.purge(4);
        assert_eq!([0, 1, 2].map(|shard| catalog.is_dead(ShardId(shard))), [true, true, false]);
        assert!(apply(&mut catalog, 5, TopicChange::Restore { topic: "t".into() }).is_err());
        assert_eq!(apply(&mut catalog, 6, create()).unwrap().shard(0).unwrap().id, ShardId(2));
    }
}
