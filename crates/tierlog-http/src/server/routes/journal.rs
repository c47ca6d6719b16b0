//! Storage's calls by id, for the `journal` back end. `api/journal.rs` has their forms.
//!
//! Each call needs the same role as the route that does the same by name. A partition outside the user's topics is
//! answered as if it did not exist.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use tierlog_auth::Role;
use tierlog_core::batch::{Batch, CheckedBatch};
use tierlog_core::{
    Append, Bytes, Commit, Fetched, PartitionId, Query, ReadLimit, Topic, TopicChange, TopicId, Want, err,
};

use super::batches::{LONGEST_WAIT, check_parts};
use super::groups;
use super::openapi::Binary;
use super::read::{PAGE_BYTES, PAGE_RECORDS};
use crate::api::journal::*;
use crate::api::{APPEND_BYTES, FETCH_BYTES, Outcome};
use crate::server::call::Call;
use crate::server::{Result, body};
use crate::{ClientError, jsonl};

/// Stands in for a partition that the user may not see, so that storage answers as it does for any that is missing.
const NO_PARTITION: PartitionId = PartitionId(u64::MAX);

/// One call of the `journal` back end
///
/// The body and the answer are each a big-endian 32-bit length, that much JSON, and then any batches or records.
#[utoipa::path(
    post, path = "/v1/journal", request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "The call's result", body = Binary, content_type = "application/octet-stream")),
)]
pub(super) async fn call(call: Call, body: Body) -> Result<impl IntoResponse> {
    let limit = if call.session.may_somewhere(Role::Write) { APPEND_BYTES } else { body::JSON_BYTES };
    let body = body::read(&call.app, body, limit).await?;
    let (head, tail) = unframe(&body).ok_or_else(|| err!(InvalidRequest, "the call is cut short"))?;
    if head.len() > body::JSON_BYTES {
        return Err(err!(TooLarge, "a call has at most {} bytes of JSON", body::JSON_BYTES).into());
    }
    let answer = answer(&call, body::json(head)?, tail).await?;
    Ok(([(CONTENT_TYPE, "application/octet-stream")], call.app.budget.hold(answer)?))
}

fn json_only(head: impl Serialize) -> Vec<u8> {
    frame(&head, &[])
}

async fn answer(call: &Call, request: Request, tail: Bytes) -> Result<Vec<u8>> {
    let storage = &call.storage;
    let visible_id = async |partition| Ok::<_, ClientError>(Visible::to(call).await?.or_missing(partition));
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
        Request::Topics => json_only(call.topics().await?),
        Request::Topic { name, known } => {
            call.require(Role::Read, &name)?;
            json_only(Some(storage.topic(&name).await?).filter(|topic| known != Some(Revision::of(topic))))
        }
        Request::TopicById(id) => json_only(topic_by_id(call, id).await?),
        Request::ChangeTopic(change) => json_only(storage.change_topic(permit(call, change)?).await?),
        Request::CheckChange(change) => json_only(storage.check_change(&permit(call, change)?).await?),
        Request::NewProducerId => {
            require(call, Role::Write)?;
            json_only(storage.new_producer_id().await?)
        }
        Request::Append(partitions) => append(call, partitions, tail).await?,
        Request::Fetch { wants, max_bytes } => fetch(call, wants, max_bytes).await?,
        Request::Wait { wants, wait_ms } => {
            let wants = visible_wants(call, wants).await?;
            let wait = Duration::from_millis(wait_ms);
            let wait = tokio::time::timeout(wait.min(LONGEST_WAIT), storage.wait_for_records(&wants));
            json_only(call.app.stop.run_until_cancelled(wait).await.is_none_or(|ended| ended.is_ok()))
        }
        Request::Bounds(partition) => json_only(storage.bounds(visible_id(partition).await?).await?),
        Request::DescribeShard(partition) => {
            json_only(storage.describe_shard(visible_id(partition).await?).await?)
        }
        Request::Trim { shard: partition, before } => {
            require(call, Role::Admin)?;
            json_only(storage.trim(visible_id(partition).await?, before).await?)
        }
        Request::Groups => json_only(visible_groups(call).await?),
        Request::GroupCommits(group) => {
            let visible = Visible::to(call).await?;
            let mut commits = storage.group_commits(&group).await?;
            commits.retain(|(partition, _)| visible.has(*partition));
            json_only(commits)
        }
        Request::CommitGroup { group, commits } => json_only(commit(call, &group, commits).await?),
        Request::FirstAtTime { shard: partition, timestamp_ms } => json_only(
            call.app.cpu.scan(storage.first_at_time(visible_id(partition).await?, timestamp_ms)).await?,
        ),
        Request::LatestInTime(partition) => {
            json_only(call.app.cpu.scan(storage.latest_in_time(visible_id(partition).await?)).await?)
        }
        Request::Search(asked) => call.app.cpu.scan(search(call, asked)).await?,
    })
}

/// The partitions that a user may see. A user has the same role for all of them.
struct Visible {
    /// `None` if the user may read every topic.
    partitions: Option<HashSet<PartitionId>>,
}

impl Visible {
    async fn to(call: &Call) -> Result<Self> {
        if call.session.may_everywhere(Role::Read) {
            return Ok(Self { partitions: None });
        }
        let topics = call.topics().await?;
        let ids = topics.iter().flat_map(|topic| topic.shards()).map(|partition| partition.id);
        Ok(Self { partitions: Some(ids.collect()) })
    }

    fn has(&self, partition: PartitionId) -> bool {
        self.partitions.as_ref().is_none_or(|partitions| partitions.contains(&partition))
    }

    fn or_missing(&self, partition: PartitionId) -> PartitionId {
        if self.has(partition) { partition } else { NO_PARTITION }
    }
}

fn require(call: &Call, role: Role) -> Result<()> {
    call.forbid_unless(call.session.may_somewhere(role), || format!("the {role} role"))
}

fn permit(call: &Call, change: TopicChange) -> Result<TopicChange> {
    use TopicChange::{Configure, Create, Delete, DeleteShard, Grow, Restore};

    match &change {
        Create { topic, settings, .. } => {
            call.require(Role::Admin, topic)?;
            settings.check()?;
        }
        Grow { topic, .. }
        | Configure { topic, .. }
        | Delete { topic }
        | Restore { topic }
        | DeleteShard { topic, .. } => call.require(Role::Admin, topic)?,
        _ => return Err(err!(Unsupported, "this broker takes no such change from a client").into()),
    }
    Ok(change)
}

async fn topic_by_id(call: &Call, id: TopicId) -> Result<std::sync::Arc<Topic>> {
    let topic = Some(call.storage.topic_by_id(id).await?);
    let visible = topic.filter(|topic| call.session.may(Role::Read, &topic.name));
    Ok(visible.ok_or_else(|| err!(UnknownTopic, "there is no topic with id {id}"))?)
}

async fn visible_wants(call: &Call, wants: Vec<Want>) -> Result<Vec<Want>> {
    check_parts(wants.len())?;
    let visible = Visible::to(call).await?;
    Ok(wants.into_iter().map(|want| Want { shard: visible.or_missing(want.shard), ..want }).collect())
}

async fn visible_groups(call: &Call) -> Result<Vec<String>> {
    let visible = Visible::to(call).await?;
    let mut groups = Vec::new();
    for group in call.storage.groups().await? {
        if visible.partitions.is_none()
            || call.storage.group_commits(&group).await?.iter().any(|(partition, _)| visible.has(*partition))
        {
            groups.push(group);
        }
    }
    Ok(groups)
}

async fn append(call: &Call, partitions: Vec<PartitionId>, tail: Bytes) -> Result<Vec<u8>> {
    /// Checking this many uncompressed bytes in place is quicker than waking another thread.
    const QUICK_BYTES: usize = 16 << 10;
    require(call, Role::Write)?;
    check_parts(partitions.len())?;
    let is_plain = |batch: Batch<'_>| batch.codec() == Ok(tierlog_core::batch::Codec::None);
    let quick = tail.len() <= QUICK_BYTES && Batch::each(&tail).all(|batch| batch.is_ok_and(is_plain));
    let visible = Visible::to(call).await?;
    let check = move || {
        let mut batches = Batch::each(&tail);
        let mut appends = Vec::new();
        for partition in partitions {
            let batch = batches.next().ok_or_else(|| err!(CorruptBatch, "a batch is missing"))??;
            let batch = CheckedBatch::check(tail.slice_ref(batch.bytes()))?;
            appends.push(Append { shard: visible.or_missing(partition), batch });
        }
        batches.next().map_or(Ok(appends), |_| Err(err!(CorruptBatch, "bytes follow the last batch")))
    };
    let appends = if quick { check() } else { call.app.cpu.work(check).await? }?;
    let places = call.append(appends).await?;
    Ok(json_only(Vec::from_iter(places.into_iter().map(Outcome::from))))
}

async fn fetch(call: &Call, wants: Vec<Want>, max_bytes: usize) -> Result<Vec<u8>> {
    let results = call.fetch(&visible_wants(call, wants).await?, max_bytes.min(FETCH_BYTES)).await;
    let describe = |fetched: &Fetched| (fetched.bounds, fetched.size());
    let outcomes =
        results.iter().map(|result| Outcome::from(result.as_ref().map(describe).map_err(Clone::clone)));
    let tail = results.iter().flatten().flat_map(|fetched| &fetched.batches).map(|slice| &slice[..]);
    Ok(frame(&Vec::from_iter(outcomes), &Vec::from_iter(tail)))
}

async fn commit(call: &Call, group: &str, mut commits: Vec<(PartitionId, Option<Commit>)>) -> Result<()> {
    let visible = Visible::to(call).await?;
    for (partition, commit) in &mut commits {
        *partition = visible.or_missing(*partition);
        if commit.is_none() {
            require(call, Role::Write)?;
        }
    }
    groups::store_commits(call, group, commits).await.map(drop)
}

async fn search(call: &Call, asked: Search) -> Result<Vec<u8>> {
    let topic = topic_by_id(call, asked.topic).await?;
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
    let page = call.search(&topic, &query, asked.from, limit).await?;
    let mut lines = Vec::new();
    for record in &page.records {
        jsonl::write(&mut lines, record);
        lines.push(b'\n');
    }
    Ok(frame(&page.next, &[&lines]))
}
