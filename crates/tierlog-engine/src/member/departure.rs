//! The steps of one move off a log. Up to [`OutgoingMove::finish`], it can be given up.

use std::sync::Arc;

use tierlog_bucket::Move;
use tierlog_core::{LogId, PartitionId, Result};

use crate::leader::Leader;

/// Partitions on their way to other logs. Once any is closed, call [`reopen`](Self::reopen) or [`finish`](Self::finish).
pub struct OutgoingMove {
    leader: Arc<Leader>,
    closed: Vec<PartitionId>,
    is_archived: bool,
}

impl OutgoingMove {
    pub(super) fn new(leader: Arc<Leader>, closed: Vec<PartitionId>) -> Self {
        Self { leader, closed, is_archived: false }
    }

    /// Whether it has no partition closed.
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty()
    }

    /// Checks the moves and the bucket, and archives most of the log while the partitions still take writes.
    pub async fn prepare(&self, moves: &[(PartitionId, LogId)]) -> Result<()> {
        self.leader.prepare_to_move(moves).await
    }

    /// Closes partitions, each for another log, and archives the rest. It fails soon if the bucket stops answering.
    pub async fn close(&mut self, moves: &[(PartitionId, LogId)]) -> Result<()> {
        for &(partition, to) in moves {
            self.leader.close_partition(partition, to).await?;
            self.closed.push(partition);
        }
        self.leader.archive_while_the_bucket_answers().await?;
        self.is_archived = true;
        Ok(())
    }

    /// Gives the move up. After an error, some partitions are still closed.
    pub async fn reopen(&mut self) -> Result<()> {
        while let Some(&partition) = self.closed.last() {
            self.leader.reopen_partition(partition).await?;
            self.closed.pop();
        }
        Ok(())
    }

    /// What the catalog is to be told, if that is safe yet. Ask once, for the reason in [`finish`](Self::finish).
    pub fn archived_moves(&self) -> Option<Vec<Move>> {
        self.is_archived.then(|| self.leader.unrecorded_moves(&self.closed))
    }

    /// Keeps trying until the catalog has the moves or the log stops, whether or not it is waited for.
    pub async fn finish(&self) -> Result<()> {
        let leader = self.leader.clone();
        // These name the stay that they end. Another broker may record them, and a partition come back and be closed
        // again, while this still tries. Worked out anew, they would be that later move, which may yet be given up.
        let moves = leader.unrecorded_moves(&self.closed);
        let is_archived = self.is_archived;
        self.leader.log.host.run(async move { leader.record_moves(&moves, is_archived).await }).await
    }
}
