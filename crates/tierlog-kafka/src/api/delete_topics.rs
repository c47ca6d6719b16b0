//! DeleteTopics, by name or by id.

use std::sync::Arc;

use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::{DeletableTopicResult, DeleteTopicsResponse};
use kafka_protocol::messages::{DeleteTopicsRequest, TopicName};
use tierlog_core::{Topic, TopicChange};
use uuid::Uuid;

use super::named_once;
use super::prelude::*;

api!(DeleteTopics, 1..=6, &[Since(6, &Structs(&[Nullable(&Str), Id])), Until(5, &Array(&Str)), I32]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DeleteTopicsRequest = call.decode()?;
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let mut responses = Vec::new();
    let all = Vec::from_iter(by_name.chain(request.topics));
    for (asked, once) in named_once(all, |asked| (asked.name.clone(), asked.topic_id)) {
        let answer = match once {
            Ok(()) => delete(session, &asked).await,
            Err(error) => Err(error),
        };
        let result = DeletableTopicResult::default()
            .with_error_code(answer.code())
            .with_error_message(answer.message());
        responses.push(match answer {
            Ok(topic) => result
                .with_name(Some(TopicName(topic.name.clone().into())))
                .with_topic_id(Uuid::from_u128(topic.id.0)),
            Err(_) => result.with_name(asked.name).with_topic_id(asked.topic_id),
        });
    }
    call.reply(&DeleteTopicsResponse::default().with_responses(responses))
}

async fn delete(session: &Session, asked: &DeleteTopicState) -> ApiResult<Arc<Topic>> {
    let topic = match (&asked.name, asked.topic_id.as_u128()) {
        (Some(name), 0) => session.topic(name, Operation::Delete).await?,
        (None, id) => session.topic_by_id(id, Operation::Delete).await?,
        _ => return Err(ApiError::new(Code::InvalidRequest, "give a topic's name or its id, not both")),
    };
    let delete = TopicChange::Delete { topic: topic.name.clone() };
    Ok(session.rights().change_topic(&*session.broker.storage, delete).await?)
}
