//! Passing the log from a running leader to another broker: back to its preferred leader, or to any broker when this
//! one is drained or shutting down. The whole log is uploaded first, so a handover loses nothing at any level.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Supervisor;
use crate::leadership::LeaderTerm;
use crate::metadata::{Registration, SessionId};
use crate::net::Request;
use crate::policy::election;
use crate::state::State;

/// How long the steps before the pause may take, and how long the pause may.
const STEP_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

impl Supervisor {
    /// Waits until the log should be handed over and can be, and returns to whom, with the log paused and uploaded.
    /// It returns `None` if this broker is shutting down and nobody takes the log.
    pub(super) async fn await_handover(&self, leadership: &Arc<LeaderTerm>) -> Option<SessionId> {
        loop {
            let view = self.state.view();
            let is_shutting_down = self.state.read(State::is_shutting_down);
            let own = view.registration(self.session.id());
            let is_leaving = own.is_some_and(Registration::is_leaving);
            let targets =
                own.map(|own| election::handover_targets(&view, view.log(self.log), own)).unwrap_or_default();
            for target in &targets {
                if self.prepare_handover(leadership, target, is_leaving).await
                    && self.pause_and_upload(leadership).await
                {
                    return Some(target.session());
                }
            }
            if is_shutting_down && is_leaving {
                return None;
            }
            let wait = if targets.is_empty() && !is_leaving { Duration::MAX } else { RETRY_INTERVAL };
            self.wait_for_change(&view, wait).await;
        }
    }

    /// Checks that the target can open the log, and uploads the tail while writes go on, so that the pause is short.
    async fn prepare_handover(
        &self,
        leadership: &LeaderTerm,
        target: &Registration,
        is_urgent: bool,
    ) -> bool {
        let log = leadership.log();
        let prepare = async {
            self.peers.ask::<()>(target, &Request::CanLead { log: self.log, is_urgent }).await?;
            log.upload_until(log.end()).await
        };
        matches!(timeout(STEP_TIMEOUT, prepare).await, Ok(Ok(())))
    }

    /// Stops taking writes and uploads the last ones. If that fails, it takes writes again and returns false.
    ///
    /// The log is paused rather than closed because the bucket may fail just now. A log that was closed with records
    /// still to upload could be neither handed over nor opened again until the bucket was back.
    async fn pause_and_upload(&self, leadership: &Arc<LeaderTerm>) -> bool {
        let log = leadership.log();
        self.state.update(|state| state.pause_leading(self.log));
        log.pause();
        if let Ok(Ok(())) = timeout(STEP_TIMEOUT, log.upload_until(log.end())).await {
            return true;
        }
        log.resume();
        self.state.update(|state| state.resume_leading(leadership.clone()));
        false
    }
}
