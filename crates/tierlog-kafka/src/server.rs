//! Accepts connections, and gives each a task.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tierlog_auth::{Auth, Origin, Security};
use tierlog_core::StorageAdapter;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use crate::access::Access;
use crate::broker::Broker;
use crate::connection;
use crate::error::Disconnect;
use crate::limits::{DRAIN_TIME, LOGIN_TIME};
use crate::net::Stream;
use crate::session::Session;
use crate::{Address, Coordinator, Listener, Options};

/// The pause after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Serves Kafka's clients until `stop` is cancelled. Writes that were accepted then have five seconds to be
/// answered, and it returns with every connection closed. The storage is left open.
pub fn serve(
    listeners: Vec<Listener>,
    storage: Arc<dyn StorageAdapter>,
    auth: Auth,
    groups: Arc<Coordinator>,
    options: Options,
    stop: CancellationToken,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        let permits = Arc::new(Semaphore::new(options.max_connections.min(Semaphore::MAX_PERMITS)));
        let broker = Arc::new(Broker::new(storage, auth, groups, options));
        let numbered = listeners.into_iter().enumerate();
        let listening =
            join_all(numbered.map(|(index, listener)| listen(index, listener, &broker, &permits, &stop)));
        tokio::select! {
            biased;
            () = broker.groups.run_timeouts() => {}
            () = broker.groups.watch_leadership(broker.options.cluster.as_deref()) => {}
            () = broker.reassignments.run(broker.options.cluster.as_deref()) => {}
            _ = listening => {}
        }
    })
}

async fn listen(
    index: usize,
    listener: Listener,
    broker: &Arc<Broker>,
    permits: &Arc<Semaphore>,
    stop: &CancellationToken,
) {
    let mut connections = JoinSet::new();
    let mut next_warning = Instant::now();
    let mut warn_of_refusal = |problem: String| {
        if Instant::now() >= next_warning {
            next_warning = Instant::now() + WARNING_INTERVAL;
            warn!("Kafka connections are being refused: {problem}");
        }
    };
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.socket.accept() => accepted,
        };
        match (accepted, permits.clone().try_acquire_owned()) {
            (Ok((socket, peer)), Ok(permit)) => {
                let client = serve_connection(
                    socket,
                    peer,
                    index,
                    listener.advertise.clone(),
                    listener.security.clone(),
                    broker.clone(),
                    stop.child_token(),
                );
                connections.spawn(async move {
                    if let Err(Disconnect(reason)) = client.await {
                        info!(%peer, "closed a Kafka connection: {reason}");
                    }
                    drop(permit);
                });
            }
            (Ok((socket, _)), Err(_)) => {
                // franz-go takes an orderly close to mean that the broker needs TLS, and fails its records. So the
                // socket is reset. If that cannot be set, it is closed all the same.
                let _ = socket.set_zero_linger();
                warn_of_refusal(format!("the limit of {} is reached", broker.options.max_connections));
            }
            (Err(error), _) => {
                warn_of_refusal(error.to_string());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_TIME, drained).await.is_err() {
        debug!("{} Kafka connections did not drain in time", connections.len());
        connections.shutdown().await;
    }
}

async fn serve_connection(
    socket: TcpStream,
    peer: SocketAddr,
    listener: usize,
    advertise: Option<Address>,
    security: Security,
    broker: Arc<Broker>,
    stop: CancellationToken,
) -> Result<(), Disconnect> {
    let _guard = broker.options.traffic.note_connection();
    // These fail only if the client has already gone.
    let Ok(local) = socket.local_addr() else { return Ok(()) };
    if socket.set_nodelay(true).is_err() {
        return Ok(());
    }
    let auth = &broker.auth;
    let origin = origin(peer);
    let (stream, login): (Pin<Box<dyn Stream>>, _) = match auth.acceptor(&security) {
        None => (Box::pin(socket), auth.anonymous(&security)),
        Some(tls) => {
            // Boxed, so that plain connections don't carry room for a handshake.
            let handshake = Box::pin(stop.run_until_cancelled(timeout(LOGIN_TIME, tls.accept(socket))));
            match handshake.await {
                Some(Ok(Ok(stream))) => {
                    let (_, tls) = stream.get_ref();
                    let login =
                        auth.greet(&security, origin, tls.peer_certificates()).map_err(Disconnect::new)?;
                    (Box::pin(stream), login)
                }
                Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                    auth.note_failed_handshake(origin, &error);
                    return Err(Disconnect::new(format_args!("its TLS handshake failed: {error}")));
                }
                Some(Err(_)) => return Err(Disconnect::new("it did not finish its TLS handshake in time")),
                Some(Ok(Err(_))) | None => return Ok(()),
            }
        }
    };
    let access = Access::new(auth, &security, origin, login);
    let session = Session::new(broker, access, listener, advertise.unwrap_or_else(|| local.into()));
    connection::run(stream, session, stop).await
}

fn origin(peer: SocketAddr) -> Origin {
    Origin { protocol: "kafka", host: peer.ip().to_canonical() }
}

/// Serves one connection that is not a socket, for the targets under `fuzz/`.
#[cfg(fuzzing)]
pub async fn serve_stream(stream: impl Stream + 'static, storage: Arc<dyn StorageAdapter>) {
    let broker = Arc::new(Broker::new(storage, Auth::default(), Arc::default(), Options::default()));
    let address = SocketAddr::from(([127, 0, 0, 1], 9092));
    let security = Security::default();
    let access = Access::new(&broker.auth, &security, origin(address), broker.auth.anonymous(&security));
    let session = Session::new(broker, access, 0, address.into());
    let _ = connection::run(Box::pin(stream), session, CancellationToken::new()).await;
}
