//! DescribeConfigs, of topics, of groups and of the broker. A setting's only synonym is itself.

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResponse, DescribeConfigsResult, DescribeConfigsSynonym,
};

use super::config_values::{self, Config, resource};
use super::distinct;
use super::prelude::*;

api!(DescribeConfigs, 1..=4, &[Structs(&[I8, Str, Nullable(&Array(&Str))]), Bool, Since(3, &Bool)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeConfigsRequest = call.decode()?;
    let mut results = Vec::new();
    for asked in distinct(request.resources, |asked| (asked.resource_type, asked.resource_name.clone())) {
        let answer = configs(session, &asked).await;
        let result = DescribeConfigsResult::default()
            .with_error_code(answer.code())
            .with_error_message(answer.message())
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name);
        let names = asked.configuration_keys.unwrap_or_default();
        let wanted = |config: &Config| names.is_empty() || names.iter().any(|name| name == config.name);
        let configs = answer.unwrap_or_default().into_iter().filter(wanted).map(|config| {
            entry(config, request.include_synonyms)
                .with_read_only(!matches!(asked.resource_type, resource::TOPIC | resource::GROUP))
        });
        results.push(result.with_configs(configs.collect()));
    }
    call.reply(&DescribeConfigsResponse::default().with_results(results))
}

async fn configs(session: &Session, asked: &DescribeConfigsResource) -> ApiResult<Vec<Config>> {
    let name = asked.resource_name.as_str();
    let broker = &*session.broker;
    if matches!(asked.resource_type, resource::BROKER | resource::BROKER_LOGGER | resource::CLIENT_METRICS) {
        session.authorize(Operation::DescribeConfigs, Resource::Cluster)?;
    }
    match asked.resource_type {
        resource::TOPIC => {
            let topic = session.topic(name, Operation::DescribeConfigs).await?;
            Ok(config_values::of_topic(&topic.settings, broker.storage.info()).collect())
        }
        resource::BROKER if name == broker.options.node_id.to_string() => {
            Ok(config_values::of_broker(broker).collect())
        }
        resource::BROKER if !name.is_empty() => Err(ApiError::new(
            Code::InvalidRequest,
            format_args!("this is broker {}", broker.options.node_id),
        )),
        resource::GROUP => super::group_configs::describe(session, name).await,
        resource::BROKER | resource::BROKER_LOGGER | resource::CLIENT_METRICS => Ok(Vec::new()),
        other => Err(ApiError::new(Code::InvalidRequest, format_args!("there is no resource type {other}"))),
    }
}

fn entry(
    Config { name, value, value_type, source }: Config,
    with_synonyms: bool,
) -> DescribeConfigsResourceResult {
    let synonym = DescribeConfigsSynonym::default().with_name(name.into()).with_source(source as i8);
    DescribeConfigsResourceResult::default()
        .with_name(name.into())
        .with_synonyms(Vec::from_iter(with_synonyms.then(|| synonym.with_value(Some(value.clone())))))
        .with_value(Some(value))
        .with_config_source(source as i8)
        .with_config_type(value_type as i8)
        .with_documentation(None)
}
