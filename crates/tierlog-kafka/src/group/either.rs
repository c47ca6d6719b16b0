//! A group under whichever protocol it has at present, and its change from one to the other.
//!
//! The first member with KIP-848's protocol turns a classic group into a consumer group, whose classic members go on
//! speaking theirs. When only those are left it turns back. So a group changes over by a rolling restart.

use std::collections::BTreeSet;

use tierlog_core::Result;
use tierlog_core::parts::group_records::Records;
use tierlog_server::{GroupState, LiveGroup};
use tokio::time::Instant;

use super::classic::INITIAL_REBALANCE_DELAY;
use super::messages::{PendingResponse, SyncResult};
use super::stored::{self, StoredGroup};
use super::{
    CONSUMER, Caller, ClassicGroup, ConsumerGroup, Found, Heartbeat, HeartbeatResult, JoinRequest,
    JoinResult, Lookup, SyncRequest, TopicPartition,
};
use crate::error::{ApiResult, Code};

#[derive(Debug)]
pub enum Group {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// What ListGroups shows of a group, in Kafka's words.
pub struct GroupSummary {
    pub group_type: &'static str,
    pub state: &'static str,
    pub protocol_type: String,
}

impl GroupSummary {
    /// Of a group that has only its commits.
    pub fn without_members() -> Self {
        Self { group_type: "classic", state: GroupState::Empty.name(), protocol_type: CONSUMER.to_owned() }
    }
}

/// What members ask.
impl Group {
    pub(super) fn join(
        &mut self,
        request: JoinRequest,
        found: Found,
        new_id: &str,
        room_bytes: usize,
        now: Instant,
    ) -> Result<PendingResponse<JoinResult>, Code> {
        match self {
            Self::Classic(group) => group.join(request, new_id, room_bytes, now),
            Self::Consumer(group) if group.is_empty() => {
                let has_changed = group.has_changed;
                let mut classic = ClassicGroup::new(now, INITIAL_REBALANCE_DELAY);
                classic.has_changed = has_changed;
                *self = Self::Classic(classic);
                self.join(request, found, new_id, room_bytes, now)
            }
            Self::Consumer(group) => {
                let joined = group.join_classic(request, found, new_id, room_bytes, now)?;
                Ok(PendingResponse::now(Ok(joined)))
            }
        }
    }

    pub(super) fn sync(
        &mut self,
        caller: Caller<'_>,
        request: &SyncRequest<'_>,
        room_bytes: usize,
        now: Instant,
    ) -> Result<PendingResponse<SyncResult>, Code> {
        match self {
            Self::Classic(group) => group.sync(caller, request, room_bytes, now),
            Self::Consumer(group) => Ok(PendingResponse::now(group.sync_classic(caller, request, now))),
        }
    }

    pub(super) fn classic_heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        match self {
            Self::Classic(group) => group.heartbeat(caller, now),
            Self::Consumer(group) => group.heartbeat_classic(caller, now),
        }
    }

    pub(super) fn consumer_heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        found: Found,
        room_bytes: usize,
        now: Instant,
    ) -> ApiResult<HeartbeatResult> {
        match self {
            Self::Consumer(group) => group.heartbeat(heartbeat, found, room_bytes, now),
            Self::Classic(classic) if heartbeat.is_joining() => {
                let upgraded = ConsumerGroup::upgraded(classic, &found, now)?;
                std::mem::replace(self, Self::Consumer(upgraded)).resign();
                self.consumer_heartbeat(heartbeat, found, room_bytes, now)
            }
            Self::Classic(_) => Err(Code::UnknownMemberId.into()),
        }
    }

    pub(super) fn leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now: Instant,
    ) -> Result<(), Code> {
        match self {
            Self::Classic(group) => group.leave(member_id, instance_id, now),
            Self::Consumer(group) => group.leave(member_id, instance_id, now),
        }
    }

    pub(super) fn check_commit(
        &mut self,
        caller: Caller<'_>,
        partitions: &[TopicPartition],
        now: Instant,
    ) -> Result<(), Code> {
        match self {
            Self::Classic(group) => group.check_commit(caller, now),
            Self::Consumer(group) => group.check_commit(caller, partitions),
        }
    }

    /// What must be looked up before a member's join or consumer heartbeat.
    pub(super) fn lookup(&self, member_id: &str, is_upgrading: bool, now: Instant) -> Option<Lookup> {
        match self {
            Self::Classic(group) => {
                is_upgrading.then(|| Lookup { names: group.known_topics(), pattern: None })
            }
            Self::Consumer(group) => Some(group.lookup(member_id, now)),
        }
    }
}

/// What its coordinator does.
impl Group {
    pub(super) fn new(now: Instant) -> Self {
        Self::Classic(ClassicGroup::new(now, INITIAL_REBALANCE_DELAY))
    }

    pub(super) fn restore(records: &Records, now: Instant) -> Result<Self> {
        Ok(match stored::group(records)? {
            StoredGroup::Classic(group) => {
                Self::Classic(ClassicGroup::restore(group, stored::members(records)?, now))
            }
            StoredGroup::Consumer(group) => {
                Self::Consumer(ConsumerGroup::restore(group, stored::members(records)?, now))
            }
        })
    }

    pub(super) fn records(&self) -> Records {
        match self {
            Self::Classic(group) => group.records(),
            Self::Consumer(group) => group.records(),
        }
    }

    /// Turns back into a classic group if it is time, and says whether its records may have changed since the last call.
    pub(super) fn settle(&mut self, now: Instant) -> bool {
        if let Self::Consumer(group) = self
            && group.has_changed
            && let Some(classic) = group.downgraded(now)
        {
            *self = Self::Classic(classic);
        }
        std::mem::take(match self {
            Self::Classic(group) => &mut group.has_changed,
            Self::Consumer(group) => &mut group.has_changed,
        })
    }

    /// Does whatever is due, and says whether the group is still worth remembering.
    pub(super) fn tick(&mut self, now: Instant) -> bool {
        match self {
            Self::Classic(group) => group.tick(now),
            Self::Consumer(group) => group.tick(now),
        }
    }

    /// When [`tick`](Self::tick) next has something to do. A heartbeat that changes nothing only makes that later.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self {
            Self::Classic(group) => group.next_deadline(),
            Self::Consumer(group) => group.next_deadline(),
        }
    }

    /// The memory that it counts as, against [`GROUPS_BYTES`](crate::limits::GROUPS_BYTES).
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Classic(group) => group.weight(),
            Self::Consumer(group) => group.weight(),
        }
    }

    /// Has every member that waits look for the coordinator again.
    pub(super) fn resign(self) {
        if let Self::Classic(group) = self {
            group.resign();
        }
    }
}

/// What others see.
impl Group {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.state() == GroupState::Empty,
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub fn summary(&self) -> GroupSummary {
        let (group_type, state, protocol_type) = match self {
            Self::Classic(group) => ("classic", group.state().name(), group.protocol_type()),
            Self::Consumer(group) => ("consumer", group.state().name(), CONSUMER),
        };
        GroupSummary { group_type, state, protocol_type: protocol_type.to_owned() }
    }

    /// The topics that its members read, unless there is no telling.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        match self {
            Self::Classic(group) => group.subscribed_topics(),
            Self::Consumer(group) => Some(group.subscribed_topics()),
        }
    }

    /// Whether each member is this user, or reads only topics that it may. `None` if there are no members.
    pub fn is_open_to(&self, user: &str, readable: impl Fn(&str) -> bool) -> Option<bool> {
        (!self.is_empty()).then(|| match self {
            Self::Classic(group) => group.is_open_to(user, readable),
            Self::Consumer(group) => group.is_open_to(user, readable),
        })
    }

    pub(super) fn snapshot(&self) -> LiveGroup {
        match self {
            Self::Classic(group) => group.snapshot(),
            Self::Consumer(group) => group.snapshot(),
        }
    }
}
