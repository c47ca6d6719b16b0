//! `tierlog backup`.

use std::sync::Arc;

use anyhow::Result;
use tierlog_core::text::size;
use tierlog_core::{Barrier, Barriers, Token, async_trait};
use tierlog_http::Client;
use tierlog_storage::{BackedUp, Backup, Brokers, err};

use crate::bucket_timeout::while_reachable;
use crate::connect::Address;
use crate::output::{Listing, count};
use crate::progress::Progress;
use crate::settings::BucketSources;

/// Copy the bucket as it is at one moment, while brokers run, or bring such a copy up to date
///
/// The backup is a bucket like any other: verify it, replay from it, or start a broker on it. A run copies only what is
/// new, checks it, and deletes what the source no longer has. One that fails leaves the backup as it was, or is
/// finished by the next.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog backup --to /backups/prod
  tierlog backup --config conf/s3.toml --to s3://backups/prod --to-set bucket.region=eu-west-1
  tierlog backup --bucket /backups/prod --to s3://logs/restored")]
pub struct Args {
    /// The backup: a directory, s3://, gs:// or az://, that holds no log, or one that this command has written
    #[arg(long, value_name = "URL")]
    to: String,
    /// A bucket.* setting for --to, which otherwise has the source's if it is in the same cloud; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    to_set: Vec<String>,
    /// Ask no broker, as all are stopped; if one of a cluster runs or has crashed, a transaction may be torn
    #[arg(long)]
    stopped: bool,
    #[command(flatten)]
    bucket: BucketSources,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    server: Address,
}

/// A standalone broker's bucket is backed up without it, so a broker that the settings cannot name is no error yet.
struct OverHttp(Result<Client>);

#[async_trait]
impl Barriers for OverHttp {
    async fn barrier(&self, cluster: Token) -> tierlog_storage::Result<Barrier> {
        let client = self.0.as_ref().map_err(|error| err!(Config, "{error:#}"))?;
        client.barrier(cluster).await.map_err(|error| match error.code() {
            "unknown_route" => err!(Unsupported, "the broker runs an earlier release"),
            _ => error.into(),
        })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let (settings, layers) = args.bucket.read_with_layers()?;
    settings.check_has_bucket()?;
    let broker = Arc::new(OverHttp(args.server.client(Some(&settings))));
    let brokers = if args.stopped {
        Brokers::Stopped
    } else if args.server.is_given() {
        Brokers::Named(broker)
    } else {
        Brokers::Guessed(broker)
    };
    let mut source = settings.storage.tiered;
    let destination = layers.read_destination(&mut source.bucket, &args.to, &args.to_set)?;

    let buckets = [source.bucket.clone(), destination.clone()];
    let bar = Progress::bytes(Some(0));
    let backup = Backup {
        source,
        destination,
        brokers,
        progress: Arc::new(move |done, total| bar.set_of(done, total)),
    };
    let backed_up = while_reachable(&buckets[0], while_reachable(&buckets[1], backup.run())).await?;
    args.listing.show(&backed_up, describe)
}

fn describe(it: &BackedUp) -> String {
    format!(
        "Copied {} of {}, and deleted {}. The backup has {} of {}.\n",
        count(it.copied_objects, "object"),
        size(it.copied_bytes),
        it.deleted_objects,
        count(it.objects, "object"),
        size(it.bytes),
    )
}
