//! Metadata. Asking for a topic creates it, if the broker allows that and the user may create it.

use std::sync::Arc;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponse, MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use tierlog_auth::Role;
use tierlog_core::{
    ErrorKind, NewShards, Topic, TopicChange, TopicSettings, as_a_clients, check_kafka_topic_name,
};
use tierlog_server::cluster::PartitionLeader;
use uuid::Uuid;

use super::prelude::*;
use super::{distinct, operations};
use crate::broker::{MaybePartition, partitions_of};
use crate::error::Disconnect;
use crate::limits;
use crate::routing::{Endpoint, wire_epoch};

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
    let running = session.routing.brokers();
    let mut topics = Vec::new();
    // Version 0 has no null, and asks for all topics with an empty list.
    if let Some(named) = request.topics.filter(|named| call.version() > 0 || !named.is_empty()) {
        let broker = &session.broker;
        let creates = request.allow_auto_topic_creation && broker.options.auto_create;
        let mut creations_left =
            (creates && !broker.storage.info().read_only).then_some(limits::AUTO_CREATIONS);
        for asked in distinct(named, |asked| (asked.name.clone(), asked.topic_id)) {
            topics.push(match find(session, &asked, &mut creations_left).await {
                Ok(topic) => describe(session, &topic, &running).await,
                Err(error) => MetadataResponseTopic::default()
                    .with_error_code(code(&error))
                    .with_name(asked.name)
                    .with_topic_id(asked.topic_id),
            });
        }
    } else {
        // The reply has no place for this error, and an empty list would say that the topics are gone.
        for topic in session.visible_topics().await.map_err(Disconnect::new)? {
            topics.push(describe(session, &topic, &running).await);
        }
    }
    if request.include_topic_authorized_operations {
        for topic in topics.iter_mut().filter(|topic| topic.error_code == 0) {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = operations::on_topic(session, name);
        }
    }
    let brokers = running.into_iter().map(|broker| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id)
            .with_host(broker.host)
            .with_port(broker.port)
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(session.broker.cluster_id()))
        .with_controller_id(session.routing.local().id)
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = operations::on_cluster(session);
    }
    call.reply(&response)
}

async fn find(
    session: &Session,
    asked: &MetadataRequestTopic,
    creations_left: &mut Option<usize>,
) -> ApiResult<Arc<Topic>> {
    let Some(name) = asked.name.as_ref().filter(|name| !name.is_empty() || asked.topic_id.is_nil()) else {
        return session.topic_by_id(asked.topic_id.as_u128(), Operation::Describe).await;
    };
    let unknown = match session.topic(name, Operation::Describe).await {
        Err(error) if error.code == Code::UnknownTopicOrPartition => error,
        found => return found,
    };
    check_kafka_topic_name(name)?;
    let Some(left) = creations_left else { return Err(unknown) };
    let rights = session.rights();
    if !rights.may_auto_create(name) {
        // A consumer with the read role waits for the topic to appear. Kafka's ACLs make it fail.
        let waits =
            rights.has_role(Role::Read, name) && !rights.is_denied(Operation::Create, Resource::Topic(name));
        return Err(if waits {
            unknown
        } else {
            rights.refuse(Operation::Create, Resource::Topic(name)).into()
        });
    }
    *left = left.checked_sub(1).ok_or(Code::LeaderNotAvailable)?;
    let storage = &session.broker.storage;
    let partitions = NewShards::UpTo(session.broker.options.partitions);
    let create = TopicChange::Create {
        topic: name.to_string(),
        shards: partitions,
        settings: TopicSettings::default(),
    };
    match rights.change_topic(&**storage, as_a_clients(&**storage, create)).await {
        Err(raced) if raced.kind() == ErrorKind::AlreadyExists => Ok(storage.topic(name).await?),
        created => Ok(created?),
    }
}

async fn describe(session: &Session, topic: &Topic, running: &[Endpoint]) -> MetadataResponseTopic {
    let mut partitions = Vec::with_capacity(topic.partition_count() as usize);
    for (number, partition_id) in partitions_of(topic) {
        partitions
            .push(describe_partition(session, partition_id, running).await.with_partition_index(number));
    }
    // With the old count, a producer would send keys to the wrong partitions.
    for number in topic.partition_count()..session.routing.partition_count(topic) {
        let unread = MetadataResponsePartition::default()
            .with_partition_index(number as i32)
            .with_error_code(Code::LeaderNotAvailable.code())
            .with_leader_id(BrokerId(-1));
        partitions.push(unread);
    }
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(topic.name.clone().into())))
        .with_topic_id(Uuid::from_u128(topic.id.0))
        .with_partitions(partitions)
}

/// A follower that is down or out of the ISR stays among the replicas, so that tools show the partition as
/// under-replicated.
pub(super) async fn describe_partition(
    session: &Session,
    partition_id: MaybePartition,
    running: &[Endpoint],
) -> MetadataResponsePartition {
    let mut partition = MetadataResponsePartition::default();
    match session.routing.leader(&session.broker, partition_id).await {
        Some(PartitionLeader { node_id, epoch, in_sync }) => {
            partition.leader_id = BrokerId(node_id.0);
            partition.leader_epoch = wire_epoch(epoch);
            partition.isr_nodes = [node_id].into_iter().chain(in_sync).map(|id| BrokerId(id.0)).collect();
        }
        None => {
            partition.error_code = Code::LeaderNotAvailable.code();
            partition.leader_id = BrokerId(-1);
        }
    }
    let assigned = session.routing.replicas(partition_id).into_iter().map(|id| BrokerId(id.0));
    partition.replica_nodes = distinct(partition.isr_nodes.iter().copied().chain(assigned), |id| *id);
    let is_offline = |id: &BrokerId| running.iter().all(|broker| broker.id != *id);
    partition.offline_replicas = partition.replica_nodes.iter().copied().filter(is_offline).collect();
    partition
}

/// In metadata, the only error that clients retry is a missing leader.
pub(super) fn code(error: &ApiError) -> i16 {
    match error.code {
        Code::KafkaStorageError | Code::NotLeaderOrFollower => Code::LeaderNotAvailable.code(),
        code => code.code(),
    }
}
