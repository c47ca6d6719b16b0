//! ACLs and quotas in a cluster. The engine keeps them. This makes sure that no broker goes by old ones.

use std::sync::Arc;

use tierlog_core::access::{AccessChange, AccessRequest, AccessRules};
use tierlog_core::{AccessStore, Result, async_trait, err};
use tokio::time::Instant;

use super::ClusterStorage;

#[async_trait]
impl AccessStore for ClusterStorage {
    /// A broker that is cut off from the bucket still learns from etcd that the rules have changed.
    fn rules(&self) -> Result<Arc<AccessRules>> {
        let read = self.engine.catalog_log().version();
        if self.state.read(|state| state.has_stale_acls(read, Instant::now())) {
            return Err(err!(
                Unavailable,
                "the ACLs have changed, and this broker cannot read them from the bucket"
            ));
        }
        let rules = self.engine.rules()?;
        // A change does not wait for a broker that has lost its lease, and nothing tells that broker of it.
        if rules.acls().len() > 0 && self.state.check_lease().is_err() {
            return Err(err!(
                Unavailable,
                "this broker has lost its lease in etcd, and so would not hear of a change"
            ));
        }
        Ok(rules)
    }

    async fn change(&self, request: AccessRequest) -> Result<AccessChange> {
        self.publisher.change_access(request).await
    }
}
