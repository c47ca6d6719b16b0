//! Making the log so far outlast its broker, for changes that a failover must not undo: an erasure, a promotion
//! and a repair.

use std::sync::Arc;

use tierlog_core::Result;

use super::Leader;
use crate::log::Progress;

impl Leader {
    /// Waits until the log so far is in the bucket, or on the disk if nothing goes to the bucket.
    pub async fn make_safe(self: &Arc<Self>) -> Result<()> {
        if !self.options.offload {
            return self.log.make_durable(Progress::fsynced(self.log.end())).await;
        }
        let leader = self.clone();
        self.reader.for_caller(async move { leader.put_in_bucket().await }).await
    }

    async fn put_in_bucket(&self) -> Result<()> {
        if self.options.upload_interval().is_none() {
            return self.archive_all().await;
        }
        let end = self.log.end();
        self.log.make_durable(Progress::uploaded(end)).await?;
        // The brokers that partitions have moved to read only this log's manifest, and a repair may give up a chunk. The
        // commit also shows that this broker still leads, and so that it has not missed records.
        self.committer.begin_with_state_at(end).await?.commit().await
    }
}
