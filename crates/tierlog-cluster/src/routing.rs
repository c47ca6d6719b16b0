//! Finding the broker that serves a log or a partition, sending a call there, and waiting out a change of leader.

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Assignment;
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::{Epoch, ErrorKind, LogId, PartitionId, Result, err};
use tierlog_engine::Engine;
use tierlog_server::cluster::PartitionLeader;
use tokio::time::{Instant, sleep};

use crate::RETRY_PAUSE;
use crate::catalog::LocalCatalog;
use crate::metadata::{Access, CatalogProgress, ClusterView, Registration};
use crate::net::Request;
use crate::peers::Peers;
use crate::policy::election;
use crate::state::SharedState;

/// How long a call waits for a log to have a leader. A handover and a clean failover take less.
const LEADER_WAIT: Duration = Duration::from_secs(5);

pub struct Router {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub peers: Arc<Peers>,
    pub catalog: Arc<LocalCatalog>,
    /// Only for messages.
    pub takeover_after: Duration,
}

impl Router {
    /// What clients are told of a partition. It is `None` if nobody serves it, or if this broker cannot be sure.
    pub fn partition_leader(&self, partition: PartitionId) -> Option<PartitionLeader> {
        self.state.check_lease().ok()?;
        // The version comes first, so that the assignment is at least as new.
        let version = self.catalog.version();
        let assignment = self.engine.catalog_log().placement().assignment(partition);
        let view = self.state.view();
        let leader = view.serving_leader(assignment.log)?;
        let metadata = view.log(assignment.log);
        self.catalog.check_partition(partition, Access::Lookup).ok()?;
        // The partition may have left the log before this epoch began, and its leader epoch would then be wrong.
        if version < metadata.catalog_version {
            return None;
        }
        if !self.leader_knows_partition(&view, leader, partition, assignment) {
            return None;
        }
        let isr = metadata.isr.iter().filter(|follower| view.is_registered(**follower));
        Some(PartitionLeader {
            node_id: leader.id(),
            epoch: Epoch(assignment.epoch_base.0.saturating_add(metadata.epoch.0)),
            in_sync: isr.map(|follower| follower.broker).collect(),
        })
    }

    /// A leader that is cut off from the bucket has not read of partitions that were created, restored or moved to its
    /// log since. Clients must not be sent there for those.
    fn leader_knows_partition(
        &self,
        view: &ClusterView,
        leader: &Registration,
        partition: PartitionId,
        assignment: Assignment,
    ) -> bool {
        let Some(progress) = leader.catalog.filter(CatalogProgress::is_behind) else { return true };
        let catalog = self.engine.catalog_log().read();
        let is_restored = catalog
            .topic_of(partition)
            .is_ok_and(|topic| view.change_list().has_change(&topic.name, Access::Lookup, progress.read));
        partition < progress.next_partition_id && assignment.entry <= progress.read && !is_restored
    }

    /// For the operator: what a log is waiting for, or `None` if it is served.
    pub fn why_unserved(&self, view: &ClusterView, log: LogId) -> Option<String> {
        let metadata = view.log(log);
        if let Some(leader) = view.leader(log) {
            return (!metadata.serving).then(|| format!("broker {} is opening it", leader.id()));
        }
        if metadata.leader.is_some_and(|leader| view.is_registered(leader)) {
            return Some("its leader has stopped answering".to_owned());
        }
        let election = election::after_leader_loss(view, metadata, self.catalog.tail_levels(log, metadata));
        let command = format!("`tierlog cluster takeover {log} --accept-loss`");
        Some(if election.candidates.is_empty() {
            format!("no broker that runs is known to have all of it; start its last leader, or run {command}")
        } else if election.is_unclean {
            let delay = tierlog_core::text::duration(self.takeover_after);
            format!(
                "its leader has {delay} to come back, as a takeover could lose records; {command} ends the wait"
            )
        } else {
            "it is being taken over".to_owned()
        })
    }

    /// The other broker that serves a log, or `None` if etcd says that this one does.
    pub fn remote_leader(&self, log: LogId) -> Result<Option<Registration>> {
        let view = self.state.view();
        match view.serving_leader(log) {
            Some(leader) if leader.id() == self.state.broker_id() => Ok(None),
            Some(leader) => Ok(Some(leader.clone())),
            None => {
                let why = self.why_unserved(&view, log).unwrap_or_default();
                Err(err!(NotOwner, "log {log} is not served: {why}"))
            }
        }
    }

    /// Runs `local` if this broker serves the log, and otherwise sends `request` to the one that does.
    pub async fn call_leader_once<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        log: LogId,
        local: impl Fn() -> F,
        request: &Request,
    ) -> Result<T> {
        if self.state.leads(log) {
            return local().await;
        }
        match self.remote_leader(log)? {
            Some(leader) => self.peers.ask(&leader, request).await.map(|AsV1(answer)| answer),
            None => local().await,
        }
    }

    /// The same, through a change of leader. `log` is asked again at each try, as a partition may move meanwhile.
    pub async fn call_leader<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        log: impl Fn() -> LogId,
        local: impl Fn() -> F,
        request: Request,
    ) -> Result<T> {
        retry_while_not_leader(|| self.call_leader_once(log(), &local, &request)).await
    }
}

pub async fn retry_while_not_leader<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        let outcome = call().await;
        if !is_not_leader(&outcome) || !pause_before_retry(began).await {
            return outcome;
        }
    }
}

/// Whether a call went to a broker that does not lead the log, and so had no effect.
pub fn is_not_leader<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotOwner)
}

/// Returns false, at once, if a call that `began` then has waited long enough for a leader.
pub async fn pause_before_retry(began: Instant) -> bool {
    if began.elapsed() >= LEADER_WAIT {
        return false;
    }
    sleep(RETRY_PAUSE / 4).await;
    true
}
