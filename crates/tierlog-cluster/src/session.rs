//! A session: the time for which this broker holds one lease in etcd. When it ends, the broker closes every log and
//! registers again. This is the handle that the session's tasks share; `state` knows when the lease expires.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::etcd::Lease;
use crate::metadata::SessionId;

pub struct Session {
    id: SessionId,
    lease: Lease,
    began: Instant,
    ended: CancellationToken,
}

impl Session {
    /// `began` is when the request for the lease was sent.
    pub fn new(id: SessionId, lease: Lease, began: Instant) -> Self {
        Self { id, lease, began, ended: CancellationToken::new() }
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn lease(&self) -> Lease {
        self.lease
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Runs `work`, or drops it and returns `None` when the session ends.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.run_until_cancelled(work).await
    }

    /// A token that is cancelled when the session ends, and can be cancelled sooner.
    pub fn child_token(&self) -> CancellationToken {
        self.ended.child_token()
    }
}
