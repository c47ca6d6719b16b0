//! InitProducerId, for idempotent producers. As in Kafka, one that asks again gets a new id.

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tierlog_core::ProducerId;

use super::prelude::*;

api!(InitProducerId, 0..=5, &[Nullable(&Str), I32, Since(3, &I64), Since(3, &I16)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = issue(session, &call.decode()?).await;
    let response = InitProducerIdResponse::default().with_error_code(answer.code());
    call.reply(&match answer {
        Ok(id) => response.with_producer_id(id.0.into()),
        Err(_) => response.with_producer_epoch(-1),
    })
}

async fn issue(session: &Session, request: &InitProducerIdRequest) -> ApiResult<ProducerId> {
    let storage = &session.broker.storage;
    if request.transactional_id.as_ref().is_some_and(|id| !id.is_empty()) {
        return Err(no_transactions(session.is_java));
    }
    if !session.access.may_somewhere(Role::Write) || storage.info().read_only {
        return Err(Code::ClusterAuthorizationFailed.into());
    }
    // Every client retries this error.
    storage.new_producer_id().await.map_err(|_| Code::CoordinatorLoadInProgress.into())
}

/// Other clients retry anything but an authorization error until they time out. Java gives up on any error,
/// but shows our message only if it is not that one.
pub(super) fn no_transactions(is_java: bool) -> ApiError {
    let code = if is_java { Code::UnsupportedVersion } else { Code::TransactionalIdAuthorizationFailed };
    ApiError::new(code, "tierlog does not support transactions: remove transactional.id from the producer")
}
