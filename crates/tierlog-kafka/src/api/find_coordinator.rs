//! FindCoordinator. This is a transactional producer's first request, and the only one that can tell it why it is refused.

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::find_coordinator_response::{Coordinator, FindCoordinatorResponse};

use super::prelude::*;
use super::transaction_access;
use crate::routing::Endpoint;

api!(FindCoordinator, 0..=6, &[Until(3, &Str), Since(1, &I8), Since(4, &Array(&Str))]);

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: FindCoordinatorRequest = call.decode()?;
    let response = FindCoordinatorResponse::default();
    if call.version() >= 4 {
        let mut found = Vec::new();
        for key in request.coordinator_keys {
            found.push(find(session, request.key_type, key).await);
        }
        return call.reply(&response.with_coordinators(found));
    }
    let one = find(session, request.key_type, request.key).await;
    let response = response.with_error_code(one.error_code).with_error_message(one.error_message);
    call.reply(&response.with_node_id(one.node_id).with_host(one.host).with_port(one.port))
}

async fn find(session: &Session, key_type: i8, key: StrBytes) -> Coordinator {
    let answer = async {
        check(session, key_type, &key)?;
        session.routing.coordinator(&key).await
    }
    .await;
    let found = Coordinator::default().with_error_code(answer.code()).with_error_message(answer.message());
    let broker = answer.unwrap_or(Endpoint { id: (-1).into(), host: StrBytes::new(), port: -1 });
    found.with_key(key).with_node_id(broker.id).with_host(broker.host).with_port(broker.port)
}

fn check(session: &Session, key_type: i8, key: &str) -> ApiResult {
    match key_type {
        GROUP => session.authorize(Operation::Describe, Resource::Group(key)).map(drop),
        TRANSACTION => {
            session.authorize(Operation::Describe, Resource::TransactionalId(key))?;
            transaction_access::check_id(key)?;
            transaction_access::enabled(session).map(drop)
        }
        _ => Err(ApiError::new(Code::InvalidRequest, "only groups and transactions have coordinators")),
    }
}
