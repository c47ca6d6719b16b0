//! Raising the bucket's format. A cluster checks its other brokers first.

use tierlog_core::{LogId, Result, Upgrade, Upgrades, async_trait};

use super::Engine;
use crate::retry::for_caller;

#[async_trait]
impl Upgrades for Engine {
    async fn check_upgrade(&self) -> Result<Upgrade> {
        self.leaders()?;
        Ok(Upgrade::to_newest(self.shared.catalog.format(), &self.shared.catalog.read()))
    }

    async fn upgrade(&self) -> Result<Upgrade> {
        let upgrade = self.check_upgrade().await?;
        let leadership =
            if self.is_clustered() { None } else { Some(self.leader(LogId(0))?.leadership().clone()) };
        let catalog = self.shared.catalog.clone();
        let raise = async move {
            let Some(leadership) = leadership else { return catalog.raise_format().await };
            // This broker may have been fenced by one of an earlier release, which could not read the new format. So
            // leadership is checked before the raise. A failover while the entry is on its way can only be reported.
            leadership.check_strictly().await?;
            catalog.raise_format().await?;
            let after = leadership.check_strictly().await;
            after.map_err(|error| {
                error.context("the bucket is raised, but its leader may be of an earlier release")
            })
        };
        for_caller(&self.shared.store, raise).await.map(|()| upgrade)
    }
}
