//! Storage's calls by id, for the `journal` back end. `api/journal.rs` has their forms.
//!
//! Each call takes the role that its route by name does. A shard outside the user's topics does not exist.

use std::collections::HashSet;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use tierlog_auth::Role;
use tierlog_core::batch::{Batch, CheckedBatch};
use tierlog_core::{
    Append, Bytes, Commit, Fetched, Query, ReadLimit, ShardId, Topic, TopicChange, TopicId, Want, err,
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

/// Stands in for a shard that the user may not see, so that storage answers as it does for any that is missing.
const NO_SHARD: ShardId = ShardId(u64::MAX);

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

fn just(head: impl Serialize) -> Vec<u8> {
    frame(&head, &[])
}

async fn answer(call: &Call, request: Request, tail: Bytes) -> Result<Vec<u8>> {
    let storage = &call.storage;
    let seen = async |shard| Ok::<_, ClientError>(Visible::to(call).await?.or_none(shard));
    Ok(match request {
        Request::Info => {
            let info = storage.info();
            just(Facts {
                cluster_id: info.cluster_id,
                epoch: info.epoch,
                durability: info.durability.to_string(),
                retention_ms: info.retention.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
                read_only: info.read_only,
            })
        }
        Request::Topics => just(call.topics().await?),
        Request::Topic { name, known } => {
            call.require(Role::Read, &name)?;
            just(Some(storage.topic(&name).await?).filter(|topic| known != Some(Revision::of(topic))))
        }
        Request::TopicById(id) => just(topic_by_id(call, id).await?),
        Request::ChangeTopic(change) => just(storage.change_topic(permit(call, change)?).await?),
        Request::CheckChange(change) => just(storage.check_change(&permit(call, change)?).await?),
        Request::NewProducerId => {
            require(call, Role::Write)?;
            just(storage.new_producer_id().await?)
        }
        Request::Append(shards) => append(call, shards, tail).await?,
        Request::Fetch { wants, max_bytes } => fetch(call, wants, max_bytes).await?,
        Request::Wait { wants, wait_ms } => {
            let wants = visible_wants(call, wants).await?;
            let wait = Duration::from_millis(wait_ms);
            let wait = tokio::time::timeout(wait.min(LONGEST_WAIT), storage.wait_for_records(&wants));
            just(call.app.stop.run_until_cancelled(wait).await.is_none_or(|ended| ended.is_ok()))
        }
        Request::Bounds(shard) => just(storage.bounds(seen(shard).await?).await?),
        Request::DescribeShard(shard) => just(storage.describe_shard(seen(shard).await?).await?),
        Request::Trim { shard, before } => {
            require(call, Role::Admin)?;
            just(storage.trim(seen(shard).await?, before).await?)
        }
        Request::Groups => just(visible_groups(call).await?),
        Request::GroupCommits(group) => {
            let visible = Visible::to(call).await?;
            let mut commits = storage.group_commits(&group).await?;
            commits.retain(|(shard, _)| visible.has(*shard));
            just(commits)
        }
        Request::CommitGroup { group, commits } => just(commit(call, &group, commits).await?),
        Request::FirstAtTime { shard, timestamp_ms } => {
            just(call.app.cpu.scan(storage.first_at_time(seen(shard).await?, timestamp_ms)).await?)
        }
        Request::LatestInTime(shard) => {
            just(call.app.cpu.scan(storage.latest_in_time(seen(shard).await?)).await?)
        }
        Request::Search(asked) => call.app.cpu.scan(search(call, asked)).await?,
    })
}

/// The shards of the user's topics, unless those are all. A user has one role for all of them.
struct Visible(Option<HashSet<ShardId>>);

impl Visible {
    async fn to(call: &Call) -> Result<Self> {
        if call.session.may_everywhere(Role::Read) {
            return Ok(Self(None));
        }
        let topics = call.topics().await?;
        Ok(Self(Some(topics.iter().flat_map(|topic| topic.shards()).map(|shard| shard.id).collect())))
    }

    fn has(&self, shard: ShardId) -> bool {
        self.0.as_ref().is_none_or(|shards| shards.contains(&shard))
    }

    fn or_none(&self, shard: ShardId) -> ShardId {
        if self.has(shard) { shard } else { NO_SHARD }
    }
}

fn require(call: &Call, role: Role) -> Result<()> {
    call.insist(call.session.may_somewhere(role), || format!("the {role} role"))
}

fn permit(call: &Call, change: TopicChange) -> Result<TopicChange> {
    use TopicChange::*;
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
    Ok(wants.into_iter().map(|want| Want { shard: visible.or_none(want.shard), ..want }).collect())
}

async fn visible_groups(call: &Call) -> Result<Vec<String>> {
    let visible = Visible::to(call).await?;
    let mut seen = Vec::new();
    for group in call.storage.groups().await? {
        if visible.0.is_none()
            || call.storage.group_commits(&group).await?.iter().any(|(shard, _)| visible.has(*shard))
        {
            seen.push(group);
        }
    }
    Ok(seen)
}

async fn append(call: &Call, shards: Vec<ShardId>, tail: Bytes) -> Result<Vec<u8>> {
    /// So few bytes are checked in less time than another thread takes to wake, unless they are compressed.
    const QUICK_BYTES: usize = 16 << 10;
    require(call, Role::Write)?;
    check_parts(shards.len())?;
    let is_plain = |batch: Batch<'_>| batch.codec() == Ok(tierlog_core::batch::Codec::None);
    let quick = tail.len() <= QUICK_BYTES && Batch::each(&tail).all(|batch| batch.is_ok_and(is_plain));
    let visible = Visible::to(call).await?;
    let check = move || {
        let mut batches = Batch::each(&tail);
        let mut appends = Vec::new();
        for shard in shards {
            let batch = batches.next().ok_or_else(|| err!(CorruptBatch, "a batch is missing"))??;
            let batch = CheckedBatch::check(tail.slice_ref(batch.bytes()))?;
            appends.push(Append { shard: visible.or_none(shard), batch });
        }
        batches.next().map_or(Ok(appends), |_| Err(err!(CorruptBatch, "bytes follow the last batch")))
    };
    let appends = if quick { check() } else { call.app.cpu.work(check).await? }?;
    let places = call.append(appends).await?;
    Ok(just(Vec::from_iter(places.into_iter().map(Outcome::from))))
}

async fn fetch(call: &Call, wants: Vec<Want>, max_bytes: usize) -> Result<Vec<u8>> {
    let results = call.fetch(&visible_wants(call, wants).await?, max_bytes.min(FETCH_BYTES)).await;
    let share = |fetched: &Fetched| (fetched.bounds, fetched.size());
    let shares = results.iter().map(|result| Outcome::from(result.as_ref().map(share).map_err(Clone::clone)));
    let tail = results.iter().flatten().flat_map(|fetched| &fetched.batches).map(|slice| &slice[..]);
    Ok(frame(&Vec::from_iter(shares), &Vec::from_iter(tail)))
}

async fn commit(call: &Call, group: &str, mut commits: Vec<(ShardId, Option<Commit>)>) -> Result<()> {
    let visible = Visible::to(call).await?;
    for (shard, commit) in &mut commits {
        *shard = visible.or_none(*shard);
        if commit.is_none() {
            require(call, Role::Write)?;
        }
    }
    groups::store(call, group, commits).await.map(drop)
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
