//! The little that is asked of etcd, so that a simulation can stand in for it.

mod etcd;
mod gateway;

use std::collections::BTreeMap;
use std::time::Duration;

use tierlog_core::{Result, async_trait};

pub use self::etcd::Etcd;

pub type Lease = i64;
pub type Revision = i64;

/// All of the cluster's keys at one revision, each with its value and the revision that last changed it.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: Revision,
    pub entries: BTreeMap<String, (String, Revision)>,
}

/// Sets one key, if others have the values that are expected.
#[derive(Clone, Debug)]
pub struct Swap {
    /// `None` is a key that is absent.
    pub expected: Vec<(String, Option<String>)>,
    pub key: String,
    pub value: String,
    /// The key goes when this does.
    pub lease: Option<Lease>,
}

/// Each call has a deadline. After an error a change may have been made, or may yet be.
#[async_trait]
pub trait Registry: Send + Sync + 'static {
    async fn grant(&self, time: Duration) -> Result<Lease>;

    /// Says whether the lease was still there.
    async fn renew(&self, lease: Lease) -> Result<bool>;

    async fn revoke(&self, lease: Lease) -> Result<()>;

    async fn read(&self) -> Result<Snapshot>;

    /// Resolves when a key has changed after this revision, or sooner. It alone has no deadline.
    async fn changed(&self, after: Revision) -> Result<()>;

    /// Says whether the key was set, and gives the keys as they then are.
    async fn swap(&self, swap: Swap) -> Result<(bool, Snapshot)>;
}
