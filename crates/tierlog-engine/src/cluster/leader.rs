//! A log that this broker leads in a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tierlog_bucket::Slot;
use tierlog_core::{Bytes, Epoch, Error, LogId, Offset, PartitionId, Position, Problems, Result};
use tierlog_runtime::Host;

use super::{LeaderHistory, OutgoingMove, PriorEpochs, Run};
use crate::earlier_logs::EarlierLogs;
use crate::engine::{Engine, Served};
use crate::leader::Leader;
use crate::log::{Log, Progress};
use crate::start::{self, LiveLeader, Losses};
use crate::transactions::{self, RouterSlot};
use crate::{lifecycle, replication};

/// A log whose earlier leaders are fenced. The disk has not been touched.
pub struct Claimed {
    claimed: start::Claimed,
    host: Host,
    served: Served,
    earlier_logs: Arc<EarlierLogs>,
    router: RouterSlot,
}

/// A log that is open, and that takes writes once it is told to [`serve`](Self::serve).
#[derive(Clone)]
pub struct LeaderLog {
    leader: Arc<Leader>,
    served: Served,
    earlier_logs: Arc<EarlierLogs>,
    router: RouterSlot,
}

impl Engine {
    /// Claims a log, and reads what the bucket has of it. All its work runs on `host`, a child of the engine's.
    pub fn claim<'a>(
        &'a self,
        id: LogId,
        host: &'a Host,
        problems: &'a Problems,
    ) -> BoxFuture<'a, Result<Claimed>> {
        Box::pin(async move {
            let served = self.served().expect("only a broker in a cluster claims logs").clone();
            let claim = {
                let shared = self.shared().clone();
                let options = self.options_for(problems);
                let host = host.clone();
                async move { start::Claimed::claim(&shared, id, options, host, LiveLeader::Fence).await }
            };
            let claimed = host.run(claim).await?;
            let earlier_logs = self.earlier_logs().clone();
            Ok(Claimed { claimed, host: host.clone(), served, earlier_logs, router: self.router().clone() })
        })
    }
}

impl Claimed {
    /// This claim's epoch, and the last in which anybody opened the log.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        (self.claimed.epoch(), self.claimed.manifest_epoch())
    }

    /// Gives the log once the bucket has all of it. No frame has been written by then.
    pub fn open(self, prior: PriorEpochs) -> BoxFuture<'static, Result<LeaderLog>> {
        Box::pin(async move {
            let Self { claimed, host, served, earlier_logs, router } = self;
            let open = async move {
                let leader = claimed.open(Some(prior), &mut Losses::Refuse).await?;
                let log = leader.log();
                // A standalone broker's bucket becomes a cluster's. Its groups stay on this log, where their commits
                // are.
                if !log.catalog().placement().is_cluster() {
                    let groups = log.lock().state().coordinated_names();
                    log.catalog()
                        .become_cluster(groups.iter().map(|group| Slot::of(group)).collect())
                        .await?;
                }
                Ok(leader)
            };
            Ok(LeaderLog { leader: host.run(open).await?, served, earlier_logs, router })
        })
    }
}

impl LeaderLog {
    fn log(&self) -> &Log {
        self.leader.log()
    }

    /// Its epoch.
    pub fn epoch(&self) -> Epoch {
        self.leader.leadership().epoch
    }

    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.log().end()
    }

    /// The offset that a partition's next record will get.
    pub fn next_offset(&self, partition: PartitionId) -> Offset {
        self.log().lock().state().offsets(partition).end
    }

    /// Archives everything written so far. `evict` then drops local copies and the cache.
    pub fn offload(&self, evict: bool) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.leader.offload(evict).await })
    }

    /// Lets the engine's calls reach it.
    pub fn serve(&self) {
        self.resume();
        self.leader.start_moving_in();
        transactions::start(&self.leader, self.router.clone());
        lifecycle::start(&self.leader, &self.earlier_logs);
    }

    /// Keeps new calls from it. Its background work goes on.
    pub fn pause(&self) {
        self.served.write().remove(&self.log().id());
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.served.write().insert(self.log().id(), self.leader.clone());
    }

    /// Resolves, with the reason, once it takes no more writes.
    pub async fn failed(&self) -> Error {
        self.log().wait_for(|locked| locked.health().write_refusal()).await
    }

    /// Stops serving, and uploads what it can. Says whether the bucket has all of it.
    pub fn close(&self) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            self.pause();
            if let Err(error) = self.leader.close().await {
                tracing::warn!("closing log {}: {error}", self.log().id());
            }
            // This broker would not hear of later erasures, and so would keep their records.
            self.leader.reader().cold().cache().clear_log();
            self.leader.is_all_uploaded()
        })
    }

    /// Begins a move.
    pub fn outgoing_move(&self) -> OutgoingMove {
        OutgoingMove::new(self.leader.clone())
    }

    /// A whole move, with no cluster to ask.
    #[cfg(test)]
    pub(crate) async fn move_out(&self, moves: Vec<(PartitionId, LogId)>) -> Result<()> {
        let mut outgoing_move = self.outgoing_move();
        outgoing_move.prepare(&moves).await?;
        outgoing_move.close(&moves).await?;
        outgoing_move.finish().await
    }

    /// The moves that an earlier leader left half made. Finish them before the log serves: that leader may have sent
    /// their catalog entry.
    pub fn inherited_move(&self) -> OutgoingMove {
        OutgoingMove::inherited(self.leader.clone())
    }

    /// What a follower starts from: the history to truncate to, and the manifest.
    pub fn history(&self) -> (LeaderHistory, Bytes) {
        let locked = self.log().lock();
        let history =
            LeaderHistory { epoch: locked.epoch(), epochs: locked.state().epochs.clone(), end: locked.end() };
        let manifest = locked.snapshot().manifest().clone();
        drop(locked);
        (history, manifest.encode())
    }

    /// Its manifest, if that has archives beyond `archived`, which is then raised.
    pub fn manifest_beyond(&self, archived: &mut Position) -> Option<Bytes> {
        let manifest = self.log().manifest();
        let is_beyond = manifest.contents.archived > *archived;
        *archived = manifest.contents.archived;
        is_beyond.then(|| manifest.encode())
    }

    /// Waits for the frames that start at `start`.
    pub async fn frames_from(&self, start: Position) -> Result<Run> {
        replication::read_run(self.log(), start).await
    }

    /// Says whether the ISR has a follower, and none that lags. If not, `replica` writes are uploaded at once.
    pub fn set_followers_keep_up(&self, followers_keep_up: bool) {
        self.log().lock().set_followers_keep_up(followers_keep_up);
    }

    /// Resolves once it has written a frame of a transaction or of a group's members. Those wait for `replica` at
    /// least, whatever the topics say.
    pub async fn writes_at_replica(&self) {
        self.log().wait_until(|locked| locked.watermarks().wants_replica()).await;
    }

    /// Notes that an election will know of such frames. Until then they wait for the bucket.
    pub fn allow_replica(&self) {
        self.log().lock().watermarks_mut().allow_replica();
    }

    /// Notes that every follower that could become leader has the log up to here. This raises high watermarks, and
    /// acknowledges the `replica` writes before it.
    pub fn note_replicated(&self, replicated: Position) {
        self.log().advance(Progress::replicated(replicated));
    }

    /// How far `replica` writes may have been acknowledged.
    pub fn replicated(&self) -> Position {
        self.log().progress().replicated
    }

    /// How far the bucket has the log.
    pub fn uploaded(&self) -> Position {
        self.log().progress().uploaded
    }

    /// How many bytes the bucket lacks, and the age of the oldest of them.
    pub fn upload_lag(&self) -> (u64, Duration) {
        let locked = self.log().lock();
        let upload = locked.watermarks().upload();
        (locked.end() - upload.finished(), upload.lag(locked.end()))
    }

    /// Waits until the bucket has the log this far, and has been seen to be the right bucket since.
    pub async fn upload_until(&self, until: Position) -> Result<()> {
        self.log().make_durable(Progress::uploaded(until)).await?;
        self.leader.confirm_uploads().await
    }
}
