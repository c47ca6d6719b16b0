//! Which broker leads a partition or coordinates a group. A standalone broker does all of that.

use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use tierlog_core::{Epoch, Isolation, NodeId};
use tierlog_server::cluster::{Cluster, PartitionLeader};

use crate::broker::{Broker, MaybePartition};
use crate::error::{ApiError, ApiResult, Code};
use crate::{Address, Options};

/// A broker, as the clients of one listener reach it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
}

impl Endpoint {
    fn new(id: i32, address: Address) -> Self {
        Self { id: BrokerId(id), host: address.host.into(), port: address.port.into() }
    }
}

/// The cluster as one connection sees it.
#[derive(Debug)]
pub struct Routing {
    local: Endpoint,
    /// The index of the connection's listener. Its client is sent to the listener with that index on other brokers.
    listener: usize,
    cluster: Option<Arc<dyn Cluster>>,
}

impl Routing {
    pub fn new(options: &Options, listener: usize, address: Address) -> Self {
        Self { local: Endpoint::new(options.node_id, address), listener, cluster: options.cluster.clone() }
    }

    /// In order of id. This broker is among them, even if the cluster does not list it at present.
    pub fn brokers(&self) -> Vec<Endpoint> {
        let listed = self.cluster.iter().flat_map(|cluster| cluster.brokers()).filter_map(|broker| {
            let address = broker.kafka.get(self.listener).or(broker.kafka.first())?;
            Some(Endpoint::new(broker.node_id.0, address.parse().ok()?))
        });
        let mut brokers = Vec::from_iter(listed.chain([self.local.clone()]));
        brokers.sort_by_key(|broker| broker.id);
        brokers.dedup_by_key(|broker| broker.id);
        brokers
    }

    /// The broker that answers this connection. It takes administrative requests too.
    pub fn local(&self) -> &Endpoint {
        &self.local
    }

    /// More than the topic has, if it has grown while this broker cannot read the catalog.
    pub fn partition_count(&self, topic: &tierlog_core::Topic) -> u32 {
        self.cluster.as_ref().map_or(topic.partition_count(), |cluster| cluster.partition_count(topic))
    }

    /// A partition's leader, if it has one. Every broker answers for a deleted partition.
    pub async fn leader(&self, broker: &Broker, partition_id: MaybePartition) -> Option<PartitionLeader> {
        if let Some((cluster, partition_id)) = self.cluster.as_ref().zip(partition_id) {
            return cluster.leader(partition_id);
        }
        let epoch = broker.bounds(partition_id, Isolation::Uncommitted).await.ok()?.epoch;
        Some(PartitionLeader { node_id: NodeId(self.local.id.0), epoch, in_sync: Vec::new() })
    }

    /// The brokers that should have a partition, whether they run or not. It is empty for a standalone broker.
    pub fn replicas(&self, partition_id: MaybePartition) -> Vec<NodeId> {
        match (&self.cluster, partition_id) {
            (Some(cluster), Some(id)) => cluster.replicas(id),
            _ => Vec::new(),
        }
    }

    /// That of a group, or of a transactional id with this name.
    pub async fn coordinator(&self, group: &str) -> ApiResult<Endpoint> {
        let Some(cluster) = &self.cluster else { return Ok(self.local.clone()) };
        let id = cluster
            .coordinator(group)
            .await
            .map_err(|error| ApiError::new(Code::CoordinatorNotAvailable, error))?;
        self.brokers()
            .into_iter()
            .find(|broker| broker.id.0 == id.0)
            .ok_or(Code::CoordinatorNotAvailable.into())
    }

    pub fn check_coordinator(&self, group: &str) -> Result<(), Code> {
        let coordinates = self.cluster.as_ref().is_none_or(|cluster| cluster.coordinates(group));
        if coordinates { Ok(()) } else { Err(Code::NotCoordinator) }
    }
}

/// A leader epoch as the protocol writes it.
pub fn wire_epoch(epoch: Epoch) -> i32 {
    i32::try_from(epoch.0).unwrap_or(i32::MAX)
}

/// Checks the leader epoch that a client sent, if any. Epochs start at 1, and some clients
/// send 0 for none.
pub fn check_epoch(client_epoch: i32, present: Epoch) -> ApiResult {
    match wire_epoch(present) {
        present if (1..present).contains(&client_epoch) => Err(Code::FencedLeaderEpoch.into()),
        present if client_epoch > present => Err(Code::UnknownLeaderEpoch.into()),
        _ => Ok(()),
    }
}
