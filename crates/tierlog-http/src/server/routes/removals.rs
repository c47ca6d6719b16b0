//! Taking records out of history: erasing keys, and compacting and purging at once.

use std::collections::BTreeSet;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Bytes, Removals, err, limits, now_ms};

use crate::ClientError;
use crate::api::{Compaction, ErasedKeys, Erasure, Removal};
use crate::server::call::Call;
use crate::server::params::{Name, Route};
use crate::server::{Result, body};

/// The most keys fit in this at 250 bytes each.
const KEYS_BYTES: usize = 32 << 20;

fn removals(call: &Call) -> Result<&dyn Removals> {
    let back_end = call.storage.info().storage_type;
    let unsupported = || err!(Unsupported, "the {back_end} back end cannot compact, purge or erase");
    Ok(call.storage.removals().ok_or_else(unsupported)?)
}

/// Erase every record that a topic has so far with some keys
///
/// It answers once the erasure is in the bucket, and no read shows those records from then on. Their bytes are gone
/// when `/v1/erasures` no longer lists it.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/erase", request_body = ErasedKeys,
    responses(
        (status = 200, description = "What a dry run has counted", body = Removal),
        (status = 202, description = "The erasure", body = Erasure),
    ),
)]
pub(super) async fn erase(call: Call, Route(Name(name)): Route<Name>, body: Body) -> Result<Response> {
    call.topic(Operation::Delete, &name).await?;
    let body = body::read(&call.app, body, KEYS_BYTES).await?;
    let (keys, is_dry_run) = call.app.cpu.work(move || read_keys(&body)).await??;
    let removals = removals(&call)?;
    if is_dry_run {
        return Ok(Json(Removal::from(removals.measure_erasure(&name, &keys).await?)).into_response());
    }
    let count = keys.len() as u64;
    let erase = removals.erase(&name, &keys);
    let id = call.rights.audited("erase", Resource::Topic(&name), json!({"keys": count}), erase).await?;
    tracing::info!("erasure {id} hides {count} keys of the topic {name:?}");
    let erasure = Erasure { id, topic: Some(name), keys: count, age_ms: 0, rewritten: false };
    Ok((StatusCode::ACCEPTED, Json(erasure)).into_response())
}

/// Gives each key once, and whether this is a dry run. No error repeats any of the body, which the parser's would.
fn read_keys(body: &[u8]) -> Result<(Vec<Bytes>, bool)> {
    let text = body::without_bom(body);
    // Each key has two quotes. This keeps a body of millions of empty keys from being parsed into memory.
    let unescaped_quotes = text.windows(2).filter(|pair| pair[1] == b'"' && pair[0] != b'\\').count();
    if unescaped_quotes > 4 * limits::ERASURE_KEYS {
        return Err(err!(InvalidRequest, "an erasure takes 1 to {} keys", limits::ERASURE_KEYS).into());
    }
    let asked: ErasedKeys = serde_json::from_slice(text).map_err(|error| {
        let fields = "keys and keys_base64, which are lists of strings, and dry_run";
        body::invalid_json(format_args!(
            "it takes {fields}; see line {}, column {}",
            error.line(),
            error.column()
        ))
    })?;
    let mut keys = BTreeSet::from_iter(asked.keys.into_iter().map(Bytes::from));
    for (index, encoded) in asked.keys_base64.iter().enumerate() {
        let not_base64 =
            |_| ClientError::new("invalid_request", format!("keys_base64[{index}] is not base64"));
        keys.insert(BASE64_STANDARD.decode(encoded).map_err(not_base64)?.into());
    }
    Ok((keys.into_iter().collect(), asked.dry_run))
}

/// The erasures whose bytes are not gone yet, oldest first
#[utoipa::path(get, path = "/v1/erasures", responses((status = 200, description = "Those of the topics that the user may describe", body = [Erasure])))]
pub(super) async fn list_erasures(call: Call) -> Result<Json<Vec<Erasure>>> {
    let Some(removals) = call.storage.removals() else { return Ok(Json(Vec::new())) };
    let mut listed = Vec::new();
    for pending in removals.erasures().await? {
        let topic = call.storage.topic_by_id(pending.topic).await.ok().map(|topic| topic.name.clone());
        // One whose topic has gone is shown to all, or whoever waits for it would take it to be done.
        if topic.as_ref().is_none_or(|name| call.rights.may(Operation::Describe, Resource::Topic(name))) {
            let age_ms = now_ms().saturating_sub(pending.since_ms).max(0).unsigned_abs();
            listed.push(Erasure {
                id: pending.id,
                topic,
                keys: pending.keys,
                age_ms,
                rewritten: pending.is_rewritten,
            });
        }
    }
    Ok(Json(listed))
}

/// Compact one topic or all, purge their dead records, and wait
///
/// The archives that this replaces are deleted after `bucket.delete_grace`.
#[utoipa::path(
    post, path = "/v1/compact", request_body = Compaction,
    responses((status = 200, description = "What was removed", body = Removal)),
)]
pub(super) async fn compact(call: Call, body: Body) -> Result<Json<Removal>> {
    let body = body::read(&call.app, body, body::JSON_BYTES).await?;
    let Compaction { topic } =
        if body.trim_ascii().is_empty() { Compaction::default() } else { body::json(&body)? };
    match &topic {
        Some(name) => drop(call.topic(Operation::Delete, name).await?),
        None => drop(call.authorize(Operation::Alter, Resource::Cluster)?),
    }
    let removals = removals(&call)?;
    call.rights.note_change(
        "compact",
        topic.as_deref().map_or(Resource::Cluster, Resource::Topic),
        Value::Null,
    );
    Ok(Json(removals.compact(topic.as_deref()).await?.into()))
}
