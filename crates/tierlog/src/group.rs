//! `tierlog group`.

use anyhow::Result;
use tierlog_core::GroupMember;
use tierlog_http::Point;
use tierlog_http::api::{GroupDescription, GroupSummary, Moved};

use crate::connect::Server;
use crate::output::{self, Listing, table};

/// List, describe, reset and delete consumer groups
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog group describe billing
  tierlog group reset billing --to 2026-03-17 --dry-run
  tierlog group reset billing --topic orders --to latest")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the groups, with their lag
    List(Listing),
    /// Show a group's members, offsets and lag
    Describe {
        /// The group
        name: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Move a group's offsets; its consumers must be stopped
    Reset {
        /// The group
        name: String,
        /// earliest, latest, an offset, a date or time (UTC unless it names a zone), or an age such as 2h
        #[arg(long, value_name = "X")]
        to: Point,
        /// Only in this topic [default: every topic that the group has an offset in]
        #[arg(long)]
        topic: Option<String>,
        /// Only in this partition
        #[arg(long, value_name = "N", requires = "topic")]
        partition: Option<u32>,
        /// Show the new offsets, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Delete a group's offsets; its consumers must be stopped
    Delete {
        /// The group
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    match args.action {
        Action::List(listing) => listing.show(&client.groups().await?, |groups| list(groups))?,
        Action::Describe { name, listing } => listing.show(&client.group(&name).await?, describe)?,
        Action::Reset { name, to, topic, partition, dry_run, listing } => {
            let moved = client.reset_group(&name, topic.as_deref(), partition, to, dry_run).await?;
            listing.show(&moved, |moved| moves(moved))?;
            if dry_run {
                output::say("this was a dry run: nothing was changed");
            }
        }
        Action::Delete { name, yes } => {
            client.group(&name).await?;
            output::confirm(format_args!("Delete the offsets of group {name:?}?"), yes)?;
            client.delete_group(&name).await?;
            output::say(format_args!("deleted group {name:?}"));
        }
    }
    Ok(())
}

fn list(groups: &[GroupSummary]) -> String {
    let rows = groups.iter().map(|it| {
        [
            it.name.clone(),
            it.state.name().to_owned(),
            it.members.to_string(),
            it.lag.to_string(),
            it.topics.join(", "),
        ]
    });
    table(Some(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"]), rows)
}

fn describe(group: &GroupDescription) -> String {
    let whole = [group.name.clone(), group.state.name().to_owned(), group.lag.to_string()];
    let offsets = group.offsets.iter().map(|it| {
        [
            it.topic.clone(),
            it.partition.to_string(),
            it.offset.to_string(),
            it.end.to_string(),
            it.lag.to_string(),
        ]
    });
    let mut tables = vec![
        table(Some(["GROUP", "STATE", "LAG"]), [whole]),
        table(Some(["TOPIC", "PARTITION", "OFFSET", "END", "LAG"]), offsets),
    ];
    if !group.members.is_empty() {
        tables
            .push(table(Some(["MEMBER", "CLIENT", "HOST", "PARTITIONS"]), group.members.iter().map(member)));
    }
    tables.join("\n")
}

fn member(member: &GroupMember) -> [String; 4] {
    let share: Vec<_> =
        member.assignment.iter().map(|(topic, partitions)| format!("{topic} {partitions:?}")).collect();
    [member.member_id.clone(), member.client_id.clone(), member.host.clone(), share.join(", ")]
}

fn moves(moved: &[Moved]) -> String {
    let rows = moved.iter().map(|it| {
        let from = it.from.map_or_else(|| "-".to_owned(), |offset| offset.to_string());
        [it.topic.clone(), it.partition.to_string(), from, it.to.to_string()]
    });
    table(Some(["TOPIC", "PARTITION", "FROM", "TO"]), rows)
}
