//! EndTxn. From version 5 it follows KIP-890's protocol, and gives the producer its next epoch.

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};
use tierlog_core::{Decision, ProducerIdAndEpoch, TransactionProtocol};

use super::prelude::*;
use super::transaction_access;

api!(EndTxn, 0..=5, &[Str, I64, I16, Bool]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let protocol = TransactionProtocol::implicit_if(call.version() >= 5);
    let answer = end(session, &call.decode()?, protocol).await;
    let answer = answer.map_err(|error| error.of_transaction_coordinator(call.version() >= 2));
    let response = EndTxnResponse::default().with_error_code(answer.code());
    call.reply(&match answer {
        Ok(next) if protocol == TransactionProtocol::Implicit => {
            response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch)
        }
        _ => response,
    })
}

async fn end(
    session: &Session,
    request: &EndTxnRequest,
    protocol: TransactionProtocol,
) -> ApiResult<ProducerIdAndEpoch> {
    let id = &request.transactional_id;
    let transactions = transaction_access::for_producer(session, id)?;
    let producer = transaction_access::producer(session, id, request.producer_id.0, request.producer_epoch);
    let decision = if request.committed { Decision::Commit } else { Decision::Abort };
    Ok(transactions.end(&producer, protocol, decision).await?)
}
