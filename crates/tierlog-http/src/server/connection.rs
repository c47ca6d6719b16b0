//! One connection, from its handshake to its close.

use std::io::{self, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::OptionFuture;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tierlog_auth::{Origin, Session};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::App;
use super::stall::StallGuard;
use crate::ClientError;
use crate::error::Failure;

/// The most that a request's line and headers may take, and the size of the buffers.
const HEAD_BYTES: usize = 128 << 10;
/// How long a removed user's connection stays, so that it can be told why it is closed.
const REVOKED_GRACE: Duration = Duration::from_secs(1);
/// How long the rest of a refused request is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

/// What a request knows of its connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub origin: Origin,
    /// The login of a request that brings none: by a certificate, or as an anonymous client.
    pub own_login: Option<Session>,
    /// Whether it came to a loopback address.
    pub to_loopback: bool,
    /// The session of the latest request. A proxy may send several users down one connection.
    pub session: watch::Sender<Option<Session>>,
}

pub(super) async fn run(app: Arc<App>, router: Router, socket: TcpStream) {
    let _connection_guard = app.traffic.note_connection();
    if let Err(error) = accept(&app, router, socket).await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}

async fn accept(app: &App, router: Router, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let to_loopback = socket.local_addr()?.ip().to_canonical().is_loopback();
    let security = &app.options.security;
    let origin = Origin { protocol: "http", host: socket.peer_addr()?.ip().to_canonical() };
    let peer = |own_login| Peer { origin, own_login, to_loopback, session: watch::Sender::new(None) };
    let Some(tls) = app.auth.acceptor(security) else {
        return serve_http(app, router, peer(app.auth.anonymous(security)), socket).await;
    };
    let handshake = async {
        let mut first = [0];
        socket.peek(&mut first).await?;
        if first[0].is_ascii_uppercase() {
            let mut socket = socket;
            let error = ClientError::new("tls_required", "this port speaks TLS: use https://");
            socket.write_all(bare_answer(error).as_bytes()).await?;
            return linger(socket).await.map(|()| None);
        }
        tls.accept(socket).await.inspect_err(|error| app.auth.note_failed_handshake(origin, error)).map(Some)
    };
    match app.stop.run_until_cancelled(timeout(app.options.client_timeout, handshake)).await {
        Some(Ok(Ok(Some(stream)))) => {
            let (_, tls) = stream.get_ref();
            let login = app.auth.greet(security, origin, tls.peer_certificates());
            let login = login.map_err(|refusal| io::Error::other(refusal.to_string()))?;
            serve_http(app, router, peer(login), stream).await
        }
        Some(failed) => failed?.map(drop),
        None => Ok(()),
    }
}

async fn serve_http(
    app: &App,
    router: Router,
    peer: Peer,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut stream = StallGuard::new(stream, app.options.client_timeout);
    let router = TowerToHyperService::new(router);
    let sessions = peer.session.subscribe();
    let service = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let outcome = {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(app.options.client_timeout)
            .max_buf_size(HEAD_BYTES);
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            outcome = &mut connection => outcome,
            () = app.stop.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
            () = ended(peer.own_login.as_ref(), sessions) => {
                connection.as_mut().graceful_shutdown();
                timeout(REVOKED_GRACE, connection).await?
            }
        }
    };
    if !outcome.as_ref().is_err_and(hyper::Error::is_timeout) {
        app.stop.run_until_cancelled(linger(stream)).await;
    }
    outcome.map_err(io::Error::other)
}

/// Resolves when the connection's latest session is revoked, or its certificate expires.
async fn ended(own_login: Option<&Session>, mut sessions: watch::Receiver<Option<Session>>) {
    loop {
        let latest = sessions.borrow_and_update().clone();
        tokio::select! {
            Some(()) = OptionFuture::from(own_login.map(Session::ended)) => return,
            Some(()) = OptionFuture::from(latest.as_ref().map(Session::revoked)) => return,
            Ok(()) = sessions.changed() => {}
            else => std::future::pending().await,
        }
    }
}

/// Reads and discards what the client still sends. Closing a socket with unread bytes resets it, and a client that
/// is still sending would then never see its answer.
async fn linger(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(LINGER, drain).await?.map(drop)
}

/// Refuses a connection without waiting on it. Under TLS there is no cheap way to say why.
pub(super) fn refuse(app: &App, socket: TcpStream) {
    let limit = app.options.max_connections;
    let error = ClientError::new("busy", format!("the limit of {limit} HTTP connections is reached"));
    if !app.auth.speaks_tls(&app.options.security)
        && let Ok(mut socket) = socket.into_std()
    {
        let _ = socket.write_all(bare_answer(error).as_bytes());
    }
}

/// A whole answer, for a connection that no HTTP library is driving.
fn bare_answer(error: ClientError) -> String {
    let status = super::gate::status_of(&error);
    let body = serde_json::json!(Failure { error }).to_string();
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
    )
}
