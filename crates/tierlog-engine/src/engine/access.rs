//! The engine's [`AccessStore`]: ACLs and quotas are entries of the catalog.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::access::{AccessChange, AccessRequest, AccessRules};
use tierlog_core::{AccessStore, LogId, Result, async_trait, err};

use super::Engine;
use crate::retry::for_caller;

/// Nobody tells a read-only broker of a new ACL. If it has some, it goes by them for this long without the bucket.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

#[async_trait]
impl AccessStore for Engine {
    fn rules(&self) -> Result<Arc<AccessRules>> {
        let catalog = &self.shared.catalog;
        let rules = catalog.access_rules()?;
        if self.info.read_only && rules.acls().len() > 0 && catalog.unread_for() > TRUSTED_FOR {
            return Err(err!(Unavailable, "the ACLs have not been read from the bucket for {TRUSTED_FOR:?}"));
        }
        Ok(rules)
    }

    async fn change(&self, request: AccessRequest) -> Result<AccessChange> {
        self.check_open()?;
        self.check_format_2("ACLs and quotas")?;
        let leadership =
            if self.is_clustered() { None } else { Some(self.leader(LogId(0))?.leadership().clone()) };
        let catalog = self.shared.catalog.clone();
        let change = async move {
            let change = catalog.change_access(request).await?;
            // A broker that has replaced this one read the catalog at its start, and may not have this entry.
            if let Some(leadership) = leadership {
                leadership.check_strictly().await?;
            }
            Ok(change)
        };
        for_caller(&self.shared.store, change).await
    }
}
