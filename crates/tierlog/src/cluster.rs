//! `tierlog cluster`.

use anyhow::{Result, ensure};
use tierlog_core::text::size;
use tierlog_core::{LogId, NodeId};
use tierlog_server::cluster::{AdminCommand, BrokerHealth, BrokerState, ClusterStatus, LogStatus};

use crate::connect::Server;
use crate::health;
use crate::output::{self, Listing, table};

/// See a cluster's brokers and logs, and move work between them
///
/// Each command waits until it is done, and can be repeated if it is interrupted.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog cluster status
  tierlog cluster move orders --partition 3 --to 2
  tierlog cluster drain 1
  tierlog cluster rebalance
  tierlog cluster takeover 0 --accept-loss")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the brokers, each log's leader and followers, and what is wrong on any of them
    Status,
    /// Move a partition to another broker; its history stays where it is in the bucket
    Move {
        /// The topic
        topic: String,
        /// The partition
        #[arg(long, value_name = "N")]
        partition: u32,
        /// The broker's cluster.node_id
        #[arg(long, value_name = "NODE")]
        to: i32,
    },
    /// Hand a broker's logs to the others, so that it can be deleted; it gets nothing more until it restarts
    Drain {
        /// The broker's cluster.node_id
        node: i32,
    },
    /// Even out logs and partitions, so that a new broker takes its share
    Rebalance,
    /// Force an unclean leader election, instead of waiting for a log's last leader
    Takeover {
        /// The log's number
        log: u16,
        /// Give up the records that only its last leader has; without this, only say what the log waits for
        #[arg(long)]
        accept_loss: bool,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let command = match args.action {
        Action::Status => return args.listing.show(&client.cluster().await?, readable),
        Action::Move { topic, partition, to } => AdminCommand::Move { topic, partition, to: NodeId(to) },
        Action::Drain { node } => AdminCommand::Drain(NodeId(node)),
        Action::Rebalance => AdminCommand::Rebalance,
        Action::Takeover { log, accept_loss } => {
            let waiting =
                client.cluster().await?.logs.into_iter().find(|it| it.log.0 == log).and_then(|it| it.waiting);
            let why = waiting.map(|why| format!("log {log} is not served: {why}. ")).unwrap_or_default();
            ensure!(
                accept_loss,
                "{why}A takeover may lose what only the last leader has, and so needs --accept-loss"
            );
            AdminCommand::Takeover(LogId(log))
        }
    };
    let lines = |steps: &[String]| steps.iter().map(|step| output::visible(step.as_bytes()) + "\n").collect();
    args.listing.show(&client.command(command).await?, |done| lines(&done.steps))
}

fn ids(brokers: impl IntoIterator<Item = NodeId>) -> String {
    let ids = Vec::from_iter(brokers.into_iter().map(|broker| broker.to_string()));
    if ids.is_empty() { "-".to_owned() } else { ids.join(",") }
}

fn state(broker: &BrokerHealth) -> &'static str {
    let has_problems = broker.report.as_ref().is_some_and(|report| !report.problems.is_empty());
    match broker.state {
        BrokerState::Down => "DOWN",
        BrokerState::Silent => "NO ANSWER",
        BrokerState::Up if has_problems => "IN TROUBLE",
        _ if broker.broker.leaving => "leaving",
        BrokerState::Up => "up",
        BrokerState::Unknown => "unknown",
    }
}

fn readable(status: &ClusterStatus) -> String {
    let logs = &status.logs;
    let health = health::of_cluster(status);
    let or_dash = |text: String| if text.is_empty() { "-".to_owned() } else { text };
    let broker = |it: &BrokerHealth| {
        let led = logs.iter().filter(|log| log.serving && log.owner == Some(it.broker.node_id));
        [
            it.broker.node_id.to_string(),
            state(it).to_owned(),
            or_dash(it.broker.zone.clone()),
            led.clone().count().to_string(),
            led.map(|log| log.partitions).sum::<u64>().to_string(),
            or_dash(it.broker.kafka.join(",")),
            or_dash(it.broker.version.clone()),
            it.report.as_ref().map_or("-".to_owned(), |report| size(report.tiers.unshipped_bytes)),
        ]
    };
    let log = |it: &LogStatus| {
        [
            it.log.to_string(),
            if it.serving { "serving" } else { "NOT SERVED" }.to_owned(),
            ids(it.owner),
            ids(it.home),
            it.epoch.to_string(),
            it.partitions.to_string(),
            ids(it.followers.iter().copied()),
            ids(it.in_sync.iter().copied()),
        ]
    };
    let mut parts = vec![
        table(
            Some(["BROKER", "STATE", "ZONE", "LOGS", "PARTITIONS", "KAFKA", "VERSION", "UNSHIPPED"]),
            health.brokers.iter().map(broker),
        ),
        table(
            Some(["LOG", "STATE", "OWNER", "HOME", "EPOCH", "PARTITIONS", "FOLLOWERS", "IN SYNC"]),
            logs.iter().map(log),
        ),
    ];
    let summary = [("Not in the bucket", health::not_uploaded(&health))]
        .into_iter()
        .chain(health::notices(logs, &health));
    parts.push(table(None, summary.map(|(name, text)| [name.to_owned(), text])));
    parts.join("\n")
}
