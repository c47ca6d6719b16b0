//! The route that carries [`StorageAdapter`](tierlog_core::StorageAdapter)'s calls, by id,
//! for the `journal` back end.
//!
//! ```text
//! request and answer:  length u32 (big-endian), that many bytes of JSON, a tail
//! ```
//!
//! A request's JSON is a [`Request`], and each variant says what its answer's JSON is. Calls are only ever added.
//! The names of variants and fields go on the wire, so they keep the library's word for a partition, "shard".

use serde::{Deserialize, Serialize};
use tierlog_core::batch::TimeRange;
use tierlog_core::{
    Bytes, Commit, Cursor, Epoch, Offset, PartitionId, Token, Topic, TopicChange, TopicId, TopicSettings,
    Want,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Request {
    /// Gives [`BrokerInfo`].
    Info,
    /// Gives the topics that the user may read.
    Topics,
    /// Gives the topic, or null if it is still as `known` says.
    Topic { name: String, known: Option<Revision> },
    /// Gives the topic.
    TopicById(TopicId),
    /// Gives the topic.
    ChangeTopic(TopicChange),
    /// Gives null.
    CheckChange(TopicChange),
    /// Gives the id.
    NewProducerId,
    /// The tail has a batch for each partition. Gives an outcome for each, once all are durable.
    Append(Vec<PartitionId>),
    /// Gives an outcome for each want: its bounds, and how many bytes of the tail are its batches.
    Fetch { wants: Vec<Want>, max_bytes: usize },
    /// Gives whether the wait ended before `wait_ms` did.
    Wait { wants: Vec<Want>, wait_ms: u64 },
    /// Gives the bounds.
    Bounds(PartitionId),
    /// Gives the details.
    DescribeShard(PartitionId),
    /// Gives the first offset.
    Trim { shard: PartitionId, before: Offset },
    /// Gives the names of those with a commit that the user may read.
    Groups,
    /// Gives the commits that the user may read.
    GroupCommits(String),
    /// Gives null, once they are durable.
    CommitGroup { group: String, commits: Vec<(PartitionId, Option<Commit>)> },
    /// Gives the moment, or null.
    FirstAtTime { shard: PartitionId, timestamp_ms: i64 },
    /// Gives the moment, or null.
    LatestInTime(PartitionId),
    /// Gives the next cursor, or null. The tail has the records, as lines of JSON.
    Search(Search),
}

/// The part of a broker's [`Info`](tierlog_core::Info) that holds for its clients too.
#[derive(Serialize, Deserialize)]
pub(crate) struct BrokerInfo {
    pub cluster_id: Token,
    pub epoch: Epoch,
    pub durability: String,
    pub retention_ms: Option<u64>,
    pub read_only: bool,
}

/// Identifies a state of a topic without listing its partitions. Their count and the last id are enough, because
/// new partitions get higher ids.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Revision {
    id: TopicId,
    settings: TopicSettings,
    shards: usize,
    last_shard: Option<PartitionId>,
}

impl Revision {
    pub(crate) fn of(topic: &Topic) -> Self {
        let shards = topic.shards().count();
        let last_shard = topic.shards().next_back().map(|shard| shard.id);
        Self { id: topic.id, settings: topic.settings.clone(), shards, last_shard }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    pub topic: TopicId,
    pub key: Option<Vec<u8>>,
    pub tag: Option<Vec<u8>>,
    pub partition: Option<u32>,
    pub offsets: std::ops::Range<Offset>,
    pub times: TimeRange,
    pub from: Cursor,
    pub max_records: usize,
    pub max_bytes: usize,
}

/// A body: the JSON of `head`, and then the pieces of its tail.
pub(crate) fn frame(head: &impl Serialize, tail: &[&[u8]]) -> Vec<u8> {
    let head = serde_json::to_vec(head).expect("calls and answers have only strings as names");
    [&[&(head.len() as u32).to_be_bytes(), &head[..]], tail].concat().concat()
}

/// A body's JSON and its tail.
pub(crate) fn unframe(body: &Bytes) -> Option<(&[u8], Bytes)> {
    let (length, rest) = body.split_first_chunk()?;
    let (head, tail) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    Some((head, body.slice_ref(tail)))
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::Value;

    use super::*;

    const REQUESTS: &str = r#"[
        "info",
        "topics",
        {"topic": {"name": "t", "known": {"id": "000000000000000000000000000000ab",
            "settings": {"retention.ms": "1"}, "shards": 2, "last_shard": 3}}},
        {"topic_by_id": "000000000000000000000000000000ab"},
        {"change_topic": {"Create": {"topic": "t", "shards": {"UpTo": 1}, "settings": {}}}},
        {"change_topic": {"Grow": {"topic": "t", "shards": {"Named": "s"}}}},
        {"change_topic": {"Configure": {"topic": "t", "values": [["a", "1"]], "reset_others": true}}},
        {"change_topic": {"Delete": {"topic": "t"}}},
        {"change_topic": {"Restore": {"topic": "t"}}},
        {"check_change": {"DeleteShard": {"topic": "t", "shard": "s"}}},
        "new_producer_id",
        {"append": [1, 2]},
        {"fetch": {"wants": [{"shard": 1, "offset": 2, "max_bytes": 3, "until": 4}], "max_bytes": 5}},
        {"wait": {"wants": [], "wait_ms": 1}},
        {"bounds": 1},
        {"describe_shard": 1},
        {"trim": {"shard": 1, "before": 2}},
        "groups",
        {"group_commits": "g"},
        {"commit_group": {"group": "g", "commits": [[1, {"offset": 2, "epoch": 3, "metadata": "m"}]]}},
        {"first_at_time": {"shard": 1, "timestamp_ms": 2}},
        {"latest_in_time": 1},
        {"search": {"topic": "000000000000000000000000000000ab", "key": [107], "tag": null, "partition": 1,
            "offsets": {"start": 2, "end": 3}, "times": {"min_ms": 4, "max_ms": 5},
            "from": {"partition": 6, "offset": 7}, "max_records": 8, "max_bytes": 9}}
    ]"#;

    const TOPIC: &str = r#"{
        "id": "000000000000000000000000000000ab", "name": "t", "settings": {"retention.ms": "1"},
        "partitions": [null, {"id": 2, "partition": 1, "name": "s"}], "partition_of_name": {"s": 1}
    }"#;

    fn assert_kept<T: Serialize + DeserializeOwned>(json: &str) {
        let again = serde_json::to_value(serde_json::from_str::<T>(json).unwrap()).unwrap();
        assert_eq!(again, serde_json::from_str::<Value>(json).unwrap());
    }

    /// Core's types are sent as serde writes them, so renaming a field there would break older clients.
    #[test]
    fn requests_and_topics_keep_their_json() {
        assert_kept::<Vec<Request>>(REQUESTS);
        assert_kept::<Topic>(TOPIC);
    }
}
