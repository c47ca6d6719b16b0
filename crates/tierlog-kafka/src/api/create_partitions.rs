//! CreatePartitions. Assignments of replicas are ignored.

use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::*;
use tierlog_core::{NewShards, TopicChange};

use super::prelude::*;

api!(CreatePartitions, 0..=3, &[Structs(&[Str, I32, Nullable(&Structs(&[Array(&I32)]))]), I32, Bool]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: CreatePartitionsRequest = call.decode()?;
    let mut results = Vec::new();
    for asked in request.topics {
        let answer = grow(session, &asked, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        results.push(result.with_error_code(answer.code()).with_error_message(answer.message()));
    }
    call.reply(&CreatePartitionsResponse::default().with_results(results))
}

async fn grow(session: &Session, asked: &CreatePartitionsTopic, validate_only: bool) -> Answer {
    session.access.check(Role::Admin, &asked.name)?;
    let shards = NewShards::UpTo(asked.count.try_into().unwrap_or(0));
    session.change(TopicChange::Grow { topic: asked.name.to_string(), shards }, validate_only).await.map(drop)
}
