//! Which broker leads a partition or coordinates a group. One that is alone does all of that.

use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use tierlog_core::{Epoch, NodeId};
use tierlog_server::cluster::{Cluster, PartitionLeader};

use crate::broker::{Broker, Slot};
use crate::refusal::{Answer, Code, Refusal};
use crate::{Address, Options};

/// A broker, as the clients of one listener reach it.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
}

impl Node {
    fn new(id: i32, address: Address) -> Self {
        Self { id: BrokerId(id), host: address.host.into(), port: address.port.into() }
    }
}

/// The cluster as one connection sees it.
#[derive(Debug)]
pub struct Routing {
    local: Node,
    /// Its listener's place among this broker's. Its client is sent to the same of any other broker.
    listener: usize,
    cluster: Option<Arc<dyn Cluster>>,
}

impl Routing {
    pub fn new(options: &Options, listener: usize, address: Address) -> Self {
        Self { local: Node::new(options.node_id, address), listener, cluster: options.cluster.clone() }
    }

    /// In order of id. This broker is among them, even if the cluster does not list it at present.
    pub fn nodes(&self) -> Vec<Node> {
        let listed = self.cluster.iter().flat_map(|cluster| cluster.brokers()).filter_map(|broker| {
            let address = broker.kafka.get(self.listener).or(broker.kafka.first())?;
            Some(Node::new(broker.node_id.0, address.parse().ok()?))
        });
        let mut nodes = Vec::from_iter(listed.chain([self.local.clone()]));
        nodes.sort_by_key(|node| node.id);
        nodes.dedup_by_key(|node| node.id);
        nodes
    }

    /// The broker that answers this connection. It takes administrative requests too.
    pub fn local(&self) -> &Node {
        &self.local
    }

    /// More than the topic has, if it has grown while this broker cannot read the catalog.
    pub fn partition_count(&self, topic: &tierlog_core::Topic) -> u32 {
        self.cluster.as_ref().map_or(topic.partition_count(), |cluster| cluster.partition_count(topic))
    }

    /// Any broker answers for the hole that a deleted shard leaves.
    pub async fn leader(&self, broker: &Broker, slot: Slot) -> Option<PartitionLeader> {
        if let Some((cluster, shard)) = self.cluster.as_ref().zip(slot) {
            return cluster.leader(shard);
        }
        let epoch = broker.bounds(slot).await.ok()?.epoch;
        Some(PartitionLeader { node_id: NodeId(self.local.id.0), epoch, in_sync: Vec::new() })
    }

    /// The brokers that should have a partition, whether they run or not. It is empty for a broker alone.
    pub fn replicas(&self, slot: Slot) -> Vec<NodeId> {
        self.cluster.as_ref().zip(slot).map_or_else(Vec::new, |(cluster, shard)| cluster.replicas(shard))
    }

    pub async fn coordinator(&self, group: &str) -> Answer<Node> {
        let Some(cluster) = &self.cluster else { return Ok(self.local.clone()) };
        let id = cluster
            .coordinator(group)
            .await
            .map_err(|error| Refusal::new(Code::CoordinatorNotAvailable, error))?;
        self.nodes().into_iter().find(|node| node.id.0 == id.0).ok_or(Code::CoordinatorNotAvailable.into())
    }

    pub fn check_coordinator(&self, group: &str) -> Result<(), Code> {
        let coordinates = self.cluster.as_ref().is_none_or(|cluster| cluster.coordinates(group));
        coordinates.then_some(()).ok_or(Code::NotCoordinator)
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
