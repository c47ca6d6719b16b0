//! Where each of a shard's leader epochs began, by which a reader tells that records it saw were lost.

use serde::{Deserialize, Serialize};

use crate::{Commit, Epoch, Offset};

/// The first offset of each epoch in which a shard was written to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpochHistory(Vec<(Epoch, Offset)>);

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

    /// The last epoch, not after `epoch`, in which the shard was written to.
    pub fn floor(&self, epoch: Epoch) -> Option<Epoch> {
        self.0.iter().rev().map(|(written, _)| *written).find(|written| *written <= epoch)
    }

    /// The offset after the last record that `epoch` or an earlier one wrote, in a shard that ends at `end`.
    pub fn end_of(&self, epoch: Epoch, end: Offset) -> Offset {
        self.0.iter().find(|(later, _)| *later > epoch).map_or(end, |(_, start)| *start)
    }

    /// A commit that cannot skip records: if it points past the end of an earlier epoch, it read records that
    /// were lost, and their offsets belong to others now. Epochs start at 1; some clients send 0 for none.
    pub fn clamp(&self, commit: &Commit, present: Epoch, end: Offset) -> Commit {
        let ended = commit.epoch.filter(|epoch| (Epoch(1)..present).contains(epoch));
        let limit = ended.map_or(Offset::MAX, |epoch| self.end_of(epoch, end));
        Commit { offset: commit.offset.min(limit), ..commit.clone() }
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
}
