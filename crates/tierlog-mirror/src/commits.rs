//! Copying groups' commits.
//!
//! - A commit is held to the copy's end, or its consumer would be reset at the target.
//! - A group with members at the target is left alone.
//! - A commit goes backwards only if the source's was seen to. Any other that is further on at the target may be that
//!   of consumers which have moved there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::mirror::Stage;
use tierlog_core::{Commit, NodeId, Offset, Result, err};
use tierlog_http::Client;
use tierlog_http::api::{GroupPlace, MirroredTopic};
use tierlog_kafka::Address;

use crate::context::Context;
use crate::source::Connection;
use crate::source::messages::TopicPartition;
use crate::source::messages::groups::{ListGroups, ListedGroup, OffsetFetch};

const INTERVAL: Duration = Duration::from_secs(5);
/// Once in this many rounds, commits that have not changed are compared too. The target may have lost its tail.
const ROUNDS_PER_RECHECK: u64 = 6;

type Commits = BTreeMap<TopicPartition, Commit>;

/// The source's groups that match, and have commits in the partitions that are being copied.
#[derive(Default)]
pub(crate) struct SourceGroups {
    pub commits: BTreeMap<String, Commits>,
    pub with_members: BTreeSet<String>,
    /// Why some may be missing.
    pub failure: Option<tierlog_core::Error>,
}

pub(crate) struct CommitCopier {
    context: Arc<Context>,
    coordinators: BTreeMap<NodeId, Connection>,
    /// Each group's commits when they were last copied, held as they were then.
    copied: BTreeMap<String, Commits>,
    rounds: u64,
}

impl CommitCopier {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, coordinators: BTreeMap::new(), copied: BTreeMap::new(), rounds: 0 }
    }

    pub async fn keep_copying(mut self) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let groups = self.read().await;
            if let Err(error) = self.write(groups).await {
                self.context.table.lock().warn(error);
            }
        }
    }

    /// A broker that fails keeps back only its own groups.
    pub async fn read(&mut self) -> SourceGroups {
        let brokers = self.context.table.lock().brokers().clone();
        self.coordinators.retain(|node, known| brokers.get(node) == Some(known.address()));
        let mut groups = SourceGroups::default();
        for (node, address) in brokers {
            if let Err(error) = self.read_from(node, address, &mut groups).await {
                groups.failure = Some(error.context("cannot read groups' commits"));
            }
        }
        groups
    }

    async fn read_from(&mut self, node: NodeId, address: Address, groups: &mut SourceGroups) -> Result<()> {
        let options = &self.context.options;
        let broker = self.coordinators.entry(node).or_insert_with(|| options.source.connection(address));
        let refused = |code| err!(Unavailable, "the source's broker {node} answers {code}");
        let listed = broker.ask(&ListGroups).await?.map_err(refused)?;
        let mut outcome = Ok(());
        // Old clients commit under the empty name if they have none. No group can have it here.
        let wanted = listed.into_iter().filter(|it| !it.name.is_empty() && options.groups.contains(&it.name));
        for ListedGroup { name, has_members } in wanted {
            let mut commits = match broker.ask(&OffsetFetch(&name)).await? {
                Ok(commits) => commits,
                Err(code) => {
                    outcome = Err(refused(code).context(format_args!("the group {name:?}")));
                    continue;
                }
            };
            let table = self.context.table.lock();
            commits.retain(|partition, _| table.get(partition).is_some_and(|tracked| tracked.is_active()));
            if !commits.is_empty() {
                groups.with_members.extend(has_members.then(|| name.clone()));
                groups.commits.insert(name, commits);
            }
        }
        outcome
    }

    /// Writes all that it can, and gives the last failure.
    pub async fn write(&mut self, groups: SourceGroups) -> Result<()> {
        if groups.failure.is_none() {
            self.copied.retain(|group, _| groups.commits.contains_key(group));
        }
        self.rounds += 1;
        let mut outcome = groups.failure.map_or(Ok(()), Err);
        for (group, commits) in groups.commits {
            if let Err(error) = self.write_group(&group, commits).await {
                outcome = Err(error.context(format_args!("cannot copy the commits of the group {group:?}")));
            }
        }
        outcome
    }

    async fn write_group(&mut self, group: &str, commits: Commits) -> Result<()> {
        let held = self.held_to_ends(commits);
        let last = self.copied.get(group);
        if last == Some(&held) && !self.rounds.is_multiple_of(ROUNDS_PER_RECHECK) {
            return Ok(());
        }
        let target = self.context.target();
        let present = target.commits(group).await?.into_iter();
        let present =
            present.map(|it| (TopicPartition { topic: it.topic.into(), partition: it.partition }, it.offset));
        let (changes, further_on) = changes(&held, last, &present.collect());
        if further_on > 0 && last.is_none() {
            tracing::warn!(
                "the group {group:?} is further on at the target in {further_on} partitions, and stays there"
            );
        }

        let changes =
            changes.into_iter().map(|(it, commit)| (&*it.topic, it.partition, Some(commit.clone())));
        let changes = Vec::from_iter(changes);
        let committed = if changes.is_empty() { Ok(()) } else { target.commit(group, &changes).await };
        match committed {
            Ok(()) => drop(self.copied.insert(group.to_owned(), held)),
            Err(error) if error.code() == "group_active" => {
                self.context
                    .table
                    .lock()
                    .warn(format_args!("the group {group:?} is active at the target, and is left alone"));
                self.copied.remove(group);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn held_to_ends(&self, commits: Commits) -> Commits {
        let table = self.context.table.lock();
        let hold = |(partition, commit): (TopicPartition, Commit)| {
            let end = table.get(&partition)?.end?;
            Some((partition, Commit { offset: commit.offset.min(end), ..commit }))
        };
        commits.into_iter().filter_map(hold).collect()
    }
}

/// Lowers the target's commits that are past these copies' ends, as a failover can leave them. After a promotion other
/// records take those offsets, and the group would skip them. A running mirror lowers only those that it has itself
/// copied at a higher offset, so a forced promotion does it.
pub async fn hold_commits_to_ends(target: &Client, topics: &[MirroredTopic]) -> Result<()> {
    let end_of = |place: &GroupPlace| {
        let topic = topics.iter().find(|it| it.topic == place.topic)?;
        topic
            .partitions
            .get(place.partition as usize)
            .filter(|it| it.stage == Some(Stage::Mirrored))
            .map(|it| it.end)
    };
    for group in target.groups().await? {
        let places = target.commits(&group.name).await?;
        let lowered = places.iter().filter_map(|place| {
            let offset = end_of(place).filter(|end| *end < place.offset)?;
            Some((
                &*place.topic,
                place.partition,
                Some(Commit { offset, epoch: None, metadata: place.metadata.clone() }),
            ))
        });
        let lowered = Vec::from_iter(lowered);
        if !lowered.is_empty()
            && let Err(error) = target.commit(&group.name, &lowered).await
        {
            tracing::warn!(
                "the group {:?} has commits past the end, and will skip new records: {error}",
                group.name
            );
        }
    }
    Ok(())
}

/// The commits to write, and how many are not because the target's are further on.
fn changes<'a>(
    wanted: &'a Commits,
    last: Option<&Commits>,
    present: &BTreeMap<TopicPartition, Offset>,
) -> (Vec<(&'a TopicPartition, &'a Commit)>, usize) {
    let mut changes = Vec::new();
    let mut further_on = 0;
    for (partition, commit) in wanted {
        let last = last.and_then(|last| last.get(partition));
        if last == Some(commit) && present.get(partition) == Some(&commit.offset) {
            continue;
        }
        let was_rewound = last.is_some_and(|last| commit.offset < last.offset);
        if was_rewound || present.get(partition).is_none_or(|present| *present <= commit.offset) {
            changes.push((partition, commit));
        } else {
            further_on += 1;
        }
    }
    (changes, further_on)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_written(wanted: u64, last: Option<u64>, present: Option<u64>) -> bool {
        let partition = || TopicPartition { topic: "t".into(), partition: 0 };
        let commits = |offset| Commits::from([(partition(), Commit::at(Offset(offset)))]);
        let present = present.map(|offset| (partition(), Offset(offset))).into_iter().collect();
        !changes(&commits(wanted), last.map(commits).as_ref(), &present).0.is_empty()
    }

    #[test]
    fn a_commit_goes_backwards_only_with_the_sources() {
        assert!(is_written(0, None, None));
        assert!(is_written(20, Some(10), Some(10)));
        assert!(is_written(5, Some(10), Some(10)), "the group was reset at the source");
        assert!(!is_written(10, None, Some(30)), "its consumers have been here");
        assert!(!is_written(20, Some(10), Some(30)));
        assert!(!is_written(10, Some(10), Some(10)));
        assert!(is_written(10, Some(10), None), "the target has lost it");
    }
}
