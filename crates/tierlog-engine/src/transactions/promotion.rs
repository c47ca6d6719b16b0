//! Promoting copies: ending their imports, and the transactions that their source has left open.

use tierlog_core::mirror::{PartitionCopy, Stage};
use tierlog_core::parts::mirroring::MirrorEvent;
use tierlog_core::{PartitionId, Result, TransactionKey};
use tierlog_local::frame::Event;

use super::Site;
use crate::log::Locked;

impl Site {
    /// See [`Mirrors::promote`](tierlog_core::Mirrors::promote). It can be repeated, and then finishes what was begun.
    pub(super) async fn promote(&self, partitions: &[PartitionId]) -> Result<Vec<Result<PartitionCopy>>> {
        let mut copies = Vec::with_capacity(partitions.len());
        for &partition in partitions {
            copies.push(self.promote_one(partition).await);
        }
        // The catalog says next that the topic takes writes. If a lost tail then took these frames, the partition would
        // be a copy again. And once this has answered, the source may be thrown away.
        self.leader.make_safe().await?;
        Ok(copies)
    }

    /// The imports end first, or one could go on from the offset after our own marker.
    async fn promote_one(&self, partition: PartitionId) -> Result<PartitionCopy> {
        let before = self.leader.describe_copy(&mut self.log().lock(), partition)?;
        let end_imports = |locked: &mut Locked| {
            locked.writable_partition(partition)?;
            let is_open = matches!(locked.describe_copy(partition).stage, Stage::Empty | Stage::Mirrored);
            Ok(is_open.then_some(Event::Mirror(partition, MirrorEvent::Promote)))
        };
        let last = self
            .leader
            .writer()
            .append_event_then(end_imports, |locked| locked.describe_copy(partition))
            .await?;
        for open in &last.open {
            self.abort_alone(partition, TransactionKey::mirrored(open.producer)).await?;
        }
        Ok(PartitionCopy { committed: before.committed, lag: before.lag, ..last })
    }
}
