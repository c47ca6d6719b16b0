//! One task for each log, which keeps this broker in the role that etcd gives it. It lasts for one session.
//!
//! | etcd says that the log has | The supervisor | In |
//! |---|---|---|
//! | This session as its leader | Opens it, serves it, and in the end resigns | `leader`, `open`, `handover` |
//! | Another leader, which serves it | Follows it, or deletes a replica that is no longer needed | `follower` |
//! | Another leader, which is opening it | Waits | |
//! | No leader | Takes part in the election | `failover` |
//!
//! Only the supervisor opens and closes the log's directory, and it has one role at a time. So a broker has stopped
//! acknowledging an old leader's frames before it can be elected in that leader's place.

mod failover;
mod follower;
mod handover;
mod leader;
mod open;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tierlog_core::{LogId, Problems, Result};
use tierlog_engine::Engine;
use tierlog_runtime::Host;
use tokio::time::timeout;

use self::failover::Vacancy;
use crate::RETRY_PAUSE;
use crate::catalog::{CatalogPublisher, LocalCatalog};
use crate::metadata::{ClusterView, LogMetadata};
use crate::metadata_client::MetadataClient;
use crate::peers::Peers;
use crate::policy::assignment;
use crate::session::Session;
use crate::state::SharedState;

// The names under which a log's problems are listed.
const LEADING_JOB: &str = "leading";
const FAILOVER_JOB: &str = "failover";
const DELETING_JOB: &str = "deleting a replica";

/// What every log's supervisor is started with.
pub struct Supervisors {
    pub engine: Arc<Engine>,
    pub host: Host,
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub peers: Arc<Peers>,
    pub catalog: Arc<LocalCatalog>,
    pub publisher: Arc<CatalogPublisher>,
    pub wanted_followers: usize,
    /// How long a leader gets to come back before an unclean election.
    pub takeover_after: Duration,
}

impl Supervisors {
    /// Runs a supervisor for each log, new ones too. Returns once the session has ended and every log is closed.
    pub async fn run(&self, session: &Arc<Session>) {
        let mut running = FuturesUnordered::new();
        while !session.has_ended() {
            let version = self.catalog.version();
            for log in self.catalog.logs().skip(running.len()) {
                running.push(self.host.run(self.supervisor(log, session.clone()).run()));
            }
            tokio::select! {
                biased;
                () = session.ended() => {}
                _ = running.next() => break,
                () = self.catalog.passes(version) => {}
            }
        }
        while running.next().await.is_some() {}
    }

    fn supervisor(&self, log: LogId, session: Arc<Session>) -> Supervisor {
        Supervisor {
            log,
            session,
            engine: self.engine.clone(),
            host: self.host.clone(),
            state: self.state.clone(),
            etcd: self.etcd.clone(),
            peers: self.peers.clone(),
            catalog: self.catalog.clone(),
            publisher: self.publisher.clone(),
            wanted_followers: self.wanted_followers,
            takeover_after: self.takeover_after,
            problems: self.state.update(|state| state.track_log(log)),
            disk_work: None,
            vacancy: None,
            failures: 0,
        }
    }
}

struct Supervisor {
    log: LogId,
    session: Arc<Session>,
    engine: Arc<Engine>,
    host: Host,
    state: Arc<SharedState>,
    etcd: Arc<MetadataClient>,
    peers: Arc<Peers>,
    catalog: Arc<LocalCatalog>,
    publisher: Arc<CatalogPublisher>,
    wanted_followers: usize,
    takeover_after: Duration,
    problems: Problems,

    /// A task that is closing or measuring the replica. Nothing else may open the directory until it has ended.
    disk_work: Option<Shared<BoxFuture<'static, ()>>>,
    /// Set while the log is waiting for a new leader to serve it.
    vacancy: Option<Vacancy>,
    /// How many times in a row this broker has failed as the log's leader.
    failures: u32,
}

impl Supervisor {
    async fn run(mut self) -> Result<()> {
        while !self.session.has_ended() {
            self.take_role().await;
        }
        self.finish_disk_work().await;
        Ok(())
    }

    /// Does what the present view asks for, and returns when it is time to look again.
    async fn take_role(&mut self) {
        let view = self.state.view();
        let Some(leader) = view.leader(self.log) else { return self.await_election(&view).await };
        self.problems.clear(FAILOVER_JOB);
        let metadata = view.log(self.log);
        if leader.session() == self.session.id() {
            self.lead().await;
        } else if metadata.serving {
            self.vacancy = None;
            self.state.update(|state| state.other_leader_serves(self.log));
            self.problems.clear(LEADING_JOB);
            if assignment::should_follow(&view, metadata, self.session.id()) {
                self.follow(leader).await;
            } else {
                self.delete_unneeded_replica(&view).await;
            }
        } else {
            self.wait_for_change(&view, Duration::MAX).await;
        }
    }

    async fn await_election(&mut self, view: &ClusterView) {
        let session = self.session.clone();
        match session.run(self.try_failover(view)).await {
            Some(Ok(wait)) => self.wait_for_change(view, wait).await,
            Some(Err(error)) => {
                self.problems.report(FAILOVER_JOB, error);
                self.wait_for_change(view, 5 * RETRY_PAUSE).await;
            }
            None => {}
        }
    }

    /// Waits until the view differs from this one, the session ends, or this time has passed.
    async fn wait_for_change(&self, seen: &ClusterView, at_most: Duration) {
        self.session.run(timeout(at_most, self.state.wait_until(|view| view.differs_from(seen)))).await;
    }

    /// Remembers a task that has been started on the log's directory.
    fn track_disk_work(&mut self, task: impl Future + Send + 'static) {
        self.disk_work = Some(task.map(drop).boxed().shared());
    }

    /// It is cancel safe: the task is forgotten only once it has ended.
    async fn finish_disk_work(&mut self) {
        if let Some(task) = &mut self.disk_work {
            task.await;
        }
        self.disk_work = None;
    }

    /// The log's key in the present view.
    fn metadata(&self) -> LogMetadata {
        self.state.view().log(self.log).clone()
    }

    /// Changes the log's key. It fails with `Fenced` unless this session is the leader.
    async fn update_as_leader(&self, edit: impl Fn(&mut LogMetadata) + Sync) -> Result<()> {
        let edit = |metadata: &mut LogMetadata| {
            edit(metadata);
            true
        };
        self.etcd.update_log_as_leader(&self.session, self.log, edit).await?;
        Ok(())
    }
}
