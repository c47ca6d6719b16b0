//! AddPartitionsToTxn, of the older protocol. Either all partitions are added, or none. Later versions are for brokers.

use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResponse, AddPartitionsToTxnTopicResult,
};
use tierlog_core::PartitionId;
use tierlog_core::parts::transactions::Joining;

use super::prelude::*;
use super::transaction_access;
use crate::broker::find_partition;

api!(AddPartitionsToTxn, 0..=3, &[Str, I64, I16, Structs(&[Str, Array(&I32)])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: AddPartitionsToTxnRequest = call.decode()?;
    let allowed = session
        .authorize(Operation::Write, Resource::TransactionalId(&request.v3_and_below_transactional_id));
    let mut found = Vec::new();
    for asked in &request.v3_and_below_topics {
        let topic = async {
            allowed.clone()?;
            session.topic(&asked.name, Operation::Write).await
        }
        .await;
        found.extend(asked.partitions.iter().map(|number| find_partition(&topic, *number)));
    }
    let added = match found.iter().all(Result::is_ok) {
        true => add(session, &request, found.iter().flatten().flatten().copied().collect()).await,
        false => Err(Code::OperationNotAttempted.into()),
    };

    let mut found = found.into_iter();
    let topics = request.v3_and_below_topics.into_iter().map(|asked| {
        let partitions = asked.partitions.iter().zip(&mut found).map(|(number, found)| {
            let answer = found.and(added.clone());
            let answer = answer.map_err(|error| error.of_transaction_coordinator(call.version() >= 2));
            let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(*number);
            result.with_partition_error_code(answer.code())
        });
        let result = AddPartitionsToTxnTopicResult::default().with_results_by_partition(partitions.collect());
        result.with_name(asked.name)
    });
    call.reply(&AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect()))
}

async fn add(
    session: &Session,
    request: &AddPartitionsToTxnRequest,
    partitions: Vec<PartitionId>,
) -> ApiResult {
    let id = &request.v3_and_below_transactional_id;
    let transactions = transaction_access::for_producer(session, id)?;
    let producer_id = request.v3_and_below_producer_id.0;
    let producer =
        transaction_access::producer(session, id, producer_id, request.v3_and_below_producer_epoch);
    Ok(transactions.add(&producer, Joining { partitions, ..Joining::default() }).await?)
}
