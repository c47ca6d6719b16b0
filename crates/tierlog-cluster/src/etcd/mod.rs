//! The few calls that are made to etcd, behind a trait so that a simulation can stand in for it. What the keys mean
//! is left to `metadata`.

mod client;
mod gateway;

use std::collections::BTreeMap;
use std::time::Duration;

use tierlog_core::{Result, async_trait};

pub use self::client::EtcdClient;

/// The name under which a broker's status lists trouble with etcd.
pub const ETCD_JOB: &str = "etcd";

pub type Lease = i64;
pub type Revision = i64;

/// All of the cluster's keys at one revision.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: Revision,
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: String,
    /// The revision that last wrote the key.
    pub modified: Revision,
}

/// Sets one key, if every condition holds.
#[derive(Clone, Debug)]
pub struct CompareAndSwap {
    pub conditions: Vec<Condition>,
    pub key: String,
    pub value: String,
    /// The key is deleted when this lease ends.
    pub lease: Option<Lease>,
}

/// Holds if a key has this value.
#[derive(Clone, Debug)]
pub struct Condition {
    pub key: String,
    /// `None` means that the key is absent.
    pub value: Option<String>,
}

/// Every call but `changed` has a deadline. After an error a change may have been made, or may yet be.
#[async_trait]
pub trait Etcd: Send + Sync + 'static {
    async fn grant(&self, time: Duration) -> Result<Lease>;

    /// Returns whether the lease still existed.
    async fn renew(&self, lease: Lease) -> Result<bool>;

    async fn revoke(&self, lease: Lease) -> Result<()>;

    async fn read(&self) -> Result<Snapshot>;

    /// Resolves when a key has changed after this revision, or sooner.
    async fn changed(&self, after: Revision) -> Result<()>;

    /// Returns whether the key was set, and all keys as they then are.
    async fn compare_and_swap(&self, swap: CompareAndSwap) -> Result<(bool, Snapshot)>;
}
