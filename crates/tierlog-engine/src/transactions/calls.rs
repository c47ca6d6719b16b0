//! What is asked of one log's leader, and how a call reaches another log.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tierlog_core::mirror::{Import, PartitionCopy};
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::parts::group_records::{GroupChange, GroupTable, Records};
use tierlog_core::parts::transactions::{Joining, Transaction};
use tierlog_core::{
    BarrierEnd, Decision, Durability, Error, LogId, OpenTransaction, PartitionId, PendingErasure, Result,
    Rewrite, Token, TransactionKey, TransactionalProducer, async_trait, closed, err,
};
use tierlog_local::frame::Event;

use crate::leader::{BarrierStep, Leader, Task};
use crate::log::{Locked, Log, Progress};

/// Each gives the [`Answer`] that its line names. Brokers send these by their index, so a new one goes last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// `Key`, once these take part in the producer's transaction, and that has met this level.
    Join(TransactionalProducer, Joining, Durability),
    /// `Done`, once the markers are durable.
    WriteMarkers(Markers),
    /// `Transactions`: every id that the log coordinates, or just this one.
    List(Option<String>),
    /// `WasOpen`.
    Abort(String),
    /// `Open`.
    OpenIn(PartitionId),
    /// `Done`, once that transaction is aborted in the partition.
    AbortIn(PartitionId, TransactionKey),
    /// `Pending`: the log's groups for which a transaction has sent commits in any of these.
    PendingIn(BTreeSet<PartitionId>),
    /// `Records`.
    GroupSettings(String),
    /// `Done`, once it is durable.
    ChangeGroup(GroupChange),
    /// `Done`, once it is in the bucket.
    Erase(Erasure),
    /// `Erasures`.
    ListErasures,
    /// `Finished`, or after a while `Unfinished`.
    Task(Token, Task),
    /// `Copies`, once they are durable.
    Import(Vec<Import>),
    /// `Copies`.
    DescribeCopies(Vec<PartitionId>),
    /// `Copies`, once they are promoted in the bucket.
    Promote(Vec<PartitionId>),
    /// `End`.
    Barrier(BarrierStep),
}

/// What a transaction has in one log, and how it ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Markers {
    pub(super) key: TransactionKey,
    pub(super) decision: Decision,
    /// The highest of the transaction's topics.
    pub(super) level: Durability,
    pub(super) partitions: Vec<PartitionId>,
    pub(super) groups: Vec<String>,
}

impl Markers {
    /// Those that drop a transaction's commits of one group, and end nothing else of it.
    pub(crate) fn aborting_commits(group: &str, key: TransactionKey) -> Self {
        Self {
            key,
            decision: Decision::Abort,
            level: Durability::Async,
            partitions: Vec::new(),
            groups: vec![group.to_owned()],
        }
    }
}

/// See [`Call`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the calls say what each means")]
pub enum Answer {
    Done,
    Key(TransactionKey),
    Transactions(Vec<(String, Transaction)>),
    WasOpen(bool),
    Open(Vec<OpenTransaction>),
    Pending(Vec<(String, TransactionKey)>),
    Records(Records),
    Erasures(Vec<PendingErasure>),
    Finished(Rewrite),
    Unfinished,
    Copies(Vec<Result<PartitionCopy>>),
    End(BarrierEnd),
}

pub(crate) fn unexpected() -> Error {
    err!(Unavailable, "another broker gave the answer to another question")
}

/// A cluster's way to any of its logs.
#[async_trait]
pub trait LogRouter: Send + Sync {
    /// The log that coordinates a group or a transactional id. One is chosen if it has none.
    async fn coordinating(&self, name: &str) -> Result<LogId>;

    /// Has the leader of a log [answer](crate::Engine::answer). The call may be made more than once.
    async fn call(&self, log: LogId, call: Call) -> Result<Answer>;
}

/// Empty on a standalone broker. The cluster holds the engine, so the engine must not hold the cluster.
#[derive(Clone, Default)]
pub(crate) struct RouterSlot(Arc<OnceLock<Weak<dyn LogRouter>>>);

impl RouterSlot {
    pub fn fill(&self, router: Weak<dyn LogRouter>) {
        self.0.get_or_init(|| router);
    }

    pub fn get(&self) -> Result<Option<Arc<dyn LogRouter>>> {
        self.0.get().map(|router| router.upgrade().ok_or_else(closed)).transpose()
    }

    pub async fn coordinating(&self, name: &str) -> Result<LogId> {
        match self.get()? {
            Some(router) => router.coordinating(name).await,
            None => Ok(LogId(0)),
        }
    }
}

/// One log's leader, with the way to the others.
#[derive(Clone)]
pub(crate) struct Site {
    pub leader: Arc<Leader>,
    pub router: RouterSlot,
}

impl Site {
    pub(super) fn log(&self) -> &Arc<Log> {
        self.leader.log()
    }

    pub(super) async fn call(&self, log: LogId, call: Call) -> Result<Answer> {
        if log == self.log().id() {
            return self.answer(call).await;
        }
        let router = self.router.get()?.ok_or_else(|| err!(NotOwner, "there is no way to log {log}"))?;
        router.call(log, call).await
    }

    /// In a cluster, appends a frame that says nothing. A deposed leader never meets what this gives.
    pub(super) async fn prove_it_leads(&self) -> Result<Progress> {
        let nothing =
            |locked: &mut Locked| Ok(locked.watermarks().is_in_cluster().then_some(Event::EpochStart));
        let request = |locked: &mut Locked| locked.request_across_logs(Durability::Async);
        self.leader.writer().append_event_then(nothing, request).await
    }

    pub fn answer(&self, call: Call) -> BoxFuture<'_, Result<Answer>> {
        Box::pin(async move {
            Ok(match call {
                Call::Join(producer, joining, level) => {
                    Answer::Key(self.join(&producer, &joining, level).await?)
                }
                Call::WriteMarkers(markers) => {
                    // A deposed leader would find nothing open, and the coordinator would think the markers written.
                    let required = self.write_markers(&markers).await?.max(self.prove_it_leads().await?);
                    self.log().ack(required).await.map(|()| Answer::Done)?
                }
                Call::List(only) => Answer::Transactions(self.list(only.as_deref())?),
                Call::Abort(id) => Answer::WasOpen(self.abort(&id).await?),
                Call::OpenIn(partition) => Answer::Open(self.open_in(partition)?),
                Call::AbortIn(partition, key) => {
                    self.abort_alone(partition, key).await.map(|()| Answer::Done)?
                }
                Call::PendingIn(partitions) => {
                    let locked = self.log().lock_if_running()?;
                    Answer::Pending(locked.state().transactions.offsets.pending_in(&partitions))
                }
                Call::GroupSettings(group) => {
                    let locked = self.log().lock_if_running()?;
                    let settings = locked.state().group_records.of(GroupTable::Settings, &group);
                    Answer::Records(settings.cloned().unwrap_or_default())
                }
                Call::Erase(erasure) => self.leader.erase(erasure).await.map(|()| Answer::Done)?,
                Call::ListErasures => Answer::Erasures(self.leader.pending_erasures()?),
                Call::Task(ticket, task) => {
                    self.leader.tasks().poll(ticket, task).await?.map_or(Answer::Unfinished, Answer::Finished)
                }
                Call::Import(imports) => Answer::Copies(self.leader.import(imports).await?),
                Call::DescribeCopies(partitions) => Answer::Copies(self.leader.describe_copies(&partitions)?),
                Call::Promote(partitions) => Answer::Copies(self.promote(&partitions).await?),
                Call::Barrier(step) => Answer::End(self.leader.take_barrier_step(step).await?),
                Call::ChangeGroup(change) => {
                    let durable = self.leader.change_group(|_| change.clone()).await?;
                    durable.await.map(|()| Answer::Done)?
                }
            })
        })
    }
}
