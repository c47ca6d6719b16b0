//! One log's part in a [barrier](tierlog_core::Barriers).

use serde::{Deserialize, Serialize};
use tierlog_core::{BarrierEnd, Result, err};

use super::Leader;
use crate::log::Progress;

/// Each gives the log's end as it finds it. Brokers send these by their index, so a new one goes last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BarrierStep {
    /// Waits until the bucket has the log that far.
    Upload,
    /// Holds appends back for a moment.
    Pause,
    /// Lets them go on, and waits until the bucket has the log up to them.
    Resume,
}

impl Leader {
    pub async fn take_barrier_step(&self, step: BarrierStep) -> Result<BarrierEnd> {
        if !self.options.offload {
            return Err(err!(Unsupported, "the bucket has no records while bucket.offload = false"));
        }
        self.log.check_running()?;
        let end = self.log.update(|locked| {
            match step {
                BarrierStep::Upload => {}
                BarrierStep::Pause => locked.pause_appends(),
                BarrierStep::Resume => locked.resume_appends(),
            }
            BarrierEnd { epoch: locked.epoch(), position: locked.end() }
        });
        match step {
            BarrierStep::Pause => {}
            _ if self.options.upload_interval().is_none() => self.archive_all().await?,
            _ => {
                let required = Progress::uploaded(end.position);
                self.log.lock().watermarks_mut().request(required);
                self.log.ack(required).await?;
            }
        }
        Ok(end)
    }
}
