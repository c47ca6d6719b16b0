//! All the groups of one broker, with their deadlines and their bound on memory.
//!
//! A member's id ends in a mark of the process that issued it. So, just after a start or a failover, a *survivor*
//! from the last coordinator can be told from a member that this one removed. It is asked to rebalance, which lets it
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
use super::messages::{Caller, JoinRequest, JoinResult, MayCommit, PendingResponse, SyncRequest, SyncResult};
use crate::error::Code;
use crate::limits;

/// How long after a start survivors are taken in: a little over a default session.
const SURVIVOR_TIME: Duration = Duration::from_secs(60);
/// What comes before the process's mark in a member's id.
const MARK: char = '@';

/// The members of consumer groups. [`serve`](crate::serve) runs it, and others read it as a [`GroupDirectory`].
#[derive(Debug)]
pub struct Coordinator {
    groups: Mutex<Groups>,
    /// The earliest deadline has moved up.
    deadline_moved_up: Notify,
    mark: String,
    /// When it started, or this broker last gained or lost a log.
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

/// What ListGroups shows of a group.
pub struct GroupSummary {
    pub state: GroupState,
    pub protocol_type: String,
}

impl Default for Coordinator {
    fn default() -> Self {
        let mark = format!("{:08x}", Token::random().0 as u32);
        Self { groups: Mutex::default(), deadline_moved_up: Notify::new(), mark, started: Mutex::default() }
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
    /// Runs every group's timeouts. It never returns.
    pub(crate) async fn run_timeouts(&self) {
        *self.started.lock() = Some(Instant::now());
        loop {
            match self.tick(Instant::now()) {
                Some(deadline) => drop(timeout_at(deadline, self.deadline_moved_up.notified()).await),
                None => self.deadline_moved_up.notified().await,
            }
        }
    }

    /// Forgets the groups whose logs get another leader, so that their members find the new coordinator. It
    /// never returns.
    pub(crate) async fn watch_leadership(&self, cluster: Option<&dyn Cluster>) {
        let Some(cluster) = cluster else { return std::future::pending().await };
        loop {
            cluster.logs_changed().await;
            *self.started.lock() = Some(Instant::now());
            let mut groups = self.groups.lock();
            let moved: Vec<_> =
                groups.by_name.keys().filter(|name| !cluster.coordinates(name)).cloned().collect();
            for name in moved {
                if let Some(group) = groups.take(&name) {
                    group.resign();
                }
            }
        }
    }

    /// Handles the earliest deadline if it is due, and gives the next.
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

    /// The id that the member has now, and its answer.
    pub(crate) fn join(&self, name: &str, request: JoinRequest) -> (String, PendingResponse<JoinResult>) {
        let old_id = request.member_id.clone();
        let profile = &request.profile;
        // A survivor must be among the pending members, or the group would refuse its id.
        self.register_survivor(name, Caller::new(&old_id, profile.instance_id.as_deref(), 0));
        // Assignors sort by id, so a static member's starts with what stays the same.
        let prefix = profile.instance_id.as_ref().unwrap_or(&profile.client_id);
        let new_id =
            format!("{}-{}{MARK}{}", &prefix[..prefix.floor_char_boundary(255)], Token::random(), self.mark);
        let outcome =
            self.update(name, old_id.is_empty(), |group, room, now| group.join(request, &new_id, room, now));
        let got_id = old_id.is_empty() && matches!(outcome, Ok(_) | Err(Code::MemberIdRequired));
        let member_id = if got_id { new_id } else { old_id };
        (member_id, outcome.unwrap_or_else(|code| PendingResponse::now(Err(code))))
    }

    pub(crate) fn sync(
        &self,
        name: &str,
        caller: Caller<'_>,
        request: &SyncRequest<'_>,
    ) -> PendingResponse<SyncResult> {
        let outcome = match self.register_survivor(name, caller) {
            true => Err(Code::RebalanceInProgress),
            false => self.update(name, false, |group, room, now| group.sync(caller, request, room, now)),
        };
        outcome.unwrap_or_else(|code| PendingResponse::now(Err(code)))
    }

    pub(crate) fn heartbeat(&self, name: &str, caller: Caller<'_>) -> Result<(), Code> {
        if self.register_survivor(name, caller) {
            return Err(Code::RebalanceInProgress);
        }
        let mut groups = self.groups.lock();
        groups.by_name.get_mut(name).ok_or(Code::UnknownMemberId)?.group.heartbeat(caller, Instant::now())
    }

    pub(crate) fn check_commit(&self, name: &str, caller: Caller<'_>) -> Result<MayCommit, Code> {
        let is_survivor = self.register_survivor(name, caller);
        match self.groups.lock().by_name.get_mut(name) {
            Some(entry) if is_survivor => entry.group.check_survivors_commit(caller),
            Some(entry) => entry.group.check_commit(caller, Instant::now()).map(|()| MayCommit::Anything),
            None if caller.generation < 0 => Ok(MayCommit::Anything),
            None => Err(Code::UnknownMemberId),
        }
    }

    /// Each of `leavers` is a member id and an instance id.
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

    pub(crate) fn inspect<T>(&self, name: &str, inspect: impl FnOnce(&Group) -> T) -> Option<T> {
        self.groups.lock().by_name.get(name).map(|entry| inspect(&entry.group))
    }

    /// Every group, in order of name.
    pub(crate) fn list(&self) -> Vec<(String, GroupSummary)> {
        let summary = |group: &Group| GroupSummary {
            state: group.state(),
            protocol_type: group.protocol_type().to_owned(),
        };
        self.groups.lock().by_name.iter().map(|(name, entry)| (name.clone(), summary(&entry.group))).collect()
    }

    fn has_just_started(&self) -> bool {
        self.started.lock().is_some_and(|started| started.elapsed() < SURVIVOR_TIME)
    }

    /// If the caller is a survivor, makes its group expect it. Says whether it is one.
    fn register_survivor(&self, name: &str, caller: Caller<'_>) -> bool {
        let is_foreign = |(_, mark): (&str, &str)| mark.len() == self.mark.len() && mark != self.mark;
        let may_be_survivor = caller.member_id.rsplit_once(MARK).is_some_and(is_foreign)
            && caller.member_id.len() < MEMBER_BYTES / 2
            && (1..=GROUP_NAME_BYTES).contains(&name.len())
            && self.has_just_started();
        if !may_be_survivor {
            return false;
        }
        let expected =
            self.update(name, true, |group, room, now| Ok(room > 0 && group.expect_survivor(caller, now)));
        expected == Ok(true)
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
                Group::new(now, super::state::INITIAL_REBALANCE_DELAY)
            }
            None => return Err(Code::GroupMaxSizeReached),
        };
        let outcome = change(&mut group, room_bytes, now);
        groups.put(name, group);
        if earliest.is_none_or(|earliest| groups.earliest() < Some(earliest)) {
            self.deadline_moved_up.notify_one();
        }
        outcome
    }
}

impl GroupDirectory for Coordinator {
    fn active_groups(&self) -> Vec<String> {
        self.list()
            .into_iter()
            .filter(|(_, summary)| summary.state != GroupState::Empty)
            .map(|(name, _)| name)
            .collect()
    }

    fn describe(&self, group: &str) -> Option<LiveGroup> {
        self.inspect(group, Group::snapshot).filter(|group| group.state != GroupState::Empty)
    }
}
