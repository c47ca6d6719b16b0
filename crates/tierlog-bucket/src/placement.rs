//! Which log holds each partition, from which offset, and which holds each consumer group's commits.
//!
//! It follows from the catalog's entries alone, so every broker that has read as far agrees. Storing and ordering those
//! entries is left to `catalog`.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::format::as_v1;
use tierlog_core::parts::Handover;
use tierlog_core::parts::transactions::TransactionsAndSource;
use tierlog_core::{Epoch, LogId, Offset, PartitionId, Result, Topic, err, limits};

/// The assignment of a partition to one log, which lasts until the partition's next move.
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

/// The move of a partition that one log has closed, and that continues in another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    /// The partition.
    pub partition: PartitionId,
    /// The [`entry`](Assignment::entry) of the assignment that ends.
    ///
    /// After a failover, both the old leader and the new one may record the same move. A move applies only while this
    /// assignment is the current one, so the second has no effect, even if the partition has moved back meanwhile.
    pub after: u64,
    /// Its next log.
    pub to: LogId,
    /// The state that the next log starts the partition with.
    #[serde(with = "as_v1")]
    pub handover: Handover,
}

impl Move {
    /// What the stored form of these moves leaves out, as format 1 has no place for it.
    pub fn transactions_and_sources(moves: &[Self]) -> BTreeMap<PartitionId, TransactionsAndSource> {
        let with_any = moves.iter().filter(|it| !it.handover.transactions_and_source.is_empty());
        with_any.map(|it| (it.partition, it.handover.transactions_and_source.clone())).collect()
    }

    /// Puts that back.
    pub fn restore_transactions_and_sources(
        moves: &mut [Self],
        mut left_out: BTreeMap<PartitionId, TransactionsAndSource>,
    ) {
        for it in moves {
            it.handover.transactions_and_source = left_out.remove(&it.partition).unwrap_or_default();
        }
    }
}

/// One of 256 hash slots for consumer groups and transactional ids. All those in a slot are coordinated by one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot(u8);

impl Slot {
    /// A group's slot. The function must never change, or stored commits would be looked for in the wrong log.
    pub fn of(group: &str) -> Self {
        Self(crc32fast::hash(group.as_bytes()) as u8)
    }
}

/// A catalog entry that changes the placement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    /// The bucket becomes a cluster's. These slots have commits in log 0, and stay there.
    BecomeCluster(Vec<Slot>),
    AddLog,
    /// A slot is used for the first time. It goes to the first of the logs that have the fewest slots.
    ///
    /// The entry does not name that log: whoever reads the catalog works it out. So the rule is part of the format,
    /// and another would look for a group's commits in the wrong log. A new rule needs a new kind of entry.
    Assign(Slot),
    Move(Vec<Move>),
}

/// Where every partition and group is. A standalone broker has them all in log 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    is_cluster: bool,
    next_partition_id: PartitionId,
    /// For each log after log 0, the first partition that was created after it. New partitions are assigned
    /// round-robin to the logs that exist then, so adding a log moves none.
    added: Vec<PartitionId>,
    /// Each moved partition's assignments after its first.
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
        match self.moved.get(&partition).and_then(|later| later.last()) {
            Some(current) => *current,
            None => self.first_assignment(partition),
        }
    }

    /// Each of a partition's assignments in order, with its offsets. The last has no end.
    pub fn assignments(&self, partition: PartitionId) -> Vec<(Assignment, Range<Offset>)> {
        let later = self.moved.get(&partition).map_or(&[][..], Vec::as_slice);
        let ends = later.iter().map(|next| next.from).chain([Offset::MAX]);
        let all = [self.first_assignment(partition)].into_iter().chain(later.iter().copied());
        all.zip(ends).map(|(assignment, end)| (assignment, assignment.from..end)).collect()
    }

    /// The partitions that have ever moved, each with its current assignment.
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

    fn first_assignment(&self, partition: PartitionId) -> Assignment {
        let logs = self.added.partition_point(|first| *first <= partition) as u64 + 1;
        Assignment { log: LogId((partition.0 % logs) as u16), ..Assignment::default() }
    }

    pub(crate) fn note_partitions(&mut self, topic: &Topic) {
        let next = topic.shards().next_back().map(|last| PartitionId(last.id.0 + 1));
        self.next_partition_id = self.next_partition_id.max(next.unwrap_or_default());
    }

    pub(crate) fn retain_partitions(&mut self, keep: impl Fn(PartitionId) -> bool) {
        self.moved.retain(|partition, _| keep(*partition));
    }

    /// Whether a move is still to be made.
    pub(crate) fn is_pending(&self, it: &Move) -> bool {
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
            Change::Move(moves) if !moves.iter().all(|it| self.is_pending(it)) => {
                Err(err!(InvalidRequest, "it moves a partition from where that is not"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&mut self, entry: u64, change: Change) {
        match change {
            Change::BecomeCluster(used) => {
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
        let old = Slot::of("billing");
        let new = Slot::of("audit");
        placement.next_partition_id = PartitionId(3);
        placement.apply(1, Change::BecomeCluster(vec![old]));
        placement.apply(1, Change::AddLog);
        assert_eq!(placement.log_of(new), None);
        placement.next_partition_id = PartitionId(6);
        placement.apply(1, Change::Assign(new));
        placement.apply(1, Change::AddLog);
        let logs = Vec::from_iter((0..9).map(|partition| placement.assignment(PartitionId(partition)).log.0));
        assert_eq!(logs, [0, 0, 0, 1, 0, 1, 0, 1, 2]);
        assert_eq!(placement.log_of(old), Some(LogId(0)));
        assert_eq!(placement.log_of(new), Some(LogId(1)));
    }

    #[test]
    fn a_slot_is_the_low_byte_of_the_crc_32_of_a_name() {
        assert_eq!(Slot::of("123456789"), Slot(0x26));
    }
}
