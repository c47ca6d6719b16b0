//! `tierlog mirror`.

mod promote;
mod status;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use tierlog_http::Client;
use tierlog_mirror::{Login, Mirror, Names, Options, Source};
use tracing::level_filters::LevelFilter;

use crate::connect::Server;
use crate::output::{self, count};
use crate::signals::Signals;
use crate::{logging, topic};

/// Copy topics from Kafka with the same offsets, and cut over
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog mirror run --from kafka.example.com:9092 --topics 'orders-.*'
  tierlog mirror status
  tierlog mirror promote --from kafka.example.com:9092 --topics 'orders-.*'")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: Server,
}

#[derive(Subcommand)]
enum Command {
    /// Copy the topics that match, and their groups' commits, until it is stopped
    Run(RunArgs),
    /// Show how far each mirrored partition is behind
    Status(status::Args),
    /// Check that all has arrived from a quiet source, copy the last commits, and open the topics for writes
    Promote(promote::Args),
}

/// What `run` and `promote` share.
#[derive(clap::Args)]
struct SourceArgs {
    /// The source's bootstrap servers, as HOST:PORT with commas [default: those in --client-config]
    #[arg(long, value_name = "BOOTSTRAP")]
    from: Option<String>,
    /// The topics whose whole names match
    #[arg(long, value_name = "REGEX")]
    topics: Names,
    /// The groups whose commits are copied
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    groups: Names,
    /// A Java or librdkafka client.properties to log in to the source with
    #[arg(long, value_name = "FILE")]
    client_config: Option<PathBuf>,
}

#[derive(clap::Args)]
struct RunArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// End once it has what the source has now
    #[arg(long)]
    until_caught_up: bool,
    /// A setting for the topics that it creates, such as retention.ms=365d
    #[arg(long, value_name = "KEY=VALUE", value_parser = topic::assignment)]
    topic_config: Vec<(String, String)>,
    /// Go on after records that expired at the source before they were copied, and leave a gap
    #[arg(long)]
    skip_expired: bool,
}

pub async fn run(Args { command, server }: Args) -> Result<()> {
    logging::start(logging::Format::Text, LevelFilter::INFO);
    let target = server.client()?;
    match command {
        Command::Run(args) => copy(target, args).await,
        Command::Status(args) => status::run(&target, args).await,
        Command::Promote(args) => promote::run(target, args).await,
    }
}

async fn copy(target: Client, args: RunArgs) -> Result<()> {
    let RunArgs { source, until_caught_up, topic_config, skip_expired } = args;
    let options = Options { settings: topic_config, skips_expired: skip_expired, ..source.options(target)? };
    // A wrong address or login ends the command here. Once it runs, it waits out every failure.
    options.target.mirrored_topics().await?;
    let mirror = Mirror::start(options).await?;
    if !until_caught_up {
        let mut signals = Signals::new()?;
        tokio::select! {
            () = mirror.run() => {}
            _ = signals.next() => {}
        }
        return Ok(());
    }

    let summary = mirror.run_until_caught_up().await?;
    output::say(format_args!("caught up in {}", count(summary.partitions as u64, "partition")));
    match &summary.failures[..] {
        [] => Ok(()),
        [only] => bail!("{only}"),
        [first, others @ ..] => bail!("{first}; the log above has {} more", others.len()),
    }
}

impl SourceArgs {
    fn options(self, target: Client) -> Result<Options> {
        let (login, warnings) =
            self.client_config.as_deref().map(Login::read).transpose()?.unwrap_or_default();
        warnings.iter().for_each(output::warn);
        let bootstrap =
            self.from.or(login.bootstrap.clone()).context("give the source's address with --from")?;
        Ok(Options {
            source: Source::new(&bootstrap, login)?,
            target,
            topics: self.topics,
            groups: self.groups,
            settings: Vec::new(),
            skips_expired: false,
        })
    }
}
