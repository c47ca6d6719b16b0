//! InitProducerId. As in Kafka, an idempotent producer that asks again gets a new id. A transactional one fences
//! the last producer of its transactional id.

use std::time::Duration;

use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tierlog_core::{ErrorKind, ProducerId, ProducerIdAndEpoch};

use super::prelude::*;
use super::transaction_access;

api!(InitProducerId, 0..=5, &[Nullable(&Str), I32, Since(3, &I64), Since(3, &I16)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: InitProducerIdRequest = call.decode()?;
    let answer = match request.transactional_id.as_ref().filter(|id| !id.is_empty()) {
        Some(id) => transactional(session, id, &request).await,
        None => idempotent(session).await,
    };
    let answer = answer.map_err(|error| error.of_transaction_coordinator(call.version() >= 4));
    let response = InitProducerIdResponse::default().with_error_code(answer.code());
    call.reply(&match answer {
        Ok(producer) => response.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch),
        Err(_) => response.with_producer_epoch(-1),
    })
}

async fn idempotent(session: &Session) -> ApiResult<ProducerIdAndEpoch> {
    let storage = &session.broker.storage;
    session.rights().authorize_producer_id()?;
    if storage.info().read_only {
        return Err(Code::ClusterAuthorizationFailed.into());
    }
    // Every client retries this error.
    let id = storage.new_producer_id().await.map_err(|_| Code::CoordinatorLoadInProgress)?;
    Ok(ProducerIdAndEpoch { id, epoch: 0 })
}

async fn transactional(
    session: &Session,
    id: &str,
    request: &InitProducerIdRequest,
) -> ApiResult<ProducerIdAndEpoch> {
    let transactions = transaction_access::for_producer(session, id)?;
    let timeout = Duration::from_millis(request.transaction_timeout_ms.try_into().unwrap_or(0));
    if timeout.is_zero() || timeout > session.broker.options.max_transaction_timeout {
        return Err(Code::InvalidTransactionTimeout.into());
    }
    let was = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(Code::InvalidRequest.into()),
        (id, epoch) => Some(ProducerIdAndEpoch { id: ProducerId(id), epoch }),
    };
    // The user is named even if an ACL lets it share the id, so that a role cannot take an id that is new.
    match transactions.init_producer(id, session.user_name(), timeout, was).await {
        Err(taken) if taken.kind() == ErrorKind::TransactionalIdTaken => {
            if !transaction_access::may_share(session, id) {
                return Err(session.rights().refuse(Operation::Write, Resource::TransactionalId(id)).into());
            }
            Ok(transactions.init_producer(id, None, timeout, was).await?)
        }
        outcome => Ok(outcome?),
    }
}
