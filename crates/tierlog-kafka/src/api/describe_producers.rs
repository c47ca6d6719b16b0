//! DescribeProducers: the idempotent producers that a partition remembers, and those with a transaction open in it.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_response::{
    DescribeProducersResponse, PartitionResponse, ProducerState, TopicResponse,
};

use super::distinct;
use super::prelude::*;
use crate::broker::{Broker, MaybePartition, find_partition};

api!(DescribeProducers, 0..=0, &[Structs(&[Str, Array(&I32)])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeProducersRequest = call.decode()?;
    let mut topics = Vec::new();
    for asked in distinct(request.topics, |asked| asked.name.clone()) {
        let topic = session.topic(&asked.name, Operation::Read).await;
        let mut partitions = Vec::new();
        for number in distinct(asked.partition_indexes, |number| *number) {
            let answer = async { producers(&session.broker, find_partition(&topic, number)?).await }.await;
            let partition =
                PartitionResponse::default().with_partition_index(number).with_error_code(answer.code());
            partitions.push(partition.with_active_producers(answer.unwrap_or_default()));
        }
        topics.push(TopicResponse::default().with_name(asked.name).with_partitions(partitions));
    }
    call.reply(&DescribeProducersResponse::default().with_topics(topics))
}

async fn producers(broker: &Broker, partition_id: MaybePartition) -> ApiResult<Vec<ProducerState>> {
    let unknown = || ProducerState::default().with_last_sequence(-1).with_coordinator_epoch(-1);
    let mut states = BTreeMap::new();
    for producer in broker.details(partition_id).await?.producers {
        let state = unknown()
            .with_producer_epoch(producer.epoch.into())
            .with_last_sequence(producer.last_sequence)
            .with_last_timestamp(producer.last_write_ms);
        states.insert(producer.id, state);
    }
    if let Some((transactions, partition_id)) = broker.storage.transactions().zip(partition_id) {
        for open in transactions.open_in(partition_id).await? {
            let state = states
                .entry(open.key.producer)
                .or_insert_with(|| unknown().with_last_timestamp(open.began_ms));
            state.producer_epoch = open.producer_epoch.into();
            state.current_txn_start_offset = open.first.0 as i64;
        }
    }
    Ok(states.into_iter().map(|(id, state)| state.with_producer_id(id.0.into())).collect())
}
