//! `tierlog topic`.

use std::collections::BTreeSet;

use anyhow::Result;
use tierlog_core::text::size;
use tierlog_http::api::{Partition, TopicDescription, TopicSummary};

use crate::connect::Server;
use crate::output::{self, Listing, count, table, up_to};
use crate::{retention, trim};

/// Create, list, describe, alter, trim, delete and restore topics
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog topic create orders --partitions 8 --set retention.ms=90d
  tierlog topic list --json
  tierlog topic alter orders --set durability=bucket --unset retention.ms
  tierlog topic trim orders --before 2024-01-01")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    Create {
        /// The topic
        name: String,
        /// How many partitions it has [default: the broker's topics.partitions]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// A topic setting, such as retention.ms=7d; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
        set: Vec<(String, String)>,
    },
    /// List the topics
    List(Listing),
    /// Show a topic's settings and partitions
    Describe {
        /// The topic
        name: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Change a topic's settings, or add partitions
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        /// The topic
        name: String,
        /// Raise its partition count to this
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<u32>,
        /// A topic setting, such as retention.ms=7d; repeatable
        #[arg(long, value_name = "KEY=VALUE", value_parser = assignment, group = "change")]
        set: Vec<(String, String)>,
        /// Return a setting to its default; repeatable
        #[arg(long, value_name = "KEY", group = "change")]
        unset: Vec<String>,
        /// Do not ask first, when the change would delete records
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete the records before an offset or a time
    ///
    /// A trim by time stops at each partition's first record that is not older. The bytes go with the next purge.
    Trim(trim::Args),
    /// Delete a topic; it can be restored for the broker's bucket.delete_grace
    Delete {
        /// The topic
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Bring back a deleted topic
    Restore {
        /// The topic
        name: String,
    },
}

pub fn assignment(typed: &str) -> Result<(String, String), &'static str> {
    let (key, value) = typed.split_once('=').ok_or("it has no '='")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let (done, topic) = match args.action {
        Action::List(listing) => return listing.show(&client.topics().await?, |topics| list(topics)),
        Action::Describe { name, listing } => return listing.show(&client.topic(&name).await?, describe),
        Action::Create { name, partitions, set } => {
            retention::warn_of_units(&set);
            ("created", client.create_topic(&name, partitions, &set).await?)
        }
        Action::Alter { name, partitions, set, unset, yes } => {
            retention::warn_of_units(&set);
            let unset = unset.into_iter().map(|key| (key, None));
            let values: Vec<_> =
                unset.chain(set.into_iter().map(|(key, value)| (key, Some(value)))).collect();
            retention::confirm_deletion(&client, &name, &values, yes).await?;
            retention::confirm_compaction(&client, &name, &values, yes).await?;
            ("altered", client.alter_topic(&name, partitions, &values).await?)
        }
        Action::Trim(args) => return trim::run(&client, args).await,
        Action::Delete { name, yes } => {
            let topic = client.topic(&name).await?;
            output::confirm(format_args!("Delete {}?", summary(&topic)), yes)?;
            client.delete_topic(&name).await?;
            ("deleted", topic)
        }
        Action::Restore { name } => ("restored", client.restore_topic(&name).await?),
    };
    output::say(format_args!("{done} {}", summary(&topic)));
    Ok(())
}

fn summary(topic: &TopicDescription) -> String {
    let records = topic.partitions.iter().map(Partition::record_count).sum();
    let records = count(records, "record");
    let partitions = count(topic.partitions.len() as u64, "partition");
    let name = &topic.name;
    match topic.partitions.iter().filter(|partition| partition.unavailable.is_some()).count() {
        0 => format!("topic {name:?} ({partitions}, {records})"),
        unavailable if unavailable == topic.partitions.len() => {
            format!("topic {name:?} ({partitions}, {unavailable} unavailable)")
        }
        unavailable => {
            format!("topic {name:?} ({partitions}, {unavailable} unavailable; {records} in the rest)")
        }
    }
}

fn list(topics: &[TopicSummary]) -> String {
    let row = |topic: &TopicSummary| {
        let (partitions, or_more) = match topic.unavailable_partitions {
            0 => (topic.partitions.to_string(), ""),
            unavailable => (format!("{} ({unavailable} unavailable)", topic.partitions), " or more"),
        };
        let records = format!("{}{or_more}", up_to(topic.records, topic.upper_bound && or_more.is_empty()));
        [topic.name.clone(), partitions, records, format!("{}{or_more}", size(topic.bytes))]
    };
    table(Some(["TOPIC", "PARTITIONS", "RECORDS", "SIZE"]), topics.iter().map(row))
}

fn describe(topic: &TopicDescription) -> String {
    let own = topic.settings.iter().map(|(key, value)| [key, value, "topic"].map(str::to_owned));
    let defaults = topic.defaults.iter().map(|(key, value)| [key, value, "default"].map(str::to_owned));
    let is_in_a_cluster = topic.partitions.iter().any(|it| it.broker.is_some() || !it.replicas.is_empty());
    let [broker, replicas, isr] = if is_in_a_cluster { ["BROKER", "REPLICAS", "ISR"] } else { [""; 3] };
    let mut parts = vec![
        table(Some(["TOPIC", "ID"]), [[topic.name.clone(), topic.id.to_string()]]),
        table(Some(["SETTING", "VALUE", "FROM"]), own.chain(defaults)),
        table(
            Some(["PARTITION", "FIRST", "END", "SIZE", broker, replicas, isr]),
            topic.partitions.iter().map(partition_row),
        ),
    ];
    let may_see_settings = !topic.settings.is_empty() || !topic.defaults.is_empty();
    if !may_see_settings {
        parts.remove(1);
    }
    let held_back = topic.partitions.iter().filter(|it| it.high_watermark.is_some()).count() as u64;
    if held_back > 0 {
        let partitions = output::count(held_back, "partition");
        parts.push(format!(
            "An open transaction holds back END in {partitions}: see `tierlog transaction list --topic`.\n"
        ));
    }
    let causes = BTreeSet::from_iter(topic.partitions.iter().filter_map(|it| it.unavailable.clone()));
    if !causes.is_empty() {
        parts.push(table(None, causes.into_iter().map(|why| ["Unavailable:".to_owned(), why])));
    }
    parts.join("\n")
}

fn partition_row(partition: &Partition) -> [String; 7] {
    let ids = |brokers: &[i32]| Vec::from_iter(brokers.iter().map(i32::to_string)).join(",");
    let [first, end, bytes, leader] = match partition.unavailable {
        Some(_) => ["-", "-", "-", "unavailable"].map(str::to_owned),
        None => [
            partition.first.to_string(),
            partition.end.to_string(),
            size(partition.bytes),
            ids(partition.broker.as_slice()),
        ],
    };
    [
        partition.partition.to_string(),
        first,
        end,
        bytes,
        leader,
        ids(&partition.replicas),
        ids(&partition.isr),
    ]
}
