//! A log's key in etcd: its leader, its ISR, and what the next leader must know to lose nothing.

use serde::{Deserialize, Serialize};
use tierlog_bucket::Placement;
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, Epoch, LogId, NodeId, Token};

use super::SessionId;

/// Five of its fields are about losing records:
///
/// | Field | Is set | Is read |
/// |---|---|---|
/// | `at_risk` | By an unclean election | By its winner, which clears it and sets the next two |
/// | `may_have_lost` | When that winner opens the log | By the operator |
/// | `lossy_epoch` | The same | To let a producer's sequence skip the batches that were lost |
/// | `unproven_epoch` | By a new leader that cannot prove that nothing was lost | To check groups' commits |
/// | `intact_since` | By a new leader whose predecessor uploaded everything | To trust groups' commits at `async` |
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogMetadata {
    /// The broker that the log is handed back to after a failover.
    #[serde(rename = "home")]
    pub preferred_leader: Option<NodeId>,
    /// The last session that was elected. It may have ended since: `ClusterView::leader` checks that.
    #[serde(rename = "owner")]
    pub leader: Option<SessionId>,
    /// Whether that leader has opened the log.
    pub serving: bool,
    /// The last epoch that took writes, or 0 if that is not known.
    pub epoch: Epoch,
    /// The last epoch that was claimed in the bucket. A manifest of a later epoch shows that this key is stale.
    #[serde(rename = "claimed")]
    pub claimed_epoch: Epoch,
    /// The last epoch that began with an unclean election, which may have lost records.
    #[serde(rename = "lossy")]
    pub lossy_epoch: Option<Epoch>,
    /// The last epoch that began with no proof that nothing above `async` was lost, as after a power cut on the leader
    /// and all its followers. Its only effect is that a group's commit from an earlier epoch is checked.
    #[serde(rename = "unproven", skip_serializing_if = "Option::is_none")]
    pub unproven_epoch: Option<Epoch>,
    /// Every leader from this epoch on uploaded its whole log before the next began. `None` stands for `epoch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intact_since: Option<Epoch>,
    /// The levels at which records in the tail may have been acknowledged. The catalog alone cannot tell, because a
    /// topic's level may have been raised since.
    #[serde(rename = "levels")]
    pub tail_levels: Levels,
    /// The default level of the leader of `epoch`.
    #[serde(rename = "durability")]
    pub default_durability: Option<Durability>,
    /// The catalog's version when `epoch` began. A broker with an older one would compute wrong leader epochs.
    #[serde(rename = "catalog")]
    pub catalog_version: u64,
    /// The followers that are in sync. Unlike Kafka's ISR, a serving leader is not in it.
    #[serde(rename = "in_sync")]
    pub isr: Vec<SessionId>,
    pub tail: Tail,
    /// During an unclean election, records at this level and at any lower one may be lost.
    pub at_risk: Option<Durability>,
    /// For the operator: what the last unclean election may have lost.
    pub may_have_lost: Option<String>,
    /// Random at each write. A compare-and-swap compares values, so without this a delayed one could succeed after
    /// the key had changed and changed back.
    #[serde(rename = "stamp")]
    pub nonce: Token,
}

impl LogMetadata {
    /// Whether the bucket has every record that was acknowledged at `replica`.
    pub fn bucket_has_replica_writes(&self) -> bool {
        match self.tail {
            Tail::Unknown => false,
            Tail::Tracked => self.isr.is_empty(),
            Tail::NothingToWaitFor => true,
        }
    }
}

/// Where the acknowledged records are that the bucket lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tail {
    /// On the last leader's disk, if anywhere. The ISR tells nothing, as when etcd has lost its data.
    #[default]
    #[serde(rename = "unknown")]
    Unknown,
    /// On the last leader's disk. Those at `replica` are also on every follower in the ISR, and if the ISR is empty
    /// there are none at `replica`.
    #[serde(rename = "tracked")]
    Tracked,
    /// There are none: the last leader uploaded everything, or an operator has given them up.
    #[serde(rename = "nowhere")]
    NothingToWaitFor,
}

/// A set of the durability levels that acknowledge a write before it is in the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Levels {
    /// `async` or `sync`, whose records only the leader is sure to have.
    #[serde(rename = "weak")]
    pub leader_only: bool,
    pub replica: bool,
}

impl Levels {
    /// The levels of a log's topics. A commit has the level of its topic, so a log with groups has those of all topics.
    pub fn of(catalog: &Catalog, placement: &Placement, log: LogId, default: Durability) -> Self {
        let has_groups = placement.has_groups(log);
        let mut levels = Self::default();
        for topic in catalog.topics() {
            if has_groups || topic.shards().any(|partition| placement.assignment(partition.id).log == log) {
                let level = topic.settings.durability().unwrap_or(default);
                if level < Durability::Replica {
                    levels.leader_only = true;
                } else if level == Durability::Replica {
                    levels.replica = true;
                }
            }
        }
        levels
    }

    pub fn union(self, other: Self) -> Self {
        Self { leader_only: self.leader_only || other.leader_only, replica: self.replica || other.replica }
    }

    pub fn is_empty(self) -> bool {
        !self.leader_only && !self.replica
    }
}
