//! The state machine. It does no I/O, reads no clock and never calls the engine: callers pass in what it needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Epoch, Error, LogId, NodeId, Position, Problems, Result, err};
use tokio::time::Instant;

use super::replica::{ClosedTail, LogEnd, Replica};
use crate::leadership::LeaderTerm;
use crate::metadata::{ChangeList, ClusterView, Liveness, SessionId};
use crate::session::Session;

/// How long calls wait for this broker to read a change to the catalog. After that the bucket counts as unreachable,
/// and calls for the changed topics are refused at once.
pub const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// A broker that has missed changes to more topics than this refuses all topics.
const MAX_MISSED_TOPICS: usize = 10_000;
/// A broker is handed its logs back only once its session is this old, so that one which keeps crashing gets none.
const MIN_SESSION_AGE: Duration = Duration::from_secs(2);

pub struct State {
    broker_id: NodeId,
    view: Arc<ClusterView>,

    session: Option<LeasedSession>,
    has_lost_a_lease: bool,

    replicas: BTreeMap<LogId, Replica>,

    /// The changes to topics that etcd has listed and that this broker has not read from the bucket.
    missed_changes: ChangeList,
    /// The catalog's version when `missed_changes` was last updated.
    catalog_read: u64,
    /// While there are missed changes, when calls stop waiting for them to be read.
    catch_up_deadline: Option<Instant>,
    /// The last change to ACLs or quotas that may have been acknowledged without this broker's having read it.
    binding_access: u64,

    has_started: bool,
    /// Drained or shutting down: this broker hands over its logs, and takes no others.
    is_leaving: bool,
    /// Shutting down: it gives up its logs even if no broker takes them.
    is_shutting_down: bool,
    stop_reason: Option<Error>,
    /// Stopped, and every log is closed.
    has_finished: bool,

    wakeups: Wakeups,
}

struct LeasedSession {
    session: Arc<Session>,
    expires: Instant,
}

/// Whom the last transitions must wake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Wakeups {
    /// Those that wait for the view, or for the missed changes.
    pub view: bool,
    /// The one that waits for this broker to gain or lose a log.
    pub leaderships: bool,
    /// Those that wait for this broker to start, stop or finish.
    pub lifecycle: bool,
}

impl State {
    pub(super) fn new(broker_id: NodeId) -> Self {
        Self {
            broker_id,
            view: Arc::default(),
            session: None,
            has_lost_a_lease: false,
            replicas: BTreeMap::new(),
            missed_changes: ChangeList::default(),
            catalog_read: 0,
            catch_up_deadline: None,
            binding_access: 0,
            has_started: false,
            is_leaving: false,
            is_shutting_down: false,
            stop_reason: None,
            has_finished: false,
            wakeups: Wakeups::default(),
        }
    }

    pub(super) fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }
}

/// The view of the cluster.
impl State {
    pub fn view(&self) -> &Arc<ClusterView> {
        &self.view
    }

    /// Takes a view unless it is older than the present one. etcd's answers can arrive out of order.
    pub fn advance_view(&mut self, mut view: ClusterView) {
        if view.revision() > self.view.revision() {
            view.inherit_liveness(&self.view);
            self.reset_view(Arc::new(view));
        }
    }

    /// Takes a view whatever its revision. An etcd that has lost its data counts from the start again.
    pub fn reset_view(&mut self, view: Arc<ClusterView>) {
        self.view = view;
        self.wakeups.view = true;
    }

    pub fn set_liveness(&mut self, session: SessionId, liveness: Liveness) {
        if self.view.liveness(session) != Some(liveness) {
            Arc::make_mut(&mut self.view).set_liveness(session, liveness);
            self.wakeups.view = true;
        }
    }
}

/// The session and its lease.
///
/// A broker that is cut off from etcd, or frozen, is not told when its lease expires, and others may then be elected
/// to lead its logs. So it keeps a deadline of its own, and checks it at every call. The deadline counts from when the
/// last successful renewal was *sent*. etcd counts from when it arrived, so the broker always stops taking calls
/// first. A write that is already pending may still be acknowledged by its upload, which a new leader's stop fences.
impl State {
    /// The present session, unless its lease may have expired.
    pub fn session(&self, now: Instant) -> Result<&Arc<Session>> {
        match &self.session {
            Some(leased) if now < leased.expires => Ok(&leased.session),
            _ => Err(err!(NotOwner, "this broker has no lease in etcd at present")),
        }
    }

    pub fn lease_expiry(&self) -> Option<Instant> {
        self.session.as_ref().map(|leased| leased.expires)
    }

    /// Whether an earlier session of this process has ended.
    pub fn has_lost_a_lease(&self) -> bool {
        self.has_lost_a_lease
    }

    pub fn begin_session(&mut self, session: Arc<Session>, lease_time: Duration) {
        let expires = session.began() + lease_time;
        self.session = Some(LeasedSession { session, expires });
        // No change has waited for a broker without a lease. The view is from this one's registration or later, so it
        // lists them all.
        self.binding_access = self.view.change_list().access;
    }

    /// Returns false if the lease has expired meanwhile. A session that has stopped serving never resumes.
    pub fn renew_lease(&mut self, expires: Instant, now: Instant) -> bool {
        match &mut self.session {
            Some(leased) if now < leased.expires => {
                leased.expires = expires;
                true
            }
            _ => false,
        }
    }

    pub fn end_session(&mut self) {
        self.session = None;
        self.has_lost_a_lease = true;
    }
}

/// This broker's role for each log. Only the log's supervisor makes these transitions.
impl State {
    /// A log that this broker serves, while its lease holds.
    pub fn leadership(&self, log: LogId, now: Instant) -> Result<&Arc<LeaderTerm>> {
        self.session(now)?;
        let leadership = self.replicas.get(&log).and_then(|replica| replica.leadership.as_ref());
        leadership
            .ok_or_else(|| err!(NotOwner, "broker {} does not serve log {log} at present", self.broker_id))
    }

    /// Whether this broker will take a log from its running leader. It `is_urgent` if that leader is leaving.
    pub fn check_can_lead(&self, log: LogId, is_urgent: bool, now: Instant) -> Result<()> {
        let is_backing_off = self.backoff_until(log).is_some_and(|until| now < until);
        let is_too_new = !is_urgent && now < self.session(now)?.began() + MIN_SESSION_AGE;
        if is_backing_off || is_too_new || self.is_leaving {
            return Err(err!(Unavailable, "broker {} cannot take log {log} at present", self.broker_id));
        }
        Ok(())
    }

    pub fn log_end(&self, log: LogId) -> LogEnd {
        self.replicas.get(&log).map(|replica| replica.end).unwrap_or_default()
    }

    /// The log end to tell another broker. A broker that has just started must not answer zero before it has looked at
    /// its disk: a returning leader would conclude that no follower has more than it has, and lose those records.
    pub fn measured_log_end(&self, log: LogId) -> Result<LogEnd> {
        match self.replicas.get(&log) {
            Some(replica) if replica.is_measured => Ok(replica.end),
            _ => Err(err!(Unavailable, "this broker has not yet seen how far its replica goes")),
        }
    }

    /// Whether this process led a log in `epoch` and certainly still has all of it.
    pub fn has_intact_epoch(&self, log: LogId, epoch: Epoch) -> bool {
        self.replicas.get(&log).is_some_and(|replica| replica.intact_epoch == Some(epoch))
    }

    pub fn backoff_until(&self, log: LogId) -> Option<Instant> {
        self.replicas.get(&log)?.backoff_until
    }

    /// A log of which this disk may have the only copy of some records.
    pub fn log_with_only_copy(&self) -> Option<LogId> {
        self.replicas.iter().find(|(_, replica)| replica.has_only_copy).map(|(log, _)| *log)
    }

    /// Each log's list of problems.
    pub fn log_problems(&self) -> Vec<(LogId, Problems)> {
        self.replicas.iter().map(|(log, replica)| (*log, replica.problems.clone())).collect()
    }

    /// Starts to track a log, unless an earlier session has, and returns its list of problems.
    pub fn track_log(&mut self, log: LogId) -> Problems {
        self.replica(log).problems.clone()
    }

    pub fn start_leading(&mut self, leadership: Arc<LeaderTerm>) {
        self.replica(leadership.log_id()).end = LogEnd::default();
        self.resume_leading(leadership);
    }

    /// Stops serving a log for the last step of a handover. Nobody is woken, as the handover may yet be called off.
    pub fn pause_leading(&mut self, log: LogId) {
        self.replica(log).leadership = None;
    }

    pub fn resume_leading(&mut self, leadership: Arc<LeaderTerm>) {
        let replica = self.replica(leadership.log_id());
        replica.leadership = Some(leadership);
        self.wakeups.leaderships = true;
    }

    pub fn stop_leading(&mut self, log: LogId) {
        self.replica(log).leadership = None;
        self.wakeups.leaderships = true;
    }

    /// The engine's status covers only open logs. Without this, a broker that loses its lease during an outage of the
    /// bucket would report that it has nothing left to upload.
    pub fn record_closed_tail(&mut self, log: LogId, tail: ClosedTail) {
        self.replica(log).closed_tail = Some(tail);
    }

    /// Forgets the tails of logs that a later epoch has served, and returns the others. A later leader has uploaded
    /// the tail, or has recorded that it may be lost.
    pub fn prune_closed_tails(&mut self) -> Vec<ClosedTail> {
        for (log, replica) in &mut self.replicas {
            let present_epoch = self.view.log(*log).epoch;
            replica.closed_tail.take_if(|tail| tail.bytes == 0 || tail.epoch < present_epoch);
        }
        self.replicas.values().filter_map(|replica| replica.closed_tail).collect()
    }

    /// A log that this broker led has been closed.
    pub fn log_closed(&mut self, log: LogId, is_uploaded: bool, intact_epoch: Option<Epoch>) {
        let replica = self.replica(log);
        replica.has_only_copy = !is_uploaded;
        replica.intact_epoch = intact_epoch;
    }

    /// Another broker serves a log, so no failover depends on this disk any longer.
    pub fn other_leader_serves(&mut self, log: LogId) {
        self.replica(log).has_only_copy = false;
    }

    pub fn back_off(&mut self, log: LogId, until: Instant) {
        self.replica(log).backoff_until = Some(until);
    }

    /// The replica has been appended to, or recovered from the disk.
    pub fn replica_ends_at(&mut self, log: LogId, end: LogEnd) {
        self.replica(log).end = end;
    }

    pub fn replica_measured(&mut self, log: LogId) {
        self.replica(log).is_measured = true;
    }

    /// The replica is about to be truncated, or has been deleted.
    pub fn forget_log_end(&mut self, log: LogId) {
        self.replica(log).end = LogEnd::default();
    }

    /// A damaged replica counts as empty, so that any other is elected before it. It keeps its epoch, if that is
    /// known, so that it is not measured again.
    pub fn replica_damaged(&mut self, log: LogId) {
        self.replica(log).end.position = Position(0);
    }

    /// Forgets every log, and the session, without which a task that has not stopped yet cannot serve one again. The
    /// open ones are returned, to be dropped once the lock is released.
    #[must_use]
    pub fn forget_logs(&mut self) -> Vec<Arc<LeaderTerm>> {
        self.session = None;
        std::mem::take(&mut self.replicas).into_values().filter_map(|replica| replica.leadership).collect()
    }

    fn replica(&mut self, log: LogId) -> &mut Replica {
        self.replicas.entry(log).or_default()
    }
}

/// The changes to the catalog that this broker knows of and has not read. `catalog` explains why it must know.
impl State {
    pub fn missed_changes(&self) -> &ChangeList {
        &self.missed_changes
    }

    pub fn catch_up_deadline(&self) -> Option<Instant> {
        self.catch_up_deadline
    }

    /// Whether this broker has been behind for so long that the bucket counts as unreachable.
    pub fn is_catch_up_overdue(&self, now: Instant) -> bool {
        self.catch_up_deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Whether this broker must not go by the ACLs that it has, having `read` the catalog so far. It has its time to
    /// catch up only while a change still waits for it.
    pub fn has_stale_acls(&self, read: u64, now: Instant) -> bool {
        self.binding_access > read || (self.missed_changes.access > read && self.is_catch_up_overdue(now))
    }

    /// This broker is about to say in etcd which changes it knows of, and they then wait for it no longer.
    pub fn confirm_missed_changes(&mut self) {
        self.binding_access = self.binding_access.max(self.missed_changes.access);
    }

    /// Adds the changes in etcd's list, and drops those up to `read`, the version that this broker has of the catalog.
    pub fn apply_change_list(&mut self, listed: &ChangeList, read: u64, now: Instant) {
        if listed.version < self.missed_changes.version {
            // The list was withdrawn, or etcd has lost its data.
            self.missed_changes = ChangeList::default();
        }
        self.missed_changes.merge(listed);
        // A change that has been withdrawn binds nobody.
        self.binding_access = self.binding_access.min(self.missed_changes.access);
        self.missed_changes.forget_until(read);
        self.missed_changes.keep_newest(MAX_MISSED_TOPICS);

        // The time starts again at every entry that is read, so a broker that is working through a burst of changes
        // is not taken to have lost the bucket.
        if self.missed_changes.version <= read {
            self.catch_up_deadline = None;
        } else if self.catch_up_deadline.is_none() || read != self.catalog_read {
            self.catch_up_deadline = Some(now + CATCH_UP_TIME);
        }
        self.catalog_read = read;
        self.wakeups.view = true;
    }
}

/// Starting and stopping.
impl State {
    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    pub fn stop_reason(&self) -> Option<&Error> {
        self.stop_reason.as_ref()
    }

    pub fn has_finished(&self) -> bool {
        self.has_finished
    }

    /// This broker has a session, and a log of its own if it is to have one.
    pub fn mark_started(&mut self) {
        self.has_started = true;
        self.wakeups.lifecycle = true;
    }

    /// Nobody is woken by this or by `begin_shutdown`. Supervisors act once etcd shows that the broker is leaving.
    pub fn begin_leaving(&mut self) {
        self.is_leaving = true;
    }

    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    /// The first reason is kept.
    pub fn stop(&mut self, reason: Error) {
        self.stop_reason.get_or_insert(reason);
        self.wakeups.lifecycle = true;
    }

    pub fn mark_finished(&mut self) {
        self.has_finished = true;
        self.wakeups.lifecycle = true;
    }
}
