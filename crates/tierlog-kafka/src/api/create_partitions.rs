//! CreatePartitions. Assignments of replicas are checked, and place nothing.

use kafka_protocol::messages::CreatePartitionsRequest;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::{
    CreatePartitionsResponse, CreatePartitionsTopicResult,
};
use tierlog_core::{NewShards, TopicChange};

use super::prelude::*;
use super::{assignments, named_once};

api!(CreatePartitions, 0..=3, &[Structs(&[Str, I32, Nullable(&Structs(&[Array(&I32)]))]), I32, Bool]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: CreatePartitionsRequest = call.decode()?;
    let mut results = Vec::new();
    for (asked, once) in named_once(request.topics, |asked| asked.name.clone()) {
        let answer = match once {
            Ok(()) => grow(session, &asked, request.validate_only).await,
            refused => refused,
        };
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        results.push(result.with_error_code(answer.code()).with_error_message(answer.message()));
    }
    call.reply(&CreatePartitionsResponse::default().with_results(results))
}

async fn grow(session: &Session, asked: &CreatePartitionsTopic, validate_only: bool) -> ApiResult {
    session.authorize(Operation::Alter, Resource::Topic(&asked.name))?;
    check_assignments(session, asked).await?;
    let partitions = NewShards::UpTo(asked.count.try_into().unwrap_or(0));
    session
        .change(TopicChange::Grow { topic: asked.name.to_string(), shards: partitions }, validate_only)
        .await
        .map(drop)
}

async fn check_assignments(session: &Session, asked: &CreatePartitionsTopic) -> ApiResult {
    // Some clients send an empty list for none.
    let Some(assigned) = asked.assignments.as_ref().filter(|assigned| !assigned.is_empty()) else {
        return Ok(());
    };
    let present = session.topic(&asked.name, Operation::Alter).await?.partition_count();
    let added = i64::from(asked.count) - i64::from(present);
    // A count that adds nothing has an error of its own.
    if added > 0 && added != assigned.len() as i64 {
        let why = format_args!("{added} partitions are to be added, and {} are assigned", assigned.len());
        return Err(assignments::invalid(why));
    }
    assignments::check_brokers(session, assigned.iter().map(|one| one.broker_ids.as_slice()))
}
