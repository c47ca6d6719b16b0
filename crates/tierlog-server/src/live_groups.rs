//! The members of consumer groups, as their coordinator has them. Commits are storage's.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Who is in which group at present. The Kafka server knows; others ask it through this.
pub trait GroupDirectory: fmt::Debug + Send + Sync + 'static {
    /// The names of the groups that have a member, in order.
    fn active_groups(&self) -> Vec<String>;

    /// A group, if it has a member.
    fn describe(&self, group: &str) -> Option<LiveGroup>;

    /// Whether a group has a member, in which case nobody else should move or delete its commits.
    fn is_active(&self, group: &str) -> bool {
        self.describe(group).is_some()
    }
}

/// Where a group is in its cycle. KIP-848's `Assigning` and `Reconciling` count as the two states of a rebalance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    /// It has no members.
    #[default]
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// It waits for its leader to assign the partitions.
    CompletingRebalance,
    /// Every member has its assignment.
    Stable,
}

impl GroupState {
    /// Kafka's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// A group at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveGroup {
    /// Its state.
    pub state: GroupState,
    /// What its members are, such as `consumer` or `connect`.
    pub protocol_type: String,
    /// The assignor that they agreed on, such as `range`. Empty before they have.
    pub protocol: String,
    /// Its members, in order of id.
    pub members: Vec<GroupMember>,
}

/// One member of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// The id that the coordinator gave it.
    pub member_id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// Its `client.id`.
    pub client_id: String,
    /// The address that it joined from.
    pub host: String,
    /// Its topics, each with its partitions of it. Empty unless it is a consumer, and while a classic group
    /// rebalances.
    pub assignment: Vec<(String, Vec<u32>)>,
}
