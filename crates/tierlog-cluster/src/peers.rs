//! Requests to other brokers, over pooled connections. A request has no deadline of its own: it fails once the view
//! says that its broker is gone or unreachable.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tierlog_core::{Error, ErrorKind, Result, Token, err};
use tokio::time::{Instant, timeout};

use crate::metadata::{ClusterView, Registration, SessionId};
use crate::net::{Connection, Credentials, Message, Network, Request};
use crate::state::SharedState;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For each broker.
const MAX_IDLE_CONNECTIONS: usize = 16;
const MAX_IDLE_TIME: Duration = Duration::from_mins(1);

pub struct Peers {
    network: Arc<dyn Network>,
    credentials: Credentials,
    state: Arc<SharedState>,
    /// By session token.
    pool: Mutex<BTreeMap<Token, Vec<IdleConnection>>>,
}

struct IdleConnection {
    connection: Connection,
    since: Instant,
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, credentials: Credentials, state: Arc<SharedState>) -> Self {
        Self { network, credentials, state, pool: Mutex::default() }
    }

    /// A new connection to a broker. The error is of kind `Closed` if its session is known not to be at its address,
    /// `Config` if one side refuses the other, and otherwise `Unavailable`.
    pub async fn connect(&self, peer: &Registration) -> Result<Connection> {
        let connected = timeout(CONNECT_TIMEOUT, self.dial_and_handshake(peer)).await;
        let connected = connected.unwrap_or_else(|_| Err(err!(Unavailable, "it does not answer")));
        let id = peer.id();
        let address = &peer.broker.address;
        connected.map_err(|error| error.context(format_args!("cannot reach broker {id} at {address:?}")))
    }

    async fn dial_and_handshake(&self, peer: &Registration) -> Result<Connection> {
        let address = &peer.broker.address;
        let stream = self.network.dial(address).await.map_err(|error| match error.kind() {
            io::ErrorKind::ConnectionRefused
            | io::ErrorKind::ConnectionReset
            | io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Closed, error),
            io::ErrorKind::InvalidData => err!(Config, "TLS failed: {error}"),
            _ => Error::new(ErrorKind::Unavailable, error),
        })?;
        let mut connection = Connection::new(stream);
        match self.credentials.call(&mut connection, address).await {
            Ok(session) if session == Some(peer.session()) => Ok(connection),
            Ok(_) => Err(err!(Closed, "it has restarted, or its lease has lapsed")),
            Err(error) if error.kind() == ErrorKind::Config => Err(error),
            Err(hung_up) => Err(Error::new(ErrorKind::Closed, hung_up)),
        }
    }

    /// Sends a request. After an error of kind `NotOwner` nothing was sent, so it is safe to send it elsewhere.
    pub async fn send(self: &Arc<Self>, peer: &Registration, request: &Request) -> Result<Call> {
        let session = peer.session();
        let connect = async {
            match self.take_from_pool(session) {
                Some(connection) => Ok(connection),
                None => self.connect(peer).await,
            }
        };
        let connected = self.while_reachable(session, connect).await;
        let mut connection = connected.map_err(|error| Error::new(ErrorKind::NotOwner, error))?;
        request.check_version(connection.version())?;
        self.while_reachable(session, connection.send(request)).await?;
        Ok(Call { peers: self.clone(), session, connection })
    }

    /// Sends a request that has one answer, and waits for that.
    pub async fn ask<T: DeserializeOwned>(
        self: &Arc<Self>,
        peer: &Registration,
        request: &Request,
    ) -> Result<T> {
        self.send(peer, request).await?.last_answer().await
    }

    /// Asks every other broker, and returns the answers of those that succeed in time.
    pub async fn ask_all<T: DeserializeOwned>(
        self: &Arc<Self>,
        request: &Request,
        time: Duration,
    ) -> Vec<(SessionId, T)> {
        let view = self.state.view();
        let ask = |peer| async move {
            match timeout(time, self.ask(peer, request)).await {
                Ok(Ok(answer)) => Some((Registration::session(peer), answer)),
                _ => None,
            }
        };
        let answers = join_all(view.brokers_except(self.state.broker_id()).map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    /// Closes the pooled connections to sessions that have ended.
    pub fn prune_pool(&self) {
        let view = self.state.view();
        self.pool.lock().retain(|token, _| view.brokers().any(|broker| broker.token == *token));
    }

    async fn while_reachable<T>(
        &self,
        session: SessionId,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let is_lost = |view: &ClusterView| !view.is_registered(session) || view.is_unreachable(session);
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.state.wait_until(is_lost) => Err(err!(Unavailable, "broker {} does not answer", session.broker)),
        }
    }

    fn take_from_pool(&self, session: SessionId) -> Option<Connection> {
        let mut pool = self.pool.lock();
        let idle = pool.get_mut(&session.token)?;
        idle.retain(|idle| idle.since.elapsed() < MAX_IDLE_TIME);
        while let Some(IdleConnection { mut connection, .. }) = idle.pop() {
            if connection.is_open_and_idle() {
                return Some(connection);
            }
        }
        None
    }

    fn return_to_pool(&self, session: SessionId, connection: Connection) {
        let mut pool = self.pool.lock();
        let idle = pool.entry(session.token).or_default();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(IdleConnection { connection, since: Instant::now() });
        }
    }
}

/// A request that has been sent.
pub struct Call {
    peers: Arc<Peers>,
    session: SessionId,
    connection: Connection,
}

impl Call {
    /// Waits for an answer that another will follow.
    pub async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next_message().await?.head()?
    }

    /// Waits for the last answer, and returns the connection to the pool.
    pub async fn last_answer<T: DeserializeOwned>(mut self) -> Result<T> {
        let answer = self.next_message().await?.head()?;
        self.peers.return_to_pool(self.session, self.connection);
        answer
    }

    async fn next_message(&mut self) -> Result<Message> {
        let (_, receiver) = self.connection.split();
        self.peers.while_reachable(self.session, receiver.receive_message()).await
    }
}
