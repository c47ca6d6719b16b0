//! What etcd holds, as JSON under the cluster's name.
//!
//! ```text
//! cluster          the id in the bucket
//! catalog          a Notice of the topics that have changed lately
//! brokers/<node>   a Member, under its broker's lease
//! logs/<log>       a Record
//! ```
//!
//! None of it is needed to get the records back: a log with no record is taken up by the disk that last had it.
//!
//! A later release may add a field that has a default, which an earlier one drops when it writes the record. It may
//! use no new variant while an earlier one runs, as that would take the whole entry for missing.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tierlog_core::{Durability, Epoch, LogId, NodeId, Token};
use tierlog_server::cluster::Broker;

use crate::catalog::Progress;
use crate::plan::Levels;

pub const CLUSTER_KEY: &str = "cluster";
pub const CATALOG_KEY: &str = "catalog";
pub const MEMBERS: &str = "brokers/";
pub const RECORDS: &str = "logs/";

pub fn member_key(node: NodeId) -> String {
    format!("{MEMBERS}{node}")
}

pub fn record_key(log: LogId) -> String {
    format!("{RECORDS}{log}")
}

/// A broker during one session. What it holds ends with that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    pub node: NodeId,
    pub session: Token,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub broker: Broker,
    pub session: Token,
    /// How many followers its logs should have.
    pub followers: usize,
    /// The versions of the brokers' protocol that it speaks.
    pub protocol: RangeInclusive<u16>,
    /// How far it had come with the catalog when it last said. A release that reads no notices has none.
    #[serde(default)]
    pub catalog: Option<Progress>,
}

impl Member {
    pub fn holder(&self) -> Holder {
        Holder { node: self.broker.node_id, session: self.session }
    }
}

/// Who has a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The broker that it goes back to.
    pub home: Option<NodeId>,
    #[serde(rename = "owner")]
    pub leader: Option<Holder>,
    /// Whether the leader has opened it.
    pub serving: bool,
    /// The last epoch that took writes, or 0 if that is not known.
    pub epoch: Epoch,
    /// The last epoch that was claimed. A later manifest shows that this record is out of date.
    pub claimed: Epoch,
    /// The last epoch that began with a takeover which may have lost records.
    pub lossy: Option<Epoch>,
    /// The last epoch that began with no proof that nothing above `async` was lost, as after a power cut on the leader
    /// and its followers. It only keeps commits from being believed across that epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unproven: Option<Epoch>,
    /// Every leader from this epoch on shipped all that it had before the next began. If missing, that is `epoch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intact_since: Option<Epoch>,
    /// The levels at which its leader has acknowledged records that the bucket may lack. A topic's may since have risen.
    pub levels: Levels,
    /// The default level of the last epoch that took writes.
    pub durability: Option<Durability>,
    /// The catalog's version when that epoch began. With an older one, leader epochs would be worked out wrong.
    pub catalog: u64,
    pub in_sync: Vec<Holder>,
    pub tail: Tail,
    /// The highest level of which the takeover in progress may lose records.
    pub at_risk: Option<Durability>,
    pub may_have_lost: Option<String>,
    /// New at each write, so that one which is delayed cannot succeed after a later one.
    pub stamp: Token,
}

/// Where the acknowledged records are that the bucket lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tail {
    /// On the last leader's disk, if anywhere.
    #[default]
    Unknown,
    /// On that disk, and those at `replica` on each follower in the set too. With an empty set there are none of those.
    Tracked,
    /// There are none, or an operator has given them up.
    Nowhere,
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have only strings as names")
}
