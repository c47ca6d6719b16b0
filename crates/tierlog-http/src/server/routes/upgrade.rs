//! Raising the bucket's format.

use axum::Json;
use axum::body::Body;
use serde_json::Value;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Upgrade, Upgrades, err};

use crate::server::Result;
use crate::server::call::Call;

fn upgrades(call: &Call) -> Result<&dyn Upgrades> {
    call.authorize(Operation::Alter, Resource::Cluster)?;
    let back_end = call.storage.info().storage_type;
    let upgrades = call.storage.upgrades();
    Ok(upgrades.ok_or_else(|| err!(Unsupported, "the {back_end} back end has no bucket to upgrade"))?)
}

/// What raising the bucket's format would do, or why it would be refused
#[utoipa::path(get, path = "/v1/upgrade", responses((status = 200, description = "`from`, `to`, `enables` and `uncompacted_topics`", body = Object)))]
pub(super) async fn check_upgrade(call: Call) -> Result<Json<Upgrade>> {
    Ok(Json(upgrades(&call)?.check_upgrade().await?))
}

/// Raise the bucket to the newest format, which no earlier release opens
#[utoipa::path(post, path = "/v1/upgrade", responses((status = 200, description = "`from`, `to`, `enables` and `uncompacted_topics`", body = Object)))]
pub(super) async fn upgrade(call: Call, body: Body) -> Result<Json<Upgrade>> {
    let upgrades = upgrades(&call)?;
    call.no_fields(body).await?;
    Ok(Json(call.rights.audited("upgrade", Resource::Cluster, Value::Null, upgrades.upgrade()).await?))
}
