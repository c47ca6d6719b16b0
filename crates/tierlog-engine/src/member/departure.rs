//! The steps of one move off a log. Up to [`Departure::finish`], it can be given up.

use std::sync::Arc;

use tierlog_bucket::Move;
use tierlog_core::{LogId, Result, ShardId};

use crate::owner::Owner;

/// Shards on their way to other logs. Once any is closed, call [`reopen`](Self::reopen) or [`finish`](Self::finish).
pub struct Departure {
    owner: Arc<Owner>,
    closed: Vec<ShardId>,
    is_archived: bool,
}

impl Departure {
    pub(super) fn new(owner: Arc<Owner>, closed: Vec<ShardId>) -> Self {
        Self { owner, closed, is_archived: false }
    }

    /// Whether it has no shard closed.
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty()
    }

    /// Checks the moves and the bucket, and archives most of the log while the shards still take writes.
    pub async fn prepare(&self, moves: &[(ShardId, LogId)]) -> Result<()> {
        self.owner.prepare_to_move(moves).await
    }

    /// Closes shards, each for another log, and archives the rest. It fails soon if the bucket stops answering.
    pub async fn close(&mut self, moves: &[(ShardId, LogId)]) -> Result<()> {
        for &(shard, to) in moves {
            self.owner.close_shard(shard, to).await?;
            self.closed.push(shard);
        }
        self.owner.archive_while_the_bucket_answers().await?;
        self.is_archived = true;
        Ok(())
    }

    /// Gives the move up. After an error, some shards are still closed.
    pub async fn reopen(&mut self) -> Result<()> {
        while let Some(&shard) = self.closed.last() {
            self.owner.reopen_shard(shard).await?;
            self.closed.pop();
        }
        Ok(())
    }

    /// What the catalog is to be told, if that is safe yet. Ask once, for the reason in [`finish`](Self::finish).
    pub fn archived_moves(&self) -> Option<Vec<Move>> {
        self.is_archived.then(|| self.owner.unrecorded_moves(&self.closed))
    }

    /// Keeps trying until the catalog has the moves or the log stops, whether or not it is waited for.
    pub async fn finish(&self) -> Result<()> {
        let owner = self.owner.clone();
        // These name the stay that they end. Another broker may record them, and a shard come back and be closed
        // again, while this still tries. Worked out anew, they would be that later move, which may yet be given up.
        let moves = owner.unrecorded_moves(&self.closed);
        let is_archived = self.is_archived;
        self.owner.log.host.run(async move { owner.record_moves(&moves, is_archived).await }).await
    }
}
