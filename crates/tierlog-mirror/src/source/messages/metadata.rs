//! Metadata: the source's brokers, and every topic with its leaders.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tierlog_core::{Epoch, NodeId, TopicId};
use tierlog_kafka::Address;
use tierlog_kafka::for_clients::{ApiKey, Code, Disconnect, Writer};

use super::{Read, Reply, Request};

/// It names no topic, and so can create none.
pub struct MetadataRequest;

#[derive(Debug, Default)]
pub struct Metadata {
    pub brokers: BTreeMap<NodeId, Address>,
    /// Without Kafka's internal ones.
    pub topics: BTreeMap<Arc<str>, SourceTopic>,
}

#[derive(Debug)]
pub struct SourceTopic {
    /// Kafka has had them since 2.8.
    pub id: Option<TopicId>,
    /// By number. It is empty if the broker gave an error for the topic.
    pub partitions: Vec<Option<Leader>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub epoch: Option<Epoch>,
}

impl Request for MetadataRequest {
    const KEY: ApiKey = ApiKey::Metadata;
    const FLEXIBLE_SINCE: i16 = 9;
    type Reply = Metadata;

    fn versions(&self) -> RangeInclusive<i16> {
        7..=10
    }

    fn encode(&self, out: &mut Writer, version: i16) {
        out.null(); // All topics.
        out.i8(0); // No auto-creation.
        if version >= 8 {
            out.raw(&[0, 0]); // No authorized operations, of the cluster or of topics.
        }
        out.tags();
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Metadata> {
        let mut metadata = Metadata::default();
        reply.i32()?; // Throttle time.
        reply.each(|reply| {
            let node = NodeId(reply.i32()?);
            let address = read_address(reply)?;
            reply.text()?; // Rack.
            metadata.brokers.insert(node, address);
            Ok(())
        })?;
        reply.text()?; // Cluster id.
        reply.i32()?; // Controller.
        reply.each(|reply| {
            let outcome = reply.outcome()?;
            let name = reply.text()?;
            let id = if reply.version >= 10 { reply.uuid()? } else { 0 };
            let is_internal = reply.i8()? != 0;
            let partitions = read_partitions(reply)?;
            if reply.version >= 8 {
                reply.i32()?; // Authorized operations.
            }
            if !is_internal && outcome != Err(Code::UnknownTopicOrPartition) {
                metadata
                    .topics
                    .insert(name.into(), SourceTopic { id: (id != 0).then_some(TopicId(id)), partitions });
            }
            Ok(())
        })?;
        Ok(metadata)
    }
}

fn read_address(reply: &mut Reply<'_>) -> Read<Address> {
    let host = reply.text()?;
    let port = reply.i32()?;
    let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
    address.parse().map_err(|_| Disconnect::new(format_args!("a broker advertises the address {address:?}")))
}

/// They come in any order.
fn read_partitions(reply: &mut Reply<'_>) -> Read<Vec<Option<Leader>>> {
    let mut numbered = Vec::new();
    reply.each(|reply| {
        reply.i16()?; // An error may be about a follower. The leader says enough.
        let number = reply.partition_number()?;
        let node = NodeId(reply.i32()?);
        let epoch = reply.epoch()?;
        for _replicas_isr_and_offline in 0..3 {
            reply.skip_i32_array()?;
        }
        numbered.push((number, (node.0 >= 0).then_some(Leader { node, epoch })));
        Ok(())
    })?;
    numbered.sort_by_key(|(number, _)| *number);
    if (0..).zip(&numbered).any(|(expected, (number, _))| expected != *number) {
        return Err(Disconnect::new("a topic's partitions are not numbered from 0"));
    }
    Ok(numbered.into_iter().map(|(_, leader)| leader).collect())
}
