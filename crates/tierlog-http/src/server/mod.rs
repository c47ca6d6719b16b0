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
mod origin;
mod params;
mod routes;
mod stall;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tierlog_auth::Auth;
use tierlog_core::{GroupDirectory, Problems, StorageAdapter};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::ClientError;

type Result<T, E = ClientError> = std::result::Result<T, E>;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The server's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What says why the storage is not open yet.
    pub problems: Problems,
    /// Whether a write creates a missing topic.
    pub auto_create: bool,
    /// The partitions of a topic that is created with no count.
    pub partitions: u32,
    /// More host names to answer to when there are neither users nor TLS. `*` is any.
    pub allowed_hosts: Vec<String>,
    /// The most connections at once.
    pub max_connections: usize,
    /// The most bytes held in large bodies, coming and going, across all connections.
    pub buffer_bytes: usize,
    /// How long a client may be silent, or leave an answer unread.
    pub client_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            problems: Problems::default(),
            auto_create: true,
            partitions: 1,
            allowed_hosts: Vec::new(),
            max_connections: 4096,
            buffer_bytes: 256 << 20,
            client_timeout: Duration::from_secs(30),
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
}

/// Serves until `stop`, and then gives requests in flight 5 s to finish.
///
/// `storage` may be set later. Until then `/healthz` is 200, and `/readyz` and the routes that need it are 503.
pub async fn serve(
    listener: TcpListener,
    storage: Arc<OnceLock<Arc<dyn StorageAdapter>>>,
    auth: Auth,
    groups: Arc<dyn GroupDirectory>,
    options: Options,
    stop: CancellationToken,
) {
    let budget = body::Budget::new(options.buffer_bytes);
    let app = Arc::new(App { storage, auth, groups, options, stop, budget, cpu: cpu::Cpu::new() });
    let (router, mut connections) = (routes::router(&app), JoinSet::new());
    while let Some(accepted) = app.stop.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok((socket, _)) if connections.len() >= app.options.max_connections => {
                connection::refuse(&app, socket)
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
