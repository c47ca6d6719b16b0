//! A broker's key in etcd. It exists for as long as the broker's lease does.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tierlog_core::{NodeId, PartitionId, Token};
use tierlog_server::cluster::Broker;

/// One session of one broker. Leaders and followers are named by this rather than by broker id, because a broker that
/// comes back may have lost its page cache or its whole disk, and must not inherit its place in an ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId {
    #[serde(rename = "node")]
    pub broker: NodeId,
    #[serde(rename = "session")]
    pub token: Token,
}

/// What a broker tells the others about itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub broker: Broker,
    #[serde(rename = "session")]
    pub token: Token,
    /// How many followers the logs that it leads should have.
    pub followers: usize,
    /// The versions of the brokers' protocol that it speaks.
    pub protocol: RangeInclusive<u16>,
    /// `None` for a broker of the first release, which does not read the change list.
    #[serde(default)]
    pub catalog: Option<CatalogProgress>,
}

impl Registration {
    pub fn id(&self) -> NodeId {
        self.broker.node_id
    }

    pub fn session(&self) -> SessionId {
        SessionId { broker: self.id(), token: self.token }
    }

    /// Whether it is drained or stopping, and so must be given no log to lead or follow.
    pub fn is_leaving(&self) -> bool {
        self.broker.leaving
    }
}

/// How far a broker has come with the catalog. It updates this in etcd only when it is behind, or is asked to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogProgress {
    /// The version of the last change list that it has applied.
    #[serde(rename = "heard")]
    pub notified: u64,
    /// The version of the catalog that it has read from the bucket.
    pub read: u64,
    /// It knows of no partition from this one on.
    #[serde(rename = "next_shard")]
    pub next_partition_id: PartitionId,
}

impl CatalogProgress {
    pub fn is_behind(&self) -> bool {
        self.read < self.notified
    }
}
