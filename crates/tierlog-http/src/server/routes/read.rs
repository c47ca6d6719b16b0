//! Finding records and offsets.

pub(super) mod tail;

use std::ops::Range;
use std::time::Instant;

use axum::Json;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tierlog_core::access::Operation;
use tierlog_core::{Bytes, Offset, Query, ReadLimit, Shard, StoredRecord, Topic};

use super::openapi::{Filters, RecordPage};
use crate::api::{PartitionOffset, read_cursor, write_cursor};
use crate::by_time::{self, Order};
use crate::error::quoted;
use crate::jsonl::Style;
use crate::server::call::{Call, select_partitions};
use crate::server::params::{Name, Params, Route};
use crate::server::{Result, quotas};
use crate::{ClientError, Point, opaque};

const DEFAULT_RECORDS: usize = 1000;
pub(super) const PAGE_RECORDS: usize = 10_000;
pub(super) const PAGE_BYTES: usize = 8 << 20;
const DECODED_PAGE_BYTES: usize = 64 << 20;

/// The parameters that every way of reading takes.
pub(super) const FILTERS: &[&str] = &[
    "key",
    "key_hex",
    "empty_key",
    "tag",
    "tag_hex",
    "empty_tag",
    "header",
    "partition",
    "uncommitted",
    "base64",
    "decode",
];

/// The keys or the tags that are asked for, in any of their forms.
fn terms(params: &Params, name: &str) -> Result<Vec<Bytes>> {
    let mut terms = Vec::from_iter(params.all(name).cloned());
    for typed in params.all(&format!("{name}_hex")) {
        let typed = String::from_utf8_lossy(typed);
        let not_hex = |_| {
            invalid(format!(
                "{name}_hex is {}, not pairs of hexadecimal digits, such as 00ff",
                quoted(&typed)
            ))
        };
        terms.push(hex::decode(typed.replace(' ', "")).map_err(not_hex)?.into());
    }
    terms.extend(params.flag(&format!("empty_{name}"))?.then(Bytes::new));
    Ok(terms)
}

fn invalid(message: impl std::fmt::Display) -> ClientError {
    ClientError::new("invalid_request", message)
}

/// How keys and values are asked to be shown.
pub(super) fn style(call: &Call, params: &Params) -> Result<Style> {
    match (params.flag("base64")?, params.flag("decode")?, &call.app.options.registry) {
        (true, true, _) => Err(invalid("give base64 or decode, not both")),
        (true, false, _) => Ok(Style::Base64),
        (false, true, Some(registry)) => Ok(Style::Decoded(registry.clone())),
        (false, true, None) => {
            Err(ClientError::new("unsupported", "decode needs the broker's setting schemas.registry"))
        }
        (false, false, _) => Ok(Style::Plain),
    }
}

/// Appends a record to an answer. Decoding can make a value far larger, so a long answer's last records are not decoded.
pub(super) async fn write_record(out: &mut Vec<u8>, style: &Style, record: &StoredRecord) -> Result<()> {
    match style {
        Style::Decoded(_) if out.len() > DECODED_PAGE_BYTES => Ok(Style::Plain.write(out, record).await?),
        _ => Ok(style.write(out, record).await?),
    }
}

/// The query that the filters, `from` and `until` ask for. `from=latest` is left to the caller.
pub(super) fn query(params: &Params) -> Result<Query> {
    let mut query = Query::default();
    query.set_keys(terms(params, "key")?)?;
    let mut tags = terms(params, "tag")?;
    query.tag = tags.pop();
    if !tags.is_empty() {
        return Err(invalid("give one tag, as tag, tag_hex or empty_tag"));
    }
    query.set_headers(params.all("header").cloned().collect())?;
    query.partition = params.number("partition")?;
    for from in params.points("from")? {
        match from {
            Point::Earliest | Point::Latest => {}
            Point::Offset(offset) => query.from_offset = query.from_offset.max(offset),
            Point::Time(ms) => query.times.min_ms = query.times.min_ms.max(ms),
        }
    }
    for until in params.points("until")? {
        match until {
            Point::Earliest | Point::Time(i64::MIN) => query.until_offset = Offset(0),
            Point::Latest => {}
            Point::Offset(offset) => query.until_offset = query.until_offset.min(offset),
            Point::Time(ms) => query.times.max_ms = query.times.max_ms.min(ms - 1),
        }
    }
    Ok(query)
}

pub(super) fn limit(params: &Params) -> Result<Option<usize>> {
    params.parsed("limit", "a whole number from 1", |text| text.parse().ok().filter(|limit| *limit > 0))
}

fn read_limit(params: &Params) -> Result<ReadLimit> {
    Ok(ReadLimit {
        max_records: limit(params)?.unwrap_or(DEFAULT_RECORDS).min(PAGE_RECORDS),
        max_bytes: params.number("max_bytes")?.unwrap_or(PAGE_BYTES).min(PAGE_BYTES),
    })
}

/// The order by time that is asked for, or `None` for that of partition and offset.
fn order(params: &Params) -> Result<Option<Order>> {
    let order = params.parsed("order", "offset, newest or oldest", |text| match text {
        "offset" => Some(None),
        "newest" => Some(Some(Order::Newest)),
        "oldest" => Some(Some(Order::Oldest)),
        _ => None,
    })?;
    Ok(order.flatten())
}

/// How many of the newest records are asked for.
fn last(params: &Params) -> Result<Option<usize>> {
    let in_range = |text: &str| text.parse().ok().filter(|last| (1..=by_time::PAGE_RECORDS).contains(last));
    let last =
        params.parsed("last", "a whole number from 1 to 1000; for more, page with order=newest", in_range)?;
    if last.is_some() && (params.bytes("order")?.is_some() || params.bytes("limit")?.is_some()) {
        return Err(invalid("last takes the place of order and limit"));
    }
    Ok(last)
}

/// A page of the records that match, in order of partition and offset, or of time
///
/// The work for one page is bounded, so it may be short, or empty, and still have a `next`. With `order`
/// the answer also has `range`, the offsets and times that were searched, and by time `previous`, the cursor for
/// the records before this page, to use with the opposite order.
#[utoipa::path(
    get, path = "/v1/topics/{topic}/records",
    params(
        Filters,
        ("key_hex" = Option<String>, Query, description = "In place of `key`, its bytes in hexadecimal"),
        ("tag_hex" = Option<String>, Query, description = "In place of `tag`, its bytes in hexadecimal"),
        ("order" = Option<String>, Query, description = "`offset` (the default), or by timestamp `newest` or `oldest`"),
        ("until" = Option<String>, Query, description = "Where to stop before, in the forms of `from`"),
        ("last" = Option<u32>, Query, description = "In place of `order` and `limit`: the newest this many by timestamp, oldest first"),
        ("limit" = Option<u32>, Query, description = "The most records: 1,000 unless given, and never over 10,000, or by time 1,000"),
        ("max_bytes" = Option<u32>, Query, description = "The most bytes of records after the first, up to 8 MiB"),
        ("cursor" = Option<String>, Query, description = "The `next` of the page before"),
    ),
    responses((status = 200, description = "The page", body = RecordPage)),
)]
pub(super) async fn read_records(call: Call, Route(Name(name)): Route<Name>, uri: Uri) -> Result<Response> {
    let topic = call.topic(Operation::Read, &name).await?;
    let known = [FILTERS, &["from", "until", "order", "limit", "last", "max_bytes", "cursor"]].concat();
    let params = Params::parse(&uri, &known)?;
    let mut call = call.seeing(params.flag("uncommitted")?);
    let mut query = query(&params)?;
    if params.points("from")?.contains(&Point::Latest) {
        query.until_offset = Offset(0);
    }
    let limit = read_limit(&params)?;
    let style = style(&call, &params)?;

    let in_order_of_time = async |order, limit| {
        let from = params.parsed("cursor", "from a page in order of time", opaque::read)?.unwrap_or_default();
        let with_offsets = |partition| (partition, query.from_offset..query.until_offset);
        let scope = select_partitions(&topic, query.partition)?.into_iter().map(with_offsets).collect();
        page_by_time(&call, &topic, &query, scope, order, from, limit).await
    };
    let (records, mut fields) = if let Some(last) = last(&params)? {
        let mut page = in_order_of_time(Order::Newest, ReadLimit { max_records: last, ..limit }).await?;
        let next = page.next.as_ref().filter(|_| page.records.len() < last).map(opaque::write);
        page.records.reverse();
        (page.records, json!({"next": next}))
    } else if let Some(order) = order(&params)? {
        let page = in_order_of_time(order, limit).await?;
        let next = page.next.as_ref().map(opaque::write);
        let previous = page.previous.as_ref().map(opaque::write);
        (page.records, json!({"next": next, "previous": previous}))
    } else {
        let from = params.parsed("cursor", "the `next` of a page", read_cursor)?.unwrap_or_default();
        let page = call.app.cpu.scan(call.search(&topic, &query, from, limit)).await?;
        (page.records, json!({"next": page.next.map(write_cursor)}))
    };
    // A page can be posted back to the write route, and the first release's refuses `range`. So only a request with
    // `order`, which that release lacks, gets it.
    if params.bytes("order")?.is_some() {
        fields["range"] = range(&query);
    }
    answer(&mut call, &name, &records, &style, &fields).await
}

/// How `from` and `until` were understood. An open end is null.
fn range(query: &Query) -> serde_json::Value {
    json!({
        "from_offset": (query.from_offset > Offset(0)).then_some(query.from_offset),
        "until_offset": (query.until_offset < Offset::MAX).then_some(query.until_offset),
        "from_ms": (query.times.min_ms > i64::MIN).then_some(query.times.min_ms),
        "until_ms": query.times.max_ms.checked_add(1),
    })
}

/// Searches in order of time, and counts it.
async fn page_by_time(
    call: &Call,
    topic: &Topic,
    query: &Query,
    scope: Vec<(&Shard, Range<Offset>)>,
    order: Order,
    from: by_time::Cursor,
    limit: ReadLimit,
) -> Result<by_time::Page> {
    if scope.is_empty() {
        return Ok(by_time::Page::default());
    }
    let started = Instant::now();
    let search =
        by_time::Search { storage: &*call.view, topic, query, scope, order, work: by_time::PAGE_WORK };
    let limit = ReadLimit { max_bytes: call.within_quota(limit.max_bytes), ..limit };
    let page = call.app.cpu.scan(search.page(from, limit)).await;
    let bytes = page.as_ref().map_or(0, |page| quotas::record_bytes(&page.records));
    call.app.traffic.note_read(started, bytes, page.is_err());
    Ok(page?)
}

/// An object with `records`, one on each line, and then `fields`.
async fn answer(
    call: &mut Call,
    topic: &str,
    records: &[StoredRecord],
    style: &Style,
    fields: &(impl Serialize + Sync),
) -> Result<Response> {
    let write = async {
        let mut out = b"{\"records\":[".to_vec();
        for (index, record) in records.iter().enumerate() {
            out.extend_from_slice(if index == 0 { b"\n" } else { b",\n" });
            write_record(&mut out, style, record).await?;
        }
        let fields = json!(fields).to_string();
        out.extend_from_slice(format!("\n],{}\n", fields.trim_start_matches('{')).as_bytes());
        call.app.budget.hold(out)
    };
    let body = call.app.cpu.scan(write).await?;
    call.deliver(&[(Some(topic), quotas::record_bytes(records))], quotas::LONGEST_WAIT).await?;
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

/// The offset of a point in each partition
///
/// For a time it is that of the first record from then on, or else the end.
#[utoipa::path(
    get, path = "/v1/topics/{topic}/offsets",
    params(
        ("at" = String, Query, description = "`earliest`, `latest`, an offset, a date or time, or an age"),
        ("partition" = Option<u32>, Query, description = "Only this partition"),
        ("uncommitted" = Option<bool>, Query, description = "Among the records of open and aborted transactions too"),
    ),
    responses((status = 200, description = "The offsets", body = [PartitionOffset])),
)]
pub(super) async fn find_offsets(
    call: Call,
    Route(Name(name)): Route<Name>,
    uri: Uri,
) -> Result<Json<Vec<PartitionOffset>>> {
    let topic = call.topic(Operation::Describe, &name).await?;
    let params = Params::parse(&uri, &["at", "partition", "uncommitted"])?;
    let call = call.seeing(params.flag("uncommitted")?);
    let [at] = params.points("at")?[..] else {
        return Err(ClientError::new("invalid_request", "give `at` once, as in ?at=2026-03-04"));
    };
    Ok(Json(call.offsets_at(&select_partitions(&topic, params.number("partition")?)?, at).await?))
}
