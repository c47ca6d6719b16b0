//! Storage's calls by id, for the `journal` back end. `api/journal.rs` has their forms.
//!
//! Each call needs the same rights as the route that does the same by name. A partition outside the user's topics is
//! answered as if it did not exist.

mod rights;

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use serde_json::json;
use tierlog_auth::{Grant, Role};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::batch::{Batch, CheckedBatch};
use tierlog_core::{Append, Bytes, Commit, Fetched, Offset, PartitionId, Query, ReadLimit, Want, err};

use self::rights::{Partitions, authorize_change, shown, topic_by_id};
use super::batches::{LONGEST_WAIT, check_parts};
use super::groups;
use super::openapi::Binary;
use super::read::{PAGE_BYTES, PAGE_RECORDS};
use crate::api::journal::*;
use crate::api::{APPEND_BYTES, FETCH_BYTES, Outcome};
use crate::server::call::Call;
use crate::server::{Result, body, quotas};
use crate::{ClientError, jsonl};

/// One call of the `journal` back end
///
/// The body and the answer are each a big-endian 32-bit length, that much JSON, and then any batches or records.
#[utoipa::path(
    post, path = "/v1/journal", request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "The call's result", body = Binary, content_type = "application/octet-stream")),
)]
pub(super) async fn call(mut call: Call, body: Body) -> Result<impl IntoResponse> {
    let limit = if call.rights.is_a_producer() { APPEND_BYTES } else { body::JSON_BYTES };
    let body = body::read(&call.app, body, limit).await?;
    let (head, tail) = unframe(&body).ok_or_else(|| err!(InvalidRequest, "the call is cut short"))?;
    if head.len() > body::JSON_BYTES {
        return Err(err!(TooLarge, "a call has at most {} bytes of JSON", body::JSON_BYTES).into());
    }
    let answer = answer(&mut call, body::json(head)?, tail).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], call.app.budget.hold(answer)?))
}

fn json_only(head: impl Serialize) -> Vec<u8> {
    frame(&head, &[])
}

async fn answer(call: &mut Call, request: Request, tail: Bytes) -> Result<Vec<u8>> {
    let storage = call.storage.clone();
    let visible_id = async |partition| {
        Partitions::load(call, Role::Read).await?.authorize(call, Operation::Describe, partition)
    };
    Ok(match request {
        Request::Info => {
            let info = storage.info();
            json_only(BrokerInfo {
                cluster_id: info.cluster_id,
                epoch: info.epoch,
                durability: info.durability.to_string(),
                retention_ms: info.retention.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
                read_only: info.read_only,
            })
        }
        Request::Topics => {
            json_only(Vec::from_iter(call.topics().await?.into_iter().map(|topic| shown(call, topic))))
        }
        Request::Topic { name, known } => {
            call.authorize(Operation::Describe, Resource::Topic(&name))?;
            let topic = shown(call, storage.topic(&name).await?);
            json_only(Some(topic).filter(|topic| known != Some(Revision::of(topic))))
        }
        Request::TopicById(id) => json_only(shown(call, topic_by_id(call, Operation::Describe, id).await?)),
        Request::ChangeTopic(change) => {
            json_only(shown(call, call.change_topic(authorize_change(call, change)?).await?))
        }
        Request::CheckChange(change) => {
            json_only(storage.check_change(&authorize_change(call, change)?).await?)
        }
        Request::NewProducerId => {
            call.rights.authorize_producer_id()?;
            json_only(storage.new_producer_id().await?)
        }
        Request::Append(partitions) => append(call, partitions, tail).await?,
        Request::Fetch { wants, max_bytes } => fetch(call, wants, max_bytes).await?,
        Request::Wait { wants, wait_ms } => {
            let wants = readable(call, &Partitions::load(call, Role::Read).await?, wants)?;
            let wait = Duration::from_millis(wait_ms);
            let wait = tokio::time::timeout(wait.min(LONGEST_WAIT), storage.wait_for_records(&wants));
            json_only(call.app.stop.run_until_cancelled(wait).await.is_none_or(|ended| ended.is_ok()))
        }
        Request::Bounds(partition) => json_only(storage.bounds(visible_id(partition).await?).await?),
        Request::DescribeShard(partition) => {
            json_only(storage.describe_shard(visible_id(partition).await?).await?)
        }
        Request::Trim { shard: partition, before } => json_only(trim(call, partition, before).await?),
        Request::Groups => json_only(visible_groups(call).await?),
        Request::GroupCommits(group) => {
            call.authorize(Operation::Describe, Resource::Group(&group))?;
            let partitions = Partitions::load(call, Role::Read).await?;
            let mut commits = storage.group_commits(&group).await?;
            commits.retain(|(partition, _)| partitions.is_visible(call, *partition));
            json_only(commits)
        }
        Request::CommitGroup { group, commits } => json_only(commit(call, &group, commits).await?),
        Request::FirstAtTime { shard: partition, timestamp_ms } => json_only(
            call.app.cpu.scan(storage.first_at_time(visible_id(partition).await?, timestamp_ms)).await?,
        ),
        Request::LatestInTime(partition) => {
            json_only(call.app.cpu.scan(storage.latest_in_time(visible_id(partition).await?)).await?)
        }
        Request::Search(asked) => search(call, asked).await?,
    })
}

fn readable(call: &Call, partitions: &Partitions, wants: Vec<Want>) -> Result<Vec<Want>> {
    check_parts(wants.len())?;
    let authorize =
        |want: Want| Ok(Want { shard: partitions.authorize(call, Operation::Read, want.shard)?, ..want });
    wants.into_iter().map(authorize).collect()
}

async fn trim(call: &Call, partition: PartitionId, before: Offset) -> Result<Offset> {
    let partitions = Partitions::load(call, Role::Admin).await?;
    let trim = call.storage.trim(partitions.authorize(call, Operation::Delete, partition)?, before);
    let Some(topic) = partitions.topic_of(partition) else { return Ok(trim.await?) };
    let number = topic.shards().find(|it| it.id == partition).map(|it| it.partition);
    let details = json!({"partition": number, "before": before});
    Ok(call.rights.audited("trim", Resource::Topic(&topic.name), details, trim).await?)
}

async fn visible_groups(call: &Call) -> Result<Vec<String>> {
    let partitions = Partitions::load(call, Role::Read).await?;
    let mut groups = Vec::new();
    for group in call.storage.groups().await? {
        let is_visible = match call.rights.grant(Operation::Describe, Resource::Group(&group)) {
            Some(Grant::ByRole) if !call.rights.has_role_everywhere(Role::Read) => {
                let commits = call.storage.group_commits(&group).await?;
                commits.iter().any(|(partition, _)| partitions.is_visible(call, *partition))
            }
            grant => grant.is_some(),
        };
        if is_visible {
            groups.push(group);
        }
    }
    Ok(groups)
}

async fn append(call: &mut Call, partitions: Vec<PartitionId>, tail: Bytes) -> Result<Vec<u8>> {
    /// Checking this many uncompressed bytes in place is quicker than waking another thread.
    const QUICK_BYTES: usize = 16 << 10;
    call.rights.authorize_producer_id()?;
    check_parts(partitions.len())?;
    call.wait_to_write(tail.len()).await?;
    let known = Partitions::load(call, Role::Write).await?;
    let partitions =
        partitions.into_iter().map(|partition| known.authorize(call, Operation::Write, partition));
    let partitions = partitions.collect::<Result<Vec<_>>>()?;
    let is_plain = |batch: Batch<'_>| batch.codec() == Ok(tierlog_core::batch::Codec::None);
    let quick = tail.len() <= QUICK_BYTES && Batch::each(&tail).all(|batch| batch.is_ok_and(is_plain));
    let check = move || {
        let mut batches = Batch::each(&tail);
        let mut appends = Vec::new();
        for partition in partitions {
            let batch = batches.next().ok_or_else(|| err!(CorruptBatch, "a batch is missing"))??;
            let batch = CheckedBatch::check(tail.slice_ref(batch.bytes()))?;
            appends.push(Append { shard: partition, batch });
        }
        batches.next().map_or(Ok(appends), |_| Err(err!(CorruptBatch, "bytes follow the last batch")))
    };
    let appends = if quick { check() } else { call.app.cpu.work(check).await? }?;
    let places = call.append(appends).await?;
    Ok(json_only(Vec::from_iter(places.into_iter().map(Outcome::from))))
}

async fn fetch(call: &mut Call, wants: Vec<Want>, max_bytes: usize) -> Result<Vec<u8>> {
    let partitions = Partitions::load(call, Role::Read).await?;
    let wants = readable(call, &partitions, wants)?;
    let results = call.fetch(&wants, max_bytes.min(FETCH_BYTES)).await;
    let mut bytes_by_topic = BTreeMap::<_, usize>::new();
    for (want, fetched) in wants.iter().zip(&results) {
        if let Ok(fetched) = fetched {
            let topic = partitions.topic_of(want.shard).map(|topic| topic.name.as_str());
            *bytes_by_topic.entry(topic).or_default() += fetched.size();
        }
    }
    call.deliver(&Vec::from_iter(bytes_by_topic), quotas::LONGEST_WAIT).await?;

    let describe = |fetched: &Fetched| (fetched.bounds, fetched.size());
    let outcomes =
        results.iter().map(|result| Outcome::from(result.as_ref().map(describe).map_err(Clone::clone)));
    let tail = results.iter().flatten().flat_map(|fetched| &fetched.batches).map(|slice| &slice[..]);
    Ok(frame(&Vec::from_iter(outcomes), &Vec::from_iter(tail)))
}

async fn commit(call: &Call, group: &str, mut commits: Vec<(PartitionId, Option<Commit>)>) -> Result<()> {
    groups::authorize_commits(call, group).await?;
    let partitions = Partitions::load(call, Role::Write).await?;
    for (partition, commit) in &mut commits {
        let operation =
            if commit.is_some() { Operation::Read } else { groups::authorize_removals(call, group)? };
        *partition = partitions.authorize(call, operation, *partition)?;
    }
    groups::store_commits(call, group, commits).await
}

async fn search(call: &mut Call, asked: Search) -> Result<Vec<u8>> {
    let topic = topic_by_id(call, Operation::Read, asked.topic).await?;
    let mut query = Query::default();
    query.key = asked.key.map(Bytes::from);
    query.tag = asked.tag.map(Bytes::from);
    query.partition = asked.partition;
    query.from_offset = asked.offsets.start;
    query.until_offset = asked.offsets.end;
    query.times = asked.times;
    let limit = ReadLimit {
        max_records: asked.max_records.min(PAGE_RECORDS),
        max_bytes: asked.max_bytes.min(PAGE_BYTES),
    };
    let find = async {
        let page = call.search(&topic, &query, asked.from, limit).await?;
        let mut lines = Vec::new();
        for record in &page.records {
            jsonl::write(&mut lines, record);
            lines.push(b'\n');
        }
        Ok::<_, ClientError>((frame(&page.next, &[&lines]), quotas::record_bytes(&page.records)))
    };
    let (answer, bytes) = call.app.cpu.scan(find).await?;
    call.deliver(&[(Some(&topic.name), bytes)], quotas::LONGEST_WAIT).await?;
    Ok(answer)
}
