//! The broker's ports.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use tierlog_auth::{Auth, Security};
use tierlog_kafka::{Address, Listener};
use tokio::net::{TcpListener, TcpSocket};

use crate::settings::Settings;

const BACKLOG: u32 = 4096;
/// How long Kafka clients are left in the backlog, in the hope that storage opens.
const REJECT_AFTER: Duration = Duration::from_secs(5);

pub struct Listeners {
    pub kafka: Vec<KafkaListener>,
    pub http: TcpListener,
}

pub struct KafkaListener {
    socket: TcpListener,
    advertise: Option<Address>,
    security: Security,
}

impl From<KafkaListener> for Listener {
    fn from(KafkaListener { socket, advertise, security }: KafkaListener) -> Self {
        Self::new(socket, advertise).with_security(security)
    }
}

impl Listeners {
    /// Binds every port, and logs the addresses that they got.
    pub fn bind(settings: &Settings, auth: &Auth) -> Result<Self> {
        let mut kafka = Vec::new();
        let mut addresses = Vec::new();
        for (index, address) in settings.kafka_listen.iter().enumerate() {
            let security = settings.kafka_security.get(index).cloned().unwrap_or_default();
            let socket =
                bind("kafka.listen", address, |address| Ok(auth.check_listener(address, &security)?))?;
            addresses.push(socket.local_addr()?.to_string());
            kafka.push(KafkaListener {
                socket,
                advertise: settings.kafka_advertise.get(index).cloned(),
                security,
            });
        }
        let allowed = |address| Ok(auth.check_listener(address, &settings.http.security)?);
        let http = bind("http.listen", &settings.http_listen, allowed)?;
        let version = env!("CARGO_PKG_VERSION");
        tracing::info!(kafka = %addresses.join(","), http = %http.local_addr()?, %version, "listening");
        Ok(Self { kafka, http })
    }

    /// Each Kafka listener's address, as it is advertised or else as it is bound.
    pub fn kafka_addresses(&self) -> io::Result<Vec<String>> {
        let address = |KafkaListener { socket, advertise, .. }: &KafkaListener| match advertise {
            Some(advertised) => Ok(advertised.to_string()),
            None => socket.local_addr().map(|bound| bound.to_string()),
        };
        self.kafka.iter().map(address).collect()
    }
}

/// Where other machines reach a socket: as it is advertised, or else by this machine's name if it is on every address.
pub fn reachable(bound: SocketAddr, advertised: Option<&Address>) -> String {
    match advertised {
        Some(advertised) => advertised.to_string(),
        None if bound.ip().is_unspecified() => {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        }
        None => bound.to_string(),
    }
}

pub fn bind(key: &str, address: &str, allowed: impl Fn(SocketAddr) -> Result<()>) -> Result<TcpListener> {
    let cannot = || format!("cannot listen on {address:?} ({key})");
    // IPv4 first: that is where clients look for `localhost`.
    let resolved = address.to_socket_addrs().with_context(cannot)?.min_by_key(SocketAddr::is_ipv6);
    let resolved = resolved.context("the name has no address").with_context(cannot)?;
    allowed(resolved)?;
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("the port is in use; stop what uses it, or choose another"),
        ErrorKind::AddrNotAvailable => {
            anyhow!("this machine has no such address; use one it has, or 0.0.0.0")
        }
        ErrorKind::PermissionDenied => anyhow!("permission is denied; choose a port above 1023"),
        _ => error.into(),
    };
    listen(resolved).map_err(explain).with_context(cannot)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Closes Kafka clients' connections once the start has proved slow, so that they report it and try again. It
/// resets them, because franz-go takes an orderly close to mean that it should have used TLS, and fails its
/// records.
pub async fn reject_while_starting(listeners: &[KafkaListener]) -> Infallible {
    tokio::time::sleep(REJECT_AFTER).await;
    let reset = async |KafkaListener { socket, .. }: &KafkaListener| {
        while let Ok((client, _)) = socket.accept().await {
            // If this fails, the connection is still closed, only without a reset.
            let _ = client.set_zero_linger();
        }
    };
    join_all(listeners.iter().map(reset)).await;
    std::future::pending().await
}
