//! Which log carries each partition from which offset, and each group. It follows from the catalog's entries alone.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::format::as_v1;
use tierlog_core::parts::Handover;
use tierlog_core::{Epoch, LogId, Offset, PartitionId, Result, Topic, TopicChange, err, limits};

/// The part of a partition's life that it spends on one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// The log.
    pub log: LogId,
    /// The first offset that it gets there.
    pub from: Offset,
    /// Its leader epoch there is this plus the log's epoch.
    pub epoch_base: Epoch,
    /// The catalog entry that moved it there, or 0 if it began there.
    pub entry: u64,
}

/// A partition that one log has closed, and that goes on in another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    /// The partition.
    pub partition: PartitionId,
    /// The entry of the stay that ends, so that a move is made once however many report it.
    pub after: u64,
    /// Its next log.
    pub to: LogId,
    /// Its state.
    #[serde(with = "as_v1")]
    pub handover: Handover,
}

/// One of the 256 sets of groups, which stay together on one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(u8);

impl Slot {
    /// A group's slot. Stored commits rely on it, so the function never changes.
    pub fn of(group: &str) -> Self {
        Self(crc32fast::hash(group.as_bytes()) as u8)
    }
}

/// A catalog entry that changes the placement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// The bucket becomes a cluster's. These slots have commits in log 0, and stay there.
    Found(Vec<Slot>),
    AddLog,
    /// A slot is used for the first time.
    Assign(Slot),
    Move(Vec<Move>),
}

/// The last changes to topics that a broker has read, so that it can tell brokers which cannot read them.
#[derive(Debug)]
pub struct RecentChanges {
    complete_after: u64,
    changes: VecDeque<(u64, TopicChange)>,
}

impl RecentChanges {
    const KEPT: usize = 256;

    pub(crate) fn after(entry: u64) -> Self {
        Self { complete_after: entry, changes: VecDeque::new() }
    }

    pub(crate) fn push(&mut self, entry: u64, change: TopicChange) {
        self.changes.push_back((entry, change));
        if self.changes.len() > Self::KEPT
            && let Some((forgotten, _)) = self.changes.pop_front()
        {
            self.complete_after = forgotten;
        }
    }

    /// Every change after this catalog entry is here.
    pub fn complete_after(&self) -> u64 {
        self.complete_after
    }

    /// Each change with the number of its entry, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &TopicChange)> {
        self.changes.iter().map(|(entry, change)| (*entry, change))
    }
}

/// Where everything is. A broker alone has all of it in log 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    is_cluster: bool,
    next_partition_id: PartitionId,
    /// For each log after log 0, the first partition that was made after it. New partitions go round the logs in turn.
    added: Vec<PartitionId>,
    /// The stays after a partition's first.
    moved: BTreeMap<PartitionId, Vec<Assignment>>,
    slots: BTreeMap<Slot, LogId>,
}

impl Placement {
    /// Whether the bucket is a cluster's.
    pub fn is_cluster(&self) -> bool {
        self.is_cluster
    }

    /// Every log.
    pub fn logs(&self) -> impl ExactSizeIterator<Item = LogId> + use<> {
        (0..self.added.len() as u16 + 1).map(LogId)
    }

    /// The id that the next new partition gets.
    pub fn next_partition_id(&self) -> PartitionId {
        self.next_partition_id
    }

    /// Where a partition is now.
    pub fn assignment(&self, partition: PartitionId) -> Assignment {
        self.moved
            .get(&partition)
            .and_then(|later| later.last())
            .copied()
            .unwrap_or_else(|| self.first_stay(partition))
    }

    /// Each of a partition's stays in order, with its offsets. The last has no end.
    pub fn assignments(&self, partition: PartitionId) -> Vec<(Assignment, Range<Offset>)> {
        let later = self.moved.get(&partition).map_or(&[][..], Vec::as_slice);
        let ends = later.iter().map(|next| next.from).chain([Offset::MAX]);
        let all = [self.first_stay(partition)].into_iter().chain(later.iter().copied());
        all.zip(ends).map(|(assignment, end)| (assignment, assignment.from..end)).collect()
    }

    /// The partitions that have ever moved, each with its present stay.
    pub fn moved(&self) -> impl Iterator<Item = (PartitionId, Assignment)> {
        self.moved.keys().map(|partition| (*partition, self.assignment(*partition)))
    }

    /// The log of a slot's commits. In a cluster, one that has never been used has none.
    pub fn log_of(&self, slot: Slot) -> Option<LogId> {
        if self.is_cluster { self.slots.get(&slot).copied() } else { Some(LogId(0)) }
    }

    /// Whether any group's commits are in this log.
    pub fn has_groups(&self, log: LogId) -> bool {
        !self.is_cluster || self.slots.values().any(|assigned| *assigned == log)
    }

    fn first_stay(&self, partition: PartitionId) -> Assignment {
        let logs = self.added.partition_point(|first| *first <= partition) as u64 + 1;
        Assignment { log: LogId((partition.0 % logs) as u16), ..Assignment::default() }
    }

    pub(crate) fn note_partitions(&mut self, topic: &Topic) {
        let next = topic.shards().next_back().map(|last| PartitionId(last.id.0 + 1));
        self.next_partition_id = self.next_partition_id.max(next.unwrap_or_default());
    }

    pub(crate) fn retain_shards(&mut self, keep: impl Fn(PartitionId) -> bool) {
        self.moved.retain(|partition, _| keep(*partition));
    }

    /// Whether a move is still to be made.
    pub(crate) fn awaits(&self, it: &Move) -> bool {
        let assignment = self.assignment(it.partition);
        assignment.entry == it.after
            && assignment.from <= it.handover.next
            && usize::from(it.to.0) < self.logs().len()
    }

    pub(crate) fn check(&self, change: &Change) -> Result<()> {
        match change {
            Change::AddLog if self.logs().len() >= limits::LOGS => {
                Err(err!(LimitReached, "a cluster may have {} logs", limits::LOGS))
            }
            Change::Move(moves) if !moves.iter().all(|it| self.awaits(it)) => {
                Err(err!(InvalidRequest, "it moves a partition from where that is not"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, entry: u64, change: Change) {
        match change {
            Change::Found(used) => {
                self.is_cluster = true;
                self.slots.extend(used.into_iter().map(|slot| (slot, LogId(0))));
            }
            Change::AddLog => self.added.push(self.next_partition_id),
            Change::Assign(slot) => {
                let load = |log: &LogId| self.slots.values().filter(|assigned| *assigned == log).count();
                let log = self.logs().min_by_key(load).unwrap_or_default();
                self.slots.entry(slot).or_insert(log);
            }
            Change::Move(moves) => {
                for Move { partition, to, handover, .. } in moves {
                    let assignment =
                        Assignment { log: to, from: handover.next, epoch_base: handover.epoch, entry };
                    self.moved.entry(partition).or_default().push(assignment);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_a_log_remaps_no_partition_and_no_group() {
        let mut placement = Placement::default();
        let [old, new] = ["billing", "audit"].map(Slot::of);
        placement.next_partition_id = PartitionId(3);
        [Change::Found(vec![old]), Change::AddLog].into_iter().for_each(|change| placement.apply(1, change));
        assert_eq!(placement.log_of(new), None);
        placement.next_partition_id = PartitionId(6);
        [Change::Assign(new), Change::AddLog].into_iter().for_each(|change| placement.apply(1, change));
        let logs = Vec::from_iter((0..9).map(|partition| placement.assignment(PartitionId(partition)).log.0));
        assert_eq!(logs, [0, 0, 0, 1, 0, 1, 0, 1, 2]);
        assert_eq!([old, new].map(|slot| placement.log_of(slot)), [Some(LogId(0)), Some(LogId(1))]);
    }

    #[test]
    fn a_slot_is_the_low_byte_of_the_crc_32_of_a_name() {
        assert_eq!(Slot::of("123456789"), Slot(0x26));
    }
}
