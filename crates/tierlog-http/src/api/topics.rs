//! Topics and partitions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, Offset, TopicId, TopicSettings};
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
    /// How many records it holds.
    pub records: u64,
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
    /// Its partitions, in order.
    pub partitions: Vec<Partition>,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Partition {
    /// Its number.
    pub partition: u32,
    /// In a cluster, the broker that serves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<i32>,
    /// The first offset that is kept.
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The offset after its last record.
    #[schema(value_type = u64)]
    pub end: Offset,
    /// Its leader epoch.
    #[schema(value_type = u32)]
    pub epoch: Epoch,
    /// The bytes of its batches.
    pub bytes: u64,
    /// Those of them that are in archives.
    pub archived_bytes: u64,
    /// What those take in the bucket, after compression.
    pub stored_bytes: u64,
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
