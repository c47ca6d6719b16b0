//! The table of routes. A route is behind the login unless it is a probe or a file of the console.

mod access;
mod barrier;
mod batches;
mod broker;
mod cluster;
mod console;
mod cost;
mod counts;
mod groups;
mod in_sync;
mod journal;
mod metrics;
mod mirror;
mod openapi;
mod partitions;
mod read;
mod removals;
mod session;
mod stream;
mod topics;
mod transactions;
mod upgrade;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};

use super::{App, gate, params};
use crate::ClientError;
use crate::error::quoted;

pub(super) fn router(app: &Arc<App>) -> Router {
    let guarded = Router::new()
        .route("/v1/session", get(session::identity).post(session::log_in).delete(session::log_out))
        .route("/v1/status", get(broker::status))
        .route("/v1/cost", get(cost::cost))
        .route("/v1/throughput", get(broker::throughput))
        .route("/v1/brokers", get(broker::list_brokers))
        .route("/v1/cluster", get(cluster::cluster_status))
        .route("/v1/cluster/move", post(cluster::move_partition))
        .route("/v1/cluster/drain", post(cluster::drain))
        .route("/v1/cluster/rebalance", post(cluster::rebalance))
        .route("/v1/cluster/takeover", post(cluster::take_over))
        .route("/v1/acls", get(access::list_acls).post(access::add_acls))
        .route("/v1/acls/remove", post(access::remove_acls))
        .route("/v1/quotas", get(access::list_quotas).post(access::set_quotas))
        .route("/v1/upgrade", get(upgrade::check_upgrade).post(upgrade::upgrade))
        .route("/v1/barrier", post(barrier::barrier))
        .route("/v1/compact", post(removals::compact))
        .route("/v1/erasures", get(removals::list_erasures))
        .route("/v1/mirror", get(mirror::list_mirrored))
        .route("/v1/mirror/append", post(mirror::import))
        .route("/v1/journal", post(journal::call))
        .route("/v1/producers", post(batches::new_producer))
        .route("/v1/topics", get(topics::list_topics).post(topics::create_topic))
        .route(
            "/v1/topics/{topic}",
            get(topics::describe_topic).patch(topics::alter_topic).delete(topics::delete_topic),
        )
        .route("/v1/topics/{topic}/restore", post(topics::restore_topic))
        .route("/v1/topics/{topic}/ensure", post(topics::ensure_topic))
        .route("/v1/topics/{topic}/erase", post(removals::erase))
        .route("/v1/topics/{topic}/mirror", get(mirror::describe_mirrored))
        .route("/v1/topics/{topic}/promote", post(mirror::promote))
        .route("/v1/topics/{topic}/batches", post(batches::append))
        .route("/v1/topics/{topic}/fetch", post(batches::fetch))
        .route("/v1/topics/{topic}/partitions/{partition}/trim", post(topics::trim))
        .route("/v1/topics/{topic}/partitions/{partition}/producers", get(batches::list_producers))
        .route("/v1/topics/{topic}/transactions", get(transactions::list_open))
        .route("/v1/topics/{topic}/transactions/abort", post(transactions::abort_hanging))
        .route("/v1/transactions", get(transactions::list_transactions))
        .route("/v1/transactions/{id}", get(transactions::describe_transaction))
        .route("/v1/transactions/{id}/abort", post(transactions::abort_transaction))
        .route("/v1/groups", get(groups::list_groups))
        .route("/v1/groups/{group}", get(groups::describe_group).delete(groups::delete_group))
        .route("/v1/groups/{group}/offsets", get(groups::list_commits).post(groups::commit))
        .route("/v1/groups/{group}/reset", post(groups::reset_group))
        // The routes above take no query. Those below check their own, or are asked by tools that add one.
        .route_layer(from_fn(params::no_query))
        .route("/openapi.json", get(openapi::document))
        .route("/metrics", get(metrics::metrics))
        .route("/v1/offload", post(broker::offload))
        .route("/v1/topics/{topic}/offsets", get(read::find_offsets))
        .route("/v1/topics/{topic}/records", get(read::read_records).post(write::write_records))
        .route("/v1/topics/{topic}/stream", get(stream::follow))
        .route("/v1/topics/{topic}/tail", post(read::tail::poll))
        .method_not_allowed_fallback(wrong_method)
        .fallback(unknown_route)
        .layer(from_fn_with_state(app.clone(), gate::logged_in));
    let open = console::router()
        .route("/healthz", get(broker::health))
        .route("/readyz", get(broker::readiness))
        .method_not_allowed_fallback(wrong_method);
    guarded.merge(open).layer(from_fn(gate::same_origin)).with_state(app.clone())
}

async fn unknown_route(uri: Uri) -> ClientError {
    ClientError::new(
        "unknown_route",
        format!("there is no route {}: /openapi.json lists them", quoted(uri.path())),
    )
}

async fn wrong_method(method: Method, uri: Uri) -> ClientError {
    ClientError::new(
        "method_not_allowed",
        format!("{} does not take {}", quoted(uri.path()), quoted(method.as_str())),
    )
}
