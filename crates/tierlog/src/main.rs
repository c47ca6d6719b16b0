//! The `tierlog` command: it reads settings and arguments, and wires the other crates together.
//!
//! Data goes to standard output and everything else to standard error. A failure is one line and exit status 1;
//! a wrong command line is status 2; a closed pipe ends the command quietly, with status 0.

mod acl;
mod audit;
mod backup;
mod bench;
mod bucket_timeout;
mod cluster;
mod compact;
mod connect;
mod consume;
mod erase;
mod group;
mod health;
mod logging;
mod mirror;
mod names;
mod output;
mod produce;
mod progress;
mod quota;
mod records;
mod replay;
mod retention;
mod salvage;
mod serve;
mod settings;
mod signals;
mod status;
mod topic;
mod transaction;
mod trim;
mod upgrade;
mod user;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// A broker's buffers pass between threads, and glibc's allocator does not let other threads reuse what one has
/// freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A log that speaks Kafka's protocol and keeps its history in object storage
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  tierlog serve
  echo hello | tierlog produce greetings
  tierlog consume greetings"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Topic(topic::Args),
    Group(group::Args),
    Transaction(transaction::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    Replay(replay::Args),
    Mirror(mirror::Args),
    Backup(backup::Args),
    Verify(audit::VerifyArgs),
    Repair(audit::RepairArgs),
    Salvage(salvage::Args),
    Offload(status::OffloadArgs),
    Compact(compact::Args),
    Erase(erase::Args),
    Status(status::Args),
    Cluster(cluster::Args),
    Upgrade(upgrade::Args),
    Bench(bench::Args),
    User(user::Args),
    Acl(acl::Args),
    Quota(quota::Args),
    /// Print a shell's completion script
    #[command(after_help = "Examples:
  source <(tierlog completions bash)
  tierlog completions fish > ~/.config/fish/completions/tierlog.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Topic(args) => topic::run(args).await,
            Self::Group(args) => group::run(args).await,
            Self::Transaction(args) => transaction::run(args).await,
            Self::Produce(args) => produce::run(args).await,
            Self::Consume(args) => consume::run(args).await,
            Self::Replay(args) => replay::run(args).await,
            Self::Mirror(args) => mirror::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Verify(args) => audit::verify(args).await,
            Self::Repair(args) => audit::repair(args).await,
            Self::Salvage(args) => salvage::run(args).await,
            Self::Offload(args) => status::offload(args).await,
            Self::Compact(args) => compact::run(args).await,
            Self::Erase(args) => erase::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Cluster(args) => cluster::run(args).await,
            Self::Upgrade(args) => upgrade::run(args).await,
            Self::Bench(args) => bench::run(args).await,
            Self::User(args) => user::run(args),
            Self::Acl(args) => acl::run(args).await,
            Self::Quota(args) => quota::run(args).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tierlog", &mut script);
                output::print(&script)
            }
        }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // Whatever still runs has nothing to save, and a fenced broker must not wait for it.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            logging::report_failure(&format!("{error:#}{}", connect::advice(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter_map(|line| line.split_once("tierlog ")).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for (_, example) in examples {
                let words = example.split(['|', '>', ')']).next().unwrap().split_whitespace();
                let parsed = Cli::try_parse_from(["tierlog"].into_iter().chain(words));
                assert_eq!(parsed.err().map(|error| error.to_string()), None, "{example}");
            }
        }
    }
}
