//! Joining a cluster, and handing a broker's logs over before it stops.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tierlog_core::{ErrorKind, Problems, Result, StorageAdapter, Token, err};
use tierlog_engine::Engine;
use tierlog_runtime::{Backoff, Running};
use tierlog_server::GroupDirectory;
use tierlog_server::cluster::Cluster;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::board::{Board, View};
use crate::face::Face;
use crate::net::{Credentials, Network, Peers, Tcp};
use crate::node::{ETCD_JOB, Node};
use crate::orders::Control;
use crate::record::Record;
use crate::registry::{Etcd, Registry};
use crate::{EtcdOptions, Options, Tls, session};

/// How long stopping waits for the logs to be handed over, and then for their new leaders to open them.
const HANDING_OVER: Duration = Duration::from_secs(40);
const REOPENING: Duration = Duration::from_secs(5);

/// A broker that has joined its cluster. Dropping it is like killing its process.
pub struct Joined {
    /// The storage that Kafka's clients see. What another broker serves is refused, so that they go there.
    pub local: Arc<dyn StorageAdapter>,
    /// The same, but what another broker serves is passed on to it.
    pub anywhere: Arc<dyn StorageAdapter>,
    /// The cluster.
    pub cluster: Arc<dyn Cluster>,
    pub(crate) node: Arc<Node>,
    _running: Running,
}

/// Joins the cluster, or makes the bucket a cluster's. It waits for as long as etcd or the bucket is unreachable.
pub async fn join(
    options: Options,
    etcd: EtcdOptions,
    storage: tierlog_engine::Options,
    (listener, tls): (TcpListener, Option<Tls>),
    groups: Arc<dyn GroupDirectory>,
) -> Result<Joined> {
    let registry = Arc::new(Etcd::new(etcd)?);
    let problems = storage.problems.clone();
    let tcp = Arc::new(Tcp(tls));
    let engine = Engine::join(storage, cluster_in(registry.clone(), &problems).await?).await?;
    let joined = Joined::new(options, engine, (registry, tcp.clone()), groups, problems);
    joined.node.host.spawn(tcp.listen(listener, joined.node.clone()));
    joined.start().await.map(|()| joined)
}

/// The cluster that etcd knows, if any. A bucket that is not that one's is refused before it is touched.
pub async fn cluster_in(registry: Arc<dyn Registry>, problems: &Problems) -> Result<Option<Token>> {
    let board = Board { registry, view: Default::default() };
    let mut backoff = Backoff::default();
    loop {
        match board.reset().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => problems.report(ETCD_JOB, error),
            view => return view.inspect(|_| problems.clear(ETCD_JOB))?.cluster(),
        }
        backoff.pause().await;
    }
}

impl Joined {
    pub(crate) fn new(
        options: Options,
        engine: Engine,
        (registry, network): (Arc<dyn Registry>, Arc<dyn Network>),
        groups: Arc<dyn GroupDirectory>,
        problems: Problems,
    ) -> Self {
        let node = Arc::new(Node {
            host: engine.host().child_here(),
            board: Board { registry, view: Default::default() },
            peers: Peers::new(network, Credentials::new(engine.info().cluster_id, &options.secret)),
            notes: Default::default(),
            heard: Default::default(),
            session: Mutex::default(),
            desks: Mutex::default(),
            logs_changed: Notify::new(),
            has_lost_a_lease: false.into(),
            is_leaving: false.into(),
            is_stopping: false.into(),
            started: Default::default(),
            stopped: Default::default(),
            finished: Default::default(),
            options,
            engine,
            groups,
            problems,
        });
        Self {
            local: Arc::new(Face::local(node.clone())),
            anywhere: Arc::new(Face::forwarding(node.clone())),
            cluster: Arc::new(Control(node.clone())),
            _running: Running(node.engine.host().clone()),
            node,
        }
    }

    pub(crate) async fn start(&self) -> Result<()> {
        self.node.host.spawn(crate::health::keep_notes(self.node.clone()));
        let node = self.node.clone();
        self.node.host.spawn(async move {
            let crashed = |_| {
                Err(err!(Closed, "the cluster's work has crashed, which is a bug in tierlog; restart it"))
            };
            if let Err(why) =
                AssertUnwindSafe(session::run(&node)).catch_unwind().await.unwrap_or_else(crashed)
            {
                node.stop(why);
            }
            node.finished.send_replace(true);
        });
        let mut started = self.node.started.subscribe();
        tokio::select! {
            biased;
            why = self.node.stopped() => Err(why),
            _ = started.wait_for(|started| *started) => Ok(()),
        }
    }

    /// Hands this broker's logs to the others, and waits a little for those to serve them.
    pub async fn hand_over(&self) {
        let node = &self.node;
        let board = &self.node.board;
        let Ok(session) = node.session() else { return };
        node.is_stopping.store(true, Ordering::Relaxed);
        let mine = |record: &Record| record.leader == Some(session.me);
        let had = Vec::from_iter(board.view.borrow().records.iter().filter(|it| mine(it.1)).map(|it| *it.0));
        let hand_over = async {
            node.leave().await.ok()?;
            board.until(|view| (!view.records.values().any(mine)).then_some(())).await;
            let is_settled = |view: &View| {
                had.iter().all(|log| view.leader(*log).is_none() || view.server(*log).is_some()).then_some(())
            };
            timeout(REOPENING, board.until(is_settled)).await.ok()
        };
        let _closed_where_they_are_otherwise =
            timeout(HANDING_OVER, session.over.run_until_cancelled(hand_over)).await;
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // The logs that it serves refer back to it.
        self.node.desks.lock().clear();
    }
}
