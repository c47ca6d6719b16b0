//! Raising the bucket's format, once every broker can read the new one.
//!
//! A broker of the first release that is running would only log that it cannot read the catalog, and serve on by what
//! it had read before. So the raise is refused while etcd lists one. One that starts later stops at the catalog.
//! One that was frozen or cut off meanwhile comes back, and the others refuse its requests.

use tierlog_core::{Format, NodeId, Result, Upgrade, Upgrades, async_trait, err};

use super::ClusterStorage;
use crate::net::Request;

/// The version of the brokers' protocol that came with format 2.
const FORMAT_2_PROTOCOL: u16 = 2;

impl ClusterStorage {
    /// The brokers in etcd that cannot read this format.
    pub(super) fn brokers_too_old_for(&self, format: Format) -> Vec<NodeId> {
        let view = self.state.view();
        let brokers = view.brokers_except(self.state.broker_id()).map(|registration| &registration.broker);
        brokers.filter(|broker| broker.newest_format < format).map(|broker| broker.node_id).collect()
    }

    /// Checks a request from a broker that speaks this version of the protocol. One of the first release knows nothing
    /// of ACLs, and would forward whatever its clients' roles allow.
    pub fn check_caller(&self, protocol: u16, request: &Request) -> Result<()> {
        if protocol >= FORMAT_2_PROTOCOL || request.is_coordination() {
            return Ok(());
        }
        // A broker that is cut off from the bucket has not read of the raise, but etcd tells it that there are ACLs.
        let has_heard_of_acls = self.state.read(|state| state.missed_changes().access > 0);
        if self.engine.catalog_log().format() == Format::V1 && !has_heard_of_acls {
            return Ok(());
        }
        Err(err!(
            Unsupported,
            "the bucket is in format 2, which this broker's release cannot read; restart it with the release that broker {} runs",
            self.state.broker_id()
        ))
    }

    async fn check_releases(&self) -> Result<()> {
        self.etcd.refresh().await?;
        let older = Vec::from_iter(self.brokers_too_old_for(Format::NEWEST).iter().map(NodeId::to_string));
        if older.is_empty() {
            return Ok(());
        }
        Err(err!(
            InvalidRequest,
            "these brokers run a release that cannot read format {}: {}; restart them with this one",
            Format::NEWEST,
            older.join(", ")
        ))
    }

    /// A log that is not served may be waiting for a leader that etcd no longer lists, and that alone has some of its
    /// records. If that one is of an earlier release it could not open the log again, and a failover would lose them.
    fn check_all_served(&self) -> Result<()> {
        let view = self.state.view();
        match self.catalog.logs().find(|log| !view.is_served(*log)) {
            None => Ok(()),
            Some(log) => Err(err!(
                Unavailable,
                "log {log} is not served, and may wait for a broker of an earlier release; raise the format once \
                 every log is served"
            )),
        }
    }
}

#[async_trait]
impl Upgrades for ClusterStorage {
    async fn check_upgrade(&self) -> Result<Upgrade> {
        self.state.check_lease()?;
        self.catalog.read_to_end().await?;
        self.check_releases().await?;
        let upgrade = self.engine.check_upgrade().await?;
        if upgrade.from < upgrade.to {
            self.check_all_served()?;
        }
        Ok(upgrade)
    }

    async fn upgrade(&self) -> Result<Upgrade> {
        self.check_upgrade().await?;
        let upgrade = self.engine.upgrade().await?;
        self.publisher.announce().await;
        // A broker of an earlier release may have registered since the check.
        self.check_releases().await.map_err(|error| error.context("the bucket is raised"))?;
        Ok(upgrade)
    }
}
