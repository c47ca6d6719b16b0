//! Beginning a session, unless this broker does not belong in the cluster. Every check comes before the first write,
//! so a broker that is refused has changed nothing in etcd or on its disk, unless it lost a race with another that
//! was registering.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tierlog_core::{Error, ErrorKind, Result, StorageAdapter, Token, err};
use tokio::time::{Instant, sleep};

use super::Registrar;
use crate::RETRY_PAUSE;
use crate::etcd::{CompareAndSwap, Condition, ETCD_JOB};
use crate::metadata::{CLUSTER_KEY, ClusterView, SessionId, broker_key};
use crate::net::{PROTOCOL, shared_version};
use crate::session::Session;

/// How many different errors one registration logs.
const LOGGED_CAUSES: usize = 4;

impl Registrar {
    /// Keeps trying until this broker is registered or refused. `previous` is this process's last session.
    pub async fn register(&self, previous: Option<Token>) -> Result<Session> {
        let token = self.engine.host().token();
        let mut contested_since = None;
        let mut causes = BTreeSet::new();
        loop {
            match self.try_to_register(token, previous).await {
                Ok(session) => {
                    self.problems.clear(ETCD_JOB);
                    return Ok(session);
                }
                // Another broker has this id or this bucket. If it has died, its lease expires soon. If it is still
                // there after two leases, it is running.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    if contested_since.get_or_insert_with(Instant::now).elapsed() > 2 * self.options.lease {
                        return Err(Error::new(ErrorKind::Config, error));
                    }
                }
                // Wrong settings stop a start. A broker that has had a session waits for the fault to be mended.
                Err(error) if error.kind() == ErrorKind::Config && previous.is_none() => return Err(error),
                Err(error) => {
                    // A problem is logged only when it begins, and the first try may not show its cause: etcd's refusal of
                    // a certificate races with its closing of the connection.
                    let is_new = causes.len() < LOGGED_CAUSES && causes.insert(error.to_string());
                    if is_new && causes.len() > 1 {
                        tracing::warn!("{ETCD_JOB}: {error}");
                    }
                    self.problems.report(ETCD_JOB, error);
                    contested_since = None;
                }
            }
            sleep(2 * RETRY_PAUSE).await;
        }
    }

    async fn try_to_register(&self, token: Token, previous: Option<Token>) -> Result<Session> {
        let id = self.state.broker_id();
        let cluster = self.engine.info().cluster_id;
        let view = self.etcd.reset_view().await?;
        let cluster_in_etcd = view.cluster_id()?;
        if let Some(other) = cluster_in_etcd.filter(|other| *other != cluster) {
            return Err(err!(
                Config,
                "etcd has the cluster {other}, and the bucket {cluster}; check cluster.etcd and cluster.name"
            ));
        }
        self.check_id_is_free(&view, token, previous).await?;
        if previous.is_none() {
            self.check_other_brokers(&view).await?;
            self.check_bucket_is_not_in_other_use(&view).await?;
            self.engine.bind_disk().await?;
        }
        if cluster_in_etcd.is_none() {
            // Another broker may get there first. The registration below checks what the key then says.
            let swap = CompareAndSwap {
                conditions: vec![view.unchanged(CLUSTER_KEY)],
                key: CLUSTER_KEY.into(),
                value: cluster.to_string(),
                lease: None,
            };
            self.etcd.compare_and_swap(swap).await?;
        }

        // The time is taken before the request, so that this broker's deadline comes before etcd's.
        let began = Instant::now();
        let lease = self.leases.grant(self.options.lease).await?;
        let session = Session::new(SessionId { broker: id, token }, lease, began);
        let is_our_cluster = Condition { key: CLUSTER_KEY.into(), value: Some(cluster.to_string()) };
        if self.write_registration(&session, vec![view.unchanged(&broker_key(id)), is_our_cluster]).await? {
            Ok(session)
        } else {
            Err(err!(Unavailable, "another broker has registered at the same time"))
        }
    }

    /// Replacing a running broker's key would end its session in etcd while it still trusts its lease, and its logs
    /// would fail over while it acknowledges writes. So a key under this id is replaced only if this process wrote it,
    /// or if its broker had this one's address and is no longer there. Any other must expire first.
    async fn check_id_is_free(
        &self,
        view: &ClusterView,
        token: Token,
        previous: Option<Token>,
    ) -> Result<()> {
        let own = &self.options.broker;
        let id = own.node_id;
        let Some(other) = view.broker(id) else { return Ok(()) };
        if other.token == token || Some(other.token) == previous {
            return Ok(());
        }
        let address = &other.broker.address;
        let had_our_address = own.address == *address || own.http == other.broker.http;
        let taken =
            format!("the broker at {address:?} has cluster.node_id {id} already; give each broker its own");
        match self.peers.connect(other).await {
            Ok(_) => Err(Error::new(ErrorKind::Config, taken)),
            Err(error) if error.kind() == ErrorKind::Closed && had_our_address => Ok(()),
            Err(_) => Err(Error::new(ErrorKind::AlreadyExists, taken)),
        }
    }

    /// A broker with another protocol, secret or TLS setting could be given logs that nobody can follow. Brokers that
    /// are merely unreachable do not hold up a start.
    async fn check_other_brokers(&self, view: &ClusterView) -> Result<()> {
        let others = || view.brokers_except(self.state.broker_id());
        for other in others() {
            shared_version(&PROTOCOL, &other.protocol)
                .map_err(|error| error.context(format_args!("broker {}", other.id())))?;
        }
        for connected in join_all(others().map(|other| self.peers.connect(other))).await {
            if let Err(error) = connected
                && error.kind() == ErrorKind::Config
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// An etcd with no brokers may be the wrong etcd. This broker would then claim every log, and fence the brokers
    /// that are using the bucket.
    async fn check_bucket_is_not_in_other_use(&self, view: &ClusterView) -> Result<()> {
        if view.brokers().next().is_some() {
            return Ok(());
        }
        match self.engine.live_leader().await? {
            None => Ok(()),
            Some(address) => Err(err!(
                AlreadyExists,
                "the broker at {address:?} is running on this bucket, alone or on another etcd; stop it, or check \
                 cluster.etcd and cluster.name"
            )),
        }
    }
}
