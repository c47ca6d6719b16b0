//! All the groups of one broker, with their deadlines and their bound on memory.
//!
//! A member's id ends in a mark of the process that issued it. So, just after a start or a takeover, a *survivor*
//! from the last coordinator can be told from a member that this one expelled. It is asked to rebalance, which lets it
//! commit first. Calling it unknown would make it read everything since its last commit again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::Token;
use tierlog_core::limits::GROUP_NAME_BYTES;
use tierlog_server::cluster::Cluster;
use tierlog_server::{GroupDirectory, GroupState, LiveGroup};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::Group;
use super::member::MEMBER_BYTES;
use super::messages::*;
use crate::limits;
use crate::refusal::Code;

/// How long after a start survivors are taken in: a little over a default session.
const SURVIVOR_TIME: Duration = Duration::from_secs(60);
/// What comes before the process's mark in a member's id.
const MARK: char = '@';

/// The members of consumer groups. [`serve`](crate::serve) runs it, and others read it as a [`GroupDirectory`].
#[derive(Debug)]
pub struct Coordinator {
    groups: Mutex<Groups>,
    /// The earliest deadline has moved up.
    sooner: Notify,
    mark: String,
    /// When it last came by groups that it knew nothing of.
    started: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Groups {
    by_name: BTreeMap<String, Entry>,
    deadlines: BTreeSet<(Instant, String)>,
    weight: usize,
}

/// A group, with what [`Groups`] has noted of it.
#[derive(Debug)]
struct Entry {
    group: Group,
    deadline: Option<Instant>,
    weight: usize,
}

impl Default for Coordinator {
    fn default() -> Self {
        let mark = format!("{:08x}", Token::random().0 as u32);
        Self { groups: Mutex::default(), sooner: Notify::new(), mark, started: Mutex::default() }
    }
}

impl Groups {
    fn take(&mut self, name: &str) -> Option<Group> {
        let (name, entry) = self.by_name.remove_entry(name)?;
        self.weight -= entry.weight;
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove(&(deadline, name));
        }
        Some(entry.group)
    }

    fn put(&mut self, name: &str, group: Group) {
        let deadline = group.next_deadline();
        let weight = group.weight() + 2 * name.len();
        self.weight += weight;
        self.deadlines.extend(deadline.map(|deadline| (deadline, name.to_owned())));
        self.by_name.insert(name.to_owned(), Entry { group, deadline, weight });
    }

    fn earliest(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }
}

impl Coordinator {
    /// Meets every group's deadlines, for ever.
    pub(crate) async fn keep_time(&self) {
        *self.started.lock() = Some(Instant::now());
        loop {
            match self.tick(Instant::now()) {
                Some(deadline) => drop(timeout_at(deadline, self.sooner.notified()).await),
                None => self.sooner.notified().await,
            }
        }
    }

    /// Forgets the groups whose logs go to other brokers, for ever. Their members then find the new coordinator.
    pub(crate) async fn heed(&self, cluster: Option<&dyn Cluster>) {
        let Some(cluster) = cluster else { return std::future::pending().await };
        loop {
            cluster.logs_changed().await;
            *self.started.lock() = Some(Instant::now());
            let mut groups = self.groups.lock();
            for gone in
                Vec::from_iter(groups.by_name.keys().filter(|name| !cluster.coordinates(name)).cloned())
            {
                groups.take(&gone).into_iter().for_each(Group::resign);
            }
        }
    }

    /// Sees to the earliest deadline if it is due, and gives the next.
    fn tick(&self, now: Instant) -> Option<Instant> {
        let mut groups = self.groups.lock();
        if let Some((_, name)) = groups.deadlines.first().filter(|(deadline, _)| *deadline <= now).cloned()
            && let Some(mut group) = groups.take(&name)
            && group.tick(now)
        {
            groups.put(&name, group);
        }
        groups.earliest()
    }

    /// The id that the candidate has now, and its answer.
    pub(crate) fn join(&self, name: &str, candidate: Candidate) -> (String, Awaited<Joined>) {
        let old_id = candidate.member_id.clone();
        let profile = &candidate.profile;
        self.is_survivor(name, Caller::new(&old_id, profile.instance_id.as_deref(), 0));
        // Assignors sort by id, so a static member's starts with what stays the same.
        let prefix = profile.instance_id.as_ref().unwrap_or(&profile.client_id);
        let new_id =
            format!("{}-{}{MARK}{}", &prefix[..prefix.floor_char_boundary(255)], Token::random(), self.mark);
        let outcome = self
            .update(name, old_id.is_empty(), |group, room, now| group.join(candidate, &new_id, room, now));
        let got_id = old_id.is_empty() && matches!(outcome, Ok(_) | Err(Code::MemberIdRequired));
        (if got_id { new_id } else { old_id }, outcome.unwrap_or_else(|code| Awaited::now(Err(code))))
    }

    pub(crate) fn sync(&self, name: &str, caller: Caller<'_>, proposal: &Proposal<'_>) -> Awaited<Share> {
        let outcome = match self.is_survivor(name, caller) {
            true => Err(Code::RebalanceInProgress),
            false => self.update(name, false, |group, room, now| group.sync(caller, proposal, room, now)),
        };
        outcome.unwrap_or_else(|code| Awaited::now(Err(code)))
    }

    pub(crate) fn heartbeat(&self, name: &str, caller: Caller<'_>) -> Result<(), Code> {
        if self.is_survivor(name, caller) {
            return Err(Code::RebalanceInProgress);
        }
        let mut groups = self.groups.lock();
        groups.by_name.get_mut(name).ok_or(Code::UnknownMemberId)?.group.heartbeat(caller, Instant::now())
    }

    pub(crate) fn check_commit(&self, name: &str, caller: Caller<'_>) -> Result<MayCommit, Code> {
        let is_survivor = self.is_survivor(name, caller);
        match self.groups.lock().by_name.get_mut(name) {
            Some(entry) if is_survivor => entry.group.check_survivors_commit(caller),
            Some(entry) => entry.group.check_commit(caller, Instant::now()).map(|()| MayCommit::Anything),
            None if caller.generation < 0 => Ok(MayCommit::Anything),
            None => Err(Code::UnknownMemberId),
        }
    }

    /// Each leaver is a member id and an instance id.
    pub(crate) fn leave(&self, name: &str, leavers: &[(&str, Option<&str>)]) -> Vec<Result<(), Code>> {
        let outcomes = self.update(name, false, |group, _, now| {
            Ok(leavers.iter().map(|(member, instance)| group.leave(member, *instance, now)).collect())
        });
        outcomes.unwrap_or_else(|code| vec![Err(code); leavers.len()])
    }

    /// Forgets a group that has no members, and says whether it was known.
    pub(crate) fn forget(&self, name: &str) -> Result<bool, Code> {
        let mut groups = self.groups.lock();
        if groups.by_name.get(name).is_some_and(|entry| entry.group.state() != GroupState::Empty) {
            return Err(Code::NonEmptyGroup);
        }
        Ok(groups.take(name).is_some())
    }

    pub(crate) fn look<T>(&self, name: &str, look: impl FnOnce(&Group) -> T) -> Option<T> {
        self.groups.lock().by_name.get(name).map(|entry| look(&entry.group))
    }

    /// Each group's name, state and protocol type.
    pub(crate) fn list(&self) -> Vec<(String, (GroupState, String))> {
        let summary = |group: &Group| (group.state(), group.protocol_type().to_owned());
        self.groups.lock().by_name.iter().map(|(name, entry)| (name.clone(), summary(&entry.group))).collect()
    }

    fn has_just_started(&self) -> bool {
        self.started.lock().is_some_and(|started| started.elapsed() < SURVIVOR_TIME)
    }

    fn is_survivor(&self, name: &str, caller: Caller<'_>) -> bool {
        let is_foreign = |(_, mark): (&str, &str)| mark.len() == self.mark.len() && mark != self.mark;
        caller.member_id.rsplit_once(MARK).is_some_and(is_foreign)
            && caller.member_id.len() < MEMBER_BYTES / 2
            && (1..=GROUP_NAME_BYTES).contains(&name.len())
            && self.has_just_started()
            && self.update(name, true, |group, room, now| Ok(room > 0 && group.expect_survivor(caller, now)))
                == Ok(true)
    }

    /// Changes a group, which is told how many bytes it may grow by, and the time.
    fn update<T>(
        &self,
        name: &str,
        create: bool,
        change: impl FnOnce(&mut Group, usize, Instant) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let mut groups = self.groups.lock();
        let now = Instant::now();
        let room_bytes = limits::GROUPS_BYTES.saturating_sub(groups.weight);
        let earliest = groups.earliest();
        let mut group = match groups.take(name) {
            Some(group) => group,
            None if !create => return Err(Code::UnknownMemberId),
            None if groups.by_name.len() < limits::GROUPS && room_bytes > 0 => {
                Group::new(now, super::machine::GATHER_TIME)
            }
            None => return Err(Code::GroupMaxSizeReached),
        };
        let outcome = change(&mut group, room_bytes, now);
        groups.put(name, group);
        if earliest.is_none_or(|earliest| groups.earliest() < Some(earliest)) {
            self.sooner.notify_one();
        }
        outcome
    }
}

impl GroupDirectory for Coordinator {
    fn active_groups(&self) -> Vec<String> {
        self.list()
            .into_iter()
            .filter(|(_, (state, _))| *state != GroupState::Empty)
            .map(|(name, _)| name)
            .collect()
    }

    fn describe(&self, group: &str) -> Option<LiveGroup> {
        self.look(group, Group::snapshot).filter(|group| group.state != GroupState::Empty)
    }
}
