//! What `tierlog backup` asks of a broker.

use axum::Json;
use axum::body::Body;
use serde_json::Value;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Barrier, err};

use crate::api::BarrierRequest;
use crate::server::Result;
use crate::server::call::Call;

/// Find where every log ends at one moment, and upload each that far
///
/// It is for `tierlog backup`. A cluster's writes pause for a round trip between its brokers, and half a second at most.
#[utoipa::path(
    post, path = "/v1/barrier", request_body = BarrierRequest,
    responses((status = 200, description = "`logs`, each with its `epoch` and `position`", body = Object)),
)]
pub(super) async fn barrier(call: Call, body: Body) -> Result<Json<Barrier>> {
    call.authorize(Operation::Alter, Resource::Cluster)?;
    let BarrierRequest { cluster_id } = call.json(body).await?;
    let back_end = call.storage.info().storage_type;
    let barriers = call.storage.barriers();
    let barriers =
        barriers.ok_or_else(|| err!(Unsupported, "the {back_end} back end has no bucket to back up"))?;
    call.rights.note_change("barrier", Resource::Cluster, Value::Null);
    Ok(Json(barriers.barrier(cluster_id).await?))
}
