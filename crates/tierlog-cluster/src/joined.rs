//! Joining a cluster: building a broker's parts, giving each the others that it needs, and starting them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tierlog_core::{ErrorKind, Problems, Result, StorageAdapter, Token};
use tierlog_engine::Engine;
use tierlog_runtime::{Backoff, Host, Running};
use tierlog_server::GroupDirectory;
use tierlog_server::cluster::Cluster;
use tokio::net::TcpListener;

use crate::admin::{ClusterAdmin, Commands, Coordinators};
use crate::catalog::{CatalogPublisher, CatalogWatcher, LocalCatalog};
use crate::etcd::{ETCD_JOB, Etcd, EtcdClient};
use crate::failure_detector::FailureDetector;
use crate::health::HealthMonitor;
use crate::lifecycle::Lifecycle;
use crate::metadata::ClusterView;
use crate::metadata_client::MetadataClient;
use crate::moves::Mover;
use crate::net::{Credentials, Network, Tcp};
use crate::peers::Peers;
use crate::registration::Registrar;
use crate::routing::Router;
use crate::server::PeerServer;
use crate::state::{SharedState, State};
use crate::storage::ClusterStorage;
use crate::supervisor::Supervisors;
use crate::{EtcdOptions, Options, Tls};

/// A broker that has joined its cluster. Dropping it is like killing its process.
pub struct Joined {
    /// The storage that Kafka's clients see. What another broker serves is refused, so that they go there.
    pub local: Arc<dyn StorageAdapter>,
    /// The same, but what another broker serves is forwarded to it.
    pub anywhere: Arc<dyn StorageAdapter>,
    /// The cluster.
    pub cluster: Arc<dyn Cluster>,
    pub(crate) engine: Arc<Engine>,
    /// The cluster's tasks run on the threads that serve clients, so a replicated write crosses no thread.
    pub(crate) host: Host,
    pub(crate) state: Arc<SharedState>,
    pub(crate) server: Arc<PeerServer>,
    health: Arc<HealthMonitor>,
    lifecycle: Arc<Lifecycle>,
    _running: Running,
}

/// Joins the cluster, or makes the bucket a cluster's. It waits for as long as etcd or the bucket is unreachable.
pub fn join(
    options: Options,
    etcd: EtcdOptions,
    storage: tierlog_engine::Options,
    (listener, tls): (TcpListener, Option<Tls>),
    groups: Arc<dyn GroupDirectory>,
) -> BoxFuture<'static, Result<Joined>> {
    Box::pin(async move {
        let etcd = Arc::new(EtcdClient::new(etcd)?);
        let problems = storage.problems.clone();
        let tcp = Arc::new(Tcp::new(tls));
        let cluster_id = read_cluster_id(&*etcd, &problems).await?;
        let engine = Engine::join(storage, cluster_id).await?;
        let joined = Joined::new(options, engine, etcd, tcp.clone(), groups, problems);
        joined.host.spawn(joined.server.clone().listen(listener, tcp));
        joined.start().await?;
        Ok(joined)
    })
}

/// The cluster that etcd has, if any. It is read first, so that another cluster's bucket is refused untouched.
pub async fn read_cluster_id(etcd: &dyn Etcd, problems: &Problems) -> Result<Option<Token>> {
    let mut backoff = Backoff::default();
    loop {
        match etcd.read().await {
            Ok(snapshot) => {
                problems.clear(ETCD_JOB);
                return ClusterView::parse(snapshot).cluster_id();
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => problems.report(ETCD_JOB, error),
            Err(error) => return Err(error),
        }
        backoff.pause().await;
    }
}

impl Joined {
    /// Builds the parts from the lowest layer up. Nothing runs yet.
    pub(crate) fn new(
        options: Options,
        engine: Engine,
        raw_etcd: Arc<dyn Etcd>,
        network: Arc<dyn Network>,
        groups: Arc<dyn GroupDirectory>,
        problems: Problems,
    ) -> Self {
        let engine = Arc::new(engine);
        let host = engine.host().child_here();
        let state = Arc::new(SharedState::new(options.broker.node_id));
        let etcd = Arc::new(MetadataClient::new(raw_etcd.clone(), state.clone(), host.clone()));
        let credentials = Credentials::new(engine.info().cluster_id, &options.secret);
        let peers = Arc::new(Peers::new(network, credentials.clone(), state.clone()));

        let catalog = Arc::new(LocalCatalog::new(engine.clone(), state.clone()));
        let publisher = Arc::new(CatalogPublisher::new(
            engine.clone(),
            state.clone(),
            etcd.clone(),
            peers.clone(),
            options.lease,
        ));
        let registrar = Arc::new(Registrar {
            options: options.clone(),
            engine: engine.clone(),
            state: state.clone(),
            leases: raw_etcd,
            etcd: etcd.clone(),
            peers: peers.clone(),
            catalog: catalog.clone(),
            problems: problems.clone(),
        });
        let mover = Arc::new(Mover {
            engine: engine.clone(),
            host: host.clone(),
            state: state.clone(),
            peers: peers.clone(),
            publisher: publisher.clone(),
        });

        let router = Arc::new(Router {
            engine: engine.clone(),
            state: state.clone(),
            peers: peers.clone(),
            catalog: catalog.clone(),
            takeover_after: options.takeover_after,
        });
        let local = Arc::new(ClusterStorage {
            engine: engine.clone(),
            state: state.clone(),
            etcd: etcd.clone(),
            peers: peers.clone(),
            catalog: catalog.clone(),
            publisher: publisher.clone(),
            router: router.clone(),
            forwards: false,
        });
        engine.route_through(Arc::downgrade(&local) as _);
        let anywhere = Arc::new(ClusterStorage { forwards: true, ..ClusterStorage::clone(&local) });
        let health = Arc::new(HealthMonitor::new(
            options.broker.clone(),
            host.clone(),
            state.clone(),
            peers.clone(),
            catalog.clone(),
            local.clone(),
        ));
        let coordinators = Arc::new(Coordinators {
            engine: engine.clone(),
            state: state.clone(),
            peers: peers.clone(),
            publisher: publisher.clone(),
            router: router.clone(),
            local: groups,
        });
        let commands = Arc::new(Commands {
            engine: engine.clone(),
            state: state.clone(),
            etcd: etcd.clone(),
            peers: peers.clone(),
            catalog: catalog.clone(),
            publisher: publisher.clone(),
            registrar: registrar.clone(),
            mover: mover.clone(),
            router: router.clone(),
            storage: anywhere.clone(),
        });
        let cluster = Arc::new(ClusterAdmin {
            engine: engine.clone(),
            state: state.clone(),
            catalog: catalog.clone(),
            router,
            health: health.clone(),
            coordinators: coordinators.clone(),
            commands: commands.clone(),
            wanted_followers: options.followers,
        });
        let server = Arc::new(PeerServer {
            address: options.broker.address.clone(),
            credentials,
            host: host.clone(),
            state: state.clone(),
            etcd: etcd.clone(),
            catalog: catalog.clone(),
            registrar: registrar.clone(),
            mover,
            storage: local.clone(),
            coordinators,
            health: health.clone(),
        });

        let failure_detector = FailureDetector {
            state: state.clone(),
            etcd: etcd.clone(),
            peers: peers.clone(),
            lease_time: options.lease,
        };
        let catalog_watcher = CatalogWatcher {
            engine: engine.clone(),
            state: state.clone(),
            publisher: publisher.clone(),
            problems,
        };
        let supervisors = Supervisors {
            engine: engine.clone(),
            host: host.clone(),
            state: state.clone(),
            etcd: etcd.clone(),
            peers,
            catalog: catalog.clone(),
            publisher,
            wanted_followers: options.followers,
            takeover_after: options.takeover_after,
        };
        let lifecycle = Arc::new(Lifecycle {
            lease_time: options.lease,
            state: state.clone(),
            etcd,
            catalog,
            registrar,
            commands,
            failure_detector,
            catalog_watcher,
            supervisors,
        });
        let running = Running(engine.host().clone());
        Self { local, anywhere, cluster, engine, host, state, server, health, lifecycle, _running: running }
    }

    /// Starts the background work, and waits until the broker has started or has been refused.
    pub(crate) async fn start(&self) -> Result<()> {
        self.host.spawn(self.health.clone().keep_history(self.engine.clone()));
        self.host.spawn(self.lifecycle.clone().run());
        tokio::select! {
            biased;
            reason = self.state.stopped() => Err(reason),
            () = self.state.started() => Ok(()),
        }
    }

    /// Hands this broker's logs to the others, and waits a little for those to serve them.
    pub async fn hand_over(&self) {
        self.lifecycle.hand_over_all().await;
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // Callers may still hold `cluster` or a storage. Through those, a killed broker must not seem to lead anything.
        drop(self.state.update(State::forget_logs));
    }
}
