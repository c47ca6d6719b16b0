//! What etcd says of the catalog, and what follows from that for a broker with an older one. There is no I/O here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::{NewShards, NodeId, PartitionId, TopicChange};

/// The settings behind `WriteRules`. Retention needs no notice: a leader reads the catalog before it trims.
const WRITE_SETTINGS: [&str; 4] = ["durability", "index.keys", "max.message.bytes", "message.timestamp.type"];

/// Which topics have changed lately. Numbers are versions of the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub version: u64,
    /// `topics` has every change after this. Up to it, any topic may have changed.
    pub complete_after: u64,
    pub topics: BTreeMap<String, Changed>,
    /// The brokers that a change could not reach, each with the version that it is to confirm in etcd.
    pub roll_call: BTreeMap<NodeId, u64>,
}

/// The last change of each kind under one name, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changed {
    deleted: u64,
    created: u64,
    configured: u64,
    grown: u64,
    /// How many partitions it was grown to.
    partitions: u32,
}

/// What a topic is wanted for. Each is spoilt by other changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To find its partitions by its name or its id.
    Lookup,
    /// The same, for a caller that takes them for all that there are, as to pick one by a record's key.
    AllPartitions,
    /// To write, trim or commit.
    Write,
}

/// How far a broker has come with the catalog. It puts this in etcd only when it is behind, or is asked to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// It goes by the notice of this version.
    pub heard: u64,
    pub read: u64,
    /// It knows of no partition from this one on.
    pub next_partition_id: PartitionId,
}

impl Progress {
    pub fn is_behind(&self) -> bool {
        self.read < self.heard
    }
}

impl Changed {
    fn last_for(&self, access: Access) -> u64 {
        let replaced = self.deleted.max(self.created);
        match access {
            Access::Lookup => replaced,
            Access::AllPartitions => replaced.max(self.grown),
            Access::Write => replaced.max(self.configured),
        }
    }

    fn last(&self) -> u64 {
        self.last_for(Access::Write).max(self.grown)
    }

    fn merge(&mut self, other: &Self) {
        self.deleted = self.deleted.max(other.deleted);
        self.created = self.created.max(other.created);
        self.configured = self.configured.max(other.configured);
        if other.grown > self.grown {
            self.grown = other.grown;
            self.partitions = other.partitions;
        }
    }
}

pub fn topic_of(change: &TopicChange) -> Option<&str> {
    match change {
        TopicChange::Create { topic, .. }
        | TopicChange::Grow { topic, .. }
        | TopicChange::Configure { topic, .. }
        | TopicChange::Delete { topic }
        | TopicChange::Restore { topic }
        | TopicChange::DeleteShard { topic, .. } => Some(topic),
        _ => None,
    }
}

impl Notice {
    /// Adds the change in catalog entry `version`.
    pub fn add(&mut self, version: u64, change: &TopicChange) {
        let mut changed = Changed::default();
        match change {
            TopicChange::Create { .. } | TopicChange::Restore { .. } => changed.created = version,
            TopicChange::Grow { shards: partitions, .. } => {
                changed.grown = version;
                if let NewShards::UpTo(partitions) = partitions {
                    changed.partitions = *partitions;
                }
            }
            // By what it names, and not by what it alters: it may repeat a change that was never acknowledged.
            TopicChange::Configure { values, reset_others, .. } => {
                if !reset_others && !values.iter().any(|(name, _)| WRITE_SETTINGS.contains(&name.as_str())) {
                    return;
                }
                changed.configured = version;
            }
            _ => changed.deleted = version,
        }
        match topic_of(change) {
            Some(topic) => self.topics.entry(topic.to_owned()).or_default().merge(&changed),
            None => self.complete_after = self.complete_after.max(version),
        }
    }

    /// Adds a later notice, and keeps the topics that it has dropped.
    pub fn merge(&mut self, later: &Self) {
        if later.complete_after > self.version {
            self.complete_after = later.complete_after;
        }
        for (topic, changed) in &later.topics {
            self.topics.entry(topic.clone()).or_default().merge(changed);
        }
        self.version = later.version;
    }

    /// Drops the changes up to this version.
    pub fn forget_until(&mut self, version: u64) {
        self.complete_after = self.complete_after.max(version);
        self.topics.retain(|_, changed| changed.last() > version);
    }

    pub fn keep_newest(&mut self, topics: usize) {
        let mut versions = Vec::from_iter(self.topics.values().map(Changed::last));
        versions.sort_unstable();
        if let Some(newest_dropped) = versions.iter().rev().nth(topics) {
            self.forget_until(*newest_dropped);
        }
    }

    /// Whether a broker that has `read` the catalog so far is known to be wrong about a topic.
    pub fn names(&self, topic: &str, access: Access, read: u64) -> bool {
        self.topics.get(topic).is_some_and(|changed| changed.last_for(access) > read)
    }

    /// Whether it may be.
    pub fn forbids(&self, topic: &str, access: Access, read: u64) -> bool {
        read < self.complete_after || self.names(topic, access, read)
    }

    /// The last change of a topic that no broker may miss, as it would go on acknowledging what it must not.
    pub fn binding_version(&self, topic: &str) -> Option<u64> {
        let changed = self.topics.get(topic)?;
        Some(changed.deleted.max(changed.configured)).filter(|version| *version > 0)
    }

    /// How many partitions a topic has been grown to since `read`.
    pub fn grown_to(&self, topic: &str, read: u64) -> Option<u32> {
        let changed = self.topics.get(topic)?;
        (changed.grown > read.max(changed.last_for(Access::Lookup))).then_some(changed.partitions)
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::parts::WriteRules;
    use tierlog_core::{Durability, TopicSettings};

    use super::*;

    /// As in etcd after each of these topics was deleted, with room for two.
    fn after_deleting(topics: &[&str]) -> Notice {
        let mut notice = Notice::default();
        for (version, topic) in (1..).zip(topics) {
            notice.add(version, &TopicChange::Delete { topic: (*topic).to_owned() });
            notice.version = version;
            notice.keep_newest(2);
        }
        notice
    }

    #[test]
    fn a_broker_that_has_missed_no_notice_refuses_only_what_has_changed() {
        let mut heard = after_deleting(&["a", "b"]);
        heard.merge(&after_deleting(&["a", "b", "c", "d"]));
        let forbidden = ["a", "d", "e"].map(|topic| heard.forbids(topic, Access::Write, 0));
        assert_eq!(forbidden, [true, true, false]);
        assert!(!heard.forbids("a", Access::Write, 1));
    }

    #[test]
    fn a_broker_that_has_missed_a_change_refuses_everything_until_it_has_read_that() {
        let mut heard = after_deleting(&["a"]);
        heard.merge(&after_deleting(&["a", "b", "c", "d"]));
        assert!(heard.forbids("e", Access::Write, 1));
        assert!(!heard.forbids("e", Access::Write, 2));
    }

    #[test]
    fn every_rule_for_writes_has_its_setting_here() {
        let rules = |settings: &TopicSettings| format!("{:?}", WriteRules::new(settings, Durability::Async));
        let usual = rules(&TopicSettings::default());
        let bears_on_writes = |name: &&str| {
            let values = ["bucket", "false", "7", "LogAppendTime", "compact"];
            let mut valid =
                values.into_iter().filter_map(|value| TopicSettings::parse([(*name, value)]).ok());
            valid.any(|settings| rules(&settings) != usual)
        };
        let names = tierlog_core::settings::EFFECTIVE.iter().map(|(name, _)| *name);
        assert_eq!(Vec::from_iter(names.filter(bears_on_writes)), WRITE_SETTINGS);
    }
}
