//! DescribeTopicPartitions: what Metadata says of topics, a page at a time.

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponse, DescribeTopicPartitionsResponsePartition as DescribedPartition,
    DescribeTopicPartitionsResponseTopic as DescribedTopic,
};
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, TopicName};
use tierlog_core::check_kafka_topic_name;
use uuid::Uuid;

use super::prelude::*;
use super::{metadata, operations};
use crate::broker::partitions_of;
use crate::error::Disconnect;
use crate::limits;

api!(DescribeTopicPartitions, 0..=0, &[Structs(&[Str]), I32, Optional(&[Str, I32])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeTopicPartitionsRequest = call.decode()?;
    let mut names = Vec::from_iter(request.topics.into_iter().map(|topic| topic.name));
    if names.is_empty() {
        // The reply has no place for this error, and an empty list would say that the topics are gone.
        let topics = session.visible_topics().await.map_err(Disconnect::new)?;
        names.extend(topics.iter().map(|topic| TopicName(topic.name.clone().into())));
    }
    names.sort();
    names.dedup();
    let from = request.cursor.unwrap_or_default();
    let running = session.routing.brokers();
    let mut room =
        usize::try_from(request.response_partition_limit).unwrap_or(0).clamp(1, limits::DESCRIBED_PARTITIONS);

    let mut response = DescribeTopicPartitionsResponse::default();
    for name in names.into_iter().filter(|name| *name >= from.topic_name) {
        let resume_at =
            |number| Some(Cursor::default().with_topic_name(name.clone()).with_partition_index(number));
        if room == 0 {
            response.next_cursor = resume_at(0);
            break;
        }
        let mut described = DescribedTopic::default().with_name(Some(name.clone()));
        let topic = match session.topic(&name, Operation::Describe).await {
            Ok(topic) => topic,
            Err(error) => {
                let is_unknown = error.code == Code::UnknownTopicOrPartition;
                let invalid = check_kafka_topic_name(&name).err().filter(|_| is_unknown);
                response
                    .topics
                    .push(described.with_error_code(metadata::code(&invalid.map_or(error, Into::into))));
                continue;
            }
        };
        described.topic_id = Uuid::from_u128(topic.id.0);
        described.topic_authorized_operations = operations::on_topic(session, &name);
        let first = if name == from.topic_name { from.partition_index } else { 0 };
        let mut partitions = partitions_of(&topic).skip_while(|(number, _)| *number < first);
        for (number, partition_id) in partitions.by_ref().take(room) {
            let partition = metadata::describe_partition(session, partition_id, &running).await;
            described.partitions.push(from_metadata(partition).with_partition_index(number));
        }
        room -= described.partitions.len();
        response.topics.push(described);
        if let Some((number, _)) = partitions.next() {
            response.next_cursor = resume_at(number);
            break;
        }
    }
    call.reply(&response)
}

fn from_metadata(partition: MetadataResponsePartition) -> DescribedPartition {
    DescribedPartition::default()
        .with_leader_id(partition.leader_id)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(partition.replica_nodes)
        .with_isr_nodes(partition.isr_nodes)
        .with_offline_replicas(partition.offline_replicas)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
