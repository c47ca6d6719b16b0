//! Raising the bucket's format. A cluster checks its other brokers first.

use tierlog_core::{LogId, Result, Upgrade, Upgrades, async_trait};

use super::{Engine, Role};
use crate::log::for_caller;

#[async_trait]
impl Upgrades for Engine {
    async fn check_upgrade(&self) -> Result<Upgrade> {
        self.leaders()?;
        Ok(Upgrade::to_newest(self.site.catalog.format()))
    }

    async fn upgrade(&self) -> Result<Upgrade> {
        let upgrade = self.check_upgrade().await?;
        let leader = match self.role {
            Role::Member(_) => None,
            _ => Some(self.leader(LogId(0))?),
        };
        let catalog = self.site.catalog.clone();
        let raise = async move {
            let Some(leader) = leader else { return catalog.raise().await };
            // A broker that has been fenced and not noticed must not raise the bucket under its successor, which may
            // be of an earlier release. One that takes over while the entry is on its way can only be reported.
            leader.leadership.check_strictly().await?;
            catalog.raise().await?;
            let after = leader.leadership.check_strictly().await;
            after.map_err(|error| {
                error.context("the bucket is raised, but its leader may be of an earlier release")
            })
        };
        for_caller(&self.site.store, raise).await.map(|()| upgrade)
    }
}
