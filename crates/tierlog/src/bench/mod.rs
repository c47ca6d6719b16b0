//! `tierlog bench`: what a user's own disk and bucket give.

mod loads;
mod scratch;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail, ensure};
use tierlog_auth::Auth;
use tierlog_core::text;
use tierlog_kafka::Coordinator;
use tierlog_storage::{Config, StorageAdapter};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::loads::Figure;
use self::scratch::Scratch;
use crate::bucket_timeout::while_reachable;
use crate::output::{self, Listing};
use crate::settings::BucketSources;
use crate::signals::Signals;

/// Measure writes, hot reads and cold reads on your own disk and bucket
///
/// It runs a broker of its own with your settings, in a scratch directory on the disk of storage.data_dir and under
/// a scratch prefix of bucket.url, and removes both. The disk needs room for --size and two segments.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog bench
  tierlog bench --config conf/s3.toml --size 4GiB --json")]
pub struct Args {
    /// How much to write, in records of 1 KiB
    #[arg(long, default_value = "1GiB", value_parser = text::parse_size)]
    size: u64,
    #[command(flatten)]
    bucket: BucketSources,
    #[command(flatten)]
    listing: Listing,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = args.bucket.read()?.storage;
    ensure!(
        config.storage_type.has_bucket(),
        "the {} back end has no bucket to measure",
        config.storage_type.name()
    );
    ensure!(config.tiered.offload, "with bucket.offload = false there are no cold reads to measure");
    ensure!(args.size >= 1 << 20, "--size must be at least 1MiB");
    // Hot reads need all of it on the disk.
    config.tiered.local_size = u64::MAX;
    config.tiered.local_age = std::time::Duration::MAX;

    let mut signals = Signals::new()?;
    let scratch = Scratch::redirect(&mut config.tiered)?;
    let broker = Arc::new(OnceLock::new());
    let bucket = config.tiered.bucket.clone();
    let measured = tokio::select! {
        measured = while_reachable(&bucket, measure(config, &broker, args.size)) => measured,
        _ = signals.next() => Err(anyhow::anyhow!("interrupted")),
    };
    let remove = async {
        if let Some(broker) = broker.get() {
            // Its data is about to be removed, so a failure to close loses nothing.
            let _ = broker.close().await;
        }
        scratch.remove().await
    };
    let removed = tokio::select! {
        removed = remove => removed,
        _ = signals.next() => bail!("interrupted; {} may be left", scratch.url()),
    };
    let row = |Figure { name, value, unit }: &Figure| {
        let digits = match *value {
            ..10.0 => 2,
            ..100.0 => 1,
            _ => 0,
        };
        [name.clone(), format!("{value:>9.digits$} {unit}")]
    };
    args.listing.show(&measured?, |figures| output::table(None, figures.iter().map(row)))?;
    removed
}

/// Serves the storage on loopback, and drives it from there as any client would.
async fn measure(
    config: Config,
    broker: &Arc<OnceLock<Arc<dyn StorageAdapter>>>,
    size: u64,
) -> Result<Vec<Figure>> {
    let uploads_tail = config.tiered.ship_interval.is_some();
    let storage = tierlog_storage::open(config).await?;
    broker.get_or_init(|| storage);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let stop = CancellationToken::new();
    let address = format!(
        "storage.storage_type = 'journal'\nstorage.journal_addr = 'http://{}'",
        listener.local_addr()?
    );
    let auth = Auth::open(Default::default())?;
    let groups = Arc::new(Coordinator::default());
    tokio::spawn(tierlog_http::serve(
        listener,
        broker.clone(),
        auth,
        groups,
        Default::default(),
        stop.clone(),
    ));
    let _stop_guard = stop.drop_guard();
    loads::run(tierlog_storage::open(Config::from_toml(&address)?).await?, size, uploads_tail).await
}
