//! Raising the format of a bucket.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::parts::Catalog;
use crate::{Format, Result};

/// What a back end with a bucket can do about its format. [`StorageAdapter::upgrades`](super::StorageAdapter::upgrades)
/// gives it.
#[async_trait]
pub trait Upgrades: Send + Sync {
    /// Says what [`upgrade`](Self::upgrade) would do, or gives the error that it would, and changes nothing.
    async fn check_upgrade(&self) -> Result<Upgrade>;

    /// Raises the bucket to [`Format::NEWEST`], unless it is there. No earlier release opens it afterwards, and there
    /// is no way back. After an error it may have been raised all the same, and a second call does no harm.
    async fn upgrade(&self) -> Result<Upgrade>;
}

/// An upgrade of a bucket's format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Upgrade {
    /// The format before.
    pub from: Format,
    /// The format afterwards. If it is the same, there is nothing to do.
    pub to: Format,
    /// What that makes possible, a line each.
    pub enables: Vec<String>,
    /// The topics with `cleanup.policy=compact` that go on keeping every record, until they get `compaction=true`.
    pub uncompacted_topics: Vec<String>,
}

/// What each format brings.
const FEATURES: &[(Format, &str)] = &[
    (Format::V2, "a compressed tail, whose blocks the archives copy: less CPU, and fewer bytes uploaded"),
    (Format::V2, "acknowledging a write at bucket durability after one request instead of two"),
    (Format::V2, "transactions"),
    (Format::V2, "ACLs and quotas"),
    (Format::V2, "compaction, erasing keys, and purging deleted records from archives that others share"),
    (Format::V2, "storing consumer groups' members, so that a restart or a failover rebalances nobody"),
    (Format::V2, "changing the topic settings max.decompressed.message.bytes and remote.copy.lag.*"),
];

impl Upgrade {
    /// From this format to the newest, for these topics.
    #[doc(hidden)]
    pub fn to_newest(from: Format, catalog: &Catalog) -> Self {
        let kept_whole = catalog.topics().filter(|topic| topic.settings.is_kept_whole());
        let features = FEATURES.iter().filter(|(since, _)| *since > from);
        Self {
            from,
            to: Format::NEWEST,
            enables: features.map(|(_, feature)| (*feature).to_owned()).collect(),
            uncompacted_topics: kept_whole.map(|topic| topic.name.clone()).collect(),
        }
    }
}
