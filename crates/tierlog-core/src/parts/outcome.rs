//! What a change did to a topic, which is what format 2 stores in the catalog.
//!
//! Format 1 stores the change as it was asked for, and replays it through every check. So a limit could never be
//! lowered, nor a setting added, without some release refusing the catalog. An outcome is applied with no check but
//! that it fits the topics that are there.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, Plan};
use crate::{NewShards, PartitionId, Result, Topic, TopicChange, TopicId, TopicSettings, err};

/// The most partitions that one outcome adds. It is far above the limits, and only stops a damaged count.
const MAX_NEW_PARTITIONS: u32 = 1 << 22;

/// Names and values, in order of name.
type StoredSettings = Vec<(String, String)>;

/// The result of one change. It is stored as it is, so a variant never changes, and a new one goes last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    topic: TopicId,
    effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Effect {
    Created {
        name: String,
        settings: StoredSettings,
        shards: NewPartitions,
    },
    Grown(NewPartitions),
    /// All the settings that it then has, and the names that the change touched.
    Configured {
        settings: StoredSettings,
        named: Vec<String>,
    },
    Deleted {
        at_ms: i64,
    },
    Restored,
    ShardDeleted {
        name: String,
    },
}

/// Partitions with consecutive ids, after the topic's last partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct NewPartitions {
    first: PartitionId,
    count: u32,
    /// Without one, each is named by its partition number.
    name: Option<String>,
}

impl NewPartitions {
    fn add_to(&self, catalog: &Catalog, mut topic: Topic) -> Result<Topic> {
        if self.first != catalog.next_partition_id || self.count > MAX_NEW_PARTITIONS {
            return Err(err!(Damaged, "it adds {} shards from {}", self.count, self.first));
        }
        for index in 0..u64::from(self.count) {
            topic.push_shard(PartitionId(self.first.0.saturating_add(index)), self.name.as_deref())?;
        }
        Ok(topic)
    }
}

impl Catalog {
    /// The outcome of a change that has this plan, before the plan is installed.
    #[doc(hidden)]
    pub fn outcome(&self, change: &TopicChange, plan: &Plan) -> Outcome {
        let topic = &plan.topic;
        let added = |shards: &NewShards| NewPartitions {
            first: self.next_partition_id,
            count: topic.shards().filter(|shard| shard.id >= self.next_partition_id).count() as u32,
            name: match shards {
                NewShards::UpTo(_) => None,
                NewShards::Named(name) => Some(name.clone()),
            },
        };
        let effect = match change {
            TopicChange::Create { shards, .. } => Effect::Created {
                name: topic.name.clone(),
                settings: topic.settings.to_stored(),
                shards: added(shards),
            },
            TopicChange::Grow { shards, .. } => Effect::Grown(added(shards)),
            TopicChange::Configure { values, reset_others, .. } => {
                let mut named = BTreeSet::from_iter(values.iter().map(|(name, _)| name.as_str()));
                named.remove(crate::settings::compaction::DEFAULT);
                if *reset_others {
                    named.extend(crate::settings::EFFECTIVE.iter().map(|(name, _)| *name));
                }
                let named = named.into_iter().map(str::to_owned).collect();
                Effect::Configured { settings: topic.settings.to_stored(), named }
            }
            TopicChange::Delete { .. } => Effect::Deleted { at_ms: plan.deleted_at_ms.unwrap_or_default() },
            TopicChange::Restore { .. } => Effect::Restored,
            TopicChange::DeleteShard { shard, .. } => Effect::ShardDeleted { name: shard.clone() },
        };
        Outcome { topic: topic.id, effect }
    }

    /// The plan that a stored outcome stands for.
    #[doc(hidden)]
    pub fn plan_outcome(&self, Outcome { topic: id, effect }: &Outcome) -> Result<Plan> {
        let present = || self.topic_by_id(*id).map(|topic| Topic::clone(topic));
        let topic = match effect {
            Effect::Created { name, settings, shards } => {
                self.check_free(name)?;
                if self.live.contains_key(id) {
                    return Err(err!(Damaged, "it creates topic {id} again"));
                }
                shards.add_to(
                    self,
                    Topic::new(*id, name.clone(), TopicSettings::from_stored(settings.clone())),
                )?
            }
            Effect::Grown(shards) => shards.add_to(self, present()?)?,
            Effect::Configured { settings, .. } => {
                let mut topic = present()?;
                topic.settings = TopicSettings::from_stored(settings.clone());
                topic
            }
            Effect::Deleted { at_ms } => {
                return Ok(Plan { topic: self.topic_by_id(*id)?.clone(), deleted_at_ms: Some(*at_ms) });
            }
            Effect::Restored => {
                let deleted = self.deleted.iter().find(|deleted| deleted.topic.id == *id);
                let deleted =
                    deleted.ok_or_else(|| err!(Damaged, "no deleted topic {id} is left to restore"))?;
                self.check_free(&deleted.topic.name)?;
                Topic::clone(&deleted.topic)
            }
            Effect::ShardDeleted { name } => {
                let mut topic = present()?;
                topic.remove_shard(name)?;
                topic
            }
        };
        Ok(Plan { topic: Arc::new(topic), deleted_at_ms: None })
    }
}

impl Outcome {
    /// A change that touches what this did, for those who watch the catalog. `topic` is the result.
    pub fn as_change(&self, topic: &Topic) -> TopicChange {
        let name = topic.name.clone();
        let shards = NewShards::UpTo(topic.partition_count());
        match &self.effect {
            Effect::Created { .. } => {
                TopicChange::Create { topic: name, shards, settings: topic.settings.clone() }
            }
            Effect::Grown(_) => TopicChange::Grow { topic: name, shards },
            Effect::Configured { named, .. } => {
                let value = |name: &String| (name.clone(), topic.settings.get(name).map(str::to_owned));
                TopicChange::Configure {
                    topic: name,
                    values: named.iter().map(value).collect(),
                    reset_others: false,
                }
            }
            Effect::Deleted { .. } => TopicChange::Delete { topic: name },
            Effect::Restored => TopicChange::Restore { topic: name },
            Effect::ShardDeleted { name: shard } => {
                TopicChange::DeleteShard { topic: name, shard: shard.clone() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Token;
    use crate::format::Frozen;
    use crate::parts::Stamp;

    fn random_change(random: &mut fastrand::Rng) -> TopicChange {
        let topic = format!("t{}", random.u8(..3));
        let shards = match random.bool() {
            true => NewShards::UpTo(random.u32(..6)),
            false => NewShards::Named(random.u8(..8).to_string()),
        };
        let retention = random.u8(..).to_string();
        match random.u8(..6) {
            0 => {
                let settings = TopicSettings::parse([("retention.bytes", retention)]).unwrap();
                TopicChange::Create { topic, shards, settings }
            }
            1 => TopicChange::Grow { topic, shards },
            2 => {
                let values = vec![("retention.ms".to_owned(), random.bool().then_some(retention))];
                TopicChange::Configure { topic, values, reset_others: random.bool() }
            }
            3 => TopicChange::Delete { topic },
            4 => TopicChange::Restore { topic },
            _ => TopicChange::DeleteShard { topic, shard: random.u8(..8).to_string() },
        }
    }

    #[test]
    fn outcomes_replay_to_the_catalog_that_their_changes_made() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut made = Catalog::default();
        let mut replayed = Catalog::default();
        let mut applied = 0;
        for step in 0..2000 {
            let change = random_change(&mut random);
            let Ok(plan) = made.plan(&change, Stamp { token: Token(step), at_ms: step as i64 }) else {
                continue;
            };
            let outcome = made.outcome(&change, &plan);
            made.install(plan);
            replayed.install(replayed.plan_outcome(&outcome).unwrap());
            assert_eq!(replayed, made, "{change:?}");
            applied += 1;
        }
        assert!(applied > 500);
        assert_eq!(Catalog::thaw(made.freeze()), made);
    }

    #[test]
    fn an_outcome_passes_no_check_of_names_or_settings() {
        let settings = vec![("a.later.setting".to_owned(), "its value".to_owned())];
        let shards = NewPartitions { first: PartitionId(0), count: 1, name: None };
        let effect = Effect::Created { name: "n".repeat(1000), settings, shards };
        let plan = Catalog::default().plan_outcome(&Outcome { topic: TopicId(1), effect }).unwrap();
        assert_eq!(plan.topic.settings.get("a.later.setting"), Some("its value"));
    }
}
