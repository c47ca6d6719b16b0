//! IncrementalAlterConfigs, of topics and of groups.

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::{
    AlterConfigsResourceResponse, IncrementalAlterConfigsResponse,
};
use tierlog_core::limits::SETTING_BYTES;
use tierlog_core::settings::{ValueType, value_type};

use super::config_values::{self, Config, check_alterable, check_named_once, configure, resource};
use super::prelude::*;
use super::{distinct, named_once};

api!(IncrementalAlterConfigs, 0..=1, &[Structs(&[I8, Str, Structs(&[Str, I8, Nullable(&Str)])]), Bool]);

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: IncrementalAlterConfigsRequest = call.decode()?;
    let mut responses = Vec::new();
    let key = |asked: &AlterConfigsResource| (asked.resource_type, asked.resource_name.clone());
    for (asked, once) in named_once(request.resources, key) {
        let answer = match once {
            Ok(()) => alter(session, &asked, request.validate_only).await,
            refused => refused,
        };
        responses.push(
            AlterConfigsResourceResponse::default()
                .with_error_code(answer.code())
                .with_error_message(answer.message())
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name),
        );
    }
    call.reply(&IncrementalAlterConfigsResponse::default().with_responses(responses))
}

async fn alter(session: &Session, asked: &AlterConfigsResource, validate_only: bool) -> ApiResult {
    check_named_once(asked.configs.iter().map(|edit| edit.name.as_str()))?;
    let values = |present: &[Config]| -> ApiResult<_> {
        asked.configs.iter().map(|edit| Ok((edit.name.to_string(), edited(edit, present)?))).collect()
    };
    if asked.resource_type == resource::GROUP {
        return super::group_configs::alter(session, &asked.resource_name, values(&[])?, validate_only).await;
    }
    check_alterable(session, asked.resource_type, &asked.resource_name)?;
    let topic = session.topic(&asked.resource_name, Operation::AlterConfigs).await?;
    let present: Vec<_> = config_values::of_topic(&topic.settings, session.broker.storage.info()).collect();
    session.change(configure(&topic.name, values(&present)?, false), validate_only).await.map(drop)
}

fn edited(edit: &AlterableConfig, present: &[Config]) -> ApiResult<Option<String>> {
    let name = edit.name.as_str();
    let is_list = value_type(name) == ValueType::List;
    match (edit.config_operation, edit.value.as_deref()) {
        (DELETE, _) => Ok(None),
        (SET, Some(value)) => Ok(Some(value.to_owned())),
        (operation @ (APPEND | SUBTRACT), Some(given)) if is_list && given.len() <= SETTING_BYTES => {
            let present = present.iter().find(|config| config.name == name);
            let present = items(present.map_or("", |config| config.value.as_str()));
            let list = match operation {
                APPEND => distinct(present.chain(items(given)), |item| *item),
                _ => present.filter(|item| items(given).all(|gone| gone != *item)).collect(),
            };
            Ok(Some(list.join(",")))
        }
        (APPEND | SUBTRACT, Some(_)) => Err(ApiError::new(
            Code::InvalidConfig,
            format_args!("{name:?} is not a list, or the value is too long"),
        )),
        _ => Err(ApiError::new(
            Code::InvalidRequest,
            format_args!("{name:?} lacks a value or a known operation"),
        )),
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}
