//! Asking other brokers, and watching whether they are alive.

use std::collections::BTreeMap;
use std::io::ErrorKind as Io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tierlog_core::{Error, ErrorKind, Result, Token, err};
use tokio::time::{Instant, sleep, timeout};

use super::{Credentials, Network, Request, Wire};
use crate::board::{Link, View};
use crate::node::Node;
use crate::record::{Holder, Member};

/// How often a broker says that it is alive, on a connection that carries nothing else.
pub const BEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(3);
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
const IDLE_CONNECTIONS: usize = 16;
const IDLE_TIME: Duration = Duration::from_mins(1);

pub struct Peers {
    network: Arc<dyn Network>,
    pub credentials: Credentials,
    /// By session, each with the time of its last use.
    idle: Mutex<BTreeMap<Token, Vec<(Wire, Instant)>>>,
}

impl Peers {
    pub fn new(network: Arc<dyn Network>, credentials: Credentials) -> Self {
        Self { network, credentials, idle: Mutex::default() }
    }

    /// A new connection to a member. The error is of kind `Closed` if its session is known not to be at its
    /// address, `Config` if one side refuses the other, and else `Unavailable`.
    pub async fn connect(&self, member: &Member) -> Result<Wire> {
        let node = member.broker.node_id;
        let address = &member.broker.address;
        let connect = async {
            let stream = self.network.dial(address).await.map_err(|error| match error.kind() {
                Io::ConnectionRefused | Io::ConnectionReset | Io::UnexpectedEof => {
                    Error::new(ErrorKind::Closed, error)
                }
                Io::InvalidData => err!(Config, "TLS failed: {error}"),
                _ => Error::new(ErrorKind::Unavailable, error),
            })?;
            let mut wire = Wire::new(stream);
            match self.credentials.call(&mut wire, address).await {
                Ok(holder) if holder == Some(member.holder()) => Ok(wire),
                Ok(_) => Err(err!(Closed, "it has restarted, or its lease has lapsed")),
                Err(error) if error.kind() == ErrorKind::Config => Err(error),
                Err(hung_up) => Err(Error::new(ErrorKind::Closed, hung_up)),
            }
        };
        let connected =
            timeout(SILENCE, connect).await.unwrap_or_else(|_| Err(err!(Unavailable, "it does not answer")));
        connected.map_err(|error| error.context(format_args!("cannot reach broker {node} at {address:?}")))
    }

    fn reuse(&self, session: Token) -> Option<Wire> {
        let mut idle = self.idle.lock();
        let kept = idle.get_mut(&session)?;
        kept.retain(|(_, since)| since.elapsed() < IDLE_TIME);
        std::iter::from_fn(|| kept.pop()).find_map(|(mut wire, _)| wire.is_idle().then_some(wire))
    }

    fn keep(&self, session: Token, wire: Wire) {
        let mut idle = self.idle.lock();
        let kept = idle.entry(session).or_default();
        kept.extend((kept.len() < IDLE_CONNECTIONS).then(|| (wire, Instant::now())));
    }

    pub fn forget_all_but(&self, view: &View) {
        self.idle.lock().retain(|session, _| view.members.values().any(|member| member.session == *session));
    }
}

/// A request that has been sent.
pub struct Call {
    node: Arc<Node>,
    holder: Holder,
    wire: Wire,
}

impl Call {
    /// Waits for as long as the other broker is known to be alive.
    pub async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.node.while_linked(self.holder, self.wire.receive::<Result<T>>()).await?
    }

    pub async fn last_answer<T: DeserializeOwned>(mut self) -> Result<T> {
        let answer = self.node.while_linked(self.holder, self.wire.receive::<Result<T>>()).await?;
        self.node.peers.keep(self.holder.session, self.wire);
        answer
    }
}

impl Node {
    /// Sends a request. After an error of kind `NotOwner`, nothing was sent.
    pub async fn call(self: &Arc<Self>, member: &Member, request: &Request) -> Result<Call> {
        let holder = member.holder();
        let connect = async {
            match self.peers.reuse(holder.session) {
                Some(wire) => Ok(wire),
                None => self.peers.connect(member).await,
            }
        };
        let mut wire = self
            .while_linked(holder, connect)
            .await
            .map_err(|error| Error::new(ErrorKind::NotOwner, error))?;
        request.check_version(wire.version())?;
        self.while_linked(holder, wire.send(request)).await?;
        Ok(Call { node: self.clone(), holder, wire })
    }

    pub async fn ask<T: DeserializeOwned>(self: &Arc<Self>, member: &Member, request: &Request) -> Result<T> {
        self.call(member, request).await?.last_answer().await
    }

    async fn while_linked<T>(&self, holder: Holder, work: impl Future<Output = Result<T>>) -> Result<T> {
        let is_linked = |view: &View| view.links.get(&holder.session).is_none_or(|link| *link == Link::Up);
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = self.board.until(|view| (view.member(holder).is_none() || !is_linked(view)).then_some(())) => {
                Err(err!(Unavailable, "broker {} does not answer", holder.node))
            }
        }
    }

    /// Keeps the state of the link to a member in the view. A process that has died closes its connections and takes
    /// no new one, which shows long before its lease lapses.
    pub async fn watch(&self, member: &Member) -> ! {
        let mut was_up = false;
        let mut dead_since = None::<Instant>;
        loop {
            match self.peers.connect(member).await {
                Ok(mut wire) => {
                    let began = Instant::now();
                    if wire.send(&Request::Watch).await.is_ok() {
                        while let Ok(Ok(_)) = timeout(SILENCE, wire.receive::<Result<()>>()).await {
                            was_up = true;
                            dead_since = None;
                            self.board.set_link(member.session, Link::Up);
                        }
                    }
                    if began.elapsed() > REDIAL_PAUSE {
                        continue;
                    }
                }
                // A broker that goes on renewing its lease is only cut off.
                Err(_) if dead_since.is_some_and(|since| since.elapsed() < 2 * self.options.lease) => {}
                Err(error) if was_up && error.kind() == ErrorKind::Closed => {
                    if let Ok(revision) = self.board.refresh().await {
                        tracing::info!("{error}");
                        self.board.set_link(member.session, Link::Dead(revision));
                        was_up = false;
                        dead_since = Some(Instant::now());
                    }
                }
                Err(_) => self.board.set_link(member.session, Link::Silent),
            }
            sleep(REDIAL_PAUSE).await;
        }
    }
}
