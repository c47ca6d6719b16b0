//! Accepts connections, and gives each a task.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tierlog_auth::Auth;
use tierlog_core::StorageAdapter;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use crate::broker::Broker;
use crate::limits::{DRAIN_TIME, LOGIN_TIME};
use crate::net::{self, Stream};
use crate::refusal::Hangup;
use crate::session::Session;
use crate::{Address, Coordinator, Listener, Options};

/// The pause after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// Serves Kafka's clients until `stop` is cancelled. Writes that were taken then have five seconds to be
/// answered, and it returns with every connection closed. The storage is left open.
pub async fn serve(
    listeners: Vec<Listener>,
    storage: Arc<dyn StorageAdapter>,
    auth: Auth,
    groups: Arc<Coordinator>,
    options: Options,
    stop: CancellationToken,
) {
    let seats = Arc::new(Semaphore::new(options.max_connections.min(Semaphore::MAX_PERMITS)));
    let broker = Arc::new(Broker::new(storage, auth, groups, options));
    let listening =
        join_all(listeners.into_iter().enumerate().map(|listener| listen(listener, &broker, &seats, &stop)));
    tokio::select! {
        biased;
        () = broker.groups.keep_time() => {}
        () = broker.groups.heed(broker.options.cluster.as_deref()) => {}
        _ = listening => {}
    }
}

async fn listen(
    (index, listener): (usize, Listener),
    broker: &Arc<Broker>,
    seats: &Arc<Semaphore>,
    stop: &CancellationToken,
) {
    let mut connections = JoinSet::new();
    let mut next_warning = Instant::now();
    let mut complain = |problem: String| {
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
        match (accepted, seats.clone().try_acquire_owned()) {
            (Ok((socket, peer)), Ok(seat)) => {
                let client = attend(
                    socket,
                    peer,
                    (index, listener.advertise.clone()),
                    broker.clone(),
                    stop.child_token(),
                );
                connections.spawn(async move {
                    if let Err(Hangup(reason)) = client.await {
                        info!(%peer, "closed a Kafka connection: {reason}");
                    }
                    drop(seat);
                });
            }
            (Ok((socket, _)), Err(_)) => {
                // With a reset: franz-go takes an orderly close for a want of TLS, and fails its records.
                let _it_is_closed_otherwise = socket.set_zero_linger();
                complain(format!("the limit of {} is reached", broker.options.max_connections))
            }
            (Err(error), _) => {
                complain(error.to_string());
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    if timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        debug!("{} Kafka connections did not drain in time", connections.len());
        connections.shutdown().await;
    }
}

async fn attend(
    socket: TcpStream,
    peer: SocketAddr,
    (listener, advertise): (usize, Option<Address>),
    broker: Arc<Broker>,
    stop: CancellationToken,
) -> Result<(), Hangup> {
    let _counted = broker.options.traffic.note_connection();
    let (Ok(local), Ok(())) = (socket.local_addr(), socket.set_nodelay(true)) else { return Ok(()) };
    let stream: Pin<Box<dyn Stream>> = match broker.auth.tls() {
        None => Box::pin(socket),
        Some(tls) => {
            // Boxed, so that plain connections don't carry room for a handshake.
            let handshake = Box::pin(stop.run_until_cancelled(timeout(LOGIN_TIME, tls.accept(socket))));
            match handshake.await {
                Some(Ok(Ok(stream))) => Box::pin(stream),
                Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                    return Err(Hangup::new(format_args!("its TLS handshake failed: {error}")));
                }
                Some(Err(_)) => return Err(Hangup::new("it did not finish its TLS handshake in time")),
                Some(Ok(Err(_))) | None => return Ok(()),
            }
        }
    };
    let session =
        Session::new(broker, peer.ip().to_canonical(), listener, advertise.unwrap_or_else(|| local.into()));
    net::run(stream, session, stop).await
}

/// Serves one connection that is not a socket, for the targets under `fuzz/`.
#[cfg(fuzzing)]
pub async fn converse(stream: impl Stream + 'static, storage: Arc<dyn StorageAdapter>) {
    let broker = Arc::new(Broker::new(storage, Auth::default(), Arc::default(), Options::default()));
    let address = SocketAddr::from(([127, 0, 0, 1], 9092));
    let session = Session::new(broker, address.ip(), 0, address.into());
    let _ = net::run(Box::pin(stream), session, CancellationToken::new()).await;
}
