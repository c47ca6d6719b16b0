//! Which broker leads a partition or coordinates a group. This one is alone, so it does all of that.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use tierlog_core::{Epoch, ShardId};

use crate::Address;
use crate::refusal::{Answer, Code};

/// A broker, as the clients of one listener reach it.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
}

/// The cluster as one connection sees it.
#[derive(Debug)]
pub struct Routing(Node);

impl Routing {
    pub fn alone(node_id: i32, address: Address) -> Self {
        Self(Node { id: BrokerId(node_id), host: address.host.into(), port: address.port.into() })
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        std::iter::once(&self.0)
    }

    /// The broker that answers this connection. It takes administrative requests too.
    pub fn local(&self) -> &Node {
        &self.0
    }

    pub fn leader(&self, _shard: Option<ShardId>) -> &Node {
        &self.0
    }

    pub fn coordinator(&self, _group: &str) -> &Node {
        &self.0
    }
}

/// A leader epoch as the protocol writes it.
pub fn wire_epoch(epoch: Epoch) -> i32 {
    i32::try_from(epoch.0).unwrap_or(i32::MAX)
}

/// Checks the leader epoch that a client believes in, if it gave one. Epochs start at 1, and some clients
/// send 0 for none.
pub fn check_epoch(believed: i32, present: Epoch) -> Answer {
    match wire_epoch(present) {
        present if (1..present).contains(&believed) => Err(Code::FencedLeaderEpoch.into()),
        present if believed > present => Err(Code::UnknownLeaderEpoch.into()),
        _ => Ok(()),
    }
}
