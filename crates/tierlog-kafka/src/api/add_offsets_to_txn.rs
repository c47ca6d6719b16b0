//! AddOffsetsToTxn, of the older protocol. Under a role, whose the group is gets checked when the offsets come.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use tierlog_core::parts::transactions::Joining;

use super::group_access::check_group_name;
use super::prelude::*;
use super::transaction_access;

api!(AddOffsetsToTxn, 0..=4, &[Str, I64, I16, Str]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = add(session, &call.decode()?).await;
    let answer = answer.map_err(|error| error.of_transaction_coordinator(call.version() >= 2));
    call.reply(&AddOffsetsToTxnResponse::default().with_error_code(answer.code()))
}

async fn add(session: &Session, request: &AddOffsetsToTxnRequest) -> ApiResult {
    let id = &request.transactional_id;
    let transactions = transaction_access::for_producer(session, id)?;
    session.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    check_group_name(&request.group_id)?;
    let producer = transaction_access::producer(session, id, request.producer_id.0, request.producer_epoch);
    let joining = Joining { group: Some((request.group_id.to_string(), None)), ..Joining::default() };
    Ok(transactions.add(&producer, joining).await?)
}
