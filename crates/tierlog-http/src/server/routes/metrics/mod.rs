//! `/metrics`. All but the clients' traffic is worked out when it is asked for.
//!
//! No label names a topic, a partition or a client, except for the lag of a bounded number of groups and of
//! mirrored partitions.

mod exposition;
mod mirror;
mod tiers;

use std::cmp::Reverse;
use std::time::Duration;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tierlog_auth::Counts;
use tierlog_core::Status;
use tierlog_server::Flow;
use tierlog_server::cluster::ClusterStatus;
use tokio::time::timeout;

use self::exposition::Exposition;
use super::groups::TopicLag;
use super::{broker, cost, groups};
use crate::server::App;
use crate::server::call::{Call, Monitor};

/// The most pairs of a group and a topic whose lag is given.
const LAG_SERIES: usize = 1000;
/// How long a scrape waits for that.
const LAG_TIME: Duration = Duration::from_secs(3);

/// Metrics for Prometheus
///
/// It answers while storage is opening too. Groups' lag is given for the topics that the user may read.
#[utoipa::path(
    get, path = "/metrics",
    responses((status = 200, description = "The metrics", body = String, content_type = "text/plain")),
)]
pub(super) async fn metrics(Monitor { app, rights }: Monitor) -> impl IntoResponse {
    let status = broker::full_status(&app).await;
    let mut out = Exposition::default();
    write_broker(&mut out, &app, &status);
    write_traffic(&mut out, &app);
    write_access(&mut out, app.auth.counts());
    if let Some(tiers) = &status.tiers {
        tiers::write(
            &mut out,
            tiers,
            &cost::estimate(tiers, app.history.oldest_requests(), &app.options.prices),
        );
    }
    if let Some(cluster) = app.cluster() {
        write_cluster(&mut out, &cluster.status());
    }
    // Storage that has failed must not hide the metrics that say so.
    if let Ok(call) = Call::new(app, rights) {
        if let Ok(Ok(lags)) = timeout(LAG_TIME, groups::lags(&call)).await {
            write_lags(&mut out, lags);
        }
        if let Ok(Ok(topics)) = timeout(LAG_TIME, mirror::led_here(&call)).await {
            mirror::write(&mut out, &topics);
        }
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], out.text)
}

fn write_broker(out: &mut Exposition, app: &App, status: &Status) {
    let node_id = app.options.node_id.to_string();
    out.family("tierlog_build_info", "The broker's version and id.")
        .sample(&[("version", env!("CARGO_PKG_VERSION")), ("node", &node_id)], 1);
    out.single("tierlog_ready", "1 while it serves reads and writes.", u8::from(status.ready));
    out.single("tierlog_problems", "The problems that tierlog status lists.", status.problems.len());
    out.single("tierlog_topics", "Topics.", status.topics);
    out.single("tierlog_partitions", "Partitions in all topics.", status.partitions);
    out.single("process_start_time_seconds", "When it started, since 1970.", app.started_ms as f64 / 1e3);
    if let Some((cpu_seconds, memory_bytes)) = process_usage() {
        out.single("process_cpu_seconds_total", "Time on a CPU.", cpu_seconds);
        out.single("tierlog_memory_bytes", "Resident memory, without mapped files.", memory_bytes);
    }
}

fn write_access(out: &mut Exposition, Counts { failed_logins, refusals, throttled }: Counts) {
    out.single("tierlog_failed_logins_total", "Logins that failed.", failed_logins);
    out.single("tierlog_denied_operations_total", "Operations that a role or an ACL refused.", refusals);
    out.family("tierlog_throttled_seconds_total", "Time for which each kind of quota has held clients back.");
    for (kind, time) in throttled {
        out.sample(&[("quota", kind.name())], time.as_secs_f64());
    }
}

fn write_cluster(out: &mut Exposition, ClusterStatus { node_id, brokers, down, logs, .. }: &ClusterStatus) {
    let led = Vec::from_iter(logs.iter().filter(|log| log.serving && log.owner == Some(*node_id)));
    out.single("tierlog_cluster_brokers", "Brokers that are running.", brokers.len());
    out.single("tierlog_cluster_brokers_down", "Brokers that should be running, and are not.", down.len());
    let moved = logs.iter().filter(|log| log.serving && log.owner != log.home);
    out.single(
        "tierlog_cluster_logs_not_on_preferred_leader",
        "Logs that are not on their preferred leader.",
        moved.count(),
    );
    out.family(
        "tierlog_cluster_lossy_epoch",
        "The last epoch that began with a failover which may have lost records, or 0.",
    );
    for log in logs {
        out.sample(&[("log", &log.log.to_string())], log.lossy_epoch.unwrap_or_default());
    }
    out.single(
        "tierlog_cluster_logs_unserved",
        "Logs that no broker serves.",
        logs.iter().filter(|it| !it.serving).count(),
    );
    out.single("tierlog_cluster_logs_owned", "Logs that this broker leads.", led.len());
    out.family("tierlog_in_sync_followers", "Followers in the ISR, for each log that this broker leads.");
    for log in &led {
        out.sample(&[("log", &log.log.to_string())], log.in_sync.len());
    }
    out.family("tierlog_wanted_followers", "Followers that each log which this broker leads should have.");
    for log in &led {
        out.sample(&[("log", &log.log.to_string())], log.wanted_followers);
    }
}

/// CPU time and anonymous memory, on Linux.
fn process_usage() -> Option<(f64, u64)> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let (_, after_command) = stat.rsplit_once(')')?;
    let user_and_system = after_command.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let (_, after_label) = status.split_once("RssAnon:")?;
    let kib: u64 = after_label.split_whitespace().next()?.parse().ok()?;
    Some((ticks / TICKS_PER_SECOND, kib << 10))
}

fn write_traffic(out: &mut Exposition, app: &App) {
    let protocols = app.protocols();
    out.family("tierlog_connections", "Open connections.");
    for (protocol, traffic) in protocols {
        out.sample(&[("protocol", protocol)], traffic.connections());
    }
    out.family("tierlog_written_records_total", "Records that clients wrote.");
    for (protocol, traffic) in protocols {
        out.sample(&[("protocol", protocol)], traffic.written_records());
    }

    let flows = protocols.map(|(protocol, traffic)| {
        [("write", &traffic.writes), ("read", &traffic.reads)]
            .map(|(operation, flow)| ([("protocol", protocol), ("operation", operation)], flow))
    });
    for (name, help, count) in [
        (
            "tierlog_client_bytes_total",
            "Bytes of records from and to clients.",
            Flow::bytes as fn(&Flow) -> u64,
        ),
        (
            "tierlog_request_failures_total",
            "Writes and reads that failed, wholly or in part.",
            Flow::failures,
        ),
    ] {
        out.family(name, help);
        for (labels, flow) in flows.as_flattened() {
            out.sample(labels, count(flow));
        }
    }
    out.histograms(
        "tierlog_request_duration_seconds",
        "Until a write is durable, or a read has its records.",
    );
    for (labels, flow) in flows.as_flattened() {
        out.histogram(labels, flow);
    }
}

fn write_lags(out: &mut Exposition, mut lags: Vec<TopicLag>) {
    let omitted = lags.len().saturating_sub(LAG_SERIES);
    lags.sort_by_key(|lag| Reverse(lag.records));
    lags.truncate(LAG_SERIES);
    out.family("tierlog_group_lag_records", "Records after a group's commits, for those most behind.");
    for lag in &lags {
        out.sample(&[("group", &lag.group), ("topic", &lag.topic)], lag.records);
    }
    out.family("tierlog_group_active", "1 if a group whose lag is given has members.");
    for (group, active) in
        std::collections::BTreeMap::from_iter(lags.iter().map(|lag| (&lag.group, lag.active)))
    {
        out.sample(&[("group", group)], u8::from(active));
    }
    out.single("tierlog_group_lag_omitted", "Pairs of group and topic whose lag is left out.", omitted);
}
