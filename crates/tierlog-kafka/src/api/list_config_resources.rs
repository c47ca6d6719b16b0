//! ListConfigResources: the topics and the broker. Version 0 asks only for client metrics, and there are none.

use kafka_protocol::messages::ListConfigResourcesRequest;
use kafka_protocol::messages::list_config_resources_response::{ConfigResource, ListConfigResourcesResponse};

use super::config_values::resource;
use super::prelude::*;

api!(ListConfigResources, 0..=1, &[Since(1, &Array(&I8))]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let types = super::distinct(call.decode::<ListConfigResourcesRequest>()?.resource_types, |kind| *kind);
    let topics = session.topics_of_cluster(Operation::DescribeConfigs).await;
    let brokers =
        session.routing.brokers().into_iter().map(|broker| (resource::BROKER, broker.id.0.to_string()));
    let resources = brokers
        .chain(topics.iter().flatten().map(|topic| (resource::TOPIC, topic.name.clone())))
        .filter(|_| topics.is_ok())
        .filter(|(kind, _)| call.version() > 0 && (types.is_empty() || types.contains(kind)))
        .map(|(kind, name)| {
            ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
        });
    let response = ListConfigResourcesResponse::default().with_error_code(topics.code());
    call.reply(&response.with_config_resources(resources.collect()))
}
