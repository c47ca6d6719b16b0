//! CreateTopics. Any replication factor is accepted, and an assignment of replicas gives only the count of partitions.

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult, CreateTopicsResponse,
};
use tierlog_core::{NewShards, TopicChange, TopicSettings, check_kafka_topic_name};
use uuid::Uuid;

use super::prelude::*;
use super::{assignments, config_values, named_once};
use crate::limits;

api!(
    CreateTopics,
    2..=7,
    &[Structs(&[Str, I32, I16, Structs(&[I32, Array(&I32)]), Structs(&[Str, Nullable(&Str)])]), I32, Bool]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: CreateTopicsRequest = call.decode()?;
    let mut results = Vec::new();
    let are_too_many = request.topics.len() > limits::CREATIONS;
    for (asked, once) in named_once(request.topics, |asked| asked.name.clone()) {
        let answer = match once {
            _ if are_too_many => Err(ApiError::new(
                Code::PolicyViolation,
                format_args!("at most {} topics at once", limits::CREATIONS),
            )),
            Ok(()) => create(session, &asked, request.validate_only).await,
            Err(error) => Err(error),
        };
        let code = answer.code();
        let message = answer.message();
        let result = answer.unwrap_or_default().with_name(asked.name.clone());
        results.push(result.with_error_code(code).with_error_message(message));
    }
    call.reply(&CreateTopicsResponse::default().with_topics(results))
}

async fn create(
    session: &Session,
    asked: &CreatableTopic,
    validate_only: bool,
) -> ApiResult<CreatableTopicResult> {
    session.rights().authorize_creating(&asked.name)?;
    check_kafka_topic_name(&asked.name)?;
    if asked.replication_factor == 0 || asked.replication_factor < -1 {
        return Err(ApiError::new(Code::InvalidReplicationFactor, "a replication factor is above 0, or -1"));
    }
    let partitions = match (asked.num_partitions, asked.assignments.len()) {
        (-1, 0) => session.broker.options.partitions,
        (-1, _) => count_assigned(session, &asked.assignments)?,
        (count @ 1.., 0) => count as u32,
        (_, 0) => return Err(ApiError::new(Code::InvalidPartitions, "a partition count is above 0, or -1")),
        _ => {
            return Err(ApiError::new(
                Code::InvalidRequest,
                "give a partition count or assignments, not both",
            ));
        }
    };
    let mut settings = TopicSettings::default();
    for config in &asked.configs {
        settings.set(&config.name, config.value.as_deref())?;
    }

    let configs = config_values::of_topic(&settings, session.broker.storage.info()).map(|config| {
        CreatableTopicConfigs::default()
            .with_name(config.name.into())
            .with_value(Some(config.value))
            .with_config_source(config.source as i8)
    });
    let result = CreatableTopicResult::default()
        .with_num_partitions(partitions as i32)
        .with_replication_factor(1)
        .with_configs(Some(configs.collect()));
    let change =
        TopicChange::Create { topic: asked.name.to_string(), shards: NewShards::UpTo(partitions), settings };
    let created = session.change(change, validate_only).await?;
    Ok(result.with_topic_id(Uuid::from_u128(created.map_or(0, |topic| topic.id.0))))
}

fn count_assigned(session: &Session, assigned: &[CreatableReplicaAssignment]) -> ApiResult<u32> {
    assignments::check_brokers(session, assigned.iter().map(|one| one.broker_ids.as_slice()))?;
    Ok(assigned.len() as u32)
}
