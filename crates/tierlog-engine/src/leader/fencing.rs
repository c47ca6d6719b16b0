//! How a leader learns, off the path of its writes, that it has been fenced, or that the catalog has changed.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::Leadership;
use tierlog_core::{Result, async_trait};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::job::{Job, Worker};
use crate::log::Log;

const IDLE_INTERVAL: Duration = Duration::from_secs(10);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const OVERDUE_AFTER: Duration = Duration::from_secs(3);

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
        sleep(IDLE_INTERVAL).await;
        self.leadership.check().await?;
        // A change whose caller got an error, or died, may have landed all the same.
        if self.log.catalog().poll().await? {
            self.late_changes.note();
        }
        Ok(())
    }
}

/// The chunks that were acknowledged without a fencing check, and the check that follows them off the write path.
///
/// A stop keeps their records from being lost in a failover. The check is for two other things. A busy leader takes
/// numbers faster than a new one can chase them, and would keep that one from ever starting. And a PUT succeeds in the
/// wrong bucket too.
pub(super) struct UncheckedChunks {
    leadership: Leadership,
    counts: Mutex<Counts>,
    is_due: Notify,
}

#[derive(Default)]
struct Counts {
    landed: u64,
    /// How many had landed when the last check that passed began.
    checked: u64,
    /// None of the others landed before this.
    unchecked_since: Option<Instant>,
}

impl UncheckedChunks {
    pub fn start_checking(log: &Arc<Log>, leadership: Leadership) -> Arc<Self> {
        let chunks = Arc::new(Self { leadership, counts: Mutex::default(), is_due: Notify::new() });
        log.repeat(Job::CheckAfterUploads, BusyCheck(chunks.clone()));
        chunks
    }

    pub fn are_any(&self) -> bool {
        let counts = self.counts.lock();
        counts.landed > counts.checked
    }

    /// Notes a chunk that has landed. It waits for a check only if the one that is due keeps failing, or hangs.
    pub async fn add(&self) -> Result<()> {
        let since = {
            let mut counts = self.counts.lock();
            counts.landed += 1;
            *counts.unchecked_since.get_or_insert_with(Instant::now)
        };
        self.is_due.notify_one();
        if since.elapsed() > OVERDUE_AFTER { self.check().await } else { Ok(()) }
    }

    /// If the claim is missing, those chunks may have gone to another bucket. Only a new start uploads them again, so
    /// the check is the strict one.
    pub async fn check(&self) -> Result<()> {
        if !self.are_any() {
            return Ok(());
        }
        let began = Instant::now();
        let landed = self.counts.lock().landed;
        self.leadership.check_strictly().await?;

        let mut counts = self.counts.lock();
        if landed > counts.checked {
            counts.checked = landed;
            counts.unchecked_since = (counts.landed > landed).then_some(began);
        }
        Ok(())
    }
}

struct BusyCheck(Arc<UncheckedChunks>);

#[async_trait]
impl Worker for BusyCheck {
    async fn step(&mut self) -> Result<()> {
        let Self(chunks) = self;
        chunks.is_due.notified().await;
        sleep(BUSY_INTERVAL).await;
        chunks.check().await.inspect_err(|_| chunks.is_due.notify_one())
    }
}
