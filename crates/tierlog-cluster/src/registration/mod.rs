//! This broker's key in etcd and the lease under it: registering, renewing, and publishing what changes.

mod register;

use std::sync::Arc;

use tierlog_core::{Problems, Result, err};
use tierlog_engine::Engine;
use tierlog_server::cluster::Broker;
use tokio::time::{Instant, sleep, timeout_at};

use crate::catalog::LocalCatalog;
use crate::etcd::{CompareAndSwap, Condition, ETCD_JOB, Etcd};
use crate::metadata::{ClusterView, Registration, broker_key, to_json};
use crate::metadata_client::MetadataClient;
use crate::net::PROTOCOL;
use crate::peers::Peers;
use crate::session::Session;
use crate::state::{SharedState, State};
use crate::{Options, RETRY_PAUSE};

const RENEWALS_PER_LEASE: u32 = 6;

pub struct Registrar {
    pub options: Options,
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    /// For the lease. Keys go through `etcd`, which keeps the view up to date.
    pub leases: Arc<dyn Etcd>,
    pub etcd: Arc<MetadataClient>,
    pub peers: Arc<Peers>,
    pub catalog: Arc<LocalCatalog>,
    pub problems: Problems,
}

impl Registrar {
    /// Renews the lease, and returns once it may have expired.
    pub async fn keep_alive(&self, session: &Session) {
        let lease_time = self.options.lease;
        let mut pause = lease_time / RENEWALS_PER_LEASE;
        while let Some(expires) = self.state.read(State::lease_expiry) {
            let renew = async {
                sleep(pause).await;
                let sent = Instant::now();
                self.leases.renew(session.lease()).await.map(|exists| exists.then_some(sent))
            };
            match timeout_at(expires, renew).await {
                Ok(Ok(Some(sent))) => {
                    // The new deadline counts from when the renewal was sent: see `State`.
                    if !self.state.update(|state| state.renew_lease(sent + lease_time, Instant::now())) {
                        return;
                    }
                    self.problems.clear(ETCD_JOB);
                    pause = lease_time / RENEWALS_PER_LEASE;
                }
                Ok(Err(error)) => {
                    self.problems.report(ETCD_JOB, error);
                    pause = RETRY_PAUSE;
                }
                // etcd no longer has the lease, or has not answered in time.
                Ok(Ok(None)) | Err(_) => return,
            }
        }
    }

    /// Lets the others take this session's logs without waiting for its lease. Call it only once they are closed.
    pub async fn revoke(&self, session: &Session) {
        // If this fails, the lease expires by itself.
        let _ = self.leases.revoke(session.lease()).await;
    }

    /// From now on this broker is given no log, and hands over those that it leads.
    pub async fn leave(&self) -> Result<()> {
        self.state.update(State::begin_leaving);
        let session = self.state.session()?;
        self.publish(&session).await
    }

    /// Publishes this broker's progress with the catalog, but only when another broker needs it. Every write to etcd
    /// makes every broker read every key, so all brokers doing so at every change would not scale.
    pub async fn publish_catalog_progress(&self, session: &Session) -> ! {
        loop {
            self.state.wait_until(|view| self.is_catalog_progress_due(view, session)).await;
            if self.publish(session).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    fn is_catalog_progress_due(&self, view: &ClusterView, session: &Session) -> bool {
        let Some(published) = view.registration(session.id()).and_then(|own| own.catalog) else {
            return false;
        };
        let present = self.catalog.progress();
        if present == published {
            return false;
        }
        let asked = view.change_list().must_confirm.get(&session.id().broker);
        let is_asked = asked.is_some_and(|version| *version > published.notified);
        let is_overdue = self.state.read(|state| state.is_catch_up_overdue(Instant::now()));
        // The version of a list that has been withdrawn would count as a confirmation of later changes.
        let is_withdrawn = published.notified > present.notified;
        is_asked || is_overdue || is_withdrawn || published.is_behind()
    }

    /// Rewrites this broker's key.
    async fn publish(&self, session: &Session) -> Result<()> {
        // The first try fails if another task of this broker has just published.
        match self.try_to_publish(session).await {
            Ok(()) => Ok(()),
            Err(_) => self.try_to_publish(session).await,
        }
    }

    async fn try_to_publish(&self, session: &Session) -> Result<()> {
        let view = self.state.view();
        let unchanged = view.unchanged(&broker_key(session.id().broker));
        if view.is_registered(session.id()) && self.write_registration(session, vec![unchanged]).await? {
            return Ok(());
        }
        Err(err!(Unavailable, "this broker's lease has lapsed"))
    }

    /// Returns whether the conditions held.
    async fn write_registration(&self, session: &Session, conditions: Vec<Condition>) -> Result<bool> {
        let progress = self.catalog.progress();
        // This comes second, so that it covers all that `progress` confirms.
        self.state.update(State::confirm_missed_changes);
        let registration = Registration {
            broker: Broker { leaving: self.state.read(State::is_leaving), ..self.options.broker.clone() },
            token: session.id().token,
            followers: self.options.followers,
            protocol: PROTOCOL,
            catalog: Some(progress),
        };
        let swap = CompareAndSwap {
            conditions,
            key: broker_key(registration.id()),
            value: to_json(&registration),
            lease: Some(session.lease()),
        };
        self.etcd.compare_and_swap(swap).await
    }
}
