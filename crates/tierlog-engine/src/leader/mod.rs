//! The right to change a log: its writes, and the jobs that carry them to the bucket.

pub(crate) mod archive;
mod commit;
mod index_run;
mod moves;
mod ship;
mod trims;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tierlog_bucket::Leadership;
use tierlog_bucket::runs::due_for_merging;
use tierlog_core::parts::Skips;
use tierlog_core::{Durability, Epoch, ProducerId, Result, Topic, TopicChange, closed, err, text};
use tokio::sync::{Mutex, Notify, RwLock};
use tokio::time::{Instant, timeout};

use crate::log::{Inner, Log, Marks, PATIENCE};
use crate::site::Site;

/// How often the claim and the catalog are checked when no write does that.
const CLAIM_INTERVAL: Duration = Duration::from_secs(10);
/// How long closing waits for the disk and the bucket.
const CLOSING: Duration = Duration::from_secs(30);
/// A producer id is a log in 12 bits, an epoch in 21 and a counter in 30.
const EPOCH_BITS: u32 = 21;
const COUNTER_BITS: u32 = 30;

pub(crate) struct Leader {
    pub site: Arc<Site>,
    pub log: Arc<Log>,
    pub leadership: Leadership,
    /// The log's last epoch that may have begun without records which had been synced and acknowledged.
    lossy: Option<Epoch>,
    skips: Skips,
    /// Shared by each job from its first upload to its commit, so that the sweep can tell what is an orphan.
    pub uploading: RwLock<()>,
    /// The number of the last manifest that was tried. Held for the whole of a commit.
    committing: Mutex<u64>,
    checkpoint_due: Notify,
    tidy_due: Notify,
    /// Whether the bucket may have chunks that no longer count.
    has_spent_chunks: AtomicBool,
    producers: AtomicU64,
    /// When the catalog last turned out to have a change that this leader did not know of.
    pub surprised_at: parking_lot::Mutex<Option<Instant>>,
}

impl Leader {
    /// The log's manifest must be this leader's, and checked.
    pub fn start(site: Arc<Site>, log: Arc<Log>, leadership: Leadership, lossy: Option<Epoch>) -> Arc<Self> {
        let leader = Arc::new(Self {
            committing: Mutex::new(log.manifest().number),
            uploading: RwLock::default(),
            checkpoint_due: Notify::new(),
            tidy_due: Notify::new(),
            has_spent_chunks: AtomicBool::new(true),
            producers: AtomicU64::new(0),
            surprised_at: parking_lot::Mutex::default(),
            log: log.clone(),
            site,
            leadership,
            lossy,
            skips: Skips::default(),
        });
        leader.tidy_due.notify_one();
        log.lock().wants_backlog = true;
        log.start_disk_jobs();
        log.start_restoring();
        log.heed_the_catalog();
        log.keep("the claim", &leader, Self::look_for_news);
        log.keep("checkpointing", &leader, Self::checkpoint_when_due);
        log.keep(commit::TIDYING, &leader, Self::tidy_when_due);
        if let Some(interval) = log.options.shipping() {
            log.spawn(ship::JOB, ship::run(leader.clone(), interval));
        }
        if log.options.offload {
            log.keep(archive::JOB, &Arc::new(archive::Archiver::new(&leader)), archive::Archiver::next);
        }
        leader
    }

    async fn look_for_news(self: Arc<Self>) -> Result<()> {
        tokio::time::sleep(CLAIM_INTERVAL).await;
        self.leadership.check().await?;
        // A change whose caller got an error, or died, may have landed all the same.
        if self.log.catalog.poll().await? {
            *self.surprised_at.lock() = Some(Instant::now());
        }
        Ok(())
    }

    pub fn new_producer_id(&self) -> Result<ProducerId> {
        drop(self.log.serving()?);
        let epoch = u64::from(self.leadership.epoch.0);
        let count = self.producers.fetch_add(1, Ordering::Relaxed);
        if count >> COUNTER_BITS != 0 || epoch >> EPOCH_BITS != 0 {
            return Err(err!(Unavailable, "epoch {epoch} has no producer ids left; restart tierlog"));
        }
        let id = (u64::from(self.log.layout.0.0) << EPOCH_BITS | epoch) << COUNTER_BITS | count;
        Ok(ProducerId(id.cast_signed()))
    }

    pub async fn change_topic(self: &Arc<Self>, change: TopicChange) -> Result<Arc<Topic>> {
        drop(self.log.serving()?);
        let leader = self.clone();
        let work = async move {
            let log = &leader.log;
            let topic = log.catalog.change(change, |topic| log.options.check_topic(topic)).await?;
            // A successor reads the catalog once, after its claim.
            log.note("the claim", leader.leadership.check_strictly().await).map(|()| topic)
        };
        self.log.for_caller(work).await
    }

    /// Archives everything written so far. It fails once a job that it needs has kept failing.
    pub async fn archive_all(&self) -> Result<()> {
        let log = &self.log;
        let end = log.update(|inner| {
            inner.seal();
            inner.state.position
        });
        let outcome = |inner: &mut Inner| match inner.stopped.clone() {
            None if inner.view.archived() >= end => Some(Ok(())),
            stopped => stopped.or(inner.refusal.clone()).map(Err),
        };
        loop {
            if let Ok(outcome) = timeout(PATIENCE, log.until(outcome)).await {
                return outcome;
            }
            let inner = log.lock();
            let jobs = [archive::JOB, commit::JOB, crate::log::RESTORING];
            jobs.iter().find_map(|job| inner.failures.get(job).cloned()).map_or(Ok(()), Err)?;
        }
    }

    /// The same, and then what follows from it.
    pub async fn offload(self: &Arc<Self>, evict: bool) -> Result<()> {
        let log = &self.log;
        if !log.options.offload {
            return Err(err!(Unsupported, "nothing can be offloaded while bucket.offload = false"));
        }
        self.archive_all().await?;
        let merged =
            |inner: &mut Inner| due_for_merging(&inner.view.manifest.contents.runs).is_none().then_some(());
        let _goes_on_in_the_background = timeout(PATIENCE, log.until(merged)).await;
        let leader = self.clone();
        let finish = async move {
            let _tried_again_otherwise = leader.tidy(true).await;
            if evict { leader.log.evict_all().await } else { Ok(()) }
        };
        log.host.run(finish).await
    }

    /// Syncs and ships what has been written, and stops.
    pub async fn close(&self) -> Result<()> {
        let log = &self.log;
        let (end, was_stopped) = log.update(|inner| {
            inner.refusal.get_or_insert_with(closed);
            inner.seal();
            (inner.state.position, inner.stopped.is_some())
        });
        let level = if log.options.shipping().is_some() { Durability::Bucket } else { Durability::Async };
        let finish = async {
            log.lock().ask(Marks::needed(level, end));
            log.make_durable(Marks::needed(Durability::Sync, end)).await?;
            log.make_durable(Marks::needed(level, end)).await?;
            log.until(Inner::has_settled).await;
            Ok(())
        };
        let finished = if was_stopped { Ok(Ok(())) } else { timeout(CLOSING, finish).await };
        log.close_with_checkpoint().await;
        let Marks { synced, shipped, .. } = log.reached_so_far();
        let store = &log.store;
        let path = log.dir.path();
        finished.unwrap_or_else(|_| match text::size(end - shipped) {
            _ if synced < end => Err(err!(Unavailable, "the disk of {path:?} did not sync in {CLOSING:?}")),
            _ if shipped >= Marks::needed(level, end).shipped => Ok(()),
            left => Err(err!(
                Unavailable,
                "{left} did not reach {store} in {CLOSING:?}; keep {path:?}, as the next start on it ships them"
            )),
        })
    }
}
