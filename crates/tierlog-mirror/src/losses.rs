//! What a promotion without the source may lose, as far as the target can tell.

use std::collections::BTreeMap;
use std::time::Duration;

use tierlog_core::mirror::SourceTransaction;
use tierlog_core::text;
use tierlog_http::api::{MirroredPartition, MirroredTopic};

/// A line for each partition of `topics` that is known to lack something, and for each transaction that is open in one.
/// `all` has every mirrored topic, since a transaction may span those that are not being promoted too.
pub fn possible_losses(topics: &[MirroredTopic], all: &[MirroredTopic]) -> Vec<String> {
    let mut commits = BTreeMap::<_, Vec<_>>::new();
    for (name, partition) in named_partitions(all) {
        for commit in partition.last_commits.iter().map(SourceTransaction::from) {
            commits.entry(commit.producer).or_default().push((name.clone(), commit));
        }
    }

    let mut lines = Vec::new();
    for (name, partition) in named_partitions(topics) {
        lines.extend(missing_records(partition).map(|missing| format!("{name} {missing}")));
        for open in partition.open_transactions.iter().map(SourceTransaction::from) {
            let mut line = format!("{name}: the open transaction from offset {} is aborted", open.first);
            let mut elsewhere =
                commits.get(&open.producer).into_iter().flatten().filter(|(other, _)| *other != name);
            if let Some((other, _)) = elsewhere.find(|(_, commit)| open.may_have_ended_by(commit)) {
                line += &format!(
                    ", but may have been committed at the source: its producer has since committed in {other}"
                );
            }
            lines.push(line);
        }
    }
    lines
}

fn named_partitions(topics: &[MirroredTopic]) -> impl Iterator<Item = (String, &MirroredPartition)> {
    topics.iter().flat_map(|MirroredTopic { topic, partitions, .. }| {
        partitions.iter().map(move |it| (format!("partition {} of {topic:?}", it.partition), it))
    })
}

fn missing_records(partition: &MirroredPartition) -> Option<String> {
    let MirroredPartition { end, source_end, lag_seconds, .. } = *partition;
    match source_end {
        Some(source_end) if source_end > end => {
            Some(format!("is missing offsets {end} to {}, and any later ones", source_end.0 - 1))
        }
        Some(_) if lag_seconds == 0 => None,
        Some(_) => {
            let age = text::duration(Duration::from_secs(lag_seconds));
            Some(format!("may be missing what was written in the last {age}, from offset {end}"))
        }
        None => Some(format!(
            "may be missing records from offset {end}: no mirror has told its leader of the source"
        )),
    }
}
