//! Listing, creating, changing and deleting topics.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde_json::{Value, json};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{NewShards, Offset, Topic, TopicChange, TopicSettings, as_a_clients, settings};

use super::partitions::Describer;
use crate::api::*;
use crate::server::Result;
use crate::server::call::Call;
use crate::server::params::{Name, Route};

const OPERATIONS: [Operation; 7] = {
    use Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
    [Describe, Read, Write, Delete, Alter, DescribeConfigs, AlterConfigs]
};

async fn describe(call: &Call, topic: &Topic) -> Result<Json<TopicDescription>> {
    let info = call.storage.info();
    let default = |name, usual: &str| match (name, info.retention) {
        ("durability", _) => info.durability.to_string(),
        ("retention.ms", Some(retention)) => retention.as_millis().to_string(),
        _ => topic.settings.own_default(name).unwrap_or(usual).to_owned(),
    };
    let unset = settings::EFFECTIVE.iter().filter(|(name, _)| topic.settings.get(name).is_none());
    let may = |operation: &&Operation| call.rights.may(**operation, Resource::Topic(&topic.name));
    let mut description = TopicDescription {
        name: topic.name.clone(),
        id: topic.id,
        settings: topic.settings.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        defaults: unset.map(|(name, usual)| ((*name).to_owned(), default(*name, usual))).collect(),
        default_retention_ms: info.retention.map(|age| u64::try_from(age.as_millis()).unwrap_or(u64::MAX)),
        partitions: Describer::new(call).partitions(topic).await?,
        authorized_operations: OPERATIONS.iter().filter(may).map(Operation::to_string).collect(),
    };
    if !may(&&Operation::DescribeConfigs) {
        description.settings.clear();
        description.defaults.clear();
    }
    Ok(Json(description))
}

fn setting_values(settings: Settings) -> impl Iterator<Item = (String, Option<String>)> {
    settings.into_iter().map(|(name, value)| match value {
        Value::Null => (name, None),
        Value::String(text) => (name, Some(text)),
        other => (name, Some(other.to_string())),
    })
}

/// The topics that the user may describe, in order of name
#[utoipa::path(get, path = "/v1/topics", responses((status = 200, description = "The topics", body = [TopicSummary])))]
pub(super) async fn list_topics(call: Call) -> Result<Json<Vec<TopicSummary>>> {
    let mut list = Vec::new();
    let mut describer = Describer::new(&call);
    for topic in call.topics().await? {
        let partitions = describer.partitions(&topic).await?;
        let unavailable = partitions.iter().filter(|partition| partition.unavailable.is_some());
        list.push(TopicSummary {
            name: topic.name.clone(),
            id: topic.id,
            partitions: partitions.len() as u32,
            unavailable_partitions: unavailable.count() as u32,
            records: partitions.iter().map(Partition::record_count).sum(),
            upper_bound: partitions.iter().any(|partition| partition.upper_bound),
            bytes: partitions.iter().map(|partition| partition.bytes).sum(),
            archived_bytes: partitions.iter().map(|partition| partition.archived_bytes).sum(),
            stored_bytes: partitions.iter().map(|partition| partition.stored_bytes).sum(),
        });
        tokio::task::consume_budget().await;
    }
    Ok(Json(list))
}

/// Create a topic
#[utoipa::path(
    post, path = "/v1/topics", request_body = NewTopic,
    responses((status = 201, description = "The new topic", body = TopicDescription)),
)]
pub(super) async fn create_topic(call: Call, body: Body) -> Result<(StatusCode, Json<TopicDescription>)> {
    let NewTopic { name, partitions, settings } = call.json(body).await?;
    call.rights.authorize_creating(&name)?;
    let mut checked = TopicSettings::default();
    setting_values(settings).try_for_each(|(name, value)| checked.set(&name, value.as_deref()))?;
    let topic = call.create_topic(&name, partitions, checked).await?;
    Ok((StatusCode::CREATED, describe(&call, &topic).await?))
}

/// A topic's settings and partitions
#[utoipa::path(get, path = "/v1/topics/{topic}", responses((status = 200, description = "The topic", body = TopicDescription)))]
pub(super) async fn describe_topic(
    call: Call,
    Route(Name(name)): Route<Name>,
) -> Result<Json<TopicDescription>> {
    describe(&call, &*call.topic(Operation::Describe, &name).await?).await
}

/// A topic as a writer gets it: created if it is missing and `topics.auto_create` is set
#[utoipa::path(post, path = "/v1/topics/{topic}/ensure", responses((status = 200, description = "The topic", body = TopicDescription)))]
pub(super) async fn ensure_topic(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<TopicDescription>> {
    call.no_fields(body).await?;
    describe(&call, &*call.topic_for_writing(&name).await?).await
}

/// Change a topic's settings, or add partitions
///
/// Both are checked before either is done.
#[utoipa::path(
    patch, path = "/v1/topics/{topic}", request_body = Alteration,
    responses((status = 200, description = "The topic as it then is", body = TopicDescription)),
)]
pub(super) async fn alter_topic(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<TopicDescription>> {
    let Alteration { partitions, settings } = call.json(body).await?;
    if partitions.is_some() {
        call.authorize(Operation::Alter, Resource::Topic(&name))?;
    }
    let only_grows = partitions.is_some() && settings.is_empty();
    let mut topic =
        call.topic(if only_grows { Operation::Alter } else { Operation::AlterConfigs }, &name).await?;
    let values = Some(Vec::from_iter(setting_values(settings))).filter(|values| !values.is_empty());
    let configure =
        values.map(|values| TopicChange::Configure { topic: name.clone(), values, reset_others: false });
    let count = partitions.filter(|count| *count != topic.partition_count());
    let grow = count.map(|count| TopicChange::Grow { topic: name, shards: NewShards::UpTo(count) });
    if let Some(grow) = &grow {
        call.storage.check_change(grow).await?;
    }
    for change in [configure, grow].into_iter().flatten() {
        topic = call.change_topic(as_a_clients(&*call.storage, change)).await?;
    }
    describe(&call, &topic).await
}

/// Delete a topic, which can be restored for `bucket.delete_grace`
#[utoipa::path(delete, path = "/v1/topics/{topic}", responses((status = 204, description = "It is deleted")))]
pub(super) async fn delete_topic(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<StatusCode> {
    call.topic(Operation::Delete, &name).await?;
    call.no_fields(body).await?;
    call.change_topic(TopicChange::Delete { topic: name }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Bring back the last topic that was deleted under this name
#[utoipa::path(post, path = "/v1/topics/{topic}/restore", responses((status = 200, description = "The topic", body = TopicDescription)))]
pub(super) async fn restore_topic(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<TopicDescription>> {
    call.rights.authorize_creating(&name)?;
    call.no_fields(body).await?;
    describe(&call, &*call.change_topic(TopicChange::Restore { topic: name }).await?).await
}

/// Delete a partition's records before an offset
#[utoipa::path(
    post, path = "/v1/topics/{topic}/partitions/{partition}/trim", request_body = Trim,
    responses((status = 200, description = "Its first offset", body = PartitionOffset)),
)]
pub(super) async fn trim(
    call: Call,
    Route((Name(name), partition)): Route<(Name, u32)>,
    body: Body,
) -> Result<Json<PartitionOffset>> {
    let id = call.topic(Operation::Delete, &name).await?.shard(partition)?.id;
    let Trim { before } = call.json(body).await?;
    let details = json!({"partition": partition, "before": before});
    let offset = call
        .rights
        .audited("trim", Resource::Topic(&name), details, call.storage.trim(id, Offset(before)))
        .await?;
    Ok(Json(PartitionOffset { partition, offset }))
}
