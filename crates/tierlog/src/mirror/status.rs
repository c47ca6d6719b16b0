//! `tierlog mirror status`.

use anyhow::Result;
use tierlog_http::Client;
use tierlog_http::api::{MirrorState, MirroredPartition, MirroredTopic};
use tierlog_mirror::Names;

use crate::output::{Listing, table};

#[derive(clap::Args)]
pub struct Args {
    /// Only the topics whose whole names match
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    topics: Names,
    #[command(flatten)]
    listing: Listing,
}

pub async fn run(target: &Client, args: Args) -> Result<()> {
    let mut topics = target.mirrored_topics().await?;
    topics.retain(|topic| args.topics.contains(&topic.topic));
    args.listing.show(&topics, |topics| {
        if topics.is_empty() {
            return "No topic is mirrored.\n".to_owned();
        }
        let heading = ["TOPIC", "PARTITION", "END", "SOURCE END", "LAG", "SECONDS", "STATE"];
        table(Some(heading), topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| row(topic, it))))
    })
}

fn row(topic: &MirroredTopic, partition: &MirroredPartition) -> [String; 7] {
    let is_known = partition.state != MirrorState::Unavailable;
    let shown = |number: Option<u64>| number.filter(|_| is_known).map_or("-".to_owned(), |it| it.to_string());
    let state = match (&partition.problem, partition.state) {
        (Some(problem), state) => format!("{}: {problem}", state.name()),
        (None, MirrorState::Waiting) => "waiting: no mirror is reporting".to_owned(),
        (None, state) => state.name().to_owned(),
    };
    [
        topic.topic.clone(),
        partition.partition.to_string(),
        shown(Some(partition.end.0)),
        shown(partition.source_end.map(|end| end.0)),
        shown(partition.lag_records),
        shown(Some(partition.lag_seconds)),
        state,
    ]
}
