//! The offsets that groups have committed. They are kept until they are deleted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::topic::check_name;
use crate::{Commit, Error, Result, ShardId, err, limits};

/// Every group's commits, within [`limits::GROUP_OFFSETS_BYTES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupOffsets {
    pub(crate) groups: BTreeMap<String, BTreeMap<ShardId, Commit>>,
    pub(crate) weight: usize,
}

/// What a commit counts as against [`limits::GROUP_OFFSETS_BYTES`].
pub fn commit_weight(group: &str, commit: Option<&Commit>) -> usize {
    commit.map_or(0, |commit| 64 + group.len() + commit.metadata.len())
}

/// The error for a change that would pass that limit.
pub fn commits_full() -> Error {
    let limit = crate::text::size(limits::GROUP_OFFSETS_BYTES as u64);
    err!(LimitReached, "committed offsets fill their {limit}; delete groups that are not used")
}

impl GroupOffsets {
    /// Checks that a change is within the limits.
    pub fn check(&self, group: &str, commits: &[(ShardId, Option<Commit>)]) -> Result<()> {
        check_name("group", group, limits::GROUP_NAME_BYTES)?;
        let mut growth = 0;
        for (partition, commit) in commits {
            if commit.as_ref().is_some_and(|commit| commit.metadata.len() > limits::COMMIT_METADATA_BYTES) {
                return Err(err!(
                    TooLarge,
                    "a commit's metadata is over {} bytes",
                    limits::COMMIT_METADATA_BYTES
                ));
            }
            let old = self.groups.get(group).and_then(|commits| commits.get(partition));
            growth += commit_weight(group, commit.as_ref()).saturating_sub(commit_weight(group, old));
        }
        if growth > 0 && self.weight + growth > limits::GROUP_OFFSETS_BYTES {
            return Err(commits_full());
        }
        Ok(())
    }

    /// Sets commits, or with `None` removes them.
    pub fn apply(&mut self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) {
        let kept = self.groups.entry(group.to_owned()).or_default();
        for (partition, commit) in commits {
            self.weight += commit_weight(group, commit.as_ref());
            let old = match commit {
                Some(commit) => kept.insert(partition, commit),
                None => kept.remove(&partition),
            };
            self.weight = self.weight.saturating_sub(commit_weight(group, old.as_ref()));
        }
        if kept.is_empty() {
            self.groups.remove(group);
        }
    }

    /// The groups that have a commit in a partition that `live` accepts.
    pub fn names(&self, live: impl Fn(ShardId) -> bool) -> Vec<String> {
        let in_use = self.groups.iter().filter(|(_, commits)| commits.keys().copied().any(&live));
        in_use.map(|(group, _)| group.clone()).collect()
    }

    /// One group's commits.
    pub fn of(&self, group: &str) -> impl Iterator<Item = (ShardId, &Commit)> {
        self.groups.get(group).into_iter().flatten().map(|(partition, commit)| (*partition, commit))
    }

    /// One group's commit in one partition.
    pub fn get(&self, group: &str, shard: ShardId) -> Option<&Commit> {
        self.groups.get(group)?.get(&shard)
    }

    /// Forgets the partitions for which `keep` is false.
    pub fn retain_shards(&mut self, keep: impl Fn(ShardId) -> bool) {
        self.groups.retain(|group, commits| {
            for (_, commit) in commits.extract_if(.., |partition, _| !keep(*partition)) {
                self.weight = self.weight.saturating_sub(commit_weight(group, Some(&commit)));
            }
            !commits.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, Offset};

    #[test]
    fn when_full_old_commits_still_move_and_deleting_makes_room() {
        let commit = |shard| {
            let metadata = "m".repeat(limits::COMMIT_METADATA_BYTES);
            vec![(ShardId(shard), Some(Commit { metadata, ..Commit::at(Offset(1)) }))]
        };
        let mut groups = GroupOffsets::default();
        let mut next = 0;
        while groups.check("g", &commit(next)).is_ok() {
            groups.apply("g", commit(next));
            next += 1;
        }
        assert_eq!(groups.check("g", &commit(next)).unwrap_err().kind(), ErrorKind::LimitReached);
        assert_eq!(groups.check("g", &commit(0)), Ok(()));
        groups.retain_shards(|_| false);
        assert_eq!(groups, GroupOffsets::default());
    }
}
