//! Leading the log: opening it, serving it, closing it, and resigning in etcd.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Error, ErrorKind, LogId, Result, StorageAdapter};
use tierlog_engine::cluster::LeaderLog;
use tierlog_runtime::Running;
use tokio::time::Instant;

use super::{LEADING_JOB, Supervisor};
use crate::leadership::LeaderTerm;
use crate::metadata::{ClusterView, Levels, LogMetadata, SessionId, Tail};
use crate::session::Session;
use crate::state::{ClosedTail, SharedState};

/// How long a broker leaves a log to the others after its first failure as leader. It doubles with each failure.
const BACKOFF: Duration = Duration::from_secs(1);

/// Why this broker stops leading.
enum Ending {
    /// It gives the log up: to this session, or with `None` to whoever is elected.
    Handover(Option<SessionId>),
    /// The log did not open, or takes no more writes.
    Failed(Error),
    /// The session has ended, or etcd names another leader.
    Deposed,
}

impl Supervisor {
    /// Leads the log for one epoch.
    pub(super) async fn lead(&mut self) {
        let tasks = Running(self.engine.host().child());
        let Running(host) = &tasks;
        let session = self.session.clone();
        let state = self.state.clone();
        let opened = tokio::select! {
            biased;
            () = deposed(&session, &state, self.log) => Err(Ending::Deposed),
            opened = self.open_or_time_out(host) => opened.map_err(Ending::Failed),
        };
        let mut is_uploaded = false;
        let ending = match opened {
            Err(ending) => ending,
            Ok(log) => {
                let leadership = self.start_serving(log);
                let ending = self.serve(&leadership).await;
                is_uploaded = self.close(&leadership, &ending).await;
                ending
            }
        };
        // The log's background work must have stopped before another broker is named, or this one opens it again.
        host.stop();
        host.stopped().await;
        self.problems.clear_all();
        self.vacancy = None;
        match ending {
            Ending::Deposed => {}
            // The chosen broker may lack whatever was not uploaded, so in that case there must be an election.
            Ending::Handover(successor) => {
                self.resign(successor.filter(|_| is_uploaded), is_uploaded, false).await
            }
            Ending::Failed(error) => {
                let is_damaged = error.kind() == ErrorKind::Damaged;
                self.record_failure(error);
                self.resign(None, is_uploaded, is_damaged).await;
            }
        }
    }

    fn start_serving(&mut self, log: LeaderLog) -> Arc<LeaderTerm> {
        let leadership = Arc::new(LeaderTerm::new(self.log, log, self.session.clone()));
        leadership.log().serve();
        self.state.update(|state| state.start_leading(leadership.clone()));
        self.problems.clear(LEADING_JOB);
        self.failures = 0;
        tracing::info!("log {}: serving in epoch {}", self.log, leadership.log().epoch());
        leadership
    }

    /// Reads, writes and replication go on in other tasks. This one waits for a reason to stop.
    async fn serve(&self, leadership: &Arc<LeaderTerm>) -> Ending {
        tokio::select! {
            biased;
            () = deposed(&self.session, &self.state, self.log) => Ending::Deposed,
            error = leadership.log().failed() => Ending::Failed(error),
            _ = self.maintain_tail_levels(leadership.log()) => Ending::Deposed,
            successor = self.await_handover(leadership) => Ending::Handover(successor),
        }
    }

    /// Keeps etcd's `tail_levels` true as topics change. It returns only if this session no longer leads.
    ///
    /// Suppose that a topic goes from `sync` to `bucket`, and the leader dies with `sync` records still in its tail.
    /// An election that went by the catalog alone would see nothing to lose, and would not wait for this disk. So a
    /// level is added at once, and removed only when everything that was written before the change is uploaded.
    ///
    /// Transactions and groups' members add `replica` for the rest of the epoch, whatever the topics say.
    async fn maintain_tail_levels(&self, log: &LeaderLog) -> Result<()> {
        let mut writes_at_replica = false;
        loop {
            let version = self.catalog.version();
            let recorded = self.metadata().tail_levels;
            let of_topics = self.catalog.levels(self.log, self.engine.info().durability);
            let present = of_topics.union(Levels { replica: writes_at_replica, ..Levels::default() });
            let both = recorded.union(present);
            if both != recorded {
                self.record_tail_levels(both).await?;
            }
            if writes_at_replica {
                log.allow_replica();
            }
            if both != present && log.upload_until(log.end()).await.is_ok() {
                self.record_tail_levels(present).await?;
            }
            tokio::select! {
                biased;
                () = log.writes_at_replica(), if !writes_at_replica => writes_at_replica = true,
                () = self.catalog.passes(version) => {}
            }
        }
    }

    async fn record_tail_levels(&self, levels: Levels) -> Result<()> {
        let record = |metadata: &mut LogMetadata| {
            let is_new = metadata.tail_levels != levels;
            metadata.tail_levels = levels;
            is_new
        };
        self.etcd.update_log_as_leader(&self.session, self.log, record).await?;
        Ok(())
    }

    /// Closes the log, and returns whether the bucket has all of it.
    async fn close(&self, leadership: &LeaderTerm, ending: &Ending) -> bool {
        let log = leadership.log();
        self.state.update(|state| state.stop_leading(self.log));
        // Closing can take long, and uploads what it can. The status must show the tail both meanwhile and afterwards.
        self.record_closed_tail(log);
        let is_uploaded = log.close().await;
        self.record_closed_tail(log);
        // Unless the session has ended, followers are served until now, so that they can still acknowledge pending
        // writes. If it has, only the upload could.
        leadership.end();
        let intact_epoch = matches!(ending, Ending::Deposed).then(|| log.epoch());
        self.state.update(|state| state.log_closed(self.log, is_uploaded, intact_epoch));
        is_uploaded
    }

    fn record_closed_tail(&self, log: &LeaderLog) {
        let (bytes, age) = log.upload_lag();
        let tail = ClosedTail { epoch: log.epoch(), bytes, age, measured_at: Instant::now() };
        self.state.update(|state| state.record_closed_tail(self.log, tail));
    }

    /// Backs off, or a broker with a bad disk would win the election again and again. Being fenced is no fault of this
    /// broker's, so it may stand again at once.
    fn record_failure(&mut self, error: Error) {
        let backoff = match error.kind() {
            ErrorKind::Fenced => Duration::ZERO,
            _ => BACKOFF * 2_u32.pow(self.failures.min(5)),
        };
        self.failures += 1;
        self.state.update(|state| {
            state.back_off(self.log, Instant::now() + backoff);
            if error.kind() == ErrorKind::Damaged {
                state.replica_damaged(self.log);
            }
        });
        self.problems.report(LEADING_JOB, error);
    }

    /// Names the next leader in etcd, or none, and says where the tail is.
    async fn resign(&self, successor: Option<SessionId>, is_uploaded: bool, is_damaged: bool) {
        let session = self.session.id();
        let resign = |metadata: &mut LogMetadata| {
            metadata.leader = successor;
            metadata.serving = false;
            if is_uploaded {
                // Any broker may now be elected. The ISR stays only so that its followers are preferred.
                metadata.tail = Tail::NothingToWaitFor;
            } else if is_damaged && metadata.isr.contains(&session) {
                // This broker was elected from the ISR and found its replica damaged, so it must not be elected again.
                metadata.isr.retain(|follower| *follower != session);
                // An empty ISR would claim that the bucket has every `replica` record, and let any broker be elected.
                if metadata.isr.is_empty() && metadata.tail == Tail::Tracked {
                    metadata.tail = Tail::Unknown;
                }
            }
        };
        // This fails only if the log is no longer this session's to give up.
        let _ = self.update_as_leader(resign).await;
    }
}

/// Resolves when the session ends, or etcd no longer names it as the log's leader.
async fn deposed(session: &Session, state: &SharedState, log: LogId) {
    let has_another_leader = |view: &ClusterView| view.log(log).leader != Some(session.id());
    session.run(state.wait_until(has_another_leader)).await;
}
