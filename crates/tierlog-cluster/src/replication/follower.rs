//! The follower's side: appending the leader's frames, and acknowledging them once they are in the page cache. As in
//! Kafka, it waits for no fsync.

use std::convert::Infallible;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tierlog_core::{Bytes, LogId, Problems, Result, err};
use tierlog_engine::Engine;
use tierlog_engine::cluster::{FollowerLog, LeaderHistory, Run};
use tierlog_runtime::Running;
use tokio::time::timeout;

use super::{LeaderMessage, RECEIVE_TIMEOUT};
use crate::metadata::SessionId;
use crate::net::{Connection, Receiver, Request};
use crate::state::{LogEnd, SharedState};

/// The name under which a log's problems list trouble with following it.
pub const FOLLOWING_JOB: &str = "following";

/// A replica that is open, or being opened. It outlasts its connection, and must be closed before anything else uses
/// the log's directory.
pub struct Follower {
    log_id: LogId,
    engine: Arc<Engine>,
    state: Arc<SharedState>,
    problems: Problems,
    /// The engine's background work for the replica.
    tasks: Running,
    log: Option<FollowerLog>,
}

impl Follower {
    pub fn new(log_id: LogId, engine: Arc<Engine>, state: Arc<SharedState>, problems: Problems) -> Self {
        let tasks = Running(engine.host().child());
        Self { log_id, engine, state, problems, tasks, log: None }
    }

    /// Follows the leader at the other end, as this session, until that fails. It may be cancelled at any point.
    pub async fn follow(&mut self, mut connection: Connection, session: SessionId) -> Result<Infallible> {
        let log_id = self.log_id;
        let Running(host) = &self.tasks;
        connection.send(&Request::Follow(log_id, session)).await?;
        let (sender, receiver) = connection.split();
        let (history, manifest) = receive::<LeaderHistory>(receiver).await?;
        let epoch = history.epoch;
        // Opening may truncate the replica. If the leader died meanwhile, the old end must not win an election.
        self.state.update(|state| state.forget_log_end(log_id));
        let log =
            self.log.insert(self.engine.follow(log_id, (history, &manifest), host, &self.problems).await?);
        loop {
            // One acknowledgement covers all the messages that have arrived together.
            if !receiver.has_message() {
                let position = log.end();
                // Recorded before it is sent, so that an election never finds less here than was acknowledged.
                self.state.update(|state| state.replica_ends_at(log_id, LogEnd { epoch, position }));
                sender.send(&position, Bytes::new()).await?;
            }
            match receive(receiver).await? {
                (LeaderMessage::Frames { segment, start }, frames) => {
                    log.append(&Run { segment, start, frames }).await?
                }
                (LeaderMessage::Manifest, manifest) => log.adopt_manifest(&manifest)?,
                (LeaderMessage::Heartbeat, _) => {}
            }
            self.problems.clear(FOLLOWING_JOB);
        }
    }

    pub async fn close(self) {
        if let Some(log) = self.log {
            log.close().await;
        }
        let Running(host) = &self.tasks;
        host.stop();
        host.stopped().await;
    }
}

async fn receive<T: DeserializeOwned>(receiver: &mut Receiver) -> Result<(T, Bytes)> {
    let received = timeout(RECEIVE_TIMEOUT, receiver.receive::<Result<T>>()).await;
    let (head, body) = received.map_err(|_| err!(Unavailable, "the leader fell silent"))??;
    Ok((head?, body))
}
