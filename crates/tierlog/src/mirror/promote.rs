//! `tierlog mirror promote`.

use anyhow::{Context, Result, ensure};
use tierlog_http::Client;
use tierlog_http::api::MirroredTopic;
use tierlog_mirror::{Promotion, hold_commits_to_ends, possible_losses};

use super::SourceArgs;
use crate::output::{self, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// For a source that is gone: check nothing, abort its open transactions, and say what may be missing
    #[arg(long)]
    force: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(target: Client, Args { source, force, yes }: Args) -> Result<()> {
    let all = target.mirrored_topics().await?;
    let topics = Vec::from_iter(all.iter().filter(|topic| source.topics.contains(&topic.topic)).cloned());
    ensure!(
        !topics.is_empty(),
        "no mirrored topic matches {:?}; a copy that has lost its setting needs mirror=true again",
        source.topics.as_str()
    );
    let question = format!("End the mirroring of {} for good?", count(topics.len() as u64, "topic"));

    if force {
        if output::would_ask(yes) {
            possible_losses(&topics, &all).iter().for_each(output::warn);
        }
        output::confirm(question, yes)?;
        hold_commits_to_ends(&target, &topics).await?;
        let promoted = open(&target, &topics).await?;
        // A mirror that still runs may have added to them since they were listed.
        for line in possible_losses(&promoted, &[&promoted[..], &all].concat()) {
            output::print(format!("{line}\n").as_bytes())?;
        }
        return output::print(
            b"Whatever the source took after the mirror last read it is missing, commits too.\n",
        );
    }

    ensure!(
        source.from.is_some() || source.client_config.is_some(),
        "give the source's address with --from, or --force if it is gone"
    );
    let options = source.options(target.clone())?;
    // The question comes first, or the checks would be as old as its answer is slow.
    output::confirm(question, yes)?;
    let promotion = Promotion::prepare(options, &topics).await?;
    let promoted = open(&target, &topics).await?;
    Ok(promotion.check_outcome(&promoted).await?)
}

async fn open(target: &Client, topics: &[MirroredTopic]) -> Result<Vec<MirroredTopic>> {
    let mut promoted = Vec::new();
    for MirroredTopic { topic, .. } in topics {
        let answer = target.promote(topic).await;
        promoted
            .push(answer.with_context(|| format!("the topic {topic:?} is not open yet; promote it again"))?);
        output::print(format!("Promoted {topic:?}.\n").as_bytes())?;
        if target.topic(topic).await.is_ok_and(|it| it.has_compact_policy() && !it.is_compacted()) {
            output::say(format_args!("topic {topic:?} keeps every record until it gets compaction=true"));
        }
    }
    Ok(promoted)
}
