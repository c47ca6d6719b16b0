//! The engine: a process's logs, and which of them has a partition or a group.

mod adapter;
mod commits;
#[cfg(test)]
mod epoch_tests;
mod stays;
mod upgrade;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use tierlog_bucket::{Assignment, Slot};
use tierlog_core::{Epoch, Error, Info, LogId, PartitionId, Result, closed, err};
use tierlog_local::DiskHook;
use tierlog_runtime::{Host, Running};

use crate::leader::Leader;
use crate::log::Log;
use crate::reader::Reader;
use crate::site::Site;
use crate::start::{self, PreviousRun};
use crate::{Options, ReaderMode, lifecycle};

/// Logs on a disk and in a bucket. Dropping it is like killing its process:
/// [`close`](tierlog_core::StorageAdapter::close) it first.
pub struct Engine {
    info: Info,
    pub(crate) site: Arc<Site>,
    pub(crate) role: Role,
    previous_run: PreviousRun,
    _running: Running,
}

/// The logs that a member of a cluster serves.
pub(crate) type Serving = Arc<RwLock<BTreeMap<LogId, Arc<Leader>>>>;

pub(crate) enum Role {
    Alone(Arc<Leader>),
    Member(Serving),
    Reader(Arc<Reader>),
}

impl Engine {
    /// Claims the log and recovers it. It waits for as long as the bucket is unreachable.
    pub async fn open(options: Options) -> Result<Self> {
        Self::open_on(options, Host::new()?, None).await
    }

    pub(crate) async fn open_on(
        options: Options,
        host: Host,
        hook: Option<Arc<dyn DiskHook>>,
    ) -> Result<Self> {
        let running = Running(host.clone());
        let opening = async move {
            let site = Site::for_writing(options, host, hook, None).await?;
            refuse_a_cluster(&site)?;
            let owned = start::own_alone(&site).await?;
            refuse_a_cluster(&site).map(|()| owned)
        };
        let (leader, previous_run) = running.0.run(opening).await?;
        lifecycle::start(&leader);
        let mut engine = Self::new(leader.site.clone(), Role::Alone(leader), running);
        engine.previous_run = previous_run;
        Ok(engine)
    }

    /// Opens the bucket alone, and never writes to it.
    pub async fn open_read_only(options: Options, mode: ReaderMode) -> Result<Self> {
        Self::read_on(options, mode, Host::new()?).await
    }

    pub(crate) async fn read_on(options: Options, mode: ReaderMode, host: Host) -> Result<Self> {
        let running = Running(host.clone());
        let reader = running.0.run(Reader::open(options, mode, host)).await?;
        Ok(Self::new(reader.site.clone(), Role::Reader(reader), running))
    }

    pub(crate) fn new(site: Arc<Site>, role: Role, running: Running) -> Self {
        let mut info = Info::default();
        info.storage_type = "tiered";
        info.cluster_id = site.cluster;
        info.read_only = site.reads.is_some();
        info.durability = site.options.durability;
        info.retention = site.options.retention;
        info.claim = (!info.read_only).then_some(site.process);
        info.epoch = role.main_log().map_or(Epoch(1), |log| log.lock().epoch);
        Self { info, site, role, previous_run: PreviousRun::default(), _running: running }
    }

    fn check_open(&self) -> Result<()> {
        match self.role.main_log() {
            Some(log) => log.serving().map(drop),
            None if self.site.host().is_stopped() => Err(closed()),
            None => Ok(()),
        }
    }

    fn leader(&self, id: LogId) -> Result<Arc<Leader>> {
        match &self.role {
            Role::Alone(leader) => Ok(leader.clone()),
            Role::Member(serving) => serving.read().get(&id).cloned().ok_or_else(|| elsewhere(id)),
            Role::Reader(_) => Err(read_only()),
        }
    }

    fn leaders(&self) -> Result<Vec<Arc<Leader>>> {
        match &self.role {
            Role::Member(serving) => Ok(serving.read().values().cloned().collect()),
            _ => self.leader(LogId(0)).map(|leader| vec![leader]),
        }
    }

    pub(crate) fn log(&self, id: LogId) -> Result<Arc<Log>> {
        match &self.role {
            Role::Reader(reader) => {
                let opening = || err!(Unavailable, "log {id} is new, and is being opened");
                reader.logs.read().get(&id).cloned().ok_or_else(opening)
            }
            _ => self.leader(id).map(|leader| leader.log.clone()),
        }
    }

    fn logs(&self) -> Vec<Arc<Log>> {
        match &self.role {
            Role::Reader(reader) => reader.logs.read().values().cloned().collect(),
            _ => self.leaders().into_iter().flatten().map(|leader| leader.log.clone()).collect(),
        }
    }

    /// Where a partition is. To a reader, it has moved only once it has been seen to arrive.
    fn assignment(&self, partition: PartitionId) -> Assignment {
        let assignment = match self.role {
            Role::Alone(_) => Assignment::default(),
            _ => self.site.catalog.placement().assignment(partition),
        };
        if assignment.entry == 0 || self.site.reads.is_none() {
            return assignment;
        }
        let has_arrived = |assignment: &Assignment| {
            let entry =
                |log: Arc<Log>| log.lock().state.partitions.get(&partition).map_or(0, |state| state.entry);
            self.log(assignment.log).map_or(0, entry) >= assignment.entry
        };
        let assignments = self.site.catalog.placement().assignments(partition);
        assignments.into_iter().map(|(assignment, _)| assignment).rfind(has_arrived).unwrap_or(assignment)
    }

    /// The log of a group's commits, if it has one.
    pub fn log_of_group(&self, group: &str) -> Option<LogId> {
        self.site.catalog.placement().log_of(Slot::of(group))
    }
}

impl Role {
    /// The log that the engine stops with.
    fn main_log(&self) -> Option<&Arc<Log>> {
        match self {
            Self::Alone(leader) => Some(&leader.log),
            Self::Reader(reader) => Some(&reader.log),
            Self::Member(_) => None,
        }
    }
}

fn refuse_a_cluster(site: &Site) -> Result<()> {
    if site.catalog.placement().is_cluster() {
        return Err(err!(Config, "{} is a cluster's; set cluster.etcd, or open it read-only", site.store));
    }
    Ok(())
}

fn elsewhere(id: LogId) -> Error {
    err!(NotOwner, "this broker does not serve log {id} at present")
}

fn read_only() -> Error {
    err!(Unsupported, "this broker is read-only; send changes to the log's leader")
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.logs().iter().for_each(|log| log.stop(closed()));
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("info", &self.info).finish_non_exhaustive()
    }
}
