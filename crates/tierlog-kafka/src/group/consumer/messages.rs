//! What a member says to a consumer group, what the group is told of topics, and what it answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::TopicId;

use super::member::Profile;
use super::{Assignor, TopicPartition};

/// The epoch of a static member that stops, and will be back.
pub const LEAVE_FOR_A_WHILE: i32 = -2;

/// A ConsumerGroupHeartbeat. What is `None` has not changed since the last.
#[derive(Clone, Debug)]
pub struct Heartbeat {
    pub member_id: String,
    /// 0 to join, and negative to leave.
    pub epoch: i32,
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: IpAddr,
    pub user: Option<String>,
    /// This and the interval are the group's settings.
    pub session_timeout: Duration,
    pub interval: Duration,
    pub rebalance_timeout: Option<Duration>,
    pub names: Option<BTreeSet<String>>,
    /// An empty one is none.
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub owned: Option<BTreeSet<TopicPartition>>,
}

impl Heartbeat {
    pub fn is_joining(&self) -> bool {
        self.epoch == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.rebalance_timeout.is_some()
            && self.owned.is_some()
            && (self.names.is_some() || self.pattern.is_some())
    }

    /// What its member now says of itself.
    pub(super) fn profile(&self, former: Option<&Profile>, found: &Found) -> Profile {
        let former = former.filter(|_| !self.is_joining());
        let pattern =
            self.pattern.as_ref().or(former.and_then(|it| it.pattern.as_ref())).filter(|it| !it.is_empty());
        let matched = found
            .matches
            .as_ref()
            .filter(|(matched_by, _)| Some(matched_by) == pattern)
            .map(|(_, names)| names);
        let still_matched = former.filter(|it| it.pattern.as_ref() == pattern).map(|it| &it.matched);
        Profile {
            instance_id: self.instance_id.clone().or_else(|| former?.instance_id.clone()),
            rack_id: self.rack_id.clone().or_else(|| former?.rack_id.clone()),
            client_id: self.client_id.clone(),
            host: self.host,
            user: self.user.clone(),
            session_timeout: self.session_timeout,
            rebalance_timeout: self
                .rebalance_timeout
                .or(former.map(|it| it.rebalance_timeout))
                .unwrap_or_default(),
            names: self.names.as_ref().or(former.map(|it| &it.names)).cloned().unwrap_or_default(),
            pattern: pattern.cloned(),
            matched: matched.or(still_matched).cloned().unwrap_or_default(),
            assignor: self.assignor.or_else(|| former?.assignor),
            classic_protocols: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatResult {
    pub epoch: i32,
    pub interval: Duration,
    /// In order. `None` if the member knows it.
    pub assignment: Option<Vec<TopicPartition>>,
}

/// What a group wants to know. A group does no I/O, so the request's handler finds it out.
#[derive(Debug, Default)]
pub struct Lookup {
    pub names: BTreeSet<String>,
    pub pattern: Option<String>,
}

/// The answer to a [`Lookup`].
#[derive(Clone, Debug, Default)]
pub struct Found {
    /// `None` for a topic that does not exist.
    pub topics: BTreeMap<String, Option<TopicInfo>>,
    /// A pattern, and the topics that it matches and that the member's user may read.
    pub matches: Option<(String, BTreeSet<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicInfo {
    pub id: TopicId,
    pub partitions: u32,
}
