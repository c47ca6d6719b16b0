//! `tierlog upgrade`.

use anyhow::{Result, bail, ensure};
use tierlog_storage::Upgrade;

use crate::connect::Server;
use crate::output;

/// Raise the bucket's format, once every broker runs this release; there is no way back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tierlog upgrade --dry-run
  tierlog upgrade --yes")]
pub struct Args {
    /// Say what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask; without a terminal this is required
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.server.client()?;
    let upgrade = match client.check_upgrade().await {
        Err(error) if error.code() == "unknown_route" => {
            bail!("that broker runs an earlier release; start it with this one, and then raise the format")
        }
        upgrade => upgrade?,
    };
    if upgrade.from == upgrade.to {
        return output::print(format!("The bucket is in format {}, the newest.\n", upgrade.from).as_bytes());
    }
    output::print(explain(&upgrade).as_bytes())?;
    if args.dry_run {
        return Ok(());
    }
    ensure!(args.yes || output::would_ask(args.yes), "nothing was changed; add --yes to raise the format");
    output::confirm("Raise it?", args.yes)?;
    let raised = client.upgrade().await?;
    output::say(format_args!("the bucket is in format {}", raised.to));
    Ok(())
}

fn explain(Upgrade { from, to, enables, uncompacted_topics, .. }: &Upgrade) -> String {
    let features: String = enables.iter().map(|feature| format!("  {feature}\n")).collect();
    let mut whole = String::new();
    if !uncompacted_topics.is_empty() {
        whole += "These topics have cleanup.policy=compact, and go on keeping every record until they get compaction=true:\n";
        whole += &output::table(None, uncompacted_topics.iter().map(|topic| [String::new(), topic.clone()]));
        whole += "\n";
    }
    format!(
        "The bucket is in format {from}. Format {to} enables:\n{features}\n{whole}\
         There is no way back: no earlier release opens the bucket afterwards. That holds for read-only brokers,\n\
         `tierlog replay` and programs that use the library too, and those cannot be checked from here.\n"
    )
}
