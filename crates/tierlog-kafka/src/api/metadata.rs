//! Metadata. Asking for a topic creates it, if the broker allows that and the user may write to it.

use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use tierlog_core::cluster::Leader;
use tierlog_core::{ErrorKind, NewShards, Topic, TopicChange, TopicSettings, check_kafka_topic_name};
use uuid::Uuid;

use super::distinct;
use super::prelude::*;
use crate::broker::slots;
use crate::limits;
use crate::refusal::Hangup;
use crate::routing::wire_epoch;

api!(
    Metadata,
    0..=13,
    &[
        Nullable(&Structs(&[Since(10, &Id), Nullable(&Str)])),
        Since(4, &Bool),
        Since(8, &Until(10, &Bool)),
        Since(8, &Bool),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: MetadataRequest = call.decode()?;
    let mut topics = Vec::new();
    // Version 0 has no null, and asks for all topics with an empty list.
    if let Some(named) = request.topics.filter(|named| call.version() > 0 || !named.is_empty()) {
        let broker = &session.broker;
        let creates = request.allow_auto_topic_creation && broker.options.auto_create;
        let mut creations_left =
            (creates && !broker.storage.info().read_only).then_some(limits::AUTO_CREATIONS);
        for asked in distinct(named, |asked| asked.name.clone().ok_or(asked.topic_id)) {
            topics.push(match find(session, &asked, &mut creations_left).await {
                Ok(topic) => describe(session, &topic).await,
                Err(refusal) => MetadataResponseTopic::default()
                    .with_error_code(code(&refusal))
                    .with_name(asked.name)
                    .with_topic_id(asked.topic_id),
            });
        }
    } else {
        // The reply has no place for this error, and an empty list would say that the topics are gone.
        for topic in session.readable_topics().await.map_err(Hangup::new)? {
            topics.push(describe(session, &topic).await);
        }
    }
    let brokers = session.routing.nodes().into_iter().map(|node| {
        MetadataResponseBroker::default().with_node_id(node.id).with_host(node.host).with_port(node.port)
    });
    let response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(session.broker.cluster_id()))
        .with_controller_id(session.routing.local().id)
        .with_topics(topics);
    call.reply(&response)
}

async fn find(
    session: &Session,
    asked: &MetadataRequestTopic,
    creations_left: &mut Option<usize>,
) -> Answer<Arc<Topic>> {
    let Some(name) = asked.name.as_ref().filter(|name| !name.is_empty() || asked.topic_id.is_nil()) else {
        return session.topic_by_id(asked.topic_id.as_u128(), Role::Read).await;
    };
    let unknown = match session.topic(name, Role::Read).await {
        Err(refusal) if refusal.code == Code::UnknownTopicOrPartition => refusal,
        found => return found,
    };
    check_kafka_topic_name(name)?;
    let left = creations_left.as_mut().filter(|_| session.access.may(Role::Write, name)).ok_or(unknown)?;
    *left = left.checked_sub(1).ok_or(Code::LeaderNotAvailable)?;
    let (storage, shards) = (&session.broker.storage, NewShards::UpTo(session.broker.options.partitions));
    let create = TopicChange::Create { topic: name.to_string(), shards, settings: TopicSettings::default() };
    match storage.change_topic(create).await {
        Err(raced) if raced.kind() == ErrorKind::AlreadyExists => Ok(storage.topic(name).await?),
        created => Ok(created?),
    }
}

async fn describe(session: &Session, topic: &Topic) -> MetadataResponseTopic {
    let mut partitions = Vec::with_capacity(topic.partition_count() as usize);
    for (number, slot) in slots(topic) {
        let partition = MetadataResponsePartition::default().with_partition_index(number);
        partitions.push(match session.routing.leader(&session.broker, slot).await {
            Some(Leader { node_id, epoch, in_sync }) => {
                let replicas =
                    Vec::from_iter([node_id].into_iter().chain(in_sync).map(|node| BrokerId(node.0)));
                let partition = partition.with_leader_id(replicas[0]).with_leader_epoch(wire_epoch(epoch));
                partition.with_replica_nodes(replicas.clone()).with_isr_nodes(replicas)
            }
            None => partition.with_error_code(Code::LeaderNotAvailable.code()).with_leader_id((-1).into()),
        });
    }
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone().into())))
        .with_topic_id(Uuid::from_u128(topic.id.0))
        .with_partitions(partitions)
}

/// In metadata, clients wait out only a missing leader.
fn code(refusal: &Refusal) -> i16 {
    match refusal.code {
        Code::KafkaStorageError | Code::NotLeaderOrFollower => Code::LeaderNotAvailable.code(),
        code => code.code(),
    }
}
