//! The one definition of "exactly once". A [`TransactionModel`] is told what one transactional id's producers did, and
//! what they were answered. It is then shown what `read_committed` sees, and panics unless all of this holds:
//!
//! 1. Nothing is seen of a transaction that was aborted, or never asked to commit.
//! 2. A transaction is seen whole or not at all, once, and in order.
//! 3. One whose commit was acknowledged is seen, unless a crash was allowed to lose it.
//! 4. The group's commit is that of the last transaction that is seen.
//! 5. The last stable offset reaches the high watermark once every transaction has had its time.

use std::collections::{BTreeMap, BTreeSet};

use tierlog_core::{Durability, PartitionId, RawBounds};

use super::Crash;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    NotCommitted,
    /// Its commit was asked for, and is not known to have held.
    Either,
    Committed,
}

struct Sent {
    partitions: BTreeSet<PartitionId>,
    /// The highest of its topics'.
    level: Durability,
    fate: Fate,
}

/// Transactions are numbered from 1. Each writes its number once to some partitions, and commits it for a group.
#[derive(Default)]
pub struct TransactionModel {
    sent: BTreeMap<u64, Sent>,
}

/// What a reader of committed records finds, when nothing runs any more.
#[derive(Clone, Default)]
pub struct Seen {
    pub partitions: BTreeMap<PartitionId, (Vec<u64>, RawBounds)>,
    /// 0 if the group has none.
    pub commit: u64,
}

impl TransactionModel {
    pub fn begin(&mut self) -> u64 {
        let number = self.sent.len() as u64 + 1;
        self.sent.insert(
            number,
            Sent { partitions: BTreeSet::new(), level: Durability::Async, fate: Fate::NotCommitted },
        );
        number
    }

    pub fn write(&mut self, number: u64, partition: PartitionId, level: Durability) {
        let sent = self.get(number);
        sent.partitions.insert(partition);
        sent.level = sent.level.max(level);
    }

    pub fn request_commit(&mut self, number: u64) {
        self.get(number).fate = Fate::Either;
    }

    pub fn acknowledge_commit(&mut self, number: u64) {
        self.get(number).fate = Fate::Committed;
    }

    pub fn has_committed(&self) -> bool {
        self.sent.values().any(|sent| sent.fate == Fate::Committed)
    }

    pub fn crash(&mut self, crash: Crash) {
        for sent in self.sent.values_mut().filter(|sent| sent.fate == Fate::Committed) {
            if !Crash::survived_at(sent.level).contains(&crash) {
                sent.fate = Fate::Either;
            }
        }
    }

    /// For a backup, which may be from before any commit.
    pub fn forget_acknowledgements(&mut self) {
        for sent in self.sent.values_mut().filter(|sent| sent.fate == Fate::Committed) {
            sent.fate = Fate::Either;
        }
    }

    /// Checks one partition's records, at any moment.
    pub fn check_read(&self, numbers: &[u64]) {
        assert!(
            numbers.is_sorted_by(|one, next| one < next),
            "a transaction is doubled or out of order: {numbers:?}"
        );
        for number in numbers {
            assert_ne!(
                self.sent[number].fate,
                Fate::NotCommitted,
                "an aborted read, of transaction {number}"
            );
        }
    }

    pub fn check(&self, seen: &Seen) {
        let mut seen_in = BTreeMap::<u64, BTreeSet<PartitionId>>::new();
        for (partition, (numbers, raw)) in &seen.partitions {
            assert_eq!(raw.stable, raw.bounds.end, "the last stable offset sticks in partition {partition}");
            self.check_read(numbers);
            for number in numbers {
                seen_in.entry(*number).or_default().insert(*partition);
            }
        }
        for (number, sent) in &self.sent {
            match seen_in.get(number) {
                Some(partitions) => assert_eq!(*partitions, sent.partitions, "transaction {number} is torn"),
                None => assert_ne!(sent.fate, Fate::Committed, "a lost commit, of transaction {number}"),
            }
        }
        let last = seen_in.last_key_value().map_or(0, |(number, _)| *number);
        assert_eq!(seen.commit, last, "the group's offsets have parted from their records");
    }

    fn get(&mut self, number: u64) -> &mut Sent {
        self.sent.get_mut(&number).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::Offset;

    use super::*;

    const BOTH: [PartitionId; 2] = [PartitionId(0), PartitionId(1)];

    /// Of three transactions in both partitions, the first is committed, the second aborted, and the third in doubt.
    fn check(numbers: [&[u64]; 2], commit: u64, high_watermark: u64) {
        let mut model = TransactionModel::default();
        for _ in 0..3 {
            let number = model.begin();
            BOTH.into_iter().for_each(|partition| model.write(number, partition, Durability::Bucket));
        }
        model.acknowledge_commit(1);
        model.request_commit(3);
        model.crash(Crash::DiskLost);
        let mut raw = RawBounds::default();
        raw.bounds.end = Offset(high_watermark);
        model.check(&Seen {
            partitions: BOTH.into_iter().zip(numbers.map(|it| (it.to_vec(), raw))).collect(),
            commit,
        });
    }

    #[test]
    fn a_transaction_in_doubt_may_go_either_way() {
        check([&[1], &[1]], 1, 0);
        check([&[1, 3], &[1, 3]], 3, 0);
    }

    #[test]
    #[should_panic = "an aborted read"]
    fn an_aborted_read_is_caught() {
        check([&[1, 2], &[1, 2]], 2, 0);
    }

    #[test]
    #[should_panic = "is torn"]
    fn a_torn_transaction_is_caught() {
        check([&[1, 3], &[1]], 3, 0);
    }

    #[test]
    #[should_panic = "a lost commit"]
    fn a_lost_commit_is_caught() {
        check([&[], &[]], 0, 0);
    }

    #[test]
    #[should_panic = "parted from their records"]
    fn offsets_without_their_records_are_caught() {
        check([&[1], &[1]], 3, 0);
    }

    #[test]
    #[should_panic = "sticks"]
    fn a_stable_offset_that_sticks_is_caught() {
        check([&[1], &[1]], 1, 5);
    }
}
