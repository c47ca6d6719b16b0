//! The commits that open transactions have sent for groups.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::encoding::AsV1;
use crate::parts::commit_weight;
use crate::{Commit, PartitionId, ProducerId, Result, TransactionKey, err, limits, text};

type Change = (PartitionId, Option<Commit>);

/// Every group's pending commits, within [`limits::TRANSACTIONS_BYTES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct PendingOffsets {
    groups: BTreeMap<String, BTreeMap<ProducerId, Pending>>,
    /// It is not stored, so that the way to weigh may change.
    #[serde(skip)]
    weight: u64,
}

#[derive(Deserialize)]
struct Stored {
    groups: BTreeMap<String, BTreeMap<ProducerId, Pending>>,
}

impl From<Stored> for PendingOffsets {
    fn from(Stored { groups }: Stored) -> Self {
        let weight = groups.iter().map(|(group, by_producer)| group_weight(group, by_producer)).sum();
        Self { groups, weight }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Pending {
    serial: u64,
    commits: BTreeMap<PartitionId, AsV1<Option<Commit>>>,
}

fn weight<'a>(group: &str, commits: impl Iterator<Item = &'a Option<Commit>>) -> u64 {
    commits.map(|commit| commit_weight(group, commit.as_ref()).max(64) as u64).sum()
}

fn group_weight(group: &str, by_producer: &BTreeMap<ProducerId, Pending>) -> u64 {
    let commits = by_producer.values().flat_map(|pending| pending.commits.values());
    weight(group, commits.map(|AsV1(commit)| commit))
}

impl PendingOffsets {
    pub(super) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The groups that have any.
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.groups.keys()
    }

    /// Each transaction in each group.
    pub fn iter(&self) -> impl Iterator<Item = (&String, TransactionKey)> {
        self.groups.iter().flat_map(|(group, by_producer)| {
            by_producer
                .iter()
                .map(move |(&producer, it)| (group, TransactionKey { producer, serial: it.serial }))
        })
    }

    /// The partitions in which a group's commit may be about to change. One may come more than once.
    pub fn unstable(&self, group: &str) -> impl Iterator<Item = PartitionId> {
        self.groups.get(group).into_iter().flatten().flat_map(|(_, pending)| pending.commits.keys().copied())
    }

    /// The partitions in which one transaction has commits of a group, unless it has sent none.
    pub fn of(&self, group: &str, key: TransactionKey) -> Option<impl Iterator<Item = PartitionId>> {
        let pending = self.groups.get(group)?.get(&key.producer)?;
        (pending.serial == key.serial).then(|| pending.commits.keys().copied())
    }

    /// Each group and transaction that has commits in any of these partitions.
    pub fn pending_in(&self, partitions: &BTreeSet<PartitionId>) -> Vec<(String, TransactionKey)> {
        let mut found = Vec::new();
        for (group, by_producer) in &self.groups {
            for (&producer, pending) in by_producer {
                if pending.commits.keys().any(|partition| partitions.contains(partition)) {
                    found.push((group.clone(), TransactionKey { producer, serial: pending.serial }));
                }
            }
        }
        found
    }

    /// Checks that there is room for these.
    pub fn check(&self, group: &str, commits: &[Change]) -> Result<()> {
        let more = weight(group, commits.iter().map(|(_, commit)| commit));
        if self.weight.saturating_add(more) <= limits::TRANSACTIONS_BYTES as u64 {
            return Ok(());
        }
        let limit = text::size(limits::TRANSACTIONS_BYTES as u64);
        Err(err!(LimitReached, "the offsets in open transactions fill their {limit}"))
    }

    /// Those of the same producer's earlier transaction, whose marker was lost, are dropped.
    pub(super) fn add(&mut self, group: String, key: TransactionKey, commits: Vec<Change>) {
        self.change(&group, |by_producer| {
            let fresh = || Pending { serial: key.serial, commits: BTreeMap::new() };
            let pending = by_producer.entry(key.producer).or_insert_with(fresh);
            if pending.serial != key.serial {
                *pending = fresh();
            }
            pending.commits.extend(commits.into_iter().map(|(partition, commit)| (partition, AsV1(commit))));
        });
    }

    pub(super) fn take(&mut self, group: &str, key: TransactionKey) -> Vec<Change> {
        if self.of(group, key).is_none() {
            return Vec::new();
        }
        let taken = self.change(group, |by_producer| by_producer.remove(&key.producer));
        let commits = taken.into_iter().flat_map(|pending| pending.commits);
        commits.map(|(partition, AsV1(commit))| (partition, commit)).collect()
    }

    /// Notes commits that are in no transaction. As in Kafka, the commit that was written last wins.
    pub fn supersede(&mut self, group: &str, later: &[Change]) {
        if !self.groups.contains_key(group) {
            return;
        }
        self.change(group, |by_producer| {
            for pending in by_producer.values_mut() {
                for (partition, _) in later {
                    pending.commits.remove(partition);
                }
            }
            // That of a hanging transaction would stay for ever.
            by_producer.retain(|_, pending| !pending.commits.is_empty());
        });
    }

    fn change<T>(&mut self, group: &str, change: impl FnOnce(&mut BTreeMap<ProducerId, Pending>) -> T) -> T {
        let by_producer = self.groups.entry(group.to_owned()).or_default();
        let others = self.weight.saturating_sub(group_weight(group, by_producer));
        let outcome = change(by_producer);
        self.weight = others.saturating_add(group_weight(group, by_producer));
        if by_producer.is_empty() {
            self.groups.remove(group);
        }
        outcome
    }
}
