//! A log that this broker owns in a cluster.

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Slot;
use tierlog_core::{Bytes, Durability, Epoch, Error, LogId, Offset, PartitionId, Position, Problems, Result};
use tierlog_runtime::Host;

use super::{LeaderHistory, OutgoingMove, Run};
use crate::engine::{Role, Serving};
use crate::leader::Leader;
use crate::log::Marks;
use crate::start::{self, Losses};
use crate::{Engine, lifecycle};

/// A log whose earlier leaders are fenced. The disk has not been touched.
pub struct Claimed {
    claimed: start::Claimed,
    host: Host,
    serving: Serving,
}

/// What the cluster remembers of a log.
#[derive(Clone, Copy, Debug)]
pub struct PriorEpochs {
    /// The last epoch that took writes, or 0 if that is not known.
    pub served: Epoch,
    /// The last epoch that began with a takeover which may have lost records.
    pub lossy: Option<Epoch>,
}

/// A log that is open, and that takes writes once it is told to [`serve`](Self::serve).
#[derive(Clone)]
pub struct LeaderLog {
    leader: Arc<Leader>,
    serving: Serving,
}

impl Engine {
    /// Claims a log, and reads what the bucket has of it. All its work runs on `host`, a child of the engine's.
    pub async fn claim(&self, id: LogId, host: &Host, problems: &Problems) -> Result<Claimed> {
        let Role::Member(serving) = &self.role else { panic!("only a member of a cluster claims logs") };
        let site = self.site.clone();
        let options = self.options_for(problems);
        let own = host.clone();
        let claimed =
            host.run(async move { start::Claimed::stake(&site, id, options, own, false).await }).await?;
        Ok(Claimed { claimed, host: host.clone(), serving: serving.clone() })
    }
}

impl Claimed {
    /// This claim's epoch, and the last in which anybody opened the log.
    pub fn epochs(&self) -> (Epoch, Epoch) {
        self.claimed.epochs()
    }

    /// Gives the log once the bucket has all of it. No frame has been written by then.
    pub async fn open(self, past: PriorEpochs) -> Result<LeaderLog> {
        let Self { claimed, host, serving } = self;
        let open = async move {
            let leader = claimed.open(Some(past), &mut Losses::Refuse).await?;
            let log = &leader.log;
            if !log.catalog.placement().is_cluster() {
                let used = log.lock().state.groups.names(|_| true);
                log.catalog.found(used.iter().map(|group| Slot::of(group)).collect()).await?;
            }
            Ok(leader)
        };
        Ok(LeaderLog { leader: host.run(open).await?, serving })
    }
}

impl LeaderLog {
    /// Its epoch.
    pub fn epoch(&self) -> Epoch {
        self.leader.leadership.epoch
    }

    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.leader.log.lock().state.position
    }

    /// The offset that a partition's next record will get.
    pub fn next_offset(&self, partition: PartitionId) -> Offset {
        self.leader.log.lock().state.offsets(partition).end
    }

    /// Archives everything written so far. `evict` then drops local copies and the cache.
    pub async fn offload(&self, evict: bool) -> Result<()> {
        self.leader.offload(evict).await
    }

    /// Lets the engine's calls reach it.
    pub fn serve(&self) {
        self.resume();
        self.leader.start_arrivals();
        lifecycle::start(&self.leader);
    }

    /// Keeps new calls from it. Its background work goes on.
    pub fn pause(&self) {
        self.serving.write().remove(&self.leader.log.layout.0);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.serving.write().insert(self.leader.log.layout.0, self.leader.clone());
    }

    /// Resolves, with the reason, once it takes no more writes.
    pub async fn failed(&self) -> Error {
        self.leader.log.until(|inner| inner.refusal.clone()).await
    }

    /// Stops serving, and ships what it can. Says whether the bucket has all of it.
    pub async fn close(&self) -> bool {
        let log = &self.leader.log;
        self.pause();
        if let Err(error) = self.leader.close().await {
            tracing::warn!("closing log {}: {error}", log.layout.0);
        }
        log.reached_so_far().shipped >= self.end()
    }

    /// Begins a move.
    pub fn outgoing_move(&self) -> OutgoingMove {
        OutgoingMove::new(self.leader.clone(), Vec::new())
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
        OutgoingMove::new(self.leader.clone(), self.leader.closed_partitions())
    }

    /// What a follower starts from.
    pub fn offer(&self) -> (LeaderHistory, Bytes) {
        let log = &self.leader.log;
        let (offer, manifest) = log.look(|inner| {
            let offer = LeaderHistory {
                epoch: inner.epoch,
                epochs: inner.state.epochs.clone(),
                end: inner.state.position,
            };
            (offer, inner.view.manifest.clone())
        });
        (offer, manifest.encode())
    }

    /// Its manifest, if that has archives beyond `archived`, which is then raised.
    pub fn manifest_beyond(&self, archived: &mut Position) -> Option<Bytes> {
        let manifest = self.leader.log.manifest();
        let is_beyond = std::mem::replace(archived, manifest.contents.archived) < manifest.contents.archived;
        is_beyond.then(|| manifest.encode())
    }

    /// Waits for the frames that start at `start`.
    pub async fn run_from(&self, start: Position) -> Result<Run> {
        self.leader.log.run_from(start).await
    }

    /// Says whether followers can be counted on. While they cannot, `replica` writes wait for the bucket.
    pub fn set_has_isr(&self, can: bool) {
        self.leader.log.lock().count_on_copies(can);
    }

    /// Notes that every follower that could be promoted has the log up to here.
    pub fn note_replicated(&self, replicated: Position) {
        self.leader.log.reach(Marks { replicated, ..Marks::default() });
    }

    /// How far `replica` writes may have been acknowledged.
    pub fn replicated(&self) -> Position {
        self.leader.log.reached_so_far().replicated
    }

    /// How far the bucket has the log.
    pub fn shipped(&self) -> Position {
        self.leader.log.reached_so_far().shipped
    }

    /// How many bytes the bucket lacks, and the age of the oldest of them.
    pub fn unshipped(&self) -> (u64, Duration) {
        let inner = self.leader.log.lock();
        let end = inner.state.position;
        (end - inner.ship.done, inner.ship.age(end))
    }

    /// Waits until the bucket has the log this far.
    pub async fn ship(&self, until: Position) -> Result<()> {
        self.leader.log.make_durable(Marks::needed(Durability::Bucket, until)).await
    }
}
