//! The bodies of an operator's commands to a cluster.

use serde::{Deserialize, Serialize};
use tierlog_core::Token;
use utoipa::ToSchema;

/// A partition, and the broker to move it to.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Move {
    pub topic: String,
    pub partition: u32,
    /// The broker's id.
    pub to: i32,
}

/// The broker to drain.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Drain {
    pub node_id: i32,
}

/// The log in which to force an unclean leader election.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Takeover {
    pub log: u16,
    /// Must be true: records that only its last leader has are given up.
    pub accept_loss: bool,
}

/// The cluster that a barrier is meant for. A broker of any other refuses it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct BarrierRequest {
    /// As `/v1/status` gives it.
    #[schema(value_type = String)]
    pub cluster_id: Token,
}

/// What a command did.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Steps {
    /// A line for each step, for people.
    pub steps: Vec<String>,
}
