//! Following a topic by polling: the newest of the records that were written since the last poll.
//!
//! Unlike a stream, it holds no connection between polls, and a client that falls behind skips to the newest
//! records. The position is the client's, so it holds across a restart, and at any broker of a cluster.

use std::collections::BTreeMap;
use std::ops::Range;

use axum::body::Body;
use axum::http::Uri;
use axum::response::Response;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tierlog_core::access::Operation;
use tierlog_core::{Epoch, Offset, Shard, Topic, TopicId, raw};
use utoipa::ToSchema;

use super::{FILTERS, answer, page_by_time, query, read_limit, style};
use crate::by_time::{Cursor, Order};
use crate::error::quoted;
use crate::server::Result;
use crate::server::call::{Call, select_partitions};
use crate::server::params::{Name, Params, Route};
use crate::{ClientError, opaque};

/// In a cluster, asking for a partition's bounds may be a request to another broker.
const PARTITIONS_AT_ONCE: usize = 64;

/// Where a poll starts. With neither field, it only learns the present position.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Poll {
    /// The `position` of the poll before.
    after: Option<String>,
    /// In place of `after`, the `next` of an answer, for more records of the same poll.
    cursor: Option<String>,
}

/// What a poll found.
#[derive(Serialize, ToSchema)]
struct Polled {
    /// The `after` of the next poll.
    position: String,
    /// The `cursor` for older records of this poll, or null if there are none.
    next: Option<String>,
    /// How many records were written since `after` and are still kept, whether or not they match. Transactions' markers
    /// and aborted records count too.
    arrived: u64,
    /// How many were written since `after`, and have been deleted already.
    expired: u64,
    /// How many records before `after` the log has lost in a failover. Their offsets are read again.
    lost: u64,
}

/// The end of each partition, and its leader epoch then.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    topic: TopicId,
    ends: BTreeMap<u32, (Offset, Epoch)>,
}

/// What happened between two positions.
#[derive(Serialize, Deserialize)]
struct Changes {
    position: Position,
    /// The new offsets, in the partitions that have any.
    arrived: BTreeMap<u32, Range<Offset>>,
    expired: u64,
    lost: u64,
}

/// The newest records since the last poll
///
/// The answer also has `records`, newest first. It may be short, or empty, and still have a `next`.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/tail",
    params(
        ("key" = Option<String>, Query, description = "Only records with this key; also `key_hex` and `empty_key`"),
        ("tag" = Option<String>, Query, description = "Only records with this tag; also `tag_hex` and `empty_tag`"),
        ("header" = Option<String>, Query, description = "Only records with this `NAME=VALUE` or `NAME`"),
        ("base64" = Option<bool>, Query, description = "Keys and values always in Base64"),
        ("decode" = Option<bool>, Query, description = "Keys and values as JSON, by their schemas"),
        ("partition" = Option<u32>, Query, description = "Only this partition"),
        ("uncommitted" = Option<bool>, Query, description = "Also the records of open and aborted transactions"),
        ("limit" = Option<u32>, Query, description = "The most records, up to 1,000"),
    ),
    request_body = Poll,
    responses((status = 200, description = "The records, and the position after them", body = Polled)),
)]
pub(in crate::server::routes) async fn poll(
    call: Call,
    Route(Name(name)): Route<Name>,
    uri: Uri,
    body: Body,
) -> Result<Response> {
    let topic = call.topic(Operation::Read, &name).await?;
    let params = Params::parse(&uri, &[FILTERS, &["limit"]].concat())?;
    let mut call = call.seeing(params.flag("uncommitted")?);
    let query = query(&params)?;
    let limit = read_limit(&params)?;
    let style = style(&call, &params)?;
    let partitions = select_partitions(&topic, query.partition)?;
    let (changes, cursor) = match call.json(body).await? {
        Poll { after: None, cursor: Some(cursor) } => {
            let (changes, cursor): (Changes, Cursor) = read("cursor", &cursor)?;
            check_topic(&topic, &changes.position)?;
            (changes, cursor)
        }
        Poll { after, cursor: None } => {
            let after = after.map(|after| read("after", &after)).transpose()?;
            (changes_since(&call, &topic, &partitions, after).await?, Cursor::default())
        }
        Poll { .. } => return Err(ClientError::new("invalid_request", "give `after` or `cursor`, not both")),
    };

    let with_arrivals = |partition: &&'_ Shard| changes.arrived.get(&partition.partition).cloned();
    let scope =
        partitions.iter().filter_map(|partition| Some((*partition, with_arrivals(partition)?))).collect();
    let page = page_by_time(&call, &topic, &query, scope, Order::Newest, cursor, limit).await?;
    let polled = Polled {
        position: opaque::write(&changes.position),
        next: page.next.map(|next| opaque::write(&(&changes, next))),
        arrived: changes.arrived.values().map(|new| new.end - new.start).fold(0, u64::saturating_add),
        expired: changes.expired,
        lost: changes.lost,
    };
    answer(&mut call, &name, &page.records, &style, &polled).await
}

fn read<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    opaque::read(text)
        .ok_or_else(|| ClientError::new("invalid_request", format!("`{name}` is not from an earlier poll")))
}

/// Offsets of a deleted topic mean nothing in a new one of the same name.
fn check_topic(topic: &Topic, position: &Position) -> Result<()> {
    if position.topic == topic.id {
        return Ok(());
    }
    let message = format!("the topic {} has been deleted and created again", quoted(&topic.name));
    Err(ClientError::new("unknown_topic", message))
}

async fn changes_since(
    call: &Call,
    topic: &Topic,
    partitions: &[&Shard],
    after: Option<Position>,
) -> Result<Changes> {
    if let Some(after) = &after {
        check_topic(topic, after)?;
    }
    let position = Position { topic: topic.id, ends: BTreeMap::new() };
    let mut changes = Changes { position, arrived: BTreeMap::new(), expired: 0, lost: 0 };
    for some in partitions.chunks(PARTITIONS_AT_ONCE) {
        let all_bounds = try_join_all(some.iter().map(|partition| call.storage.bounds(partition.id))).await?;
        for (partition, bounds) in some.iter().zip(all_bounds) {
            let (mut from, epoch) = match &after {
                None => (bounds.end, bounds.epoch),
                // A partition that the position lacks is new, and is read from its start.
                Some(after) => {
                    after.ends.get(&partition.partition).copied().unwrap_or((Offset(0), bounds.epoch))
                }
            };
            // A new leader may lack the end of the old one's log, and give those offsets to other records.
            if epoch < bounds.epoch {
                let details = call.storage.describe_shard(partition.id).await?;
                let high_watermark = raw::bounds(&*call.storage, partition.id).await?.bounds.end;
                let survived = details.epochs.end_of(epoch, high_watermark);
                changes.lost = changes.lost.saturating_add(from - survived);
                from = from.min(survived);
            }
            changes.expired = changes.expired.saturating_add(bounds.first - from);
            from = from.max(bounds.first);
            if from < bounds.end {
                changes.arrived.insert(partition.partition, from..bounds.end);
            }
            changes
                .position
                .ends
                .insert(partition.partition, (from.max(bounds.end), epoch.max(bounds.epoch)));
        }
    }
    Ok(changes)
}
