//! Mirrored topics: their lag, the appends of their mirror, and their promotion.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::body::Body;
use serde_json::Value;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::mirror::{Import, SourceBatches};
use tierlog_core::settings::MIRROR;
use tierlog_core::{Bytes, Mirrors, PartitionId, Topic, TopicChange, err};

use super::batches::check_parts;
use super::openapi::Binary;
use crate::api::*;
use crate::server::call::Call;
use crate::server::params::{Name, Route};
use crate::server::{Result, body};

fn mirrors(call: &Call) -> Result<&dyn Mirrors> {
    let back_end = call.storage.info().storage_type;
    let unsupported = || err!(Unsupported, "the {back_end} back end cannot be a mirror's target");
    Ok(call.storage.mirrors().ok_or_else(unsupported)?)
}

/// A mirror chooses offsets and writes markers, which takes more than the right to write.
async fn topic_to_mirror(call: &Call, name: &str) -> Result<Arc<Topic>> {
    call.authorize(Operation::Alter, Resource::Topic(name))?;
    call.topic(Operation::Write, name).await
}

fn shown(topic: &Topic, partitions: Vec<MirroredPartition>) -> MirroredTopic {
    MirroredTopic {
        topic: topic.name.clone(),
        id: topic.id,
        mirrored: topic.settings.is_mirrored(),
        partitions,
    }
}

/// Describes those of the topics' partitions that `is_wanted` accepts.
async fn describe(
    mirrors: &dyn Mirrors,
    topics: &[Arc<Topic>],
    is_wanted: impl Fn(PartitionId) -> bool,
) -> Vec<MirroredTopic> {
    let ids = topics.iter().flat_map(|topic| topic.shards().map(|partition| partition.id));
    let ids = Vec::from_iter(ids.filter(|id| is_wanted(*id)));
    let mut copies = BTreeMap::from_iter(ids.iter().zip(mirrors.describe_copies(&ids).await));
    let describe_topic = |topic: &Arc<Topic>| {
        let partitions = topic
            .shards()
            .filter_map(|it| Some(MirroredPartition::new(it.partition, copies.remove(&it.id)?)));
        shown(topic, partitions.collect())
    };
    topics.iter().map(describe_topic).collect()
}

/// The mirrored topics that the user may describe. A read-only broker hears from no mirror, and gives none.
pub(super) async fn mirrored(
    call: &Call,
    is_wanted: impl Fn(PartitionId) -> bool,
) -> Result<Vec<MirroredTopic>> {
    let Some(mirrors) = call.storage.mirrors().filter(|_| !call.storage.info().read_only) else {
        return Ok(Vec::new());
    };
    let mut topics = call.topics().await?;
    topics.retain(|topic| topic.settings.is_mirrored());
    Ok(describe(mirrors, &topics, is_wanted).await)
}

/// The mirrored topics, with each partition's lag
#[utoipa::path(get, path = "/v1/mirror", responses((status = 200, description = "Those that the user may describe", body = [MirroredTopic])))]
pub(super) async fn list_mirrored(call: Call) -> Result<Json<Vec<MirroredTopic>>> {
    mirrored(&call, |_| true).await.map(Json)
}

/// One topic as a mirror's target, whether or not it is mirrored
#[utoipa::path(get, path = "/v1/topics/{topic}/mirror", responses((status = 200, description = "The topic", body = MirroredTopic)))]
pub(super) async fn describe_mirrored(
    call: Call,
    Route(Name(name)): Route<Name>,
) -> Result<Json<MirroredTopic>> {
    let topic = call.topic(Operation::Describe, &name).await?;
    Ok(Json(describe(mirrors(&call)?, &[topic], |_| true).await.remove(0)))
}

/// End a topic's mirroring, and open it for writes
///
/// It aborts the source's open transactions, and answers once the bucket has all that was copied. It checks nothing
/// against the source: `tierlog mirror promote` does.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/promote",
    responses((status = 200, description = "Its partitions, with the transactions that were aborted", body = MirroredTopic)),
)]
pub(super) async fn promote(
    call: Call,
    Route(Name(name)): Route<Name>,
    body: Body,
) -> Result<Json<MirroredTopic>> {
    call.no_fields(body).await?;
    let topic = topic_to_mirror(&call, &name).await?;
    let mirrors = mirrors(&call)?;
    let promote = async {
        let ids = Vec::from_iter(topic.shards().map(|partition| partition.id));
        let mut partitions = Vec::new();
        for (partition, copy) in topic.shards().zip(mirrors.promote(&ids).await) {
            partitions.push(MirroredPartition::new(partition.partition, Ok(copy?)));
        }
        let values = vec![(MIRROR.to_owned(), None)];
        let open = TopicChange::Configure { topic: name.clone(), values, reset_others: false };
        let opened = call.storage.change_topic(open).await?;
        // A mirror may have added partitions meanwhile. From now on it can start no more.
        let added = Vec::from_iter(opened.shards().skip(ids.len()).map(|partition| partition.id));
        mirrors.promote(&added).await.into_iter().try_for_each(|copy| copy.map(drop))?;
        Ok(shown(&opened, partitions))
    };
    Ok(Json(call.rights.audited("promote", Resource::Topic(&name), Value::Null, promote).await?))
}

/// Append a source's batches at their own offsets
///
/// This is what `tierlog mirror run` calls. The body is a big-endian 32-bit length, that much JSON with a part for each
/// partition, and then the parts' batches in turn.
#[utoipa::path(
    post, path = "/v1/mirror/append", request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "For each part, its partition or an `error`", body = [MirroredPartition])),
)]
pub(super) async fn import(mut call: Call, body: Body) -> Result<Json<Vec<Outcome<MirroredPartition>>>> {
    let body = body::read(&call.app, body, IMPORT_BYTES).await?;
    call.wait_to_write(body.len()).await?;
    let (parts, mut batches) = split_body(body)?;
    let started = Instant::now();
    let bytes = batches.len();

    let mut imports = Vec::new();
    // For each part, its partition's number, or why it has no import.
    let mut found = Vec::new();
    for ImportPart { topic, partition, fetched, report } in parts {
        let fetched = fetched.map(|FetchedPart { after, source_id, from, abandoned, bytes }| SourceBatches {
            after,
            topic: source_id,
            from,
            abandoned,
            batches: batches.split_to(bytes),
        });
        call.authorize(Operation::Alter, Resource::Topic(&topic))?;
        call.authorize(Operation::Write, Resource::Topic(&topic))?;
        let id = call.storage.topic(&topic).await.and_then(|topic| Ok(topic.shard(partition)?.id));
        found.push(id.map(|id| {
            imports.push(Import { partition: id, fetched, report });
            partition
        }));
    }

    let copies = mirrors(&call)?.import(imports).await;
    if bytes > 0 {
        call.app.traffic.note_import(started, bytes, copies.iter().any(Result::is_err));
    }
    let mut copies = copies.into_iter();
    let answer = |found: tierlog_core::Result<u32>| {
        let partition = found?;
        let copy = copies.next().expect("storage answers for each import")?;
        Ok(MirroredPartition { last_commits: Vec::new(), ..MirroredPartition::new(partition, Ok(copy)) })
    };
    Ok(Json(found.into_iter().map(answer).map(Outcome::from).collect()))
}

/// Gives the parts, and their batches, which are exactly as long as the parts say.
fn split_body(body: Bytes) -> Result<(Vec<ImportPart>, Bytes)> {
    let malformed = || err!(InvalidRequest, "the body is not as long as it says");
    let (head, batches) = journal::unframe(&body).ok_or_else(malformed)?;
    if head.len() > body::JSON_BYTES {
        return Err(err!(TooLarge, "the list of parts is over {} bytes", body::JSON_BYTES).into());
    }
    let parts: Vec<ImportPart> = body::json(head)?;
    check_parts(parts.len())?;
    let mut sizes = parts.iter().filter_map(|part| part.fetched.as_ref()).map(|fetched| fetched.bytes);
    if sizes.try_fold(0, usize::checked_add) != Some(batches.len()) {
        return Err(malformed().into());
    }
    Ok((parts, batches))
}
