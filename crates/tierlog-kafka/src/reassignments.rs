//! The moves that Kafka's tools have asked this broker for. They are made one at a time, and each is atomic, so those
//! that are left when the broker stops have changed nothing.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tierlog_core::{NodeId, Remedy};
use tierlog_server::cluster::{AdminCommand, Cluster};
use tokio::sync::{Notify, oneshot};
use tracing::warn;

use crate::error::{ApiError, ApiResult, Code};

/// A topic's name, and a partition's number.
pub type Partition = (String, u32);

#[derive(Default)]
pub struct Reassignments {
    moves: Mutex<Moves>,
    added: Notify,
}

#[derive(Default)]
struct Moves {
    waiting: BTreeMap<Partition, (NodeId, oneshot::Sender<ApiResult>)>,
    running: Option<(Partition, NodeId)>,
}

/// A move that was asked for.
pub struct Moved(oneshot::Receiver<ApiResult>);

impl Moved {
    /// One that is cancelled or replaced has not failed.
    pub async fn outcome(self) -> ApiResult {
        self.0.await.unwrap_or(Ok(()))
    }
}

impl Reassignments {
    pub fn add(&self, partition: Partition, to: NodeId) -> ApiResult<Moved> {
        let mut moves = self.moves.lock();
        moves.check_not_running(&partition)?;
        let (sender, receiver) = oneshot::channel();
        moves.waiting.insert(partition, (to, sender));
        self.added.notify_one();
        Ok(Moved(receiver))
    }

    pub fn cancel(&self, partition: &Partition) -> ApiResult {
        let mut moves = self.moves.lock();
        moves.check_not_running(partition)?;
        moves.waiting.remove(partition).map(drop).ok_or(Code::NoReassignmentInProgress.into())
    }

    pub fn list(&self) -> Vec<(Partition, NodeId)> {
        let moves = self.moves.lock();
        let waiting = moves.waiting.iter().map(|(partition, (to, _))| (partition.clone(), *to));
        moves.running.iter().cloned().chain(waiting).collect()
    }

    /// Makes the moves. It never returns.
    pub async fn run(&self, cluster: Option<&dyn Cluster>) {
        let Some(cluster) = cluster else { return std::future::pending().await };
        loop {
            let Some(((topic, partition), to, asker)) = self.start_next() else {
                self.added.notified().await;
                continue;
            };
            let outcome = cluster.execute(AdminCommand::Move { topic: topic.clone(), partition, to }).await;
            self.moves.lock().running = None;
            let outcome = outcome.map(drop).map_err(|error| {
                warn!(?topic, partition, "a partition was not reassigned to broker {to}: {error}");
                let is_refused = error.remedy() == Remedy::FixRequest;
                ApiError::new(
                    if is_refused { Code::InvalidReplicaAssignment } else { Code::RequestTimedOut },
                    error,
                )
            });
            // Its request may have been answered already.
            let _ = asker.send(outcome);
        }
    }

    fn start_next(&self) -> Option<(Partition, NodeId, oneshot::Sender<ApiResult>)> {
        let mut moves = self.moves.lock();
        let (partition, (to, asker)) = moves.waiting.pop_first()?;
        moves.running = Some((partition.clone(), to));
        Some((partition, to, asker))
    }
}

impl Moves {
    fn check_not_running(&self, partition: &Partition) -> ApiResult {
        match &self.running {
            Some((running, _)) if running == partition => Err(ApiError::new(
                Code::ReassignmentInProgress,
                "the partition is being moved at this moment",
            )),
            _ => Ok(()),
        }
    }
}
