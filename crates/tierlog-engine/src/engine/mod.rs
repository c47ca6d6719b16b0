//! The engine: a process's logs, and which of them has a partition or a group.

mod access;
mod adapter;
mod barrier;
mod commits;
#[cfg(test)]
mod epoch_tests;
mod fetch;
mod group_store;
mod mirrors;
mod moved;
mod removals;
mod transactions;
mod upgrade;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tierlog_bucket::{Assignment, Slot};
use tierlog_core::{Epoch, Error, Format, Info, LogId, PartitionId, Result, closed, err};
use tierlog_local::DiskHook;
use tierlog_runtime::{Host, Running};

use crate::earlier_logs::EarlierLogs;
use crate::leader::Leader;
use crate::lifecycle;
use crate::log::Log;
use crate::options::{Options, ReaderMode};
use crate::read::LogReader;
use crate::read_only::ReadOnly;
use crate::shared::Shared;
use crate::start::{Claimed, Losses, PreviousRun};
use crate::transactions::RouterSlot;

/// Logs on a disk and in a bucket. Dropping it is like killing its process:
/// [`close`](tierlog_core::StorageAdapter::close) it first.
pub struct Engine {
    info: Info,
    shared: Arc<Shared>,
    earlier_logs: Arc<EarlierLogs>,
    router: RouterSlot,
    mode: Mode,
    _running: Running,
}

/// The logs that a broker in a cluster leads, and serves at present.
pub(crate) type Served = Arc<RwLock<BTreeMap<LogId, Arc<Leader>>>>;

enum Mode {
    Standalone { leader: Arc<Leader>, previous_run: PreviousRun },
    Clustered(Served),
    ReadOnly(Arc<ReadOnly>),
}

impl Engine {
    /// Claims the log and recovers it. It waits for as long as the bucket is unreachable.
    pub async fn open(options: Options) -> Result<Self> {
        Self::open_on(options, Host::new()?, None).await
    }

    pub(crate) fn open_on(
        options: Options,
        host: Host,
        hook: Option<Arc<dyn DiskHook>>,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let running = Running(host.clone());
            let opening = async move {
                let shared = Shared::for_writing(options, host, hook, None).await?;
                refuse_a_cluster(&shared)?;
                let claimed = Claimed::unless_led(&shared, LogId(0)).await?;
                let previous_run = claimed.previous_run().await?;
                let leader = claimed.open(None, &mut Losses::Refuse).await?;
                // The catalog has been read again since, and a cluster may have been founded meanwhile.
                refuse_a_cluster(&shared)?;
                Ok((shared, leader, previous_run))
            };
            let (shared, leader, previous_run) = running.0.run(opening).await?;
            let earlier_logs = EarlierLogs::new(shared.clone());
            lifecycle::start(&leader, &earlier_logs);
            crate::transactions::start(&leader, RouterSlot::default());
            Ok(Self::new(shared, earlier_logs, Mode::Standalone { leader, previous_run }, running))
        })
    }

    /// Opens the bucket alone, and never writes to it.
    pub async fn open_read_only(options: Options, mode: ReaderMode) -> Result<Self> {
        Self::read_on(options, mode, Host::new()?).await
    }

    pub(crate) fn read_on(
        options: Options,
        mode: ReaderMode,
        host: Host,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let running = Running(host.clone());
            let read_only = running.0.run(ReadOnly::open(options, mode, host)).await?;
            let shared = read_only.shared().clone();
            let earlier_logs = read_only.earlier_logs().clone();
            Ok(Self::new(shared, earlier_logs, Mode::ReadOnly(read_only), running))
        })
    }

    /// For a broker in a cluster, which serves no log yet.
    pub(crate) fn clustered(shared: Arc<Shared>, running: Running) -> Self {
        let earlier_logs = EarlierLogs::new(shared.clone());
        Self::new(shared, earlier_logs, Mode::Clustered(Served::default()), running)
    }

    fn new(shared: Arc<Shared>, earlier_logs: Arc<EarlierLogs>, mode: Mode, running: Running) -> Self {
        let mut info = Info::default();
        info.storage_type = "tiered";
        info.cluster_id = shared.cluster;
        info.read_only = shared.read_only.is_some();
        info.durability = shared.options.durability;
        info.retention = shared.options.retention;
        info.claim = (!info.read_only).then_some(shared.process);
        info.epoch = mode.main_log().map_or(Epoch(1), |log| log.lock().epoch());
        Self { info, shared, earlier_logs, router: RouterSlot::default(), mode, _running: running }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(crate) fn earlier_logs(&self) -> &Arc<EarlierLogs> {
        &self.earlier_logs
    }

    pub(crate) fn router(&self) -> &RouterSlot {
        &self.router
    }

    /// The served logs, if this broker is in a cluster.
    pub(crate) fn served(&self) -> Option<&Served> {
        match &self.mode {
            Mode::Clustered(served) => Some(served),
            _ => None,
        }
    }

    fn is_clustered(&self) -> bool {
        self.served().is_some()
    }

    fn check_open(&self) -> Result<()> {
        match self.mode.main_log() {
            Some(log) => log.check_running(),
            None if self.shared.host().is_stopped() => Err(closed()),
            None => Ok(()),
        }
    }

    /// Checks that this broker may write what only format 2 holds. `features` names that in the refusal.
    fn check_format_2(&self, features: &str) -> Result<()> {
        if self.info.read_only {
            return Err(read_only());
        }
        if self.shared.catalog.format() < Format::V2 {
            return Err(err!(Unsupported, "{features} need format 2 of the bucket: run tierlog upgrade"));
        }
        Ok(())
    }

    pub(crate) fn leader(&self, id: LogId) -> Result<Arc<Leader>> {
        match &self.mode {
            Mode::Standalone { leader, .. } => Ok(leader.clone()),
            Mode::Clustered(served) => served.read().get(&id).cloned().ok_or_else(|| not_served(id)),
            Mode::ReadOnly(_) => Err(read_only()),
        }
    }

    fn leaders(&self) -> Result<Vec<Arc<Leader>>> {
        match &self.mode {
            Mode::Clustered(served) => Ok(served.read().values().cloned().collect()),
            _ => self.leader(LogId(0)).map(|leader| vec![leader]),
        }
    }

    pub(crate) fn reader(&self, id: LogId) -> Result<Arc<LogReader>> {
        match &self.mode {
            Mode::ReadOnly(read_only) => read_only.reader(id),
            _ => self.leader(id).map(|leader| leader.reader().clone()),
        }
    }

    fn readers(&self) -> Vec<Arc<LogReader>> {
        match &self.mode {
            Mode::ReadOnly(read_only) => read_only.readers(),
            _ => self.leaders().into_iter().flatten().map(|leader| leader.reader().clone()).collect(),
        }
    }

    /// That of the log which a partition is on.
    fn reader_of(&self, partition: PartitionId) -> Result<Arc<LogReader>> {
        self.reader(self.assignment(partition).log)
    }

    /// Where a partition is. To a read-only broker, it has moved only once it has been seen to arrive.
    fn assignment(&self, partition: PartitionId) -> Assignment {
        let assignment = match self.mode {
            Mode::Standalone { .. } => Assignment::default(),
            _ => self.shared.catalog.placement().assignment(partition),
        };
        if assignment.entry == 0 || self.shared.read_only.is_none() {
            return assignment;
        }
        let arrived_by = |reader: Arc<LogReader>| {
            reader.log().lock().state().partitions.get(&partition).map_or(0, |state| state.entry)
        };
        let has_arrived =
            |assignment: &Assignment| self.reader(assignment.log).map_or(0, arrived_by) >= assignment.entry;
        let assignments = self.shared.catalog.placement().assignments(partition);
        assignments.into_iter().map(|(assignment, _)| assignment).rfind(has_arrived).unwrap_or(assignment)
    }

    /// The log of a group's commits, or of a transactional id, if it has one.
    pub fn log_of_group(&self, group: &str) -> Option<LogId> {
        self.shared.catalog.placement().log_of(Slot::of(group))
    }
}

impl Mode {
    /// The log that the engine stops with.
    fn main_log(&self) -> Option<&Arc<Log>> {
        match self {
            Self::Standalone { leader, .. } => Some(leader.log()),
            Self::ReadOnly(read_only) => Some(read_only.first_log()),
            Self::Clustered(_) => None,
        }
    }
}

fn refuse_a_cluster(shared: &Shared) -> Result<()> {
    if shared.catalog.placement().is_cluster() {
        return Err(err!(Config, "{} is a cluster's; set cluster.etcd, or open it read-only", shared.store));
    }
    Ok(())
}

fn not_served(id: LogId) -> Error {
    err!(NotOwner, "this broker does not serve log {id} at present")
}

fn read_only() -> Error {
    err!(Unsupported, "this broker is read-only; send changes to the log's leader")
}

impl Drop for Engine {
    fn drop(&mut self) {
        for reader in self.readers() {
            reader.log().stop(closed());
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("info", &self.info).finish_non_exhaustive()
    }
}
