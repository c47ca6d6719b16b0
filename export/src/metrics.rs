//! What this process has done, for its last line and for Prometheus.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Metric(AtomicU64);

impl Metric {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What the exporter may have to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Bucket,
    Catalog,
    Destination,
    Registry,
}

impl Service {
    const ALL: [Self; 4] = [Self::Bucket, Self::Catalog, Self::Destination, Self::Registry];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bucket => "bucket",
            Self::Catalog => "catalog",
            Self::Destination => "destination",
            Self::Registry => "registry",
        }
    }
}

/// Records, offsets and files count once they are committed.
#[derive(Default)]
pub struct Metrics {
    pub records: Metric,
    pub raw_records: Metric,
    pub trimmed_offsets: Metric,
    pub removed_offsets: Metric,
    pub files: Metric,
    pub bytes: Metric,
    pub commits: Metric,
    pub conflicts: Metric,
    pub merged_files: Metric,
    pub lag_records: Metric,
    pub last_commit_seconds: Metric,
    waiting: [Metric; Service::ALL.len()],
}

impl Metrics {
    pub fn waiting_for(&self, service: Service) -> &Metric {
        &self.waiting[service as usize]
    }

    fn render(&self) -> String {
        let mut text = String::new();
        let describe = |name: &str, help| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            format!("# HELP tierlog_export_{name} {help}\n# TYPE tierlog_export_{name} {kind}")
        };
        for (name, metric, help) in [
            ("records_total", &self.records, "Records committed to the table."),
            ("raw_records_total", &self.raw_records, "Those of them that were kept in raw_value."),
            ("trimmed_offsets_total", &self.trimmed_offsets, "Offsets trimmed before they were exported."),
            (
                "removed_offsets_total",
                &self.removed_offsets,
                "Offsets that compaction or erasure had emptied.",
            ),
            ("files_total", &self.files, "Files of new records committed."),
            ("bytes_total", &self.bytes, "The size of those files."),
            ("commits_total", &self.commits, "Commits of progress."),
            ("conflicts_total", &self.conflicts, "Rounds that were dropped because the table had changed."),
            ("merged_files_total", &self.merged_files, "Small files that were merged into larger ones."),
            ("lag_records", &self.lag_records, "Offsets in the bucket that are not in the table yet."),
            ("last_commit_timestamp_seconds", &self.last_commit_seconds, "When it last committed, or 0."),
        ] {
            let _ = writeln!(text, "{}\ntierlog_export_{name} {}", describe(name, help), metric.get());
        }
        let _ = writeln!(text, "{}", describe("waiting", "1 while a service is unavailable."));
        for service in Service::ALL {
            let is_waiting = self.waiting_for(service).get();
            let _ = writeln!(text, "tierlog_export_waiting{{service=\"{}\"}} {is_waiting}", service.name());
        }
        text
    }

    /// Serves `/metrics` for as long as the process runs.
    pub async fn serve(self: Arc<Self>, address: &str) -> Result<()> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on --metrics {address}"))?;
        crate::report::say(format_args!("metrics are at http://{}/metrics", listener.local_addr()?));
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tokio::spawn(async move {
            while let Ok(permit) = connections.clone().acquire_owned().await {
                let Ok((stream, _)) = listener.accept().await else {
                    // Out of file descriptors, most likely.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                };
                let metrics = self.clone();
                tokio::spawn(async move {
                    metrics.answer(stream).await;
                    drop(permit);
                });
            }
        });
        Ok(())
    }

    async fn answer(&self, stream: TcpStream) {
        let service = service_fn(|request| async move {
            let mut response = Response::new(Full::<Bytes>::default());
            if request.uri().path() == "/metrics" {
                *response.body_mut() = self.render().into();
                response
                    .headers_mut()
                    .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
            } else {
                *response.status_mut() = StatusCode::NOT_FOUND;
            }
            Ok::<_, Infallible>(response)
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        // A client that hangs up or stalls is its own problem.
        let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
    }
}
