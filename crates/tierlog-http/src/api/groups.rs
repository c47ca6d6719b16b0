//! Consumer groups.

use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, Offset};
use tierlog_server::{GroupMember, GroupState};
use utoipa::ToSchema;

/// A group, in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its name.
    pub name: String,
    /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`.
    #[schema(value_type = String)]
    pub state: GroupState,
    /// How many members it has.
    pub members: usize,
    /// The topics that it has commits or assignments in.
    pub topics: Vec<String>,
    /// How many records lie after its commits.
    pub lag: u64,
    /// How many records are in the partitions that its members have and it has no commit in.
    #[serde(default)]
    pub backlog: u64,
    /// Whether `lag` may be too high, because some of the offsets hold transactions' markers or uncommitted records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
}

/// A group in full, as far as the user may read its topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its name.
    pub name: String,
    /// `Empty`, `PreparingRebalance`, `CompletingRebalance` or `Stable`.
    #[schema(value_type = String)]
    pub state: GroupState,
    /// Its members, each with `member_id`, `instance_id`, `client_id`, `host` and `assignment`.
    #[schema(value_type = Vec<Object>)]
    pub members: Vec<GroupMember>,
    /// Its commits, in order of topic and partition.
    pub offsets: Vec<GroupPlace>,
    /// How many records lie after its commits.
    pub lag: u64,
    /// The partitions that its members have and it has no commit in, in order of topic and partition.
    #[serde(default)]
    pub without_commit: Vec<PartitionWithoutCommit>,
    /// How many records are in those.
    #[serde(default)]
    pub backlog: u64,
    /// Whether `lag` may be too high, because some of the offsets hold transactions' markers or uncommitted records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
}

/// A partition that is assigned to a member, and in which its group has no commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PartitionWithoutCommit {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The member that has it.
    pub member_id: String,
    /// The partition's first offset.
    #[schema(value_type = u64)]
    pub first: Offset,
    /// The offset after its last record.
    #[schema(value_type = u64)]
    pub end: Offset,
    /// How many records it holds. A member that started at the latest offset will read fewer.
    pub backlog: u64,
}

/// A group's commit in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupPlace {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The next offset that the group will read.
    #[schema(value_type = u64)]
    pub offset: Offset,
    /// The leader epoch of the last record that it read, if it knows.
    #[schema(value_type = Option<u32>)]
    pub epoch: Option<Epoch>,
    /// The metadata that the group committed with the offset.
    pub metadata: String,
    /// The offset after the partition's last record.
    #[schema(value_type = u64)]
    pub end: Offset,
    /// How many records are left for it to read. Expired ones don't count, and those of open transactions do.
    pub lag: u64,
    /// Whether that may be too high, because some of the offsets hold transactions' markers or uncommitted records.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upper_bound: bool,
}

/// What a reset does in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Moved {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The commit before, if there was one.
    #[schema(value_type = Option<u64>)]
    pub from: Option<Offset>,
    /// The commit after.
    #[schema(value_type = u64)]
    pub to: Offset,
}

/// A commit to set or remove.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewCommit {
    pub topic: String,
    pub partition: u32,
    /// The next offset to read. Null removes the commit.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub offset: Option<u64>,
    /// The leader epoch of the last record read.
    pub epoch: Option<u32>,
    #[serde(default)]
    pub metadata: String,
}

/// Where to move a group.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reset {
    /// `earliest`, `latest`, an offset, a date or time, or an age.
    #[schema(value_type = String, example = "2026-03-04")]
    pub to: serde_json::Value,
    /// Every topic that the group has a commit in, if left out.
    pub topic: Option<String>,
    /// Every partition, if left out.
    pub partition: Option<u32>,
    /// Only say what would be done.
    #[serde(default)]
    pub dry_run: bool,
}
