//! Electing a leader for a log that has none. Every broker does this at the same time, in one of two ways:
//!
//! - The broker with the last leader's disk needs no turn, as that disk has the tail. It only checks that no follower
//!   has more: `reelect_last_leader`.
//! - Any other waits for its turn among the candidates of `policy::election`: `stand_for_election`.
//!
//! Both end in `elect`, a compare-and-swap that only one broker wins. The winner goes on in `open`.

use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::{Durability, Epoch, Result, err};
use tierlog_engine::cluster::DiskRole;
use tokio::time::Instant;

use super::Supervisor;
use crate::metadata::{ClusterView, Levels, LogMetadata, SessionId, Tail};
use crate::policy::election;
use crate::replication::ask_for_log_ends;
use crate::state::LogEnd;

/// Each candidate leaves this long to the one before it. Turns only make it likely that the best candidate wins: any
/// of them is safe to elect.
const TURN: Duration = Duration::from_millis(300);
/// When a standalone broker's bucket becomes a cluster's, any broker may take its log. The one with that broker's
/// disk may have records that the bucket lacks, so the others give it this long.
const STANDALONE_DISK_GRACE: Duration = Duration::from_secs(2);
/// How often a broker that is not a candidate looks again, if the view does not change.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The time from one epoch's end until the next is served.
#[derive(Clone, Copy)]
pub(super) struct Vacancy {
    /// The last epoch that took writes.
    epoch: Epoch,
    /// When this broker found the log without a leader.
    since: Instant,
    /// What this broker's disk was to the log in that epoch.
    disk_role: DiskRole,
}

/// This broker's place in an election.
struct Turn {
    /// Zero once its turn has come.
    wait: Duration,
    is_unclean: bool,
}

impl Supervisor {
    /// Elects a leader if this broker may do so now. Returns how long to wait before the next try.
    pub(super) async fn try_failover(&mut self, view: &ClusterView) -> Result<Duration> {
        let metadata = view.log(self.log);
        let vacancy = self.vacancy_after(metadata.epoch).await?;
        self.measure_replica(metadata).await?;
        if let Some(until) = self.state.read(|state| state.backoff_until(self.log)) {
            let backoff = until.saturating_duration_since(Instant::now());
            if !backoff.is_zero() {
                return Ok(backoff);
            }
        }
        if vacancy.disk_role == DiskRole::Leader && metadata.tail != Tail::NothingToWaitFor {
            self.reelect_last_leader(view, vacancy).await?;
            return Ok(Duration::ZERO);
        }
        self.stand_for_election(view, vacancy).await
    }

    async fn vacancy_after(&mut self, epoch: Epoch) -> Result<Vacancy> {
        if let Some(vacancy) = self.vacancy.filter(|vacancy| vacancy.epoch == epoch) {
            return Ok(vacancy);
        }
        let since = Instant::now();
        let disk_role = self.engine.disk_role(self.log, epoch).await?;
        Ok(*self.vacancy.insert(Vacancy { epoch, since, disk_role }))
    }

    /// Finds where the log ends on this disk, for this broker and for others that ask. That means recovering the
    /// directory, so it is skipped if the end is known from following, or if the disk is of too old an epoch to count.
    async fn measure_replica(&mut self, metadata: &LogMetadata) -> Result<()> {
        let log = self.log;
        let known = self.state.read(|state| state.log_end(log));
        let epoch = self.engine.disk_epoch(log).await?;
        if known.epoch < epoch && epoch >= metadata.epoch {
            self.finish_disk_work().await;
            let engine = self.engine.clone();
            let measuring = self.host.run(async move { engine.disk_end(log).await }).shared();
            self.track_disk_work(measuring.clone());
            let position = measuring.await?;
            self.state.update(|state| state.replica_ends_at(log, LogEnd { epoch, position }));
        }
        self.state.update(|state| state.replica_measured(log));
        Ok(())
    }

    /// Elects this broker if its turn has come. Returns how long to wait otherwise.
    async fn stand_for_election(&self, view: &ClusterView, vacancy: Vacancy) -> Result<Duration> {
        // The old leader may have acknowledged writes to a topic that this broker has not read of, at a level that
        // rules this broker out. So the catalog is read, and the turn worked out again, before anything is decided.
        if self.turn(view, vacancy).is_some_and(|turn| turn.wait.is_zero()) {
            self.catalog.read_to_end().await?;
        }
        let Some(turn) = self.turn(view, vacancy) else { return Ok(RECHECK_INTERVAL) };
        if turn.wait.is_zero() {
            let at_risk = turn.is_unclean.then_some(Durability::Sync);
            self.elect(view.log(self.log), self.session.id(), at_risk).await?;
        }
        Ok(turn.wait)
    }

    /// `None` if this broker is not a candidate.
    fn turn(&self, view: &ClusterView, vacancy: Vacancy) -> Option<Turn> {
        let metadata = view.log(self.log);
        let was_ever_led = vacancy.disk_role != DiskRole::Unused;
        let levels =
            if was_ever_led { self.catalog.tail_levels(self.log, metadata) } else { Levels::default() };
        let election = election::after_leader_loss(view, metadata, levels);

        let mut rank = election.candidates.iter().position(|candidate| *candidate == self.session.id())?;
        if metadata.tail == Tail::Unknown && vacancy.disk_role == DiskRole::Other {
            // etcd does not say who has the last leader's disk, so the first turn is left free for that broker.
            rank += 1;
        }
        let delay = if election.is_unclean {
            // Only the last leader's disk is sure to have the `async` and `sync` records, so it gets time to return.
            self.takeover_after
        } else if was_ever_led && !self.catalog.is_cluster() {
            STANDALONE_DISK_GRACE
        } else {
            Duration::ZERO
        };
        let wait = delay.saturating_add(TURN * rank as u32).saturating_sub(vacancy.since.elapsed());
        Some(Turn { wait, is_unclean: election.is_unclean })
    }

    /// Elects this broker, which has the last leader's disk, or another whose replica is longer.
    ///
    /// A `replica` write is acknowledged without an fsync. After a power cut this disk may lack such records while a
    /// follower has them, and if this broker led again the follower would truncate them. So it asks where the other
    /// replicas end, and needs an answer from a broker that was in the ISR. Without one it waits: for as long as a
    /// follower in the ISR has its lease, and otherwise for the unclean election delay. Then it leads, and reports
    /// that records may be lost.
    async fn reelect_last_leader(&self, view: &ClusterView, vacancy: Vacancy) -> Result<()> {
        let metadata = view.log(self.log);
        let session = self.session.id();
        let epoch =
            if metadata.epoch > Epoch(0) { metadata.epoch } else { self.engine.disk_epoch(self.log).await? };
        let ends = ask_for_log_ends(&self.peers, self.log, epoch).await;

        let isr = Vec::from_iter(metadata.isr.iter().filter(|follower| follower.broker != session.broker));
        let has_enough_answers = if metadata.tail == Tail::Unknown {
            // etcd has lost the ISR, so every broker must answer. There is usually one log for each broker.
            self.wanted_followers == 0 || ends.len() + 1 >= self.catalog.logs().len()
        } else {
            // A follower that has restarted since still has its disk, so any session of its broker will do.
            let has_answered =
                |follower: &&SessionId| ends.iter().any(|(peer, _)| peer.broker == follower.broker);
            isr.is_empty() || isr.iter().any(has_answered)
        };
        let may_lack_records = !has_enough_answers
            && self.catalog.tail_levels(self.log, metadata).replica
            && !self.state.read(|state| state.has_intact_epoch(self.log, epoch));
        let a_follower_has_lease = isr.iter().any(|follower| view.is_registered(**follower));
        if may_lack_records && (a_follower_has_lease || vacancy.since.elapsed() < self.takeover_after) {
            return Err(err!(Unavailable, "waiting for a follower, which may have more than this disk"));
        }

        let own_end = self.state.read(|state| state.log_end(self.log));
        let leader = match ends.last() {
            Some((furthest, end)) if end.position > own_end.position => *furthest,
            _ => session,
        };
        self.elect(metadata, leader, may_lack_records.then_some(Durability::Replica)).await
    }

    /// Names the next leader in etcd, unless the key is no longer the one that the decision was `based_on`. The old
    /// leader may have changed the ISR since, or another candidate may have won.
    async fn elect(
        &self,
        based_on: &LogMetadata,
        leader: SessionId,
        at_risk: Option<Durability>,
    ) -> Result<()> {
        let elect = |metadata: &mut LogMetadata| {
            if metadata != based_on {
                return false;
            }
            metadata.leader = Some(leader);
            metadata.serving = false;
            // An earlier winner may have died before it reported its own risk.
            metadata.at_risk = at_risk.max(metadata.at_risk);
            true
        };
        self.etcd.update_log(&self.session, self.log, elect).await?;
        Ok(())
    }
}
