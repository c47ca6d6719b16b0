//! All that this broker knows of the cluster and of its own roles in it, as one state machine under one lock.
//!
//! `State` is the machine. `SharedState` is the shell around it: it takes the lock, reads the clock, and wakes the
//! tasks that a transition concerns. The jobs in the layers above do the I/O, and report its results as transitions.
//!
//! Every read and write takes the lock to check the lease, so it is held only briefly. The closures that get the state
//! must take no other lock, and cannot await. The view is handed out as an immutable snapshot, so
//! whatever is computed from it is computed outside the lock.

mod machine;
mod replica;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tierlog_core::{Error, LogId, NodeId, Result};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub use self::machine::{CATCH_UP_TIME, State};
pub use self::replica::{ClosedTail, LogEnd};
use crate::leadership::LeaderTerm;
use crate::metadata::ClusterView;
use crate::session::Session;

pub struct SharedState {
    broker_id: NodeId,
    state: Mutex<State>,
    /// A copy of the version of `State::missed_changes`, written under the lock. Every write and every lookup of a
    /// topic compares it with the catalog's version, and takes no lock for that.
    notified_version: AtomicU64,
    view_changed: watch::Sender<()>,
    lifecycle_changed: watch::Sender<()>,
    leaderships_changed: Notify,
}

impl SharedState {
    pub fn new(broker_id: NodeId) -> Self {
        Self {
            broker_id,
            state: Mutex::new(State::new(broker_id)),
            notified_version: AtomicU64::new(0),
            view_changed: watch::Sender::default(),
            lifecycle_changed: watch::Sender::default(),
            leaderships_changed: Notify::new(),
        }
    }

    pub fn read<T>(&self, query: impl FnOnce(&State) -> T) -> T {
        query(&self.state.lock())
    }

    /// Makes a transition, and wakes those that it concerns once the lock is released.
    pub fn update<T>(&self, transition: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = transition(&mut state);
        let wakeups = state.take_wakeups();
        self.notified_version.store(state.missed_changes().version, Ordering::Release);
        drop(state);

        if wakeups.view {
            self.view_changed.send_replace(());
        }
        if wakeups.lifecycle {
            self.lifecycle_changed.send_replace(());
        }
        if wakeups.leaderships {
            self.leaderships_changed.notify_one();
        }
        outcome
    }

    pub fn broker_id(&self) -> NodeId {
        self.broker_id
    }

    pub fn view(&self) -> Arc<ClusterView> {
        self.read(|state| state.view().clone())
    }

    /// The latest version of the catalog that etcd has told this broker of.
    pub fn notified_version(&self) -> u64 {
        self.notified_version.load(Ordering::Acquire)
    }

    /// Fails with `NotOwner` if the lease may have expired.
    pub fn check_lease(&self) -> Result<()> {
        self.read(|state| state.session(Instant::now()).map(drop))
    }

    /// The present session, while its lease holds.
    pub fn session(&self) -> Result<Arc<Session>> {
        self.read(|state| state.session(Instant::now()).cloned())
    }

    /// A log that this broker serves, while its lease holds.
    pub fn leadership(&self, log: LogId) -> Result<Arc<LeaderTerm>> {
        self.read(|state| state.leadership(log, Instant::now()).cloned())
    }

    pub fn leads(&self, log: LogId) -> bool {
        self.read(|state| state.leadership(log, Instant::now()).is_ok())
    }

    /// Waits until `find` gives something. It is called outside the lock, now and whenever the view or the missed
    /// changes have changed.
    pub async fn wait_for<T>(&self, mut find: impl FnMut(&ClusterView) -> Option<T>) -> T {
        // Subscribe before looking, so that a change in between is not missed.
        let mut changes = self.view_changes();
        loop {
            if let Some(found) = find(&self.view()) {
                return found;
            }
            // This cannot fail, as `self` has the sender.
            let _ = changes.changed().await;
        }
    }

    pub async fn wait_until(&self, mut holds: impl FnMut(&ClusterView) -> bool) {
        self.wait_for(|view| holds(view).then_some(())).await;
    }

    pub fn view_changes(&self) -> watch::Receiver<()> {
        self.view_changed.subscribe()
    }

    /// Resolves once this broker has gained or lost a log since the last call resolved. One caller may wait.
    pub async fn leaderships_changed(&self) {
        self.leaderships_changed.notified().await;
    }

    pub async fn started(&self) {
        self.wait_for_lifecycle(|state| state.has_started().then_some(())).await;
    }

    pub async fn stopped(&self) -> Error {
        self.wait_for_lifecycle(|state| state.stop_reason().cloned()).await
    }

    pub async fn finished(&self) {
        self.wait_for_lifecycle(|state| state.has_finished().then_some(())).await;
    }

    async fn wait_for_lifecycle<T>(&self, find: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.lifecycle_changed.subscribe();
        loop {
            if let Some(found) = self.read(&find) {
                return found;
            }
            // This cannot fail, as `self` has the sender.
            let _ = changes.changed().await;
        }
    }
}
