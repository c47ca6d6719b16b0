//! A broker's life in the cluster: one session after another, and the handover of its logs before it stops.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;
use tierlog_core::{Result, err};
use tokio::time::{sleep, timeout};

use crate::RETRY_PAUSE;
use crate::admin::Commands;
use crate::catalog::{CatalogWatcher, LocalCatalog};
use crate::failure_detector::FailureDetector;
use crate::metadata::ClusterView;
use crate::metadata_client::MetadataClient;
use crate::policy::assignment;
use crate::registration::Registrar;
use crate::session::Session;
use crate::state::{SharedState, State};
use crate::supervisor::Supervisors;

/// How long a start waits for every log to be served, to see whether this broker is to have one of its own.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a shutdown waits for its logs to be handed over.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(40);
/// How much of that it spends waiting for their new leaders to serve them.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Lifecycle {
    pub lease_time: Duration,
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub catalog: Arc<LocalCatalog>,
    pub registrar: Arc<Registrar>,
    pub commands: Arc<Commands>,
    pub failure_detector: FailureDetector,
    pub catalog_watcher: CatalogWatcher,
    pub supervisors: Supervisors,
}

impl Lifecycle {
    /// Runs until the broker is closed, is refused by the cluster, or panics.
    pub async fn run(self: Arc<Self>) {
        let crashed =
            |_| Err(err!(Closed, "the cluster's work has crashed, which is a bug in tierlog; restart it"));
        let outcome = AssertUnwindSafe(self.run_sessions()).catch_unwind().await.unwrap_or_else(crashed);
        if let Err(reason) = outcome {
            self.state.update(|state| state.stop(reason));
        }
        self.state.update(State::mark_finished);
    }

    async fn run_sessions(&self) -> Result<()> {
        let mut previous = None;
        loop {
            let session = tokio::select! {
                biased;
                _ = self.state.stopped() => return Ok(()),
                session = self.registrar.register(previous) => Arc::new(session?),
            };
            self.state.update(|state| state.begin_session(session.clone(), self.lease_time));
            join(self.maintain_session(&session), self.supervisors.run(&session)).await;
            // Revoking the lease lets the others take this broker's logs, so it waits until they are closed and their
            // tails are uploaded as far as they can be.
            self.registrar.revoke(&session).await;
            previous = Some(session.id().token);
        }
    }

    /// Runs a session's background work, and ends the session when its lease is lost or the broker stops.
    async fn maintain_session(&self, session: &Session) {
        tokio::select! {
            biased;
            _ = self.state.stopped() => {}
            () = self.registrar.keep_alive(session) => {
                tracing::warn!("the lease in etcd has lapsed: serving nothing until it is back");
            }
            () = self.state.wait_until(|view| !view.is_registered(session.id())) => {
                tracing::warn!("etcd no longer lists this broker");
            }
            never = self.etcd.keep_view_fresh() => never,
            never = self.failure_detector.run() => never,
            never = self.catalog_watcher.run() => never,
            never = self.registrar.publish_catalog_progress(session) => never,
            never = self.finish_starting(session) => never,
        }
        // New calls are refused from here on, and then the supervisors close their logs.
        self.state.update(State::end_session);
        session.end();
    }

    /// Marks the broker as started once it has a log of its own or needs none, so that topics which are created right
    /// after a start are spread over it too. If some log is not served, the start goes ahead without that.
    async fn finish_starting(&self, session: &Session) -> ! {
        // The first leader of log 0 makes the bucket a cluster's.
        while let version = self.catalog.version()
            && !self.catalog.is_cluster()
        {
            self.catalog.passes(version).await;
        }
        let mut add_log = pin!(self.add_log_if_needed(session));
        let is_done = timeout(START_TIMEOUT, &mut add_log).await.is_ok();
        self.state.update(State::mark_started);
        if !is_done {
            add_log.await;
        }
        std::future::pending().await
    }

    async fn add_log_if_needed(&self, session: &Session) {
        loop {
            // A log that nobody has served yet may be about to get this broker as its preferred leader.
            self.state.wait_until(|view| self.catalog.logs().all(|log| view.is_served(log))).await;
            if !assignment::needs_a_log(&self.state.view(), self.catalog.logs(), session.id().broker) {
                return;
            }
            if self.commands.add_log(session, session.id()).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Has the supervisors hand this broker's logs over, and waits a little for their new leaders to serve them.
    pub async fn hand_over_all(&self) {
        let Ok(session) = self.state.session() else { return };
        self.state.update(State::begin_shutdown);
        let led_logs = |view: &ClusterView| {
            let led = view.logs().filter(|(_, metadata)| metadata.leader == Some(session.id()));
            Vec::from_iter(led.map(|(log, _)| log))
        };
        let logs = led_logs(&self.state.view());
        let hand_over = async {
            if self.registrar.leave().await.is_err() {
                return;
            }
            self.state.wait_until(|view| led_logs(view).is_empty()).await;
            let none_is_opening = |view: &ClusterView| {
                logs.iter().all(|log| view.leader(*log).is_none() || view.is_served(*log))
            };
            let _ = timeout(REOPEN_TIMEOUT, self.state.wait_until(none_is_opening)).await;
        };
        // A log that is not handed over in time is closed here, and fails over when the lease is revoked.
        let _ = timeout(HANDOVER_TIMEOUT, session.run(hand_over)).await;
    }
}
