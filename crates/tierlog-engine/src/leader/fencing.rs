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
    unchecked: Mutex<Option<Unchecked>>,
    is_due: Notify,
}

#[derive(Clone, Copy)]
struct Unchecked {
    /// None of them landed before this.
    since: Instant,
    /// Changes with each chunk.
    count: u64,
}

impl UncheckedChunks {
    pub fn start_checking(log: &Arc<Log>, leadership: Leadership) -> Arc<Self> {
        let chunks = Arc::new(Self { leadership, unchecked: Mutex::default(), is_due: Notify::new() });
        log.repeat(Job::CheckAfterUploads, BusyCheck(chunks.clone()));
        chunks
    }

    pub fn are_any(&self) -> bool {
        self.unchecked.lock().is_some()
    }

    /// Notes a chunk that has landed. It waits for a check only if the one that is due keeps failing, or hangs.
    pub async fn add(&self) -> Result<()> {
        let since = {
            let mut unchecked = self.unchecked.lock();
            let unchecked = unchecked.get_or_insert(Unchecked { since: Instant::now(), count: 0 });
            unchecked.count += 1;
            unchecked.since
        };
        self.is_due.notify_one();
        if since.elapsed() > OVERDUE_AFTER { self.check().await } else { Ok(()) }
    }

    /// If the claim is missing, those chunks may have gone to another bucket. Only a new start uploads them again, so
    /// the check is the strict one.
    pub async fn check(&self) -> Result<()> {
        let began = Instant::now();
        let Some(before) = *self.unchecked.lock() else { return Ok(()) };
        self.leadership.check_strictly().await?;

        let mut unchecked = self.unchecked.lock();
        let has_later = |now: &Unchecked| (now.since, now.count) != (before.since, before.count);
        *unchecked = unchecked.filter(has_later).map(|now| Unchecked { since: now.since.max(began), ..now });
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
