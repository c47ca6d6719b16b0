//! The settings of a broker in a cluster.

use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tierlog_server::cluster::Broker;
use tokio_rustls::TlsAcceptor;

/// This broker's part in the cluster.
#[derive(Clone)]
pub struct Options {
    /// What the other brokers are told of it.
    pub broker: Broker,
    /// How many followers each log that it leads should have.
    pub followers: usize,
    /// How long it waits for a leader to come back, when a failover could lose `async` or `sync` records. One such
    /// topic makes its whole log wait, and every log that holds groups' commits.
    pub takeover_after: Duration,
    /// How long its lease in etcd lasts without a renewal.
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
