//! What etcd holds, as JSON under the cluster's name. There is no I/O here: `metadata_client` reads and writes it.
//!
//! ```text
//! cluster          the cluster's id, as in the bucket
//! catalog          a ChangeList of the topics that have changed lately
//! brokers/<id>     a Registration, under its broker's lease
//! logs/<log>       a LogMetadata
//! ```
//!
//! None of it is needed to get the records back: a log with no key goes to the broker with its last leader's disk.
//!
//! The JSON names are those of the first release. A later release may add a field that has a default, which an earlier
//! one drops when it writes the key. It may use no new enum variant while an earlier one runs, which would fail to
//! parse the value and treat the key as missing.

mod broker;
mod change_list;
mod log;
mod view;

use serde::Serialize;
use tierlog_core::{LogId, NodeId};

pub use self::broker::{CatalogProgress, Registration, SessionId};
pub use self::change_list::{Access, ChangeList, topic_of};
pub use self::log::{Levels, LogMetadata, Tail};
pub use self::view::{ClusterView, Liveness};

pub const CLUSTER_KEY: &str = "cluster";
pub const CATALOG_KEY: &str = "catalog";
pub const BROKERS_PREFIX: &str = "brokers/";
const LOGS_PREFIX: &str = "logs/";

pub fn broker_key(broker: NodeId) -> String {
    format!("{BROKERS_PREFIX}{broker}")
}

pub fn log_key(log: LogId) -> String {
    format!("{LOGS_PREFIX}{log}")
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map key is a string or a number")
}
