//! `tierlog group`.

mod reset;

use anyhow::Result;
use tierlog_http::api::{GroupDescription, GroupSummary};
use tierlog_server::GroupMember;

use crate::connect::Server;
use crate::output::{self, Listing, table, up_to};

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
    Reset(reset::Args),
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
        Action::Reset(args) => reset::run(&client, args).await?,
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
            up_to(it.lag + it.backlog, it.upper_bound),
            it.topics.join(", "),
        ]
    });
    table(Some(["GROUP", "STATE", "MEMBERS", "LAG", "TOPICS"]), rows)
}

fn describe(group: &GroupDescription) -> String {
    let unread = group.lag + group.backlog;
    let whole = [group.name.clone(), group.state.name().to_owned(), up_to(unread, group.upper_bound)];
    let offsets = group.offsets.iter().map(|it| {
        [
            it.topic.clone(),
            it.partition.to_string(),
            it.offset.to_string(),
            it.end.to_string(),
            up_to(it.lag, it.upper_bound),
        ]
    });
    let without_commit = group.without_commit.iter().map(|it| {
        [
            it.topic.clone(),
            it.partition.to_string(),
            "-".to_owned(),
            it.end.to_string(),
            it.backlog.to_string(),
        ]
    });
    let mut tables = vec![
        table(Some(["GROUP", "STATE", "LAG"]), [whole]),
        table(Some(["TOPIC", "PARTITION", "OFFSET", "END", "LAG"]), offsets.chain(without_commit)),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_assigned_partition_with_no_commit_shows_its_backlog() {
        let group = json!({
            "name": "g", "state": "Stable", "members": [], "lag": 2, "backlog": 7,
            "offsets": [{"topic": "t", "partition": 0, "offset": 3, "metadata": "", "end": 5, "lag": 2}],
            "without_commit": [{"topic": "t", "partition": 1, "member_id": "m", "first": 1, "end": 8, "backlog": 7}],
        });
        let shown = describe(&serde_json::from_value(group).unwrap());
        let words = Vec::from_iter(shown.split_whitespace()).join(" ");
        assert_eq!(words, "GROUP STATE LAG g Stable 9 TOPIC PARTITION OFFSET END LAG t 0 3 5 2 t 1 - 8 7");
    }
}
