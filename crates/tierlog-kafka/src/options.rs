//! What the caller of [`serve`](crate::serve) chooses.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tierlog_auth::Security;
use tierlog_core::{Error, err};
use tierlog_server::Traffic;
use tierlog_server::cluster::Cluster;
use tokio::net::TcpListener;

/// The server's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// This broker's id in Kafka's metadata.
    pub node_id: i32,
    /// The cluster, unless this is a standalone broker.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// Whether a client that may write creates a topic by asking for it.
    pub auto_create: bool,
    /// The partitions of a topic that is created with no count.
    pub partitions: u32,
    /// The most connections, over all listeners. One more is closed at once.
    pub max_connections: usize,
    /// The memory for requests and replies in transit, over all connections.
    pub buffer_bytes: usize,
    /// How long a connection may go without a request before it is closed.
    pub idle_timeout: Duration,
    /// The longest `transaction.timeout.ms` that a producer may ask for.
    pub max_transaction_timeout: Duration,
    /// Where its writes, reads and connections are counted.
    pub traffic: Arc<Traffic>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            node_id: 0,
            cluster: None,
            auto_create: true,
            partitions: 1,
            max_connections: 10_000,
            buffer_bytes: 256 << 20,
            idle_timeout: Duration::from_secs(600),
            max_transaction_timeout: Duration::from_secs(15 * 60),
            traffic: Arc::default(),
        }
    }
}

/// A bound socket, and the address that its clients are told to use.
#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) advertise: Option<Address>,
    pub(crate) security: Security,
}

impl Listener {
    /// With nothing to advertise, each client is told the local address that its connection arrived at.
    pub fn new(socket: TcpListener, advertise: Option<Address>) -> Self {
        Self { socket, advertise, security: Security::default() }
    }

    /// The same with its own mix of TLS and logins, in place of all that the broker has.
    #[must_use]
    pub fn with_security(self, security: Security) -> Self {
        Self { security, ..self }
    }
}

/// A host and a port, written `broker.example:9092` or `[::1]:9092`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// Its host, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            let port = port.parse().ok().filter(|port| *port != 0)?;
            if let Some(inner) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
                let ip = inner.parse::<Ipv6Addr>().ok().filter(|ip| !ip.is_unspecified())?;
                return Some(Self { host: ip.to_string(), port });
            }
            let plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
            (plain && (1..=253).contains(&host.len()) && host != "0.0.0.0")
                .then(|| Self { host: host.to_owned(), port })
        };
        parse().ok_or_else(|| {
            err!(
                Config,
                "{text:?} is not an address that clients can connect to, such as broker.example:9092"
            )
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_that_can_be_dialled_are_read() {
        for text in ["kafka_1.example:9092", "10.0.0.1:1", "[::1]:9092"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in ["", "host", ":1", "host:0", "host:99999", "::1:1", "0.0.0.0:1", "[::]:1", "tcp://a:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
