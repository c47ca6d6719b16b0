//! Where a cluster's ACLs and quotas are kept.

use std::sync::Arc;

use async_trait::async_trait;

use crate::Result;
use crate::access::{AccessChange, AccessRequest, AccessRules};

/// [`StorageAdapter::access_store`](super::StorageAdapter::access_store) gives it. Storage only keeps the rules, and the
/// servers enforce them.
#[async_trait]
pub trait AccessStore: Send + Sync {
    /// The rules in force. It is quick enough for every request, and fails if there may be later ones that this broker
    /// cannot read.
    fn rules(&self) -> Result<Arc<AccessRules>>;

    /// Makes a change durably, and in a cluster waits until every broker goes by it.
    async fn change(&self, request: AccessRequest) -> Result<AccessChange>;
}
