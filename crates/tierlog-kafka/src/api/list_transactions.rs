//! ListTransactions: the transactional ids that this broker coordinates.

use std::collections::BTreeSet;

use kafka_protocol::messages::list_transactions_response::{
    ListTransactionsResponse, TransactionState as Listed,
};
use kafka_protocol::messages::{ListTransactionsRequest, TransactionalId};
use tierlog_core::TransactionState;
use tokio::task::coop::consume_budget;

use super::distinct;
use super::prelude::*;
use crate::pattern::Pattern;

api!(ListTransactions, 0..=2, &[Array(&Str), Array(&I64), Since(1, &I64), Since(2, &Nullable(&Str))]);

/// Kafka's other states. No transaction is ever in them here.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ListTransactionsRequest = call.decode()?;
    let answer = list(session, &request).await.map_err(|error| error.of_transaction_coordinator(true));
    let known = || TransactionState::ALL.map(TransactionState::name).into_iter().chain(UNUSED_STATES);
    let unknown =
        request.state_filters.into_iter().filter(|filter| known().all(|name| name != filter.as_str()));
    let response = ListTransactionsResponse::default()
        .with_error_code(answer.code())
        .with_unknown_state_filters(distinct(unknown, Clone::clone));
    call.reply(&response.with_transaction_states(answer.unwrap_or_default()))
}

async fn list(session: &Session, request: &ListTransactionsRequest) -> ApiResult<Vec<Listed>> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let pattern = pattern.map(Pattern::new).transpose()?;
    let states = BTreeSet::from_iter(request.state_filters.iter().map(StrBytes::as_str));
    let producers = BTreeSet::from_iter(request.producer_id_filters.iter().map(|id| id.0));
    let now_ms = tierlog_core::now_ms();
    let Some(transactions) = session.broker.storage.transactions() else { return Ok(Vec::new()) };

    let mut listed = Vec::new();
    for (id, transaction) in transactions.list().await? {
        consume_budget().await;
        let state = transaction.state;
        let is_old_enough =
            state.is_open() && now_ms.saturating_sub(transaction.began_ms) > request.duration_filter;
        let passes = (states.is_empty() || states.contains(state.name()))
            && (producers.is_empty() || producers.contains(&transaction.producer.id.0))
            && (request.duration_filter < 0 || is_old_enough)
            && pattern.as_ref().is_none_or(|pattern| pattern.matches(&id));
        if passes && session.rights().may_see_transaction(&id, transaction.owner.as_deref()) {
            let entry = Listed::default()
                .with_transactional_id(TransactionalId(id.into()))
                .with_producer_id(transaction.producer.id.0.into());
            listed.push(entry.with_transaction_state(state.name().into()));
        }
    }
    Ok(listed)
}
