//! Topics and partitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use tierlog_core::{Epoch, Offset, TopicId, TopicSettings, err};
use utoipa::ToSchema;

/// A topic, in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TopicSummary {
    /// Its name.
    pub name: String,
    /// Its id, which differs from that of any earlier topic of this name.
    #[serde(with = "hex_id")]
    #[schema(value_type = String)]
    pub id: TopicId,
    /// How many partitions it has.
    pub partitions: u32,
    /// How many of them no broker serves at present. The figures below leave those out.
    #[serde(default)]
    pub unavailable_partitions: u32,
    /// How many committed records it holds.
    pub records: u64,
    /// Whether that may be too high, because some of the offsets hold transactions' markers or uncommitted records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
    /// The bytes of their batches.
    pub bytes: u64,
    /// Those of them that are in archives.
    pub archived_bytes: u64,
    /// What those take in the bucket, after compression.
    pub stored_bytes: u64,
}

/// A topic in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// Its id, which differs from that of any earlier topic of this name.
    #[serde(with = "hex_id")]
    #[schema(value_type = String)]
    pub id: TopicId,
    /// The settings that it was given.
    pub settings: BTreeMap<String, String>,
    /// The other settings that have an effect, with this broker's values.
    pub defaults: BTreeMap<String, String>,
    /// The broker's retention in milliseconds, which holds while the topic sets none. Left out if that is for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_retention_ms: Option<u64>,
    /// Its partitions, in order.
    #[serde(serialize_with = "without_unknown_figures")]
    pub partitions: Vec<Partition>,
    /// What the user may do to it, in the words of ACLs. Without `DescribeConfigs`, `settings` and `defaults` are empty.
    #[serde(default)]
    pub authorized_operations: Vec<String>,
}

impl TopicDescription {
    /// The largest batch that it takes.
    pub fn max_batch_bytes(&self) -> usize {
        TopicSettings::parse(self.settings.get_key_value("max.message.bytes"))
            .unwrap_or_default()
            .max_batch_bytes()
    }
}

/// One partition of a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Partition {
    /// Its number.
    pub partition: u32,
    /// In a cluster, its leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<i32>,
    /// In a cluster, the brokers that should have a copy of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<i32>,
    /// The ISR, with the leader first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub isr: Vec<i32>,
    /// Why no broker serves it, if none does. The fields below are then left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unavailable: Option<String>,
    /// The first offset that is kept.
    #[serde(default)]
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The offset after its last record, or where its oldest open transaction begins.
    #[serde(default)]
    #[schema(value_type = u64)]
    pub end: Offset,
    /// The offset after its last record, if an open transaction holds `end` back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub high_watermark: Option<Offset>,
    /// How many committed records it holds, if it has had transactions. Otherwise it has one at each offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    /// Whether that may be too high, because some of the offsets hold transactions' markers or uncommitted records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
    /// Its leader epoch.
    #[serde(default)]
    #[schema(value_type = u32)]
    pub epoch: Epoch,
    /// The bytes of its batches.
    #[serde(default)]
    pub bytes: u64,
    /// Those of them that are in archives.
    #[serde(default)]
    pub archived_bytes: u64,
    /// What those take in the bucket, after compression.
    #[serde(default)]
    pub stored_bytes: u64,
}

impl Partition {
    /// How many committed records it holds, at most.
    pub fn record_count(&self) -> u64 {
        self.records.unwrap_or(self.end - self.first)
    }

    /// Fails if no broker serves it. Its offsets and sizes are then unknown: they read as 0, and must not be used.
    pub fn check_available(&self) -> tierlog_core::Result<()> {
        match &self.unavailable {
            Some(why) => Err(err!(Unavailable, "partition {} is unavailable: {why}", self.partition)),
            None => Ok(()),
        }
    }
}

/// A client that does not know of `unavailable` would take offsets of 0 for an empty partition, and skip its records.
/// With no offsets at all, it fails instead.
fn without_unknown_figures<S: Serializer>(
    partitions: &[Partition],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Shown<'a> {
        Whole(&'a Partition),
        Unavailable(serde_json::Value),
    }

    serializer.collect_seq(partitions.iter().map(|partition| match &partition.unavailable {
        None => Shown::Whole(partition),
        Some(why) => Shown::Unavailable(json!({
            "partition": partition.partition,
            "replicas": partition.replicas,
            "unavailable": why,
        })),
    }))
}

/// An offset in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PartitionOffset {
    /// The partition.
    pub partition: u32,
    /// The offset.
    #[schema(value_type = u64)]
    pub offset: Offset,
}

/// Settings by name. A value is a string, a number or a boolean; null stands for the default.
pub(crate) type Settings = BTreeMap<String, serde_json::Value>;

/// A topic to create.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewTopic {
    pub name: String,
    /// The broker's `topics.partitions` if left out.
    pub partitions: Option<u32>,
    #[serde(default)]
    #[schema(value_type = Object, example = json!({"retention.ms": "7d"}))]
    pub settings: Settings,
}

/// Changes to a topic.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alteration {
    /// How many partitions it should have, which cannot be fewer than it has.
    pub partitions: Option<u32>,
    /// The settings to change. Null returns one to its default.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub settings: Settings,
}

/// The records to delete.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trim {
    /// The new first offset.
    pub before: u64,
}

/// JSON's numbers cannot hold 128 bits.
mod hex_id {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use tierlog_core::TopicId;

    pub(super) fn serialize<S: Serializer>(id: &TopicId, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TopicId, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16).map(TopicId).map_err(de::Error::custom)
    }
}

impl TopicDescription {
    /// Whether its `cleanup.policy` has `compact`.
    pub fn has_compact_policy(&self) -> bool {
        self.setting("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Whether that policy removes records.
    pub fn is_compacted(&self) -> bool {
        self.has_compact_policy() && self.setting("compaction") == Some("true")
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name).or(self.defaults.get(name)).map(String::as_str)
    }
}
