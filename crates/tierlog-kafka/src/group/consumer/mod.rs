//! A group under KIP-848's protocol. The coordinator assigns, and each member moves to its target at its own pace.
//!
//! ```text
//! a member or a topic changes ──▶ the group's epoch rises ──▶ every member gets a target
//! a member's heartbeat: it gives up what it must ──▶ it gets the group's epoch ──▶ it takes what others have given up
//! ```
//!
//! - A partition is *held* by one member at most: the one that has it, or has yet to give it up.
//! - A member commits only with its epoch, or with an earlier one in which it held those partitions already.
//! - Every wait for a member has a deadline, and so the group always settles.

mod assignors;
mod classic_members;
mod member;
mod messages;
mod stored;
mod subscriptions;
#[cfg(test)]
mod tests;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use tierlog_core::TopicId;
use tokio::time::Instant;

pub use self::assignors::Assignor;
use self::member::{Member, Profile};
pub use self::messages::{Found, Heartbeat, HeartbeatResult, LEAVE_FOR_A_WHILE, Lookup, TopicInfo};
pub use self::stored::Stored;
#[cfg(test)]
pub use self::stored::StoredMember;
use super::Caller;
use super::classic::EMPTY_TIME;
use crate::error::{ApiError, ApiResult, Code};
use crate::limits;

/// A topic that is made again has another id, so its partitions are assigned afresh.
pub type TopicPartition = (TopicId, u32);

/// What a partition costs a group: as a target, as an assignment, and as held.
const PARTITION_BYTES: usize = 128;
/// How often a member heartbeats while it waits for another to give up a partition.
const WAITING_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct ConsumerGroup {
    epoch: i32,
    /// The epoch that the members' targets were computed for.
    assignment_epoch: i32,
    members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    held: HashSet<TopicPartition>,
    /// The topics that exist, of those that members subscribe to.
    topics: BTreeMap<String, TopicInfo>,
    topics_checked: Option<Instant>,
    /// When it is forgotten, if it has no members.
    empty_until: Instant,
    /// Whether its records or its deadline may have changed.
    pub(super) has_changed: bool,
}

/// Groups partitions, which come in order, by their topics.
pub fn by_topic<T>(partitions: impl IntoIterator<Item = (TopicId, T)>) -> Vec<(TopicId, Vec<T>)> {
    let mut topics: Vec<(TopicId, Vec<T>)> = Vec::new();
    for (topic, partition) in partitions {
        match topics.last_mut() {
            Some((last, of_topic)) if *last == topic => of_topic.push(partition),
            _ => topics.push((topic, vec![partition])),
        }
    }
    topics
}

impl ConsumerGroup {
    fn new(epoch: i32, now: Instant) -> Self {
        Self {
            epoch,
            assignment_epoch: epoch,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            held: HashSet::new(),
            topics: BTreeMap::new(),
            topics_checked: None,
            empty_until: now + EMPTY_TIME,
            has_changed: true,
        }
    }

    /// The group may grow by `room_bytes`.
    pub(super) fn heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        found: Found,
        room_bytes: usize,
        now: Instant,
    ) -> ApiResult<HeartbeatResult> {
        let id = &heartbeat.member_id;
        let former_id = match heartbeat.is_joining() {
            true => self.replaced_by(&heartbeat)?,
            false => Some(
                self.identify(id, heartbeat.instance_id.as_deref())?
                    .check_sender(&heartbeat)
                    .map(|()| id.clone())?,
            ),
        };
        if heartbeat.epoch < 0 {
            return Ok(self.depart(&heartbeat, now));
        }
        let former = former_id.as_ref().and_then(|id| self.members.get(id));
        let profile = heartbeat.profile(former.map(|member| &member.profile), &found);
        self.admit(id, former_id.as_deref(), profile, found, room_bytes, now)?;

        let has_moved = self.reconcile(id, heartbeat.epoch, heartbeat.owned.as_ref(), now);
        let member = &self.members[id];
        // A client that has missed a reply sends all that it has to say.
        let may_not_know = has_moved || heartbeat.is_full() || heartbeat.epoch != member.epoch;
        let is_waiting = member.revoking.is_empty() && member.assigned.len() < member.target.len();
        Ok(HeartbeatResult {
            epoch: member.epoch,
            interval: if is_waiting { heartbeat.interval.min(WAITING_INTERVAL) } else { heartbeat.interval },
            assignment: may_not_know.then(|| member.assigned.keys().copied().collect()),
        })
    }

    /// The member whose place a joining one takes: itself, or the last one of its instance.
    fn replaced_by(&self, heartbeat: &Heartbeat) -> ApiResult<Option<String>> {
        let id = &heartbeat.member_id;
        let same_id = self.members.get(id);
        if same_id
            .is_some_and(|member| member.is_classic() || member.profile.instance_id != heartbeat.instance_id)
        {
            return Err(ApiError::new(Code::InvalidRequest, "another member has this member's id"));
        }
        let Some(holder) = heartbeat.instance_id.as_ref().and_then(|instance| self.instances.get(instance))
        else {
            return Ok(same_id.map(|_| id.clone()));
        };
        // A classic member does not say when it stops.
        let is_running = |member: &Member| !member.is_classic() && member.epoch != LEAVE_FOR_A_WHILE;
        if holder != id && self.members.get(holder).is_some_and(is_running) {
            return Err(ApiError::new(
                Code::UnreleasedInstanceId,
                "a running member has this group.instance.id",
            ));
        }
        Ok(Some(holder.clone()))
    }

    /// Adds or changes a member, and brings the targets up to date.
    fn admit(
        &mut self,
        id: &str,
        former_id: Option<&str>,
        profile: Profile,
        found: Found,
        room_bytes: usize,
        now: Instant,
    ) -> Result<(), Code> {
        let former = former_id.and_then(|id| self.members.get(id)).map(|member| &member.profile);
        let growth =
            (profile.weight() + self.growth_from(&found)).saturating_sub(former.map_or(0, Profile::weight));
        if growth > room_bytes || (former.is_none() && self.members.len() >= limits::GROUP_MEMBERS) {
            return Err(Code::GroupMaxSizeReached);
        }
        let needs_assigning = former.is_none_or(|former| !former.is_assigned_like(&profile));
        if former != Some(&profile) || former_id != Some(id) {
            let member = match former_id.and_then(|former_id| self.take_member(former_id)) {
                Some(former) => former.with_profile(profile),
                None => Member::new(profile, now),
            };
            self.add_member(id.to_owned(), member);
        }
        if self.learn(id, found, now) || needs_assigning {
            self.raise_epoch();
        }
        if self.assignment_epoch != self.epoch {
            self.assign();
        }
        Ok(())
    }

    /// Moves a member towards its target, given what it says that it has. Says whether anything changed.
    fn reconcile(
        &mut self,
        id: &str,
        known_epoch: i32,
        owned: Option<&BTreeSet<TopicPartition>>,
        now: Instant,
    ) -> bool {
        let Some(member) = self.members.get_mut(id) else { return false };
        member.renew_session(now);
        let has_moved = member.reconcile(self.epoch, known_epoch, owned, &mut self.held, now);
        self.has_changed |= has_moved;
        has_moved
    }

    /// A static member that will be back keeps its partitions until its session ends.
    fn depart(&mut self, heartbeat: &Heartbeat, now: Instant) -> HeartbeatResult {
        match self.members.get_mut(&heartbeat.member_id) {
            Some(member) if heartbeat.epoch == LEAVE_FOR_A_WHILE && member.profile.instance_id.is_some() => {
                member.finish_revoking(&mut self.held);
                member.epoch = LEAVE_FOR_A_WHILE;
                member.renew_session(now);
                self.has_changed = true;
            }
            _ => self.remove_member(&heartbeat.member_id, now),
        }
        HeartbeatResult { epoch: heartbeat.epoch, interval: Duration::ZERO, assignment: None }
    }

    /// By LeaveGroup. A static member may be named by its instance id alone.
    pub(super) fn leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now: Instant,
    ) -> Result<(), Code> {
        let named =
            instance_id.and_then(|instance| self.instances.get(instance)).filter(|_| member_id.is_empty());
        let id = named.map_or(member_id, String::as_str).to_owned();
        self.identify(&id, instance_id)?;
        self.remove_member(&id, now);
        Ok(())
    }

    /// A client that assigns its own partitions, or a tool, may commit while the group has no members.
    pub(super) fn check_commit(&self, caller: Caller<'_>, partitions: &[TopicPartition]) -> Result<(), Code> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.identify(caller.member_id, caller.instance_id)?;
        // A member's epoch may rise while its commit is on its way (KIP-1251).
        let was_held =
            |partition| member.held_since(partition).is_some_and(|since| since <= caller.generation);
        let is_valid = caller.generation >= 0
            && (caller.generation == member.epoch
                || (caller.generation < member.epoch && partitions.iter().all(was_held)));
        if is_valid { Ok(()) } else { Err(member.stale_epoch()) }
    }

    pub(super) fn check_offset_fetch(&self, caller: Caller<'_>) -> Result<(), Code> {
        let member = self.identify(caller.member_id, None)?;
        if caller.generation == member.epoch { Ok(()) } else { Err(member.stale_epoch()) }
    }

    pub(super) fn tick(&mut self, now: Instant) -> bool {
        let overdue = self.members.iter().filter(|(_, member)| member.deadline() <= now);
        for id in Vec::from_iter(overdue.map(|(id, _)| id.clone())) {
            self.remove_member(&id, now);
        }
        !self.is_empty() || now < self.empty_until
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        Some(self.members.values().map(Member::deadline).min().unwrap_or(self.empty_until))
    }

    pub(super) fn weight(&self) -> usize {
        let members: usize = self.members.values().map(|member| member.profile.weight()).sum();
        members + self.topics.values().map(|topic| topic.partitions as usize * PARTITION_BYTES).sum::<usize>()
    }

    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, Code> {
        match instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => Err(Code::UnknownMemberId),
            Some(Some(holder)) if holder != member_id => Err(Code::FencedInstanceId),
            _ => self.members.get(member_id).ok_or(Code::UnknownMemberId),
        }
    }

    fn raise_epoch(&mut self) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.has_changed = true;
    }

    fn add_member(&mut self, id: String, member: Member) {
        self.instances.extend(member.profile.instance_id.clone().map(|instance| (instance, id.clone())));
        self.held.extend(member.held());
        self.members.insert(id, member);
        self.has_changed = true;
    }

    fn take_member(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.profile.instance_id {
            self.instances.remove(instance);
        }
        for partition in member.held() {
            self.held.remove(&partition);
        }
        Some(member)
    }

    fn remove_member(&mut self, id: &str, now: Instant) {
        self.take_member(id);
        self.raise_epoch();
        if self.is_empty() {
            self.topics.clear();
            self.assignment_epoch = self.epoch;
            self.empty_until = now + EMPTY_TIME;
        }
    }
}
