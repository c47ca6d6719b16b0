//! ListPartitionReassignments: the moves that this broker was asked for, and has not finished.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_partition_reassignments_response::{
    ListPartitionReassignmentsResponse, OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{BrokerId, ListPartitionReassignmentsRequest, TopicName};

use super::prelude::*;
use crate::broker::find_partition;

api!(ListPartitionReassignments, 0..=0, &[I32, Nullable(&Structs(&[Str, Array(&I32)]))]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ListPartitionReassignmentsRequest = call.decode()?;
    let asked: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        let partitions =
            topics.iter().map(|it| it.partition_indexes.iter().map(|number| (it.name.as_str(), *number)));
        partitions.flatten().collect()
    });
    let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    let topics = match session.topics_of_cluster(Operation::Describe).await {
        Ok(topics) => BTreeMap::from_iter(topics.into_iter().map(|topic| (topic.name.clone(), Ok(topic)))),
        Err(error) => {
            return call
                .reply(&response.with_error_code(error.code.code()).with_error_message(error.message));
        }
    };
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for ((name, number), to) in session.broker.reassignments.list() {
        let number = number as i32;
        if asked.as_ref().is_some_and(|asked| !asked.contains(&(name.as_str(), number))) {
            continue;
        }
        let Some(Ok(partition_id)) = topics.get(&name).map(|topic| find_partition(topic, number)) else {
            continue;
        };
        let present = session.routing.replicas(partition_id);
        let others = present.iter().filter(|id| **id != to);
        let ongoing = OngoingPartitionReassignment::default()
            .with_partition_index(number)
            .with_replicas([&to].into_iter().chain(others).map(|id| BrokerId(id.0)).collect())
            .with_adding_replicas(Vec::from_iter((!present.contains(&to)).then_some(BrokerId(to.0))));
        by_topic.entry(name).or_default().push(ongoing);
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        OngoingTopicReassignment::default().with_name(TopicName(name.into())).with_partitions(partitions)
    });
    call.reply(&response.with_topics(topics.collect()))
}
