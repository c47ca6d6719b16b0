//! The engine's [`Barriers`].
//!
//! Logs reach the bucket apart, so the bucket may have a transaction's marker in one log and lack its records in
//! another. A backup must end every log at the same moment. So each leader is asked for its log's end twice, the second
//! time only once all have answered the first. If no log has grown between, they all ended there when the last one
//! first answered. The pause only makes that likely, so nothing depends on its lasting.

use futures_util::future::join_all;
use tierlog_core::{Barrier, BarrierEnd, Barriers, LogId, Result, Token, async_trait, err};

use super::Engine;
use crate::leader::BarrierStep;
use crate::transactions::{Answer, Call, unexpected};

impl Engine {
    async fn ends_after(&self, logs: &[LogId], step: BarrierStep) -> Result<Vec<BarrierEnd>> {
        let ask = async |log: &LogId| match self.call(*log, Call::Barrier(step)).await? {
            Answer::End(end) => Ok(end),
            _ => Err(unexpected()),
        };
        join_all(logs.iter().map(ask)).await.into_iter().collect()
    }
}

#[async_trait]
impl Barriers for Engine {
    async fn barrier(&self, cluster: Token) -> Result<Barrier> {
        self.leaders()?;
        if cluster != self.shared.cluster {
            return Err(err!(InvalidRequest, "this broker runs on another bucket"));
        }
        if self.is_clustered() {
            self.refresh_catalog().await?;
        }
        let logs = Vec::from_iter(self.shared.catalog.placement().logs());
        // This also finds a log that is not served, or cut off from the bucket, before any other is paused for it.
        let uploaded = self.ends_after(&logs, BarrierStep::Upload).await?;
        if logs.len() == 1 {
            return Ok(Barrier { logs: uploaded });
        }

        let paused = self.ends_after(&logs, BarrierStep::Pause).await;
        let resumed = self.ends_after(&logs, BarrierStep::Resume).await?;
        if paused? != resumed {
            return Err(err!(Unavailable, "a log took writes again before every other had paused"));
        }
        Ok(Barrier { logs: resumed })
    }
}
