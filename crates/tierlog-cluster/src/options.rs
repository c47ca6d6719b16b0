//! What a broker in a cluster can be told.

use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tierlog_server::cluster::Broker;
use tokio_rustls::TlsAcceptor;

/// This broker's part in the cluster.
#[derive(Clone)]
pub struct Options {
    /// What the others are told of it.
    pub broker: Broker,
    /// How many followers each of its logs should have.
    pub followers: usize,
    /// How long it waits for a leader when a takeover could lose `async` or `sync` records.
    pub takeover_after: Duration,
    /// How long it may be silent before it counts as gone.
    pub lease: Duration,
    /// What brokers prove to each other that they know. It may be empty.
    pub secret: String,
}

/// How etcd is reached.
pub struct EtcdOptions {
    /// Its URLs.
    pub endpoints: Vec<String>,
    /// The cluster's keys are under `/<name>/`.
    pub name: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// Whom to trust at an `https` URL.
    pub tls: ClientConfig,
}

/// TLS between brokers.
pub struct Tls {
    /// For those that connect to this one.
    pub acceptor: TlsAcceptor,
    /// Whom this one trusts.
    pub client: Arc<ClientConfig>,
}
