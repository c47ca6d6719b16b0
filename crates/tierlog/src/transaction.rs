//! `tierlog transaction`.

use std::time::Duration;

use anyhow::Result;
use tierlog_core::text;
use tierlog_http::Client;
use tierlog_http::api::{PartitionTransaction, TransactionDescription};

use crate::connect::Server;
use crate::output::{self, Listing, count, table};

/// List, describe and abort transactions
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog transaction list
  tierlog transaction list --topic orders
  tierlog transaction describe billing-1
  tierlog transaction abort billing-1")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the transactional ids
    List {
        /// List instead the transactions that are open in this topic, and hold up its consumers
        #[arg(long)]
        topic: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show a transactional id, with its open transaction
    Describe {
        /// The transactional id
        id: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Abort an open transaction; its producer's commit then fails
    Abort {
        /// The transactional id
        #[arg(required_unless_present = "hanging_in")]
        id: Option<String>,
        /// Abort instead the transactions with records or offsets in this topic that no coordinator knows of
        #[arg(long, value_name = "TOPIC", conflicts_with = "id")]
        hanging_in: Option<String>,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    match args.action {
        Action::List { topic: None, listing } => listing.show(&client.transactions().await?, |all| list(all)),
        Action::List { topic: Some(topic), listing } => {
            listing.show(&client.transactions_in(&topic).await?, |open| list_open(open))
        }
        Action::Describe { id, listing } => listing.show(&client.transaction(&id).await?, describe),
        Action::Abort { hanging_in: Some(topic), yes, .. } => abort_hanging(&client, &topic, yes).await,
        Action::Abort { id, yes, .. } => abort(&client, &id.unwrap_or_default(), yes).await,
    }
}

async fn abort(client: &Client, id: &str, yes: bool) -> Result<()> {
    client.transaction(id).await?;
    output::confirm(format_args!("Abort the open transaction of {id:?}?"), yes)?;
    match client.abort_transaction(id).await?.aborted {
        0 => output::say(format_args!("{id:?} has no transaction that is still undecided")),
        _ => output::say(format_args!("aborted the transaction of {id:?}")),
    }
    Ok(())
}

async fn abort_hanging(client: &Client, topic: &str, yes: bool) -> Result<()> {
    client.topic(topic).await?;
    output::confirm(format_args!("Abort the hanging transactions in {topic:?}?"), yes)?;
    let aborted = client.abort_hanging(topic).await?.aborted;
    output::say(format_args!("aborted {} in {topic:?}", count(aborted, "hanging transaction")));
    Ok(())
}

fn age(ms: u64) -> String {
    text::duration(Duration::from_secs(ms / 1000))
}

fn list(all: &[TransactionDescription]) -> String {
    let rows = all.iter().map(|it| {
        [
            it.id.clone(),
            it.state.clone(),
            it.age_ms.map_or_else(|| "-".to_owned(), age),
            Vec::from_iter(it.partitions.keys().map(String::as_str)).join(", "),
        ]
    });
    table(Some(["ID", "STATE", "OPEN FOR", "TOPICS"]), rows)
}

fn list_open(open: &[PartitionTransaction]) -> String {
    let rows = open.iter().map(|it| {
        let unnamed = if it.hanging { "(hanging)" } else { "(another user's)" };
        let id = it.id.clone().unwrap_or_else(|| unnamed.to_owned());
        [it.partition.to_string(), it.first.to_string(), age(it.age_ms), it.producer_id.clone(), id]
    });
    table(Some(["PARTITION", "FIRST", "OPEN FOR", "PRODUCER", "ID"]), rows)
}

fn describe(transaction: &TransactionDescription) -> String {
    let whole = [
        transaction.id.clone(),
        transaction.state.clone(),
        transaction.age_ms.map_or_else(|| "-".to_owned(), age),
        text::duration(Duration::from_millis(transaction.timeout_ms.into())),
        transaction.producer_id.clone(),
        transaction.producer_epoch.to_string(),
    ];
    let mut tables = vec![table(Some(["ID", "STATE", "OPEN FOR", "TIMEOUT", "PRODUCER", "EPOCH"]), [whole])];
    if !transaction.partitions.is_empty() {
        let rows =
            transaction.partitions.iter().map(|(topic, numbers)| [topic.clone(), format!("{numbers:?}")]);
        tables.push(table(Some(["TOPIC", "PARTITIONS"]), rows));
    }
    if !transaction.groups.is_empty() {
        tables.push(table(Some(["GROUP"]), transaction.groups.iter().map(|group| [group.clone()])));
    }
    tables.join("\n")
}
