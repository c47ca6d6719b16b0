//! Looking at transactions, and aborting them. Only Kafka's clients begin and commit them.
//!
//! By its role, a user sees its own transactional ids, or all of them if it may read every topic.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::body::Body;
use serde_json::{Value, json};
use tierlog_auth::Grant;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::parts::transactions::Transaction;
use tierlog_core::{OpenTransaction, Shard, Topic, Transactions, err};

use super::groups::Visible;
use crate::api::{Aborts, PartitionTransaction, TransactionDescription};
use crate::server::Result;
use crate::server::call::Call;
use crate::server::params::{Name, Route};

fn enabled(call: &Call) -> Result<&dyn Transactions> {
    let back_end = call.storage.info().storage_type;
    let transactions = call.storage.transactions();
    let transactions =
        transactions.ok_or_else(|| err!(Unsupported, "the {back_end} back end has no transactions"))?;
    transactions.check_enabled()?;
    Ok(transactions)
}

async fn all(call: &Call) -> Result<Vec<(String, Transaction)>> {
    match call.storage.transactions() {
        Some(transactions) => Ok(transactions.list().await?),
        None => Ok(Vec::new()),
    }
}

fn may_see(call: &Call, id: &str, transaction: &Transaction) -> bool {
    call.rights.may_see_transaction(id, transaction.owner.as_deref())
}

fn age_ms(began_ms: i64) -> u64 {
    tierlog_core::now_ms().saturating_sub(began_ms.max(0)).try_into().unwrap_or(0)
}

fn describe(id: String, transaction: Transaction, visible: &Visible) -> TransactionDescription {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for (topic, number) in transaction.partitions.iter().filter_map(|id| visible.partitions.get(id)) {
        partitions.entry(topic.name.clone()).or_default().push(*number);
    }
    TransactionDescription {
        id,
        state: transaction.state.name().to_owned(),
        producer_id: transaction.producer.id.to_string(),
        producer_epoch: transaction.producer.epoch,
        user: transaction.owner,
        timeout_ms: transaction.timeout_ms,
        age_ms: transaction.state.is_open().then(|| age_ms(transaction.began_ms)),
        partitions,
        groups: transaction.groups.into_keys().collect(),
    }
}

/// The transactional ids that the user may see, in order
#[utoipa::path(get, path = "/v1/transactions", responses((status = 200, description = "The ids", body = [TransactionDescription])))]
pub(super) async fn list_transactions(call: Call) -> Result<Json<Vec<TransactionDescription>>> {
    let visible = Visible::new(&call).await?;
    let seen = all(&call).await?.into_iter().filter(|(id, transaction)| may_see(&call, id, transaction));
    Ok(Json(seen.map(|(id, transaction)| describe(id, transaction, &visible)).collect()))
}

/// One transactional id
#[utoipa::path(get, path = "/v1/transactions/{id}", responses((status = 200, description = "The id", body = TransactionDescription)))]
pub(super) async fn describe_transaction(
    call: Call,
    Route(Name(id)): Route<Name>,
) -> Result<Json<TransactionDescription>> {
    call.authorize(Operation::Describe, Resource::TransactionalId(&id))?;
    let transaction = enabled(&call)?.describe(&id).await?;
    if !may_see(&call, &id, &transaction) {
        return Err(call.rights.refuse(Operation::Describe, Resource::TransactionalId(&id)).into());
    }
    Ok(Json(describe(id, transaction, &Visible::new(&call).await?)))
}

/// Abort an id's open transaction, as its timeout would
///
/// One that is already decided is left to end as it was decided.
#[utoipa::path(post, path = "/v1/transactions/{id}/abort", responses((status = 200, description = "0 or 1", body = Aborts)))]
pub(super) async fn abort_transaction(
    call: Call,
    Route(Name(id)): Route<Name>,
    body: Body,
) -> Result<Json<Aborts>> {
    call.no_fields(body).await?;
    let resource = Resource::TransactionalId(&id);
    let is_operator = call.rights.may(Operation::Alter, Resource::Cluster);
    let grant = if is_operator { Grant::Outright } else { call.authorize(Operation::Write, resource)? };
    let transactions = enabled(&call)?;
    let owner = transactions.describe(&id).await?.owner;
    if grant == Grant::ByRole && owner.as_deref() != Some(call.rights.session().name()) {
        return Err(call.rights.refuse(Operation::Write, resource).into());
    }
    let was_open =
        call.rights.audited("abort_transaction", resource, Value::Null, transactions.abort(&id)).await?;
    Ok(Json(Aborts { aborted: was_open.into() }))
}

/// A transaction in a partition, with its transactional id unless it hangs.
struct Open<'a> {
    partition: &'a Shard,
    transaction: OpenTransaction,
    coordinated: Option<(String, Transaction)>,
}

/// A coordinator knows of a transaction from before it opens anywhere until it has ended everywhere. So one that is
/// open both before and after its coordinator is found not to know it is hanging.
async fn open_in<'a>(call: &Call, topic: &'a Topic) -> Result<Vec<Open<'a>>> {
    let Some(transactions) = call.storage.transactions() else { return Ok(Vec::new()) };
    let mut before = Vec::new();
    for partition in topic.shards() {
        let keys = BTreeSet::from_iter(transactions.open_in(partition.id).await?.iter().map(|open| open.key));
        before.extend((!keys.is_empty()).then_some((partition, keys)));
    }
    let known = transactions.list().await?.into_iter().filter(|(_, transaction)| transaction.state.is_open());
    let known = BTreeMap::from_iter(known.map(|(id, transaction)| (transaction.key, (id, transaction))));
    let mut found = Vec::new();
    for (partition, keys) in before {
        for transaction in transactions.open_in(partition.id).await? {
            if keys.contains(&transaction.key) {
                let coordinated =
                    known.get(&transaction.key).filter(|(_, it)| it.partitions.contains(&partition.id));
                found.push(Open { partition, transaction, coordinated: coordinated.cloned() });
            }
        }
    }
    Ok(found)
}

/// The transactions that are open in a topic's partitions
#[utoipa::path(
    get, path = "/v1/topics/{topic}/transactions",
    responses((status = 200, description = "One for each transaction and partition", body = [PartitionTransaction])),
)]
pub(super) async fn list_open(
    call: Call,
    Route(Name(name)): Route<Name>,
) -> Result<Json<Vec<PartitionTransaction>>> {
    let topic = call.topic(Operation::Read, &name).await?;
    let describe = |Open { partition, transaction, coordinated }: Open<'_>| PartitionTransaction {
        partition: partition.partition,
        first: transaction.first,
        age_ms: age_ms(transaction.began_ms),
        producer_id: transaction.key.producer.to_string(),
        hanging: coordinated.is_none(),
        id: coordinated.filter(|(id, transaction)| may_see(&call, id, transaction)).map(|(id, _)| id),
    };
    Ok(Json(open_in(&call, &topic).await?.into_iter().map(describe).collect()))
}

/// Abort a topic's hanging transactions, and no others
///
/// That includes those which have sent a group's offsets in the topic.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/transactions/abort",
    responses((status = 200, description = "One for each transaction and partition or group", body = Aborts)),
)]
pub(super) async fn abort_hanging(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<Aborts>> {
    let topic = call.topic(Operation::Alter, &name).await?;
    call.no_fields(body).await?;
    let transactions = enabled(&call)?;
    let mut aborted = 0;
    for open in open_in(&call, &topic).await?.into_iter().filter(|open| open.coordinated.is_none()) {
        let abort = transactions.abort_in(open.partition.id, open.transaction.key);
        let details = json!({"producer_id": open.transaction.key.producer.0});
        call.rights.audited("abort_transaction", Resource::Topic(&name), details, abort).await?;
        aborted += 1;
    }
    let partitions = Vec::from_iter(topic.shards().map(|partition| partition.id));
    for (group, key) in transactions.hanging_commits(&partitions).await? {
        let abort = transactions.abort_commits(&group, key);
        let details = json!({"producer_id": key.producer.0, "group": group});
        call.rights.audited("abort_transaction", Resource::Topic(&name), details, abort).await?;
        aborted += 1;
    }
    Ok(Json(Aborts { aborted }))
}
