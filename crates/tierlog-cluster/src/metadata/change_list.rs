//! etcd's list of the topics that have changed lately, and what it forbids a broker that has an older catalog.
//! `catalog` explains the protocol.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::{NewShards, NodeId, TopicChange};

/// The settings behind `WriteRules`. Retention is not among them: a leader reads the catalog before it trims.
const WRITE_SETTINGS: [&str; 7] = [
    "cleanup.policy",
    "compaction",
    "durability",
    "index.keys",
    "max.message.bytes",
    "message.timestamp.type",
    "mirror",
];

/// Which topics have changed lately. Every number is a version of the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChangeList {
    /// The list covers the catalog up to this.
    pub version: u64,
    /// `topics` has every change after this. Up to it, any topic may have changed.
    pub complete_after: u64,
    pub topics: BTreeMap<String, TopicVersions>,
    /// The last change to ACLs or quotas. Format 1 has none, and so no such field.
    #[serde(skip_serializing_if = "is_zero")]
    pub access: u64,
    /// The brokers that a change could not reach, each with the version that it is to confirm in etcd.
    #[serde(rename = "roll_call")]
    pub must_confirm: BTreeMap<NodeId, u64>,
}

/// The version of the last change of each kind under one topic's name, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicVersions {
    deleted: u64,
    created: u64,
    configured: u64,
    grown: u64,
    /// How many partitions it was grown to.
    partitions: u32,
}

/// What a caller wants a topic for, which decides the changes that it must not miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To find its partitions by its name or its id.
    Lookup,
    /// The same, for a caller that needs every partition, as to pick one by a record's key.
    AllPartitions,
    /// To write, trim or commit.
    Write,
}

fn is_zero(version: &u64) -> bool {
    *version == 0
}

impl TopicVersions {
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

impl ChangeList {
    /// Adds the change in catalog entry `version`.
    pub fn add(&mut self, version: u64, change: &TopicChange) {
        let mut changed = TopicVersions::default();
        match change {
            TopicChange::Create { .. } | TopicChange::Restore { .. } => changed.created = version,
            TopicChange::Grow { shards: partitions, .. } => {
                changed.grown = version;
                if let NewShards::UpTo(partitions) = partitions {
                    changed.partitions = *partitions;
                }
            }
            // A setting counts even if its value stays the same. The change may be the retry of one that was made but
            // never acknowledged, and that some broker has still not read.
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

    /// Adds a later list, and keeps the topics that it has dropped.
    pub fn merge(&mut self, later: &Self) {
        if later.complete_after > self.version {
            self.complete_after = later.complete_after;
        }
        for (topic, changed) in &later.topics {
            self.topics.entry(topic.clone()).or_default().merge(changed);
        }
        self.version = later.version;
        self.access = self.access.max(later.access);
    }

    /// Drops the changes up to this version.
    pub fn forget_until(&mut self, version: u64) {
        self.complete_after = self.complete_after.max(version);
        self.topics.retain(|_, changed| changed.last() > version);
    }

    /// Drops the oldest changes until at most this many topics are left.
    pub fn keep_newest(&mut self, topics: usize) {
        let mut versions = Vec::from_iter(self.topics.values().map(TopicVersions::last));
        versions.sort_unstable();
        if let Some(newest_dropped) = versions.iter().rev().nth(topics) {
            self.forget_until(*newest_dropped);
        }
    }

    /// Whether the list has a change to a topic that a broker lacks if it has `read` the catalog so far.
    pub fn has_change(&self, topic: &str, access: Access, read: u64) -> bool {
        self.topics.get(topic).is_some_and(|changed| changed.last_for(access) > read)
    }

    /// Whether that broker must refuse the topic: it lacks such a change, or the list is too short to tell.
    pub fn forbids(&self, topic: &str, access: Access, read: u64) -> bool {
        read < self.complete_after || self.has_change(topic, access, read)
    }

    /// A topic's last deletion or change of write rules. A broker that missed it would acknowledge what it must not.
    pub fn version_to_enforce(&self, topic: &str) -> Option<u64> {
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
    fn after_deleting(topics: &[&str]) -> ChangeList {
        let mut list = ChangeList::default();
        for (version, topic) in (1..).zip(topics) {
            list.add(version, &TopicChange::Delete { topic: (*topic).to_owned() });
            list.version = version;
            list.keep_newest(2);
        }
        list
    }

    #[test]
    fn a_broker_that_has_missed_no_list_refuses_only_what_has_changed() {
        let mut missed = after_deleting(&["a", "b"]);
        missed.merge(&after_deleting(&["a", "b", "c", "d"]));
        let forbidden = ["a", "d", "e"].map(|topic| missed.forbids(topic, Access::Write, 0));
        assert_eq!(forbidden, [true, true, false]);
        assert!(!missed.forbids("a", Access::Write, 1));
    }

    #[test]
    fn a_broker_that_has_missed_a_change_refuses_everything_until_it_has_read_that() {
        let mut missed = after_deleting(&["a"]);
        missed.merge(&after_deleting(&["a", "b", "c", "d"]));
        assert!(missed.forbids("e", Access::Write, 1));
        assert!(!missed.forbids("e", Access::Write, 2));
    }

    #[test]
    fn every_rule_for_writes_has_its_setting_here() {
        let rules = |settings: &TopicSettings| format!("{:?}", WriteRules::new(settings, Durability::Async));
        // Compaction takes two settings, so each is tried beside the other.
        let with_base = |name, value| {
            TopicSettings::parse([("cleanup.policy", "compact"), ("compaction", "true"), (name, value)])
        };
        let usual = rules(&with_base("compaction", "true").unwrap());
        let bears_on_writes = |name: &&'static str| {
            let values = ["bucket", "false", "true", "7", "LogAppendTime", "delete"];
            let mut valid = values.into_iter().filter_map(|value| with_base(*name, value).ok());
            valid.any(|settings| rules(&settings) != usual)
        };
        let names = tierlog_core::settings::EFFECTIVE.iter().map(|(name, _)| *name);
        assert_eq!(Vec::from_iter(names.filter(bears_on_writes)), WRITE_SETTINGS);
    }
}
