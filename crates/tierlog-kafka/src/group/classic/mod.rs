//! A group under the classic protocol: what each request does to it. [`rebalance`] has the rest.
//!
//! ```text
//! Empty ──join──▶ PreparingRebalance ──all have joined──▶ CompletingRebalance ──the leader syncs──▶ Stable
//!                        ▲───────── a member joins, changes, leaves or falls silent ─────┴──────────────┘
//! ```
//!
//! - Only members of the present generation commit or get an assignment, so a partition has one consumer.
//! - A group that is not stable or empty has a deadline, and so always settles.
//! - A member that was only given its id holds up no rebalance.

mod member;
mod rebalance;
mod stored;
#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tierlog_core::parts::group_records::Records;
use tierlog_server::GroupState;
use tokio::time::Instant;

use self::member::Member;
pub use self::member::{MEMBER_BYTES, MemberMetadata};
pub use self::stored::Stored;
use crate::error::Code;
use crate::group::messages::{
    Caller, JoinRequest, JoinResult, MayCommit, PendingResponse, SyncRequest, SyncResult, response_channel,
};
use crate::limits;

/// How long a group with no members is remembered. Its commits are not affected.
pub const EMPTY_TIME: Duration = Duration::from_secs(600);
/// How long members from before a restart get to commit and join again: over one default heartbeat.
pub const REJOIN_TIME: Duration = Duration::from_secs(4);
/// How long an empty group's first member waits. kafka-python asks for its topics' metadata 100 ms after it starts.
/// If it leads before that, it assigns nothing, and can hang for good in the rebalance that it then begins.
pub const INITIAL_REBALANCE_DELAY: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct ClassicGroup {
    state: GroupState,
    generation: i32,
    protocol_type: String,
    protocol: String,
    leader: String,
    members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    /// Ids that were given out and not used yet, with their expiry.
    pending_members: BTreeMap<String, Instant>,
    /// When the present state ends, unless it is stable.
    deadline: Instant,
    /// The first rebalance after a start doesn't end before this, so that survivors can join.
    rejoin_until: Option<Instant>,
    /// An empty group's rebalance doesn't end before this, which is `initial_delay` after its start.
    initial_delay_until: Option<Instant>,
    initial_delay: Duration,
    /// Whether no generation has been formed since the broker started.
    is_fresh: bool,
    /// The group when it was last stable or empty.
    settled: Records,
    /// Whether that has changed.
    pub(super) has_changed: bool,
}

impl ClassicGroup {
    pub fn new(now: Instant, initial_delay: Duration) -> Self {
        Self {
            state: GroupState::Empty,
            generation: 0,
            protocol_type: super::CONSUMER.to_owned(),
            protocol: String::new(),
            leader: String::new(),
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            pending_members: BTreeMap::new(),
            deadline: now + EMPTY_TIME,
            rejoin_until: None,
            initial_delay_until: None,
            initial_delay,
            is_fresh: true,
            settled: Records::new(),
            has_changed: false,
        }
    }

    /// `new_id` is for a member that has none. The group may grow by `room_bytes`.
    pub fn join(
        &mut self,
        request: JoinRequest,
        new_id: &str,
        room_bytes: usize,
        now: Instant,
    ) -> Result<PendingResponse<JoinResult>, Code> {
        let JoinRequest { member_id, asks_for_id_first, profile } = request;
        let instance_id = profile.instance_id.as_deref();
        let former_id = match instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if member_id.is_empty() => Some(holder.clone()),
            None if member_id.is_empty() || self.pending_members.contains_key(&member_id) => None,
            _ => self.identify(&member_id, instance_id).map(|_| Some(member_id.clone()))?,
        };
        let former = former_id.as_ref().map(|id| &self.members[id].profile);
        let is_full = self.members.len() + self.pending_members.len() >= limits::GROUP_MEMBERS;
        if (member_id.is_empty() && former.is_none() && is_full)
            || profile.weight() > room_bytes + former.map_or(0, MemberMetadata::weight)
        {
            return Err(Code::GroupMaxSizeReached);
        }
        self.check_protocols(&profile, former_id.as_deref())?;
        if member_id.is_empty() && instance_id.is_none() && asks_for_id_first {
            self.pending_members.insert(new_id.to_owned(), now + profile.session_timeout);
            return Err(Code::MemberIdRequired);
        }
        self.pending_members.remove(&member_id);
        let id = if member_id.is_empty() { new_id } else { &member_id };
        Ok(self.admit(id, former_id, profile, now))
    }

    fn admit(
        &mut self,
        id: &str,
        former_id: Option<String>,
        profile: MemberMetadata,
        now: Instant,
    ) -> PendingResponse<JoinResult> {
        let former = former_id.as_deref().and_then(|former_id| self.take_member(former_id));
        let is_replacement = former_id.as_deref() != Some(id);
        let was_leader = former_id.as_ref() == Some(&self.leader);
        let keeps_generation = former.as_ref().is_some_and(|former| match (self.state, is_replacement) {
            // A static member restarted. Its subscription's own data may differ, but not its topics.
            (GroupState::Stable, true) => {
                profile.metadata(&self.protocol).is_some() && profile.topics() == former.profile.topics()
            }
            // A stable group's leader joins to have partitions assigned again. Others missed our answer.
            (GroupState::Stable, false) => !was_leader && profile.protocols == former.profile.protocols,
            (GroupState::CompletingRebalance, false) => profile.protocols == former.profile.protocols,
            _ => false,
        });

        let mut member = Member::new(profile, now);
        if let Some(mut former) = former {
            former.fail_waits(if is_replacement {
                Code::FencedInstanceId
            } else {
                Code::RebalanceInProgress
            });
            member.assignment = former.assignment;
            member.is_new = former.is_new;
        }
        let (responder, pending) = response_channel();
        let mut answer_now = None;
        if keeps_generation {
            answer_now = Some(responder);
        } else {
            member.joining = Some(responder);
        }
        self.protocol_type.clone_from(&member.profile.protocol_type);
        self.instances.extend(member.profile.instance_id.clone().map(|instance| (instance, id.to_owned())));
        self.members.insert(id.to_owned(), member);
        if was_leader {
            id.clone_into(&mut self.leader);
        }
        match answer_now {
            Some(responder) => {
                if is_replacement {
                    self.note_settled();
                }
                let replaced_leader = former_id.filter(|_| was_leader && is_replacement);
                responder.send(Ok(JoinResult { replaced_leader, ..self.joined(id) }));
            }
            None => self.rebalance(now),
        }
        pending
    }

    pub fn sync(
        &mut self,
        caller: Caller<'_>,
        request: &SyncRequest<'_>,
        room_bytes: usize,
        now: Instant,
    ) -> Result<PendingResponse<SyncResult>, Code> {
        self.validate_member(caller, now)?;
        if request.protocol_type.is_some_and(|named| named != self.protocol_type)
            || request.protocol.is_some_and(|named| named != self.protocol)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        if self.state == GroupState::CompletingRebalance && caller.member_id == self.leader {
            self.assign(&request.assignments, room_bytes, now)?;
        }
        let (responder, pending) = response_channel();
        match (self.state, self.members.get_mut(caller.member_id)) {
            (GroupState::CompletingRebalance, Some(member)) => member.syncing = Some(responder),
            (GroupState::Stable, Some(member)) => {
                responder.send(Ok(sync_result(&self.protocol_type, &self.protocol, member)))
            }
            _ => return Err(Code::RebalanceInProgress),
        }
        Ok(pending)
    }

    fn assign(&mut self, assignments: &[(&str, &[u8])], room_bytes: usize, now: Instant) -> Result<(), Code> {
        let held: usize = self.members.values().map(|member| member.assignment.len()).sum();
        if assignments.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > room_bytes + held {
            return Err(Code::GroupMaxSizeReached);
        }
        let assignments: BTreeMap<_, _> = assignments.iter().copied().collect();
        for (id, member) in &mut self.members {
            member.assignment =
                Bytes::copy_from_slice(assignments.get(id.as_str()).copied().unwrap_or_default());
            if let Some(responder) = member.syncing.take() {
                member.renew_session(now);
                responder.send(Ok(sync_result(&self.protocol_type, &self.protocol, member)));
            }
        }
        self.state = GroupState::Stable;
        self.note_settled();
        Ok(())
    }

    pub fn heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        self.validate_member(caller, now)?;
        if self.state == GroupState::PreparingRebalance { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// A client that assigns its own partitions, or a tool, may commit while the group has no members.
    pub fn check_commit(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        if caller.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.validate_member(caller, now)?;
        if self.state == GroupState::CompletingRebalance { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// Where generations are not stored, a member that the last coordinator removed looks like any other survivor,
    /// though its partitions have gone to a member that may have committed further. Its commit would make the group
    /// read those records again. So it is refused once a survivor has shown a later generation, and until then it may
    /// only move commits forward.
    pub fn check_survivors_commit(&self, caller: Caller<'_>) -> Result<MayCommit, Code> {
        if caller.generation < self.generation {
            Err(Code::UnknownMemberId)
        } else {
            Ok(MayCommit::OnlyForward)
        }
    }

    /// Sends every member that waits to the group's new coordinator. They must not be told to rebalance: librdkafka
    /// hands that answer to a JoinGroup on to the application as an error.
    pub fn resign(mut self) {
        for member in self.members.values_mut() {
            member.fail_waits(Code::NotCoordinator);
        }
    }

    /// A static member may be named by its instance id alone.
    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now: Instant) -> Result<(), Code> {
        if self.pending_members.remove(member_id).is_some() {
            return Ok(());
        }
        let named =
            instance_id.and_then(|instance| self.instances.get(instance)).filter(|_| member_id.is_empty());
        let id = named.map_or(member_id, String::as_str).to_owned();
        self.identify(&id, instance_id)?;
        self.remove_member(&id);
        self.rebalance(now);
        Ok(())
    }

    /// Takes note of a member from before the broker started, and says whether it is still in time. The first
    /// rebalance then waits a little for the others, so that each hands its partitions over with a commit.
    pub fn expect_survivor(&mut self, caller: Caller<'_>, now: Instant) -> bool {
        let is_known = self.members.contains_key(caller.member_id)
            || self.pending_members.contains_key(caller.member_id);
        let has_room = self.members.len() + self.pending_members.len() < limits::GROUP_MEMBERS;
        if !self.is_fresh || !(is_known || has_room) {
            return false;
        }
        if !is_known {
            self.pending_members.insert(caller.member_id.to_owned(), now + EMPTY_TIME);
        }
        self.generation = self.generation.max(caller.generation);
        self.rejoin_until.get_or_insert(now + REJOIN_TIME);
        true
    }

    /// The memory that it counts as, against [`limits::GROUPS_BYTES`].
    pub fn weight(&self) -> usize {
        let members = self.members.values().map(|member| member.profile.weight() + member.assignment.len());
        members.sum::<usize>() + self.pending_members.len() * MEMBER_BYTES + self.protocol_type.len()
    }

    fn identify(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<&mut Member, Code> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(Code::UnknownMemberId),
            Some(Some(holder)) if holder != member_id => Err(Code::FencedInstanceId),
            _ => self.members.get_mut(member_id).ok_or(Code::UnknownMemberId),
        }
    }

    /// Checks that the caller is a member of this generation, and renews its session.
    fn validate_member(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        let is_current = caller.generation == self.generation;
        let member = self.identify(caller.member_id, caller.instance_id)?;
        if !is_current {
            return Err(Code::IllegalGeneration);
        }
        member.renew_session(now);
        Ok(())
    }

    fn take_member(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
            self.instances.remove(instance);
        }
        Some(member)
    }

    pub fn remove_member(&mut self, id: &str) {
        if let Some(mut member) = self.take_member(id) {
            member.fail_waits(Code::UnknownMemberId);
        }
    }
}

fn sync_result(protocol_type: &str, protocol: &str, member: &Member) -> SyncResult {
    SyncResult {
        protocol_type: protocol_type.to_owned(),
        protocol: protocol.to_owned(),
        assignment: member.assignment.clone(),
    }
}
