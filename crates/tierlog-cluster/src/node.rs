//! One broker's part in the cluster: what its tasks share, and how it stops.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tierlog_core::{
    Epoch, Error, LogId, NodeId, PartitionId, Position, Problems, Result, StorageAdapter, closed, err,
};
use tierlog_engine::Engine;
use tierlog_runtime::Host;
use tierlog_server::GroupDirectory;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::Options;
use crate::board::Board;
use crate::catalog::Heard;
use crate::health::Notes;
use crate::net::{Peers, Request};
use crate::record::{Holder, Member};
use crate::replication::Lead;
use crate::session::Session;

pub const ETCD_JOB: &str = "etcd";
/// A broker is given its logs back once it has been up for this long.
const SETTLING: Duration = Duration::from_secs(2);

pub struct Node {
    pub options: Options,
    pub engine: Engine,
    /// The cluster's own tasks run beside those that serve clients, so a replicated write crosses no thread.
    pub host: Host,
    pub board: Board,
    pub heard: Heard,
    pub peers: Peers,
    pub groups: Arc<dyn GroupDirectory>,
    pub problems: Problems,
    pub notes: Notes,
    pub session: Mutex<Option<Arc<Session>>>,
    pub desks: Mutex<BTreeMap<LogId, Arc<Desk>>>,
    pub logs_changed: Notify,
    /// Whether an earlier session of this process has ended.
    pub has_lost_a_lease: AtomicBool,
    pub is_leaving: AtomicBool,
    pub is_stopping: AtomicBool,
    /// Set once it has a session, and a log if it is to have one.
    pub started: watch::Sender<bool>,
    pub stopped: watch::Sender<Option<Error>>,
    /// Set once its last session has closed every log.
    pub finished: watch::Sender<bool>,
}

/// What this broker has of one log.
#[derive(Default)]
pub struct Desk {
    pub problems: Problems,
    pub lead: Mutex<Option<Arc<Lead>>>,
    /// The epoch that its copy is of, and where that ends.
    pub copy: Mutex<(Epoch, Position)>,
    /// Whether `copy` says what the disk has, which after a start takes a moment.
    pub is_measured: AtomicBool,
    /// An epoch that this process served, and whose disk has not failed since.
    pub has_whole: Mutex<Option<Epoch>>,
    /// After it has failed with the log, it leaves it to the others until then.
    pub resting_until: Mutex<Option<Instant>>,
    /// Whether it let go of the log with records that the bucket lacks.
    pub has_unshipped: AtomicBool,
}

impl Desk {
    pub fn measured_copy(&self) -> Result<(Epoch, Position)> {
        let copy = self.is_measured.load(Ordering::Acquire).then(|| *self.copy.lock());
        copy.ok_or_else(|| err!(Unavailable, "this broker has not yet seen how far its copy goes"))
    }
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.options.broker.node_id
    }

    /// The present session, unless its lease may have lapsed.
    pub fn session(&self) -> Result<Arc<Session>> {
        let session = self.session.lock().clone().filter(|session| session.holds());
        session.ok_or_else(|| err!(NotOwner, "this broker has no lease in etcd at present"))
    }

    pub fn logs(&self) -> impl ExactSizeIterator<Item = LogId> + use<> {
        self.engine.catalog_log().placement().logs()
    }

    pub fn log_of(&self, partition: PartitionId) -> LogId {
        self.engine.catalog_log().placement().assignment(partition).log
    }

    pub fn desk(&self, log: LogId) -> Result<Arc<Desk>> {
        if usize::from(log.0) >= self.logs().len() {
            return Err(err!(NotOwner, "this broker does not know of log {log} yet"));
        }
        Ok(self.desks.lock().entry(log).or_default().clone())
    }

    /// A log that this broker serves.
    pub fn lead(&self, log: LogId) -> Result<Arc<Lead>> {
        let lead = self.session().and(self.desk(log))?.lead.lock().clone();
        lead.ok_or_else(|| err!(NotOwner, "broker {} does not serve log {log} at present", self.id()))
    }

    /// Reading the catalog also shows that the bucket can be reached.
    pub async fn can_take(&self, log: LogId, is_urgent: bool) -> Result<()> {
        let is_resting = self.desk(log)?.resting_until.lock().is_some_and(|until| Instant::now() < until);
        let is_new = !is_urgent && self.session()?.began.elapsed() < SETTLING;
        if is_resting || is_new || self.is_leaving.load(Ordering::Relaxed) {
            return Err(err!(Unavailable, "broker {} cannot take log {log} at present", self.id()));
        }
        self.read_catalog_up_to(u64::MAX).await
    }

    /// `u64::MAX` is as far as it goes.
    pub async fn read_catalog_up_to(&self, version: u64) -> Result<()> {
        let catalog = self.engine.catalog_log();
        if version == u64::MAX {
            return self.engine.read_the_catalog().await;
        }
        if catalog.version() < version {
            self.engine.with_catalog(|catalog| async move { catalog.refresh().await }).await?;
        }
        // The broker that asked takes success to mean that this one goes by the change.
        if catalog.version() < version {
            return Err(err!(Unavailable, "broker {} does not find catalog entry {version}", self.id()));
        }
        Ok(())
    }

    /// Asks every other broker, and gives what each has answered within this time.
    pub async fn ask_all<T: serde::de::DeserializeOwned>(
        self: &Arc<Self>,
        request: &Request,
        patience: Duration,
    ) -> Vec<(Holder, T)> {
        let members = self.board.view.borrow().members.clone();
        let others = members.values().filter(|member| member.broker.node_id != self.id());
        let ask = |member| async move {
            Some((Member::holder(member), timeout(patience, self.ask(member, request)).await.ok()?.ok()?))
        };
        join_all(others.map(ask)).await.into_iter().flatten().collect()
    }

    /// From now on this broker is given nothing, and hands on what it has.
    pub async fn leave(&self) -> Result<()> {
        self.is_leaving.store(true, Ordering::Relaxed);
        self.session()?.publish(self).await
    }

    pub fn stop(&self, why: Error) {
        self.stopped.send_modify(|stopped| _ = stopped.get_or_insert(why));
    }

    pub async fn stopped(&self) -> Error {
        let mut stopped = self.stopped.subscribe();
        stopped.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or_else(closed)
    }

    pub async fn close(&self) -> Result<()> {
        self.stop(closed());
        drop(self.finished.subscribe().wait_for(|finished| *finished).await);
        self.engine.close().await?;
        match self.desks.lock().iter().find(|(_, desk)| desk.has_unshipped.load(Ordering::Relaxed)) {
            None => Ok(()),
            Some((log, _)) => {
                Err(err!(Unavailable, "some of log {log} did not reach the bucket; keep this broker's disk"))
            }
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("id", &self.id()).finish_non_exhaustive()
    }
}
