//! The catalog's ACLs and quotas, and whether they can be trusted to be the newest.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::access::{AccessChange, AccessRequest, AccessRules};
use tierlog_core::{Error, ErrorKind, Result, err};
use tokio::time::Instant;

use super::CatalogLog;
use super::entry::Action;

/// How the last try to read the catalog to its end went.
#[derive(Debug)]
pub(super) struct LastRead {
    succeeded_at: Instant,
    /// Why an entry that is there cannot be read.
    obstacle: Option<Error>,
}

impl LastRead {
    pub fn now() -> Self {
        Self { succeeded_at: Instant::now(), obstacle: None }
    }

    pub fn note<T>(&mut self, outcome: &Result<T>) {
        match outcome {
            Ok(_) => *self = Self::now(),
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
                self.obstacle = Some(error.clone());
            }
            Err(_) => {}
        }
    }
}

impl CatalogLog {
    /// The ACLs and quotas. It fails while an entry cannot be read, since that may be a deny.
    pub fn access_rules(&self) -> Result<Arc<AccessRules>> {
        match &self.last_read.read().obstacle {
            Some(cause) => Err(err!(Unavailable, "the ACLs cannot be read: {cause}")),
            None => Ok(self.access.read().rules.clone()),
        }
    }

    /// The number of the entry that last changed them.
    pub fn access_version(&self) -> u64 {
        self.access.read().version
    }

    /// How long ago the catalog was last read to its end.
    pub fn unread_for(&self) -> Duration {
        self.last_read.read().succeeded_at.elapsed()
    }

    /// After an error the change may still take effect. The bucket must be in format 2.
    pub async fn change_access(&self, request: AccessRequest) -> Result<AccessChange> {
        let request = Arc::new(request);
        let mut applied = self.applied.lock().await;
        // A request may seem to change nothing only because this broker is behind, and would then write no entry.
        self.catch_up(&mut applied).await?;
        loop {
            let rules = self.access.read().rules.clone();
            let request = request.clone();
            let change = self.store.host().blocking(move || rules.plan(&request)).await?;
            if change.is_empty()
                || self.append(&mut applied, self.stamp(), Action::Access(change.clone())).await?
            {
                return Ok(change);
            }
        }
    }
}
