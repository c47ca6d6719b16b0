//! One group's state machine: what each request does to it. [`rebalance`](super::rebalance) has the rest.
//!
//! ```text
//! Empty ──join──▶ PreparingRebalance ──all have joined──▶ CompletingRebalance ──the leader syncs──▶ Stable
//!                        ▲───────── a member joins, changes, leaves or falls silent ─────┴──────────────┘
//! ```
//!
//! - Only members of the present generation commit or get an assignment, so a partition has one owner.
//! - A group that is not stable or empty has a deadline, and so always settles.
//! - A member that was only given its id holds up no rebalance.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tierlog_server::GroupState::{self, *};
use tokio::time::Instant;

use super::member::{MEMBER_BYTES, Member, Profile};
use super::messages::*;
use crate::limits;
use crate::refusal::Code;

/// How long a group with no members is remembered. Its commits are not affected.
pub const EMPTY_TIME: Duration = Duration::from_secs(600);
/// How long members from before a restart get to commit and join again: over one default heartbeat.
pub const REGROUP_TIME: Duration = Duration::from_secs(4);
/// How long an empty group's first member waits. kafka-python asks for its topics' metadata 100 ms after it starts.
/// If it leads before that, it assigns nothing, and can hang for good in the rebalance that it then begins.
pub const GATHER_TIME: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct Group {
    pub(super) state: GroupState,
    pub(super) generation: i32,
    pub(super) protocol_type: String,
    pub(super) protocol: String,
    pub(super) leader: String,
    pub(super) members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    /// Ids that were given out and not used yet, with their expiry.
    pub(super) invited: BTreeMap<String, Instant>,
    /// When the present state ends, unless it is stable.
    pub(super) deadline: Instant,
    /// The first rebalance doesn't end before this.
    pub(super) regroup_until: Option<Instant>,
    /// Nor does one from an empty group before this, which is `gather_time` after its start.
    pub(super) gather_until: Option<Instant>,
    pub(super) gather_time: Duration,
    /// Whether no generation has been formed since the broker started.
    pub(super) is_fresh: bool,
}

impl Group {
    pub(super) fn new(now: Instant, gather_time: Duration) -> Self {
        Self {
            state: Empty,
            generation: 0,
            protocol_type: super::CONSUMER.to_owned(),
            protocol: String::new(),
            leader: String::new(),
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            invited: BTreeMap::new(),
            deadline: now + EMPTY_TIME,
            regroup_until: None,
            gather_until: None,
            gather_time,
            is_fresh: true,
        }
    }

    /// `new_id` is for a candidate that has none. The group may grow by `room_bytes`.
    pub(super) fn join(
        &mut self,
        candidate: Candidate,
        new_id: &str,
        room_bytes: usize,
        now: Instant,
    ) -> Result<Awaited<Joined>, Code> {
        let Candidate { member_id, asks_for_id_first, profile } = candidate;
        let instance_id = profile.instance_id.as_deref();
        let former_id = match instance_id.and_then(|instance| self.instances.get(instance)) {
            Some(holder) if member_id.is_empty() => Some(holder.clone()),
            None if member_id.is_empty() || self.invited.contains_key(&member_id) => None,
            _ => self.identify(&member_id, instance_id).map(|_| Some(member_id.clone()))?,
        };
        let former = former_id.as_ref().map(|id| &self.members[id].profile);
        let is_full = self.members.len() + self.invited.len() >= limits::GROUP_MEMBERS;
        if (member_id.is_empty() && former.is_none() && is_full)
            || profile.weight() > room_bytes + former.map_or(0, Profile::weight)
        {
            return Err(Code::GroupMaxSizeReached);
        }
        self.check_protocols(&profile, former_id.as_deref())?;
        if member_id.is_empty() && instance_id.is_none() && asks_for_id_first {
            self.invited.insert(new_id.to_owned(), now + profile.session_timeout);
            return Err(Code::MemberIdRequired);
        }
        self.invited.remove(&member_id);
        let id = if member_id.is_empty() { new_id } else { &member_id };
        Ok(self.admit(id, former_id, profile, now))
    }

    fn admit(
        &mut self,
        id: &str,
        former_id: Option<String>,
        profile: Profile,
        now: Instant,
    ) -> Awaited<Joined> {
        let former = former_id.as_deref().and_then(|former_id| self.take_member(former_id));
        let is_replacement = former_id.as_deref() != Some(id);
        let led = former_id.as_ref() == Some(&self.leader);
        let keeps_generation = former.as_ref().is_some_and(|former| match (self.state, is_replacement) {
            // A static member restarted. Its subscription's own data may differ, but not its topics.
            (Stable, true) => {
                profile.metadata(&self.protocol).is_some() && profile.topics() == former.profile.topics()
            }
            // A stable group's leader joins to have partitions shared out again. Others missed our answer.
            (Stable, false) => !led && profile.protocols == former.profile.protocols,
            (CompletingRebalance, false) => profile.protocols == former.profile.protocols,
            _ => false,
        });

        let mut member = Member::new(profile, now);
        if let Some(mut former) = former {
            former.turn_away(if is_replacement { Code::FencedInstanceId } else { Code::RebalanceInProgress });
            member.assignment = former.assignment;
            member.is_new = former.is_new;
        }
        let (promise, awaited) = promise();
        let answer_now = if keeps_generation { Some(promise) } else { member.joining.replace(promise) };
        self.protocol_type.clone_from(&member.profile.protocol_type);
        self.instances.extend(member.profile.instance_id.clone().map(|instance| (instance, id.to_owned())));
        self.members.insert(id.to_owned(), member);
        if led {
            id.clone_into(&mut self.leader);
        }
        match answer_now {
            Some(promise) => {
                let replaced_leader = former_id.filter(|_| led && is_replacement);
                promise.keep(Ok(Joined { replaced_leader, ..self.joined(id) }));
            }
            None => self.rebalance(now),
        }
        awaited
    }

    pub(super) fn sync(
        &mut self,
        caller: Caller<'_>,
        proposal: &Proposal<'_>,
        room_bytes: usize,
        now: Instant,
    ) -> Result<Awaited<Share>, Code> {
        self.hear(caller, now)?;
        if proposal.protocol_type.is_some_and(|named| named != self.protocol_type)
            || proposal.protocol.is_some_and(|named| named != self.protocol)
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        if self.state == CompletingRebalance && caller.member_id == self.leader {
            self.assign(&proposal.assignments, room_bytes, now)?;
        }
        let (promise, awaited) = promise();
        match (self.state, self.members.get_mut(caller.member_id)) {
            (CompletingRebalance, Some(member)) => member.syncing = Some(promise),
            (Stable, Some(member)) => promise.keep(Ok(share(&self.protocol_type, &self.protocol, member))),
            _ => return Err(Code::RebalanceInProgress),
        }
        Ok(awaited)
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
            if let Some(promise) = member.syncing.take() {
                member.hear(now);
                promise.keep(Ok(share(&self.protocol_type, &self.protocol, member)));
            }
        }
        self.state = Stable;
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        self.hear(caller, now)?;
        if self.state == PreparingRebalance { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// A client that assigns its own partitions, or a tool, may commit while the group has no members.
    pub(super) fn check_commit(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        if caller.generation < 0 && self.members.is_empty() {
            return Ok(());
        }
        self.hear(caller, now)?;
        if self.state == CompletingRebalance { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// Generations are not stored, so a member that the last coordinator expelled looks like any other survivor,
    /// though its partitions have gone to a member that may have committed further. Its commit would make the group
    /// read those records again. So it is refused once a survivor has shown a later generation, and until then it may
    /// only move commits forward.
    pub(super) fn check_survivors_commit(&self, caller: Caller<'_>) -> Result<MayCommit, Code> {
        if caller.generation < self.generation {
            Err(Code::UnknownMemberId)
        } else {
            Ok(MayCommit::OnlyForward)
        }
    }

    /// Sends every member that waits to the group's new coordinator. They must not be told to rebalance: librdkafka
    /// hands that answer to a JoinGroup on to the application as an error.
    pub(super) fn resign(mut self) {
        for member in self.members.values_mut() {
            member.turn_away(Code::NotCoordinator);
        }
    }

    /// A static member may be named by its instance id alone.
    pub(super) fn leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now: Instant,
    ) -> Result<(), Code> {
        if self.invited.remove(member_id).is_some() {
            return Ok(());
        }
        let named =
            instance_id.and_then(|instance| self.instances.get(instance)).filter(|_| member_id.is_empty());
        let id = named.map_or(member_id, String::as_str).to_owned();
        self.identify(&id, instance_id)?;
        self.expel(&id);
        self.rebalance(now);
        Ok(())
    }

    /// Takes note of a member from before the broker started, and says whether it is still in time. The first
    /// rebalance then waits a little for the others, so that each hands its partitions over with a commit.
    pub(super) fn expect_survivor(&mut self, caller: Caller<'_>, now: Instant) -> bool {
        let is_known =
            self.members.contains_key(caller.member_id) || self.invited.contains_key(caller.member_id);
        let has_room = self.members.len() + self.invited.len() < limits::GROUP_MEMBERS;
        if !self.is_fresh || !(is_known || has_room) {
            return false;
        }
        if !is_known {
            self.invited.insert(caller.member_id.to_owned(), now + EMPTY_TIME);
        }
        self.generation = self.generation.max(caller.generation);
        self.regroup_until.get_or_insert(now + REGROUP_TIME);
        true
    }

    pub(super) fn weight(&self) -> usize {
        let members = self.members.values().map(|member| member.profile.weight() + member.assignment.len());
        members.sum::<usize>() + self.invited.len() * MEMBER_BYTES + self.protocol_type.len()
    }

    fn identify(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<&mut Member, Code> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(Code::UnknownMemberId),
            Some(Some(holder)) if holder != member_id => Err(Code::FencedInstanceId),
            _ => self.members.get_mut(member_id).ok_or(Code::UnknownMemberId),
        }
    }

    /// Checks that the caller is a member of this generation, and renews its session.
    fn hear(&mut self, caller: Caller<'_>, now: Instant) -> Result<(), Code> {
        let is_current = caller.generation == self.generation;
        let member = self.identify(caller.member_id, caller.instance_id)?;
        is_current.then(|| member.hear(now)).ok_or(Code::IllegalGeneration)
    }

    fn take_member(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
            self.instances.remove(instance);
        }
        Some(member)
    }

    pub(super) fn expel(&mut self, id: &str) {
        self.take_member(id).iter_mut().for_each(|member| member.turn_away(Code::UnknownMemberId));
    }
}

fn share(protocol_type: &str, protocol: &str, member: &Member) -> Share {
    let protocol_type = protocol_type.to_owned();
    let protocol = protocol.to_owned();
    Share { protocol_type, protocol, assignment: member.assignment.clone() }
}
