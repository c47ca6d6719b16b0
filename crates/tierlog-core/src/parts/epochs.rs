//! Where each of a partition's leader epochs began, from which a consumer learns of a truncation.

use serde::{Deserialize, Serialize};

use crate::{Commit, Epoch, Offset};

/// The first offset of each epoch in which a partition was written to, except epochs whose records are all trimmed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochHistory(pub(crate) Vec<(Epoch, Offset)>);

impl EpochHistory {
    /// Notes a batch at `offset`.
    pub fn record(&mut self, epoch: Epoch, offset: Offset) {
        if self.0.last().is_none_or(|(last, _)| *last < epoch) {
            self.0.push((epoch, offset));
        }
    }

    /// The epoch in which the record at `offset` was written.
    pub fn epoch_at(&self, offset: Offset) -> Option<Epoch> {
        self.0.iter().rev().find(|(_, start)| *start <= offset).map(|(epoch, _)| *epoch)
    }

    /// The last epoch, not after `epoch`, in which the partition was written to.
    pub fn floor(&self, epoch: Epoch) -> Option<Epoch> {
        self.0.iter().rev().map(|(written, _)| *written).find(|written| *written <= epoch)
    }

    /// The offset after the last record that `epoch` or an earlier one wrote, in a partition that ends at `end`.
    pub fn end_of(&self, epoch: Epoch, end: Offset) -> Offset {
        self.0.iter().find(|(later, _)| *later > epoch).map_or(end, |(_, start)| *start)
    }

    /// A commit as a consumer should resume from it, in a partition that is in the epoch `present` and ends at `end`.
    ///
    /// If it points past the end of its epoch, the consumer had read records that were lost. Their offsets belong
    /// to other records now, so it moves back to the loss, or it would skip those.
    ///
    /// Its epoch is lowered to that of the record before it, or removed if there is no such record. librdkafka
    /// orders positions by epoch first, so with a later one it would refuse to commit anything that it then reads.
    pub fn clamp(&self, commit: &Commit, present: Epoch, end: Offset) -> Commit {
        let Some(epoch) = commit.known_epoch() else { return commit.clone() };
        let offset = if epoch < present { commit.offset.min(self.end_of(epoch, end)) } else { commit.offset };
        let epoch = if offset > end {
            Some(epoch)
        } else {
            self.epoch_before(offset).map(|before| before.min(epoch))
        };
        Commit { offset, epoch, metadata: commit.metadata.clone() }
    }

    /// Forgets the epochs whose records all lie before `first`, the partition's new first offset.
    ///
    /// The epoch of the record just before `first` stays. A group that has read everything has its commit there,
    /// and a loss that began at `first` is found from where that epoch ends.
    pub fn forget_before(&mut self, first: Offset) {
        let forgotten = self.begun_before(first).len().saturating_sub(1);
        if forgotten > 0 {
            self.0.drain(..forgotten);
            self.0.shrink_to_fit();
        }
    }

    fn epoch_before(&self, offset: Offset) -> Option<Epoch> {
        self.begun_before(offset).last().map(|(epoch, _)| *epoch)
    }

    fn begun_before(&self, offset: Offset) -> &[(Epoch, Offset)] {
        &self.0[..self.0.partition_point(|(_, start)| *start < offset)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_into_a_lost_tail_moves_back_to_the_loss() {
        let mut history = EpochHistory::default();
        for (epoch, offset) in [(1, 0), (1, 40), (3, 80)] {
            history.record(Epoch(epoch), Offset(offset));
        }
        let clamped = |epoch: Option<u32>| {
            let commit = Commit { epoch: epoch.map(Epoch), ..Commit::at(Offset(100)) };
            history.clamp(&commit, Epoch(3), Offset(120)).offset.0
        };
        assert_eq!([Some(1), Some(2), Some(3), Some(0), None].map(clamped), [80, 80, 100, 100, 100]);
        assert_eq!([79, 80].map(|offset| history.epoch_at(Offset(offset))), [Some(Epoch(1)), Some(Epoch(3))]);
    }

    /// Ten records in each of the epochs 1, 2, 4 and 5.
    fn four_epochs() -> EpochHistory {
        let mut history = EpochHistory::default();
        for (epoch, offset) in [(1, 0), (2, 10), (4, 20), (5, 30)] {
            history.record(Epoch(epoch), Offset(offset));
        }
        history
    }

    fn resumed(history: &EpochHistory, offset: u64, epoch: u32) -> (u64, Option<u32>) {
        let commit = Commit { epoch: Some(Epoch(epoch)), ..Commit::at(Offset(offset)) };
        let clamped = history.clamp(&commit, Epoch(6), Offset(40));
        (clamped.offset.0, clamped.epoch.map(|epoch| epoch.0))
    }

    #[test]
    fn a_commit_gets_the_epoch_of_the_record_before_it() {
        let history = four_epochs();
        assert_eq!(resumed(&history, 0, 6), (0, None));
        assert_eq!(resumed(&history, 10, 6), (10, Some(1)));
        assert_eq!(resumed(&history, 11, 9), (11, Some(2)));
        assert_eq!(resumed(&history, 25, 3), (20, Some(2)));
        assert_eq!(resumed(&history, 50, 6), (50, Some(6)), "past the end there is no record to ask");
    }

    #[test]
    fn forgetting_changes_no_commit_that_can_be_read_from_and_moves_no_other_into_range() {
        let whole = four_epochs();
        for first in 0..=40 {
            let mut pruned = whole.clone();
            pruned.forget_before(Offset(first));
            assert_eq!(pruned.0.len() as u64, 4 - first.saturating_sub(1) / 10);
            for offset in 0..45 {
                for epoch in 1..=6 {
                    let right = resumed(&whole, offset, epoch);
                    let found = resumed(&pruned, offset, epoch);
                    if right.0 >= first {
                        assert_eq!(found, right, "{offset} in epoch {epoch}, from {first}");
                    } else {
                        assert!(found.0 < first, "{offset} in epoch {epoch}, from {first}");
                    }
                }
            }
        }
    }
}
