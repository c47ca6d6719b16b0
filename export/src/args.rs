//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use tierlog_core::settings::month_warning;
use tierlog_http::Point;
use tierlog_storage::config::parse::{interval, number, size_in};

use crate::report;

/// Write a topic from the bucket as an Iceberg table or as Parquet files, with no broker
#[derive(clap::Parser)]
#[command(name = "tierlog-export", version)]
#[command(after_help = "Each record is written once, and a run carries on from the last.

Examples:
  tierlog-export orders --bucket data/bucket --to tables/orders
  tierlog-export orders --bucket s3://logs/main --to march --format parquet --from 2026-03 --until 2026-04
  tierlog-export orders --config conf/s3.toml --to s3://lake/orders --registry http://registry:8081 \\
      --catalog http://catalog:8181 --table events.orders --follow --metrics 127.0.0.1:9641")]
pub struct Args {
    /// The topic
    pub topic: String,
    /// The log's bucket: a directory, s3://, gs:// or az:// [default: the bucket.url setting]
    #[arg(long, value_name = "URL")]
    pub bucket: Option<String>,
    /// The table's root: a directory, s3://, gs:// or az://
    #[arg(long, value_name = "URL")]
    pub to: String,
    /// What to write
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
    /// How values become columns
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub decode: Decode,
    /// A schema registry, with any login in the URL [default: the schemas.registry setting]
    #[arg(long, value_name = "URL")]
    pub registry: Option<String>,
    /// Start at earliest, latest, an offset, a date or time (UTC unless it names a zone), or an age such as 2h
    #[arg(long, value_name = "X", value_parser = point)]
    pub from: Option<Point>,
    /// Stop before this
    #[arg(long, value_name = "X", value_parser = point, conflicts_with = "follow")]
    pub until: Option<Point>,
    /// Keep exporting what reaches the bucket
    #[arg(long)]
    pub follow: bool,
    /// The least time between commits, once --follow has caught up
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = interval)]
    pub interval: Duration,
    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "HOST:PORT", requires = "follow")]
    pub metrics: Option<String>,
    /// Commit after this many bytes of records; TMPDIR needs as much room
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = commit_size)]
    pub commit_size: u64,
    /// The size at which a file is ended
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = file_size)]
    pub file_size: u64,
    /// Expire all but this many of an Iceberg table's snapshots
    #[arg(long, value_name = "N", default_value = "50", value_parser = snapshot_count)]
    pub keep_snapshots: usize,
    /// A TOML file of settings, such as the broker's, which TIERLOG_SECTION__KEY variables override
    #[arg(long, value_name = "FILE", env = "TIERLOG_CONFIG")]
    pub config: Option<PathBuf>,
    /// One setting, over the file and the variables; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// One bucket.* setting for --to alone, which otherwise has the log's; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub to_set: Vec<String>,
    #[command(flatten)]
    pub catalog: CatalogArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Catalog")]
pub struct CatalogArgs {
    /// An Iceberg REST catalog; without one, the table's metadata is found through its root
    #[arg(long, value_name = "URL", requires = "table")]
    pub catalog: Option<String>,
    /// The table's name in the catalog
    #[arg(long, value_name = "NAMESPACE.NAME", requires = "catalog")]
    pub table: Option<String>,
    /// The warehouse, for a catalog that has several
    #[arg(long, value_name = "NAME", requires = "catalog")]
    pub warehouse: Option<String>,
    /// A bearer token
    #[arg(long, value_name = "TOKEN", env = "TIERLOG_CATALOG_TOKEN", hide_env_values = true)]
    pub catalog_token: Option<String>,
    /// An OAuth client's id and secret, to get tokens with
    #[arg(long, value_name = "ID:SECRET", env = "TIERLOG_CATALOG_CREDENTIAL", hide_env_values = true)]
    pub catalog_credential: Option<String>,
    /// Where to get them [default: the catalog's v1/oauth/tokens]
    #[arg(long, value_name = "URL", requires = "catalog")]
    pub catalog_oauth_url: Option<String>,
    /// Their scope
    #[arg(long, value_name = "SCOPE", default_value = "catalog")]
    pub catalog_scope: String,
    /// PEM certificates to trust for the catalog, besides the system's
    #[arg(long, value_name = "FILE", requires = "catalog")]
    pub catalog_ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An Iceberg table
    #[default]
    Iceberg,
    /// Parquet files, in a folder for each day
    Parquet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Decode {
    /// As the table has it, or as the first values suggest
    #[default]
    Auto,
    /// JSON objects, and JSON Schema through the registry
    Json,
    /// Avro, through the registry
    Avro,
    /// Protobuf, through the registry
    Protobuf,
    /// Keep values as bytes
    None,
}

fn point(typed: &str) -> tierlog_core::Result<Point> {
    let point = typed.parse()?;
    if tierlog_core::text::parse_duration(typed).is_ok() {
        month_warning(typed).into_iter().for_each(report::warn);
    }
    Ok(point)
}

fn commit_size(typed: &str) -> tierlog_core::Result<u64> {
    size_in(1 << 10..=64 << 30)(typed)
}

/// A file is built in memory, and must be small enough to be read back whole.
fn file_size(typed: &str) -> tierlog_core::Result<u64> {
    size_in(1 << 10..=128 << 20)(typed)
}

fn snapshot_count(typed: &str) -> tierlog_core::Result<usize> {
    number(1..=100_000)(typed)
}
