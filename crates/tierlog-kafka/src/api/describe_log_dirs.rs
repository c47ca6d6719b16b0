//! DescribeLogDirs. There is one directory, named after the back end, and sizes count both tiers.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResponse, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, TopicName};

use super::prelude::*;

api!(DescribeLogDirs, 1..=4, &[Nullable(&Structs(&[Str, Array(&I32)]))]);

/// Partition numbers by topic.
type Wanted = BTreeMap<String, BTreeSet<i32>>;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let wanted = call.decode::<DescribeLogDirsRequest>()?.topics.map(|topics| {
        let mut wanted = Wanted::new();
        for asked in topics {
            wanted.entry(asked.topic.to_string()).or_default().extend(asked.partitions);
        }
        wanted
    });
    let answer = sizes(session, wanted.as_ref()).await;
    if answer.code() == Code::ClusterAuthorizationFailed.code() {
        // Before version 3, a reply with no directory is how Kafka says so.
        let code = if call.version() >= 3 { answer.code() } else { 0 };
        return call.reply(&DescribeLogDirsResponse::default().with_error_code(code));
    }
    let directory = DescribeLogDirsResult::default()
        .with_error_code(answer.code())
        .with_log_dir(format!("/{}", session.broker.storage.info().storage_type).into())
        .with_topics(answer.unwrap_or_default());
    call.reply(&DescribeLogDirsResponse::default().with_results(vec![directory]))
}

async fn sizes(session: &Session, wanted: Option<&Wanted>) -> ApiResult<Vec<DescribeLogDirsTopic>> {
    let mut topics = Vec::new();
    for topic in session.topics_of_cluster(Operation::Describe).await? {
        let is_wanted =
            |number| wanted.is_none_or(|all| all.get(&topic.name).is_some_and(|own| own.contains(&number)));
        let mut partitions = Vec::new();
        for stored in topic.shards().filter(|stored| is_wanted(stored.partition as i32)) {
            let partition = DescribeLogDirsPartition::default().with_partition_index(stored.partition as i32);
            match session.broker.details(Some(stored.id)).await {
                Err(gone)
                    if matches!(gone.code, Code::UnknownTopicOrPartition | Code::NotLeaderOrFollower) => {}
                details => partitions.push(partition.with_partition_size(details?.bytes as i64)),
            }
        }
        if !partitions.is_empty() {
            let name = TopicName(topic.name.clone().into());
            topics.push(DescribeLogDirsTopic::default().with_name(name).with_partitions(partitions));
        }
    }
    Ok(topics)
}
