//! AlterConfigs, of topics: it replaces all of a topic's settings.

use kafka_protocol::messages::AlterConfigsRequest;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::*;

use super::config_values::{check_alterable, configure};
use super::prelude::*;

api!(AlterConfigs, 0..=2, &[Structs(&[I8, Str, Structs(&[Str, Nullable(&Str)])]), Bool]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: AlterConfigsRequest = call.decode()?;
    let mut responses = Vec::new();
    for asked in request.resources {
        let answer = replace(session, &asked, request.validate_only).await;
        let response = AlterConfigsResourceResponse::default().with_resource_type(asked.resource_type);
        let response = response.with_error_code(answer.code()).with_error_message(answer.message());
        responses.push(response.with_resource_name(asked.resource_name));
    }
    call.reply(&AlterConfigsResponse::default().with_responses(responses))
}

async fn replace(session: &Session, asked: &AlterConfigsResource, validate_only: bool) -> Answer {
    check_alterable(session, asked.resource_type, &asked.resource_name)?;
    let values =
        asked.configs.iter().map(|set| (set.name.to_string(), set.value.as_deref().map(str::to_owned)));
    session.change(configure(&asked.resource_name, values.collect(), true), validate_only).await.map(drop)
}
