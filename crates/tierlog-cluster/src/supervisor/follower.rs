//! While another broker serves the log: following it, or deleting a replica that is no longer needed.

use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::ErrorKind;
use tokio::time::timeout;

use super::{DELETING_JOB, Supervisor};
use crate::RETRY_PAUSE;
use crate::metadata::{ClusterView, Registration};
use crate::policy::assignment;
use crate::replication::{FOLLOWING_JOB, Follower};

/// How long to wait before another try at deleting a replica.
const DELETE_INTERVAL: Duration = Duration::from_secs(3);

impl Supervisor {
    /// Follows one leader over one connection, until that breaks or this broker should no longer follow.
    pub(super) async fn follow(&mut self, leader: &Registration) {
        self.finish_disk_work().await;
        let log = self.log;
        let session = self.session.id();
        let should_stop = |view: &ClusterView| {
            let is_same_leader =
                view.serving_leader(log).is_some_and(|present| present.token == leader.token);
            !is_same_leader || !assignment::should_follow(view, view.log(log), session)
        };
        let mut follower = Follower::new(log, self.engine.clone(), self.state.clone(), self.problems.clone());
        let follow = async {
            let connection = self.peers.connect(leader).await?;
            follower.follow(connection, session).await
        };
        let failure = tokio::select! {
            biased;
            () = self.session.ended() => None,
            () = self.state.wait_until(should_stop) => None,
            Err(error) = follow => Some(error),
        };
        // Closing fsyncs the replica. It runs in the background, so that an election need not wait for it.
        self.track_disk_work(self.host.run(follower.close().map(Ok)));

        let Some(error) = failure else { return self.problems.clear(FOLLOWING_JOB) };
        // A leader that refuses is busy closing something, and one that has died shows as dead in a moment. Neither is
        // a problem of this broker's.
        let is_refused = error.kind() == ErrorKind::NotOwner;
        let pause = if is_refused { RETRY_PAUSE } else { 3 * RETRY_PAUSE };
        let has_role_changed = timeout(pause, self.state.wait_until(should_stop)).await.is_ok();
        if is_refused || has_role_changed {
            self.problems.clear(FOLLOWING_JOB);
        } else {
            self.problems.report(FOLLOWING_JOB, error);
        }
    }

    /// A broker that is still in the ISR keeps its replica, since it could be elected. So does the preferred leader,
    /// which will get the log back. The engine also keeps one that has records which the bucket lacks.
    pub(super) async fn delete_unneeded_replica(&mut self, view: &ClusterView) {
        self.problems.clear(FOLLOWING_JOB);
        self.finish_disk_work().await;
        let metadata = view.log(self.log);
        let session = self.session.id();
        if metadata.preferred_leader == Some(session.broker) || metadata.isr.contains(&session) {
            self.problems.clear(DELETING_JOB);
            return self.wait_for_change(view, Duration::MAX).await;
        }
        let mut wait = DELETE_INTERVAL;
        match self.engine.discard_copy(self.log, metadata.epoch).await {
            Ok(is_deleted) => {
                if is_deleted {
                    self.state.update(|state| state.forget_log_end(self.log));
                    wait = Duration::MAX;
                }
                self.problems.clear(DELETING_JOB);
            }
            Err(error) => self.problems.report(DELETING_JOB, error),
        }
        self.wait_for_change(view, wait).await;
    }
}
