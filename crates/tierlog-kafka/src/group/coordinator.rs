//! All the groups of one broker.
//!
//! A change to a group is written to its log before any member hears of it, and before any later commit. So whatever a
//! log loses, no commit outlives the assignment that it was made under.
//!
//! Some storage cannot hold groups. There a member's id ends in a mark of the process that issued it. So, just after a
//! start, a *survivor* from the last coordinator can be told from a member that this one removed. It is asked to
//! rebalance, which lets it commit first. Calling it unknown would make it read everything since its last commit again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tierlog_core::limits::GROUP_NAME_BYTES;
use tierlog_core::parts::group_records::Records;
use tierlog_core::{Ack, ErrorKind, StorageAdapter, Token};
use tierlog_server::cluster::Cluster;
use tierlog_server::{GroupDirectory, LiveGroup};
use tokio::time::{Instant, sleep_until, timeout};

use super::messages::{Caller, JoinRequest, JoinResult, MayCommit, PendingResponse, SyncRequest, SyncResult};
use super::table::{Table, Unstored};
use super::{Found, Group, GroupLocks, GroupSummary, Heartbeat, HeartbeatResult, Lookup, TopicPartition};
use crate::error::{ApiError, ApiResult, Code};
use crate::limits;

/// How long after a start survivors are taken in: a little over a default session.
const SURVIVOR_TIME: Duration = Duration::from_secs(60);
/// What comes before the process's mark in a member's id.
const MARK: char = '@';
/// How long members wait for a change to be durable. Losing it would only cost a rebalance, and consumers must be able
/// to start while the bucket is down.
const DURABLE_TIME: Duration = Duration::from_secs(1);

/// The members of consumer groups. [`serve`](crate::serve) runs it, and others read it as a [`GroupDirectory`].
#[derive(Debug)]
pub struct Coordinator {
    table: Mutex<Table>,
    /// So that a group's revisions reach its log in order.
    store_locks: GroupLocks,
    mark: String,
    /// When it started, or this broker last gained or lost a log.
    started: Mutex<Option<Instant>>,
}

impl Default for Coordinator {
    fn default() -> Self {
        let mark = format!("{:08x}", Token::random().0 as u32);
        Self { table: Mutex::default(), store_locks: GroupLocks::default(), mark, started: Mutex::default() }
    }
}

/// Its jobs.
impl Coordinator {
    pub(crate) fn store_in(&self, storage: &Arc<dyn StorageAdapter>) {
        self.table.lock().storage = Some(Arc::downgrade(storage));
    }

    /// Runs every group's timeouts. It never returns.
    pub(crate) async fn run_timeouts(&self) {
        *self.started.lock() = Some(Instant::now());
        self.table.lock().refresh_all();
        let wake = self.table.lock().wake.clone();
        let mut stores = FuturesUnordered::new();
        loop {
            let earliest = self.table.lock().earliest().cloned();
            match earliest {
                Some((deadline, name)) if deadline <= Instant::now() => {
                    self.tick(&name);
                    // One that fails is made good by the group's next request.
                    stores.push(async move { drop(self.store(&name).await) });
                }
                later => tokio::select! {
                    () = sleep_until(later.as_ref().map_or_else(Instant::now, |(at, _)| *at)), if later.is_some() => {}
                    () = wake.notified() => {}
                    Some(()) = stores.next() => {}
                },
            }
        }
    }

    fn tick(&self, name: &str) {
        let mut table = self.table.lock();
        match table.get(name).map(|group| group.tick(Instant::now())) {
            Some(true) => table.account(name),
            _ => drop(table.remove(name)),
        }
    }

    /// Takes on the groups of the logs that this broker gains. Those of the logs that it loses are forgotten, so that
    /// their members find the new coordinator. It never returns.
    pub(crate) async fn watch_leadership(&self, cluster: Option<&dyn Cluster>) {
        let Some(cluster) = cluster else { return std::future::pending().await };
        loop {
            cluster.logs_changed().await;
            *self.started.lock() = Some(Instant::now());
            let mut table = self.table.lock();
            let moved: Vec<_> = table
                .all()
                .map(|(name, _)| name)
                .filter(|name| !cluster.coordinates(name))
                .cloned()
                .collect();
            for group in moved.iter().filter_map(|name| table.remove(name)) {
                group.resign();
            }
        }
    }

    /// Writes what has changed in a group to its log.
    async fn store(&self, name: &str) -> ApiResult<Ack> {
        if !self.table.lock().needs_storing(name) {
            return Ok(Ack::done());
        }
        let _guard = self.store_locks.lock(name).await;
        let Some(Unstored { storage, log_epoch, records, revision }) = self.table.lock().unstored(name)
        else {
            return Ok(Ack::done());
        };
        let store = storage.group_store().ok_or(Code::NotCoordinator)?;
        let ack = match store.store_members(name, log_epoch, records).await {
            // It must still be able to commit. With no members stored, none that is stale can, and a restart rebalances it.
            Err(error) if matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::LimitReached) => {
                store.store_members(name, log_epoch, Records::new()).await
            }
            stored => stored,
        }?;
        self.table.lock().note_stored(name, revision);
        Ok(ack)
    }

    pub(crate) async fn store_before_commit(&self, name: &str) -> ApiResult {
        self.store(name).await.map(drop)
    }

    /// Consumers go on reading while the log takes no writes. Their commits fail until the group is stored.
    pub(crate) async fn store_before_reply(&self, name: &str) -> Result<(), Code> {
        let stored = timeout(DURABLE_TIME, async { Ok::<_, ApiError>(self.store(name).await?.await?) }).await;
        match stored {
            Ok(Err(error)) if error.code == Code::NotLeaderOrFollower => Err(Code::NotCoordinator),
            _ => Ok(()),
        }
    }
}

/// What members ask.
impl Coordinator {
    /// What a consumer group needs to know of topics for this member's next request. `None` for a classic group,
    /// unless the request would make it a consumer group.
    pub(crate) fn lookup(&self, name: &str, member_id: &str, is_upgrading: bool) -> Option<Lookup> {
        self.inspect(name, |group| group.lookup(member_id, is_upgrading, Instant::now())).flatten()
    }

    /// The id that the member has now, and its answer.
    pub(crate) fn join(
        &self,
        name: &str,
        request: JoinRequest,
        found: Found,
    ) -> (String, PendingResponse<JoinResult>) {
        let old_id = request.member_id.clone();
        let profile = &request.profile;
        // A survivor must be among the pending members, or the group would refuse its id.
        self.register_survivor(name, Caller::new(&old_id, profile.instance_id.as_deref(), 0));
        // Assignors sort by id, so a static member's starts with what stays the same.
        let prefix = profile.instance_id.as_ref().unwrap_or(&profile.client_id);
        let new_id =
            format!("{}-{}{MARK}{}", &prefix[..prefix.floor_char_boundary(255)], Token::random(), self.mark);
        let outcome = self.update(name, old_id.is_empty(), |group, room, now| {
            group.join(request, found, &new_id, room, now)
        });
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

    pub(crate) fn classic_heartbeat(&self, name: &str, caller: Caller<'_>) -> Result<(), Code> {
        if self.register_survivor(name, caller) {
            return Err(Code::RebalanceInProgress);
        }
        let mut table = self.table.lock();
        let outcome = table.get(name).ok_or(Code::UnknownMemberId)?.classic_heartbeat(caller, Instant::now());
        table.settle(name);
        outcome
    }

    pub(crate) fn consumer_heartbeat(
        &self,
        name: &str,
        heartbeat: Heartbeat,
        found: Found,
    ) -> ApiResult<HeartbeatResult> {
        let mut table = self.table.lock();
        if heartbeat.is_joining() {
            table.create_if_absent(name)?;
        }
        let room_bytes = table.room_bytes();
        let group = table.get(name).ok_or(Code::UnknownMemberId)?;
        let outcome = group.consumer_heartbeat(heartbeat, found, room_bytes, Instant::now());
        table.settle(name);
        outcome
    }

    pub(crate) fn check_commit(
        &self,
        name: &str,
        caller: Caller<'_>,
        partitions: &[TopicPartition],
    ) -> Result<MayCommit, Code> {
        let is_survivor = self.register_survivor(name, caller);
        match self.table.lock().get(name) {
            Some(Group::Classic(group)) if is_survivor => group.check_survivors_commit(caller),
            Some(group) => {
                group.check_commit(caller, partitions, Instant::now()).map(|()| MayCommit::Anything)
            }
            None if caller.generation < 0 => Ok(MayCommit::Anything),
            None => Err(Code::UnknownMemberId),
        }
    }

    pub(crate) fn check_offset_fetch(&self, name: &str, caller: Caller<'_>) -> Result<(), Code> {
        match self.table.lock().get(name) {
            Some(Group::Consumer(group)) => group.check_offset_fetch(caller),
            _ => Ok(()),
        }
    }

    /// Each of `leavers` is a member id and an instance id.
    pub(crate) fn leave(&self, name: &str, leavers: &[(&str, Option<&str>)]) -> Vec<Result<(), Code>> {
        let outcomes = self.update(name, false, |group, _, now| {
            Ok(leavers.iter().map(|(member, instance)| group.leave(member, *instance, now)).collect())
        });
        outcomes.unwrap_or_else(|code| vec![Err(code); leavers.len()])
    }

    /// If the caller is a survivor, makes its group expect it. Says whether it is one.
    fn register_survivor(&self, name: &str, caller: Caller<'_>) -> bool {
        let is_foreign = |(_, mark): (&str, &str)| mark.len() == self.mark.len() && mark != self.mark;
        let may_be_survivor = caller.member_id.rsplit_once(MARK).is_some_and(is_foreign)
            && caller.member_id.len() <= limits::MEMBER_ID_BYTES
            && (1..=GROUP_NAME_BYTES).contains(&name.len())
            && self.started.lock().is_some_and(|started| started.elapsed() < SURVIVOR_TIME)
            && !self.table.lock().can_store(name);
        let expect = |group: &mut Group, room, now| match group {
            Group::Classic(group) => Ok(room > 0 && group.expect_survivor(caller, now)),
            Group::Consumer(_) => Ok(false),
        };
        may_be_survivor && self.update(name, true, expect) == Ok(true)
    }

    /// Changes a group, which is told how many bytes it may grow by, and the time.
    fn update<T>(
        &self,
        name: &str,
        create: bool,
        change: impl FnOnce(&mut Group, usize, Instant) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let mut table = self.table.lock();
        if create {
            table.create_if_absent(name)?;
        }
        let room_bytes = table.room_bytes();
        let outcome = change(table.get(name).ok_or(Code::UnknownMemberId)?, room_bytes, Instant::now());
        table.account(name);
        outcome
    }
}

/// What operators ask.
impl Coordinator {
    /// Forgets a group that has no members, and says whether it was known.
    pub(crate) async fn forget(&self, name: &str) -> ApiResult<bool> {
        // Or its last members would be read back.
        self.store_before_commit(name).await.map_err(ApiError::of_coordinator)?;
        let mut table = self.table.lock();
        if table.get(name).is_some_and(|group| !group.is_empty()) {
            return Err(Code::NonEmptyGroup.into());
        }
        Ok(table.remove(name).is_some())
    }

    pub(crate) fn inspect<T>(&self, name: &str, inspect: impl FnOnce(&Group) -> T) -> Option<T> {
        self.table.lock().get(name).map(|group| inspect(group))
    }

    /// Every group, in order of name.
    pub(crate) fn list(&self) -> Vec<(String, GroupSummary)> {
        self.table.lock().all().map(|(name, group)| (name.clone(), group.summary())).collect()
    }
}

impl GroupDirectory for Coordinator {
    fn active_groups(&self) -> Vec<String> {
        self.table.lock().all().filter(|(_, group)| !group.is_empty()).map(|(name, _)| name.clone()).collect()
    }

    fn describe(&self, group: &str) -> Option<LiveGroup> {
        self.inspect(group, |group| (!group.is_empty()).then(|| group.snapshot())).flatten()
    }
}
