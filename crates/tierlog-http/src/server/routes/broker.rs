//! The broker as a whole: its probes, its status, its traffic, and offloading.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde_json::json;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Problems, Status};
use tierlog_server::cluster::{self, Cluster, ClusterStatus};

use super::in_sync;
use crate::api::{Broker, CLAIM_HEADER, Throughput};
use crate::server::call::{Call, Monitor, not_ready};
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
#[utoipa::path(
    get, path = "/readyz", security(()),
    params((
        "in_sync" = Option<bool>, Query,
        description = "Also require that this broker leads the logs that prefer it, and that each log it leads or follows has every follower in the ISR"
    )),
    responses((status = 200, description = "It does")),
)]
pub(super) async fn readiness(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Result<&'static str> {
    // A load balancer may probe under any host name, but so may a page that uses DNS rebinding. So an unknown name
    // is told whether the broker is ready, and not why.
    let trusted = gate::check_host(&app, &peer, &request).is_ok();
    let status = storage_status(&app).await;
    if !status.ready {
        return Err(not_ready("is not ready", if trusted { &status.problems } else { &[] }));
    }
    // Probes add parameters of their own, so other names pass.
    let wants_in_sync =
        request.uri().query().unwrap_or_default().split('&').any(|pair| pair == "in_sync=true");
    if wants_in_sync && let Some(cluster) = app.cluster() {
        let waits = in_sync::outstanding(&cluster.status());
        if !waits.is_empty() {
            return Err(not_ready("is not in sync yet", if trusted { &waits } else { &[] }));
        }
    }
    Ok("ready\n")
}

async fn storage_status(app: &App) -> Status {
    let mut status = match app.storage.get() {
        Some(storage) => storage.status().await,
        None => Status::default(),
    };
    let mut problems = app.options.problems.list();
    problems.retain(|problem| !status.problems.contains(problem));
    status.problems.extend(problems);
    let bucket_url = status.tiers.as_ref().map_or("", |tiers| &tiers.bucket.url);
    status.problems = Problems::merge(status.problems, bucket_url);
    if app.stop.is_cancelled() {
        status.ready = false;
    }
    status
}

pub(super) async fn full_status(app: &App) -> Status {
    let mut status = storage_status(app).await;
    status.problems.extend(app.auth.problems());
    status
}

/// Both tiers, what is not in the bucket yet, requests to the bucket, and what is wrong at present
#[utoipa::path(get, path = "/v1/status", responses((status = 200, description = "The status", body = Object)))]
pub(super) async fn status(Monitor { app, .. }: Monitor) -> Json<Status> {
    Json(full_status(&app).await)
}

/// The brokers that are running
#[utoipa::path(get, path = "/v1/brokers", responses((status = 200, description = "The brokers", body = [Broker])))]
pub(super) async fn list_brokers(call: Call) -> Result<Json<Vec<Broker>>> {
    call.authorize(Operation::Describe, Resource::Cluster)?;
    let Call { app, storage, .. } = call;
    let info = storage.info();
    let status = storage_status(&app).await;
    let own = Broker {
        node_id: app.options.node_id,
        version: env!("CARGO_PKG_VERSION").into(),
        newest_format: tierlog_core::Format::NEWEST.0,
        kafka: app.options.kafka_addresses.clone(),
        http: app.options.url.clone(),
        started_ms: app.started_ms,
        ready: status.ready,
        read_only: info.read_only,
        storage_type: info.storage_type,
        durability: info.durability.to_string(),
        cluster_id: info.cluster_id.to_string(),
        epoch: info.epoch.0,
        partitions: status.partitions,
        connections: Some(app.protocols().iter().map(|(_, traffic)| traffic.connections()).sum()),
    };
    let Some(ClusterStatus { node_id, brokers, logs, .. }) = app.cluster().map(Cluster::status) else {
        return Ok(Json(vec![own]));
    };
    let describe = |it: cluster::Broker| {
        let is_own = it.node_id == node_id;
        let logs = logs.iter().filter(|log| log.serving && log.owner == Some(it.node_id));
        Broker {
            node_id: it.node_id.0,
            version: it.version,
            newest_format: it.newest_format.0,
            kafka: it.kafka,
            http: it.http,
            started_ms: it.started_ms,
            ready: own.ready || !is_own,
            epoch: logs.clone().map(|log| log.epoch.0).max().unwrap_or(0),
            partitions: logs.map(|log| log.partitions).sum(),
            connections: own.connections.filter(|_| is_own),
            ..own.clone()
        }
    };
    Ok(Json(brokers.into_iter().map(describe).collect()))
}

/// This broker's traffic with clients and with the bucket, every 5 s for the last hour
#[utoipa::path(get, path = "/v1/throughput", responses((status = 200, description = "The rates", body = Throughput)))]
pub(super) async fn throughput(Monitor { app, .. }: Monitor) -> Json<Throughput> {
    Json(app.history.throughput())
}

/// Seal and archive everything written so far, and wait for that
#[utoipa::path(
    post, path = "/v1/offload",
    params(("evict" = Option<bool>, Query, description = "Also drop local copies and the cache")),
    responses((status = 200, description = "The status afterwards", body = Object)),
)]
pub(super) async fn offload(call: Call, uri: Uri, body: Body) -> Result<Json<Status>> {
    call.authorize(Operation::Alter, Resource::Cluster)?;
    call.no_fields(body).await?;
    let evict = Params::parse(&uri, &["evict"])?.flag("evict")?;
    call.rights.note_change("offload", Resource::Cluster, json!({"evict": evict}));
    call.storage.offload(evict).await?;
    Ok(Json(full_status(&call.app).await))
}
