//! DescribeTransactions. It shows only the partitions that the user may describe.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_transactions_response::{
    DescribeTransactionsResponse, TopicData, TransactionState as Described,
};
use kafka_protocol::messages::{DescribeTransactionsRequest, TopicName};
use tierlog_core::TransactionState;

use super::group_access::GroupAuthorizer;
use super::prelude::*;
use super::{distinct, transaction_access};

api!(DescribeTransactions, 0..=0, &[Array(&Str)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeTransactionsRequest = call.decode()?;
    let mut authorizer = GroupAuthorizer::new(session);
    let mut all = Vec::new();
    for id in distinct(request.transactional_ids, Clone::clone) {
        let answer = describe(session, &mut authorizer, &id).await.map_err(|error| match error.code {
            Code::InvalidProducerIdMapping => Code::TransactionalIdNotFound.into(),
            _ => error.of_transaction_coordinator(true),
        });
        let code = answer.code();
        all.push(answer.unwrap_or_default().with_error_code(code).with_transactional_id(id));
    }
    call.reply(&DescribeTransactionsResponse::default().with_transaction_states(all))
}

async fn describe(session: &Session, authorizer: &mut GroupAuthorizer<'_>, id: &str) -> ApiResult<Described> {
    session.authorize(Operation::Describe, Resource::TransactionalId(id))?;
    transaction_access::check_id(id)?;
    let transactions = transaction_access::enabled(session).map_err(|_| Code::TransactionalIdNotFound)?;
    let transaction = transactions.describe(id).await?;
    if !session.rights().may_see_transaction(id, transaction.owner.as_deref()) {
        return Err(session.rights().refuse(Operation::Describe, Resource::TransactionalId(id)).into());
    }
    let visible = authorizer.partitions().await?;
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (topic, number) in transaction.partitions.iter().filter_map(|partition_id| visible.of(*partition_id))
    {
        by_topic.entry(&topic.name).or_default().push(number);
    }
    let topics = by_topic.into_iter().map(|(name, partitions)| {
        TopicData::default().with_topic(TopicName(name.clone().into())).with_partitions(partitions)
    });
    let has_begun = transaction.state != TransactionState::Empty;
    Ok(Described::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms.try_into().unwrap_or(i32::MAX))
        .with_transaction_start_time_ms(if has_begun { transaction.began_ms } else { -1 })
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect()))
}
