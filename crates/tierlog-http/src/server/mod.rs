//! The server. A request passes through these, in order:
//!
//! - `connection`: TLS, deadlines, and hanging up on a removed user;
//! - `gate`: the rule on origins (`origin`), and the login;
//! - `routes`: one file for each kind of thing, each handed a `call::Call`.

mod body;
mod call;
mod connection;
mod cpu;
mod gate;
mod history;
mod origin;
mod params;
mod quotas;
mod routes;
mod stall;
mod tokens;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tierlog_auth::{Auth, Security};
use tierlog_core::{Problems, StorageAdapter, now_ms};
use tierlog_schemas::Registry;
use tierlog_server::cluster::Cluster;
use tierlog_server::{GroupDirectory, LiveGroup, Traffic};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::ClientError;
use crate::api::Prices;

type Result<T, E = ClientError> = std::result::Result<T, E>;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The server's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The problems that keep the storage from opening.
    pub problems: Problems,
    /// Whether a write creates a missing topic.
    pub auto_create: bool,
    /// The partitions of a topic that is created with no count.
    pub partitions: u32,
    /// More host names to answer to when there are neither users nor TLS. `*` is any.
    pub allowed_hosts: Vec<String>,
    /// Its mix of TLS and logins.
    pub security: Security,
    /// The most connections at once.
    pub max_connections: usize,
    /// The most bytes held in large bodies, coming and going, across all connections.
    pub buffer_bytes: usize,
    /// How long a client may be silent, or leave an answer unread.
    pub client_timeout: Duration,
    /// What the bill is estimated from.
    pub prices: Prices,
    /// The cluster, which is set before the storage is, unless this broker is standalone.
    pub cluster: Arc<OnceLock<Arc<dyn Cluster>>>,
    /// This broker's id, in the list of brokers.
    pub node_id: i32,
    /// Its URL, in that list.
    pub url: String,
    /// The addresses of its Kafka listeners, in that list.
    pub kafka_addresses: Vec<String>,
    /// What the Kafka server counts, for the metrics and the charts.
    pub kafka_traffic: Arc<Traffic>,
    /// The schema registry that `decode` asks.
    pub registry: Option<Arc<Registry>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            problems: Problems::default(),
            auto_create: true,
            partitions: 1,
            allowed_hosts: Vec::new(),
            security: Security::default(),
            max_connections: 4096,
            buffer_bytes: 256 << 20,
            client_timeout: Duration::from_secs(30),
            prices: Prices::default(),
            cluster: Arc::default(),
            node_id: 0,
            url: String::new(),
            kafka_addresses: Vec::new(),
            kafka_traffic: Arc::default(),
            registry: None,
        }
    }
}

/// What all requests share.
struct App {
    storage: Arc<OnceLock<Arc<dyn StorageAdapter>>>,
    auth: Auth,
    groups: Arc<dyn GroupDirectory>,
    options: Options,
    stop: CancellationToken,
    budget: body::Budget,
    cpu: cpu::Cpu,
    tokens: tokens::Tokens,
    started_ms: i64,
    traffic: Arc<Traffic>,
    history: history::History,
}

impl App {
    fn cluster(&self) -> Option<&dyn Cluster> {
        self.options.cluster.get().map(Arc::as_ref)
    }

    /// A group, if it has a member, from whichever broker coordinates it.
    async fn live_group(&self, group: &str) -> Result<Option<LiveGroup>> {
        match self.cluster() {
            Some(cluster) => Ok(cluster.live_group(group).await?),
            None => Ok(self.groups.describe(group)),
        }
    }

    async fn active_groups(&self) -> Vec<String> {
        match self.cluster() {
            Some(cluster) => cluster.active_groups().await,
            None => self.groups.active_groups(),
        }
    }

    fn protocols(&self) -> [(&'static str, &Traffic); 2] {
        [("kafka", &self.options.kafka_traffic), ("http", &self.traffic)]
    }
}

/// Serves until `stop`, and then gives requests in flight 5 s to finish.
///
/// `storage` may be set later. Until then `/healthz` is 200, and `/readyz` and the routes that need it are 503.
pub fn serve(
    listener: TcpListener,
    storage: Arc<OnceLock<Arc<dyn StorageAdapter>>>,
    auth: Auth,
    groups: Arc<dyn GroupDirectory>,
    options: Options,
    stop: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let app = Arc::new(App {
            budget: body::Budget::new(options.buffer_bytes),
            cpu: cpu::Cpu::new(),
            tokens: Default::default(),
            started_ms: now_ms(),
            traffic: Default::default(),
            history: Default::default(),
            storage,
            auth,
            groups,
            options,
            stop,
        });
        tokio::select! {
            () = history::record(&app) => {}
            () = listen(listener, &app) => {}
        }
    })
}

async fn listen(listener: TcpListener, app: &Arc<App>) {
    let router = routes::router(app);
    let mut connections = JoinSet::new();
    while let Some(accepted) = app.stop.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if connections.len() >= app.options.max_connections => {
                connection::refuse(app, socket)
            }
            Ok((socket, _)) => drop(connections.spawn(connection::run(app.clone(), router.clone(), socket))),
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if tokio::time::timeout(DRAIN_TIMEOUT, drained).await.is_err() {
        connections.shutdown().await;
    }
}
