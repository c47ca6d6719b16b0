//! `tierlog serve`: the order in which a broker starts and stops.
//!
//! Ports are bound before storage is opened, because opening claims the log: a broker that cannot listen must not
//! fence one that can.
//!
//! At a stop, storage is closed after Kafka's clients have been answered. HTTP stops last, so that a new broker on
//! the same bucket still sees this one's claim, and does not fence it before the tail is uploaded. In a cluster the
//! logs are handed over first, so that clients learn their new leaders from this broker.

mod cluster;
mod dev;
mod listeners;
pub mod presence;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tierlog_auth::Auth;
use tierlog_cluster::Joined;
use tierlog_kafka::{Coordinator, Listener};
use tierlog_schemas::Registry;
use tierlog_storage::config::Layers;
use tierlog_storage::{Config, ReaderMode, StorageAdapter};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::cluster::Joining;
use self::listeners::Listeners;
use crate::settings::{Settings, Sources};
use crate::signals::Signals;
use crate::{logging, output};

/// Run a broker
///
/// It binds its ports, waits for the bucket, and logs "ready". Until then /readyz and `tierlog status` say what it
/// waits for.
///
/// SIGTERM answers the requests in progress, hands over any logs, and uploads the rest. The exit status is 1 if some
/// records could not be uploaded, at a second signal, or if a standalone broker is fenced.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog serve
  tierlog serve --config conf/minio.toml --set storage.durability=sync
  tierlog serve --dev --set kafka.listen=127.0.0.1:0 --set http.listen=127.0.0.1:0
  tierlog serve --read-only --set bucket.url=s3://logs/main --set storage.data_dir=data/reader")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Serve reads from the bucket and follow it, beside the broker that writes it
    #[arg(long)]
    read_only: bool,
    /// For tests: a temporary disk, small segments, the bucket created, anonymous clients. Once ready, it prints its
    /// addresses as JSON
    #[arg(long)]
    dev: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let mut layers = Layers::default();
    let _scratch = args.dev.then(|| dev::add_settings(&mut layers)).transpose()?;
    args.sources.add_to(&mut layers)?;
    let mut settings = Settings::read(&mut layers)?;
    logging::start(settings.log_format, settings.log_level);
    raise_open_files_limit();
    let mut signals = Signals::new()?;

    let auth = Auth::open(settings.auth.clone())?;
    let _audit_log = AuditLogGuard(auth.clone());
    let listeners = Listeners::bind(&settings, &auth)?;
    let presence = presence::of(&settings, listeners.http.local_addr()?, &auth);
    if !settings.registry.url.is_empty() {
        settings.http.registry = Some(Arc::new(Registry::new(settings.registry.clone())?));
    }
    settings.http.url = presence.address();
    settings.http.kafka_addresses = listeners.kafka_addresses()?;
    let announcement = args.dev.then(|| dev::announcement(&settings.http));
    let is_standalone = settings.cluster.etcd.is_empty() || args.read_only;
    let joining = (!is_standalone).then(|| Joining::prepare(&settings, &listeners, &auth)).transpose()?;
    let Listeners { kafka, http } = listeners;
    let cluster = settings.http.cluster.clone();
    settings.storage.tiered.presence = Some(presence);
    settings.http.problems = settings.storage.tiered.problems.clone();

    let opened = Arc::new(OnceLock::new());
    let groups = Arc::new(Coordinator::default());
    let mut http = Server::start(|stop| {
        tierlog_http::serve(http, opened.clone(), auth.clone(), groups.clone(), settings.http, stop)
    });
    let (storage, joined) = tokio::select! {
        opened = open(settings.storage, args.read_only, joining, groups.clone()) => opened?,
        never = listeners::reject_while_starting(&kafka) => match never {},
        _ = signals.next() => return Ok(()),
    };
    settings.kafka.cluster =
        joined.as_ref().map(|joined| cluster.get_or_init(|| joined.cluster.clone()).clone());
    opened.get_or_init(|| joined.as_ref().map_or(&storage, |joined| &joined.anywhere).clone());
    let kafka = kafka.into_iter().map(Listener::from).collect();
    let mut kafka = Server::start(|stop| {
        tierlog_kafka::serve(kafka, storage.clone(), auth.clone(), groups, settings.kafka, stop)
    });
    let info = storage.info();
    tracing::info!(storage = %info.storage_type, epoch = info.epoch.0, read_only = info.read_only, "ready");
    if let Some(line) = announcement {
        // A closed standard output must not stop the broker.
        let _ = output::print(line.as_bytes());
    }

    let outcome = tokio::select! {
        _ = signals.next() => Ok(()),
        why = storage.stopped() => return Err(why).context("this broker has stopped serving"),
        _ = kafka.task.join_next() => Err(anyhow!("the Kafka server has crashed")),
        _ = http.task.join_next() => Err(anyhow!("the HTTP server has crashed")),
    };
    tracing::info!("stopping");
    let stopping = async {
        if let Some(joined) = &joined {
            joined.hand_over().await;
        }
        kafka.drain().await;
        let closed = storage.close().await;
        http.drain().await;
        closed
    };
    tokio::select! {
        closed = stopping => closed.context("closing the storage")?,
        _ = signals.next() => bail!("stopped by a second signal; the newest records may be only on the disk"),
    }
    outcome.inspect(|()| tracing::info!("stopped"))
}

/// However the broker stops, what the audit log has summed is written.
struct AuditLogGuard(Auth);

impl Drop for AuditLogGuard {
    fn drop(&mut self) {
        self.0.flush_audit_log();
    }
}

struct Server {
    /// Holds one task. Unlike a handle, a set may be joined again after the task has ended.
    task: JoinSet<()>,
    stop: CancellationToken,
}

impl Server {
    fn start<F: Future<Output = ()> + Send + 'static>(serve: impl FnOnce(CancellationToken) -> F) -> Self {
        let stop = CancellationToken::new();
        Self { task: JoinSet::from_iter([serve(stop.clone())]), stop }
    }

    async fn drain(mut self) {
        self.stop.cancel();
        self.task.join_next().await;
    }
}

async fn open(
    config: Config,
    read_only: bool,
    joining: Option<Joining>,
    groups: Arc<Coordinator>,
) -> Result<(Arc<dyn StorageAdapter>, Option<Joined>)> {
    Ok(match joining {
        Some(joining) => {
            config.check()?;
            joining.join(config.tiered, groups).await.map(|joined| (joined.local.clone(), Some(joined)))?
        }
        None if read_only => (tierlog_storage::open_read_only(config, ReaderMode::Follow).await?, None),
        None => (tierlog_storage::open(config).await?, None),
    })
}

/// The usual soft limit of 1,024 is far below `kafka.max_connections`.
fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
