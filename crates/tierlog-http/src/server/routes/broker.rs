//! The broker as a whole: its probes, its status, and offloading.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use tierlog_auth::Role;
use tierlog_core::Status;

use crate::api::CLAIM_HEADER;
use crate::server::call::{Call, not_ready};
use crate::server::connection::Peer;
use crate::server::params::Params;
use crate::server::{App, Result, gate};

/// Whether the process is alive
///
/// Once its storage is open, the `tierlog-claim` header has the token of its claim on the log.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is")))]
pub(super) async fn health(State(app): State<Arc<App>>) -> impl IntoResponse {
    let claim = app.storage.get().and_then(|storage| storage.info().claim);
    (claim.map(|claim| [(CLAIM_HEADER, claim.to_string())]), "ok\n")
}

/// Whether it serves reads and writes
///
/// If not, the answer is a 503 that says why.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "It does")))]
pub(super) async fn readiness(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Result<&'static str> {
    // A load balancer may probe under any name, but so may a rebound page, which is told no more than yes or no.
    let trusted = gate::check_host(&app, &peer, &request).is_ok();
    let status = storage_status(&app).await;
    match status.ready {
        true => Ok("ready\n"),
        false => Err(not_ready("is not ready", if trusted { &status.problems } else { &[] })),
    }
}

async fn storage_status(app: &App) -> Status {
    let mut status = match app.storage.get() {
        Some(storage) => storage.status().await,
        None => Status::default(),
    };
    let mut problems = app.options.problems.list();
    problems.retain(|problem| !status.problems.contains(problem));
    status.problems.extend(problems);
    status.ready &= !app.stop.is_cancelled();
    status
}

/// Both tiers, what is not in the bucket yet, requests to the bucket, and what is wrong at present
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The status", body = Object)))]
pub(super) async fn status(State(app): State<Arc<App>>) -> Json<Status> {
    let mut status = storage_status(&app).await;
    status.problems.extend(app.auth.problems());
    Json(status)
}

/// Seal and archive everything written so far, and wait for that
#[utoipa::path(
    post, path = "/v1/offload",
    params(("evict" = Option<bool>, Query, description = "Also drop local copies and the cache")),
    responses((status = 200, description = "The status afterwards", body = Object)),
)]
pub(super) async fn offload(call: Call, uri: Uri) -> Result<Json<Status>> {
    call.insist(call.session.may_everywhere(Role::Admin), || "the admin role for all topics".into())?;
    call.storage.offload(Params::parse(&uri, &["evict"])?.flag("evict")?).await?;
    Ok(status(State(call.app)).await)
}
