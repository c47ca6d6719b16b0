//! Heartbeats between brokers, which keep each other broker's `Liveness` in the view.
//!
//! A process that dies closes its connections and refuses new ones. That shows within milliseconds, long before its
//! lease expires, and lets a failover start early. Silence proves nothing, so a silent broker is only unreachable, and
//! keeps its logs until its lease expires.
//!
//! A firewall can make a running broker look dead too. So being found dead is never what makes a failover safe:
//! `policy::election` assumes that a broker with a lease may still be acknowledging writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tierlog_core::{ErrorKind, Result, err};
use tokio::time::{Instant, sleep, timeout};

use crate::metadata::{ClusterView, Liveness, Registration, SessionId};
use crate::metadata_client::MetadataClient;
use crate::net::{Connection, Request};
use crate::peers::Peers;
use crate::session::Session;
use crate::state::SharedState;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(3);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub struct FailureDetector {
    pub state: Arc<SharedState>,
    pub etcd: Arc<MetadataClient>,
    pub peers: Arc<Peers>,
    pub lease_time: Duration,
}

impl FailureDetector {
    /// Monitors every other broker, for as long as it is registered.
    pub async fn run(&self) -> ! {
        let mut monitored = BTreeSet::new();
        let mut monitors = FuturesUnordered::new();
        loop {
            let unmonitored = |view: &ClusterView| {
                let mut others = view.brokers_except(self.state.broker_id());
                others.find(|peer| !monitored.contains(&peer.session())).cloned()
            };
            tokio::select! {
                biased;
                peer = self.state.wait_for(unmonitored) => {
                    monitored.insert(peer.session());
                    monitors.push(self.monitor_while_registered(peer));
                }
                Some(ended) = monitors.next() => {
                    monitored.remove(&ended);
                    self.peers.prune_pool();
                }
            }
        }
    }

    async fn monitor_while_registered(&self, peer: Registration) -> SessionId {
        tokio::select! {
            biased;
            () = self.state.wait_until(|view| !view.is_registered(peer.session())) => peer.session(),
            never = self.monitor(&peer) => never,
        }
    }

    async fn monitor(&self, peer: &Registration) -> ! {
        let set_liveness = |liveness| self.state.update(|state| state.set_liveness(peer.session(), liveness));
        // A broker that has never answered is not found dead: its address may just be wrong, or blocked from here.
        let mut was_up = false;
        let mut dead_since = None::<Instant>;
        loop {
            match self.peers.connect(peer).await {
                Ok(mut connection) => {
                    let connected_at = Instant::now();
                    if connection.send(&Request::Heartbeats).await.is_ok() {
                        while let Ok(Ok(_)) =
                            timeout(HEARTBEAT_TIMEOUT, connection.receive::<Result<()>>()).await
                        {
                            was_up = true;
                            dead_since = None;
                            set_liveness(Liveness::Up);
                        }
                    }
                    // Reconnect at once to learn why a connection that had lasted has ended.
                    if connected_at.elapsed() > RECONNECT_PAUSE {
                        continue;
                    }
                }
                // It stays dead for two leases. If it is still registered after that, it is renewing its lease, and
                // so is only unreachable.
                Err(_) if dead_since.is_some_and(|since| since.elapsed() < 2 * self.lease_time) => {}
                Err(error) if was_up && error.kind() == ErrorKind::Closed => {
                    // `ClusterView::leader` needs a revision that covers all that the broker wrote before it died.
                    if let Ok(revision) = self.etcd.refresh().await {
                        tracing::info!("{error}");
                        set_liveness(Liveness::Dead(revision));
                        was_up = false;
                        dead_since = Some(Instant::now());
                    }
                }
                Err(_) => set_liveness(Liveness::Unreachable),
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }
}

/// The other side: answers `Request::Heartbeats` until the session ends or the connection breaks.
pub async fn send_heartbeats(session: &Session, connection: &mut Connection) -> Result<()> {
    while !session.has_ended() {
        connection.send(&Result::<()>::Ok(())).await?;
        session.run(sleep(HEARTBEAT_INTERVAL)).await;
    }
    Err(err!(Unavailable, "this session is over"))
}
