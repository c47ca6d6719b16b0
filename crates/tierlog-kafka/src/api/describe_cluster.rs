//! DescribeCluster. There are no controllers of their own to describe.

use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::messages::describe_cluster_response::{DescribeClusterBroker, DescribeClusterResponse};

use super::operations;
use super::prelude::*;

api!(DescribeCluster, 0..=2, &[Bool, Since(1, &I8), Since(2, &Bool)]);

const BROKERS: i8 = 1;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeClusterRequest = call.decode()?;
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let response =
            response.with_error_message(Some("this is a broker, and there are no controllers".into()));
        return call.reply(&response.with_error_code(Code::MismatchedEndpointType.code()));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = operations::on_cluster(session);
    }
    let brokers = session.routing.brokers().into_iter().map(|broker| {
        DescribeClusterBroker::default()
            .with_broker_id(broker.id)
            .with_host(broker.host)
            .with_port(broker.port)
    });
    let response = response.with_cluster_id(session.broker.cluster_id()).with_brokers(brokers.collect());
    call.reply(&response.with_controller_id(session.routing.local().id))
}
