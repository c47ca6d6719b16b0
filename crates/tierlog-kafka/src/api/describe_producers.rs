//! DescribeProducers: the idempotent producers that a partition remembers.

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_response::{
    DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
};
use tierlog_core::ProducerDetails;

use super::distinct;
use super::prelude::*;
use crate::broker::find_partition;

api!(DescribeProducers, 0..=0, &[Structs(&[Str, Array(&I32)])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeProducersRequest = call.decode()?;
    let mut topics = Vec::new();
    for asked in distinct(request.topics, |asked| asked.name.clone()) {
        let topic = session.topic(&asked.name, Role::Read).await;
        let mut partitions = Vec::new();
        for number in distinct(asked.partition_indexes, |number| *number) {
            let details = async { session.broker.details(find_partition(&topic, number)?).await }.await;
            let producers = details.iter().flat_map(|details| &details.producers).map(state).collect();
            let partition = PartitionResponse::default().with_partition_index(number);
            partitions.push(partition.with_error_code(details.code()).with_active_producers(producers));
        }
        topics.push(TopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    call.reply(&DescribeProducersResponse::default().with_topics(topics))
}

fn state(producer: &ProducerDetails) -> ProducerState {
    ProducerState::default()
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(producer.last_sequence)
        .with_last_timestamp(producer.last_write_ms)
        .with_coordinator_epoch(-1)
}
