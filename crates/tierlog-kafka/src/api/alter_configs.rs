//! AlterConfigs, of topics: it replaces all of a topic's settings.

use kafka_protocol::messages::AlterConfigsRequest;
use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::{AlterConfigsResourceResponse, AlterConfigsResponse};

use super::config_values::{check_alterable, check_named_once, configure};
use super::named_once;
use super::prelude::*;

api!(AlterConfigs, 0..=2, &[Structs(&[I8, Str, Structs(&[Str, Nullable(&Str)])]), Bool]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: AlterConfigsRequest = call.decode()?;
    let mut responses = Vec::new();
    let resource = |asked: &AlterConfigsResource| (asked.resource_type, asked.resource_name.clone());
    for (asked, once) in named_once(request.resources, resource) {
        let answer = match once {
            Ok(()) => replace(session, &asked, request.validate_only).await,
            refused => refused,
        };
        let response = AlterConfigsResourceResponse::default().with_resource_type(asked.resource_type);
        let response = response.with_error_code(answer.code()).with_error_message(answer.message());
        responses.push(response.with_resource_name(asked.resource_name));
    }
    call.reply(&AlterConfigsResponse::default().with_responses(responses))
}

async fn replace(session: &Session, asked: &AlterConfigsResource, validate_only: bool) -> ApiResult {
    check_alterable(session, asked.resource_type, &asked.resource_name)?;
    check_named_once(asked.configs.iter().map(|set| set.name.as_str()))?;
    let values =
        asked.configs.iter().map(|set| (set.name.to_string(), set.value.as_deref().map(str::to_owned)));
    session.change(configure(&asked.resource_name, values.collect(), true), validate_only).await.map(drop)
}
