//! How a leader with nothing to upload learns that it has been fenced, or that the catalog has changed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::Leadership;
use tierlog_core::{Result, async_trait};
use tokio::time::{Instant, sleep};

use crate::job::Worker;
use crate::log::Log;

const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct IdleCheck {
    log: Arc<Log>,
    leadership: Leadership,
    late_changes: Arc<LateCatalogChanges>,
}

/// When the catalog last turned out to have a change that this leader did not know of.
#[derive(Default)]
pub(crate) struct LateCatalogChanges(Mutex<Option<Instant>>);

impl LateCatalogChanges {
    pub fn any_within(&self, period: Duration) -> bool {
        self.0.lock().is_some_and(|found_at| found_at.elapsed() < period)
    }

    fn note(&self) {
        *self.0.lock() = Some(Instant::now());
    }
}

impl IdleCheck {
    pub fn new(log: &Arc<Log>, leadership: Leadership, late_changes: &Arc<LateCatalogChanges>) -> Self {
        Self { log: log.clone(), leadership, late_changes: late_changes.clone() }
    }
}

#[async_trait]
impl Worker for IdleCheck {
    async fn step(&mut self) -> Result<()> {
        sleep(INTERVAL).await;
        self.leadership.check().await?;
        // A change whose caller got an error, or died, may have landed all the same.
        if self.log.catalog().poll().await? {
            self.late_changes.note();
        }
        Ok(())
    }
}
