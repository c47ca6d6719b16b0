//! One member of a consumer group, and its way to its target.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Assignor, Heartbeat, TopicPartition};
use crate::error::{ApiError, ApiResult, Code};
use crate::group::classic::MEMBER_BYTES;

/// What a member says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub instance_id: Option<String>,
    pub rack_id: Option<String>,
    pub client_id: String,
    pub host: IpAddr,
    pub user: Option<String>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The topics that it subscribes to by name.
    pub names: BTreeSet<String>,
    pub pattern: Option<String>,
    /// Those that its pattern matches.
    pub matched: BTreeSet<String>,
    pub assignor: Option<Assignor>,
    /// Of a member that speaks the classic protocol: its assignors with their subscriptions, the favourite first.
    pub classic_protocols: Option<Vec<(String, Bytes)>>,
}

impl Profile {
    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.names.union(&self.matched)
    }

    pub(super) fn is_assigned_like(&self, other: &Self) -> bool {
        self.topics().eq(other.topics()) && self.assignor == other.assignor
    }

    pub(super) fn weight(&self) -> usize {
        let texts =
            [&self.instance_id, &self.instance_id, &self.rack_id, &self.pattern].into_iter().flatten();
        let texts: usize = texts.chain(&self.names).chain(&self.matched).map(|text| 64 + text.len()).sum();
        let protocols =
            self.classic_protocols.iter().flatten().map(|(name, bytes)| 64 + name.len() + bytes.len());
        MEMBER_BYTES + texts + protocols.sum::<usize>()
    }
}

/// Partitions, each with the epoch in which the member got it.
pub type Holdings = BTreeMap<TopicPartition, i32>;

#[derive(Debug)]
pub struct Member {
    pub profile: Profile,
    pub epoch: i32,
    /// The one that it still has if it missed the reply that raised it.
    pub(super) previous_epoch: i32,
    pub assigned: Holdings,
    /// What it has been told to give up, and has yet to.
    pub(super) revoking: Holdings,
    pub target: BTreeSet<TopicPartition>,
    /// When it must have given those up. A classic member must have joined again, or synced.
    pub(super) due: Option<Instant>,
    pub(super) pattern_checked: Option<Instant>,
    last_heartbeat: Instant,
}

impl Member {
    pub(super) fn new(profile: Profile, now: Instant) -> Self {
        Self {
            profile,
            epoch: 0,
            previous_epoch: 0,
            assigned: Holdings::new(),
            revoking: Holdings::new(),
            target: BTreeSet::new(),
            due: None,
            pattern_checked: None,
            last_heartbeat: now,
        }
    }

    pub(super) fn with_profile(self, profile: Profile) -> Self {
        let changes_protocol = self.is_classic() != profile.classic_protocols.is_some();
        let due = self.due.filter(|_| !changes_protocol);
        Self { profile, due, ..self }
    }

    pub fn is_classic(&self) -> bool {
        self.profile.classic_protocols.is_some()
    }

    pub(super) fn held(&self) -> impl Iterator<Item = TopicPartition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn held_since(&self, partition: &TopicPartition) -> Option<i32> {
        self.assigned.get(partition).or_else(|| self.revoking.get(partition)).copied()
    }

    /// The error for a request with another epoch than its own.
    pub(super) fn stale_epoch(&self) -> Code {
        if self.is_classic() { Code::IllegalGeneration } else { Code::StaleMemberEpoch }
    }

    /// Checks that a heartbeat comes from this member as it is now. A client picks its own id, which may be guessed.
    pub(super) fn check_sender(&self, heartbeat: &Heartbeat) -> ApiResult {
        if self.is_classic() || heartbeat.user != self.profile.user {
            return Err(Code::UnknownMemberId.into());
        }
        let has_only_its_own = |owned: &BTreeSet<_>| owned.iter().all(|it| self.held_since(it).is_some());
        let missed_a_reply = heartbeat.epoch == self.previous_epoch
            && self.epoch > 0
            && heartbeat.owned.as_ref().is_some_and(has_only_its_own);
        if heartbeat.epoch < 0 || heartbeat.epoch == self.epoch || missed_a_reply {
            return Ok(());
        }
        let message = format_args!(
            "its epoch is {}, not {}: it must give up its partitions and join again",
            self.epoch, heartbeat.epoch
        );
        Err(ApiError::new(Code::FencedMemberEpoch, message))
    }

    pub(super) fn renew_session(&mut self, now: Instant) {
        self.last_heartbeat = now;
    }

    /// When it is removed, unless it does something.
    pub(super) fn deadline(&self) -> Instant {
        let session_end = self.last_heartbeat + self.profile.session_timeout;
        self.due.map_or(session_end, |due| due.min(session_end))
    }

    /// Takes the steps that it can, and says whether there were any. `owned` is what it says that it has, if it says.
    pub(super) fn reconcile(
        &mut self,
        group_epoch: i32,
        known_epoch: i32,
        owned: Option<&BTreeSet<TopicPartition>>,
        held: &mut HashSet<TopicPartition>,
        now: Instant,
    ) -> bool {
        if self.is_settled(group_epoch) {
            return false;
        }
        let was_revoking = !self.revoking.is_empty();
        let may_have = |some: &Holdings| some.keys().any(|it| owned.is_none_or(|owned| owned.contains(it)));
        if may_have(&self.revoking) {
            return false;
        }
        self.finish_revoking(held);

        self.revoking =
            self.assigned.extract_if(.., |partition, _| !self.target.contains(partition)).collect();
        if may_have(&self.revoking) {
            self.due = Some(now + self.profile.rebalance_timeout);
            return true;
        }
        let mut has_moved = was_revoking || !self.revoking.is_empty();
        self.finish_revoking(held);

        if self.epoch != group_epoch {
            self.previous_epoch = known_epoch;
            self.epoch = group_epoch;
            has_moved = true;
        }
        for &partition in &self.target {
            if held.insert(partition) {
                self.assigned.insert(partition, group_epoch);
                has_moved = true;
            }
        }
        has_moved
    }

    pub(super) fn is_settled(&self, group_epoch: i32) -> bool {
        self.epoch == group_epoch && self.revoking.is_empty() && self.assigned.len() == self.target.len()
    }

    pub(super) fn finish_revoking(&mut self, held: &mut HashSet<TopicPartition>) {
        for partition in std::mem::take(&mut self.revoking).keys() {
            held.remove(partition);
        }
        self.due = None;
    }
}
