//! A log's leader: the one process that may change it.
//!
//! The [`Writer`] appends to the log. From there, frames reach the bucket twice: within moments as tail chunks
//! ([`upload`]), and once their segment is closed as archives ([`archive`]), which copy the blocks that the chunks
//! have compressed. The [`Committer`] writes the manifests that say which of those objects count.

mod archive;
mod barrier;
mod commit;
mod erase;
mod fencing;
mod import;
mod index_run;
mod kept_blocks;
mod make_safe;
mod move_in;
mod move_out;
pub(crate) mod segment_blocks;
mod tasks;
mod trims;
mod upload;
mod verifications;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Leadership;
use tierlog_bucket::runs::due_for_merging;
use tierlog_core::parts::group_records::{GroupChange, GroupRecords};
use tierlog_core::{Ack, Durability, Epoch, Position, Result, Topic, TopicChange, err, text};
use tierlog_local::frame::Event;
use tokio::time::timeout;

pub(crate) use self::archive::COMPACTED_CLASS;
pub use self::barrier::BarrierStep;
pub(crate) use self::commit::Committer;
pub(crate) use self::fencing::LateCatalogChanges;
use self::fencing::UncheckedChunks;
use self::import::LagTrackers;
use self::kept_blocks::KeptBlocks;
pub use self::move_out::OutgoingMove;
pub use self::tasks::Task;
use self::tasks::Tasks;
pub(crate) use self::trims::Trims;
use self::verifications::Verifications;
pub(crate) use self::writer::Writer;
use crate::job::Job;
use crate::local::LocalTier;
use crate::log::{Locked, Log, Progress};
use crate::options::Options;
use crate::read::LogReader;
use crate::retry::CALLER_TIMEOUT;
use crate::state::LogState;

/// How long closing waits for the disk and the bucket.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Leader {
    options: Arc<Options>,
    log: Arc<Log>,
    local: Arc<LocalTier>,
    reader: Arc<LogReader>,
    writer: Arc<Writer>,
    committer: Arc<Committer>,
    unchecked: Arc<UncheckedChunks>,
    late_changes: Arc<LateCatalogChanges>,
    verifications: Verifications,
    tasks: Tasks,
    lags: LagTrackers,
}

impl Leader {
    /// The log's manifest must be this leader's, and checked. `lossy` is the log's last epoch that may have begun
    /// without records which had been fsynced and acknowledged.
    pub fn start(
        options: Options,
        local: Arc<LocalTier>,
        reader: Arc<LogReader>,
        leadership: Leadership,
        lossy: Option<Epoch>,
    ) -> Arc<Self> {
        let options = Arc::new(options);
        let log = reader.log().clone();
        let writer = Writer::new(log.clone(), leadership.epoch, options.segment_size, lossy);
        let committer = Committer::new(reader.clone(), leadership.clone(), options.clone());
        let kept_blocks = KeptBlocks::new(local.dir().clone(), options.segment_size);
        let unchecked = UncheckedChunks::start_checking(&log, leadership.clone());
        let late_changes = Arc::new(LateCatalogChanges::default());

        log.lock().request_restore();
        local.start_append_jobs(&options);
        local.start_restoring(reader.remote());
        log.watch_catalog();
        reader.start_dropping_stale_blocks();
        log.repeat(Job::CheckLeadership, fencing::IdleCheck::new(&log, leadership, &late_changes));
        committer.start_jobs();
        if let Some(interval) = options.upload_interval() {
            upload::start(&committer, &options, interval, &kept_blocks, &unchecked);
        }
        if options.offload {
            log.repeat(Job::Archive, archive::Archiver::new(&reader, &committer, &options, kept_blocks));
        }
        let verifications = Verifications::default();
        Arc::new(Self {
            options,
            log,
            local,
            reader,
            writer,
            committer,
            unchecked,
            late_changes,
            verifications,
            tasks: Tasks::default(),
            lags: LagTrackers::default(),
        })
    }

    pub fn options(&self) -> &Arc<Options> {
        &self.options
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn reader(&self) -> &Arc<LogReader> {
        &self.reader
    }

    pub fn writer(&self) -> &Arc<Writer> {
        &self.writer
    }

    pub fn committer(&self) -> &Arc<Committer> {
        &self.committer
    }

    pub fn leadership(&self) -> &Leadership {
        self.committer.leadership()
    }

    pub fn late_changes(&self) -> &Arc<LateCatalogChanges> {
        &self.late_changes
    }

    pub fn verifications(&self) -> &Verifications {
        &self.verifications
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Starts taking in the partitions that the catalog moves to this log.
    pub fn start_moving_in(&self) {
        self.log.repeat(Job::MoveIn, move_in::IncomingMoves::new(&self.writer));
    }

    /// For a standalone broker.
    ///
    /// A new leader reads the catalog once, just after its claim. A change that a fenced leader wrote after that
    /// would be confirmed to its caller and unknown to the broker that serves. So leadership is checked after the
    /// write, and before the answer.
    pub async fn change_topic(self: &Arc<Self>, change: TopicChange) -> Result<Arc<Topic>> {
        self.log.check_running()?;
        let leader = self.clone();
        let work = async move {
            let topic =
                leader.log.catalog().change(change, |topic| leader.options.check_topic(topic)).await?;
            leader.log.report(Job::CheckLeadership, leader.leadership().check_strictly().await)?;
            Ok(topic)
        };
        self.reader.for_caller(work).await
    }

    /// Writes the change that `change` works out from what is stored. It is as durable as any commit can be, or a
    /// member that has been replaced could come back and commit over its successor.
    pub async fn change_group(&self, change: impl Fn(&GroupRecords) -> GroupChange) -> Result<Ack> {
        let decide = |locked: &mut Locked| {
            let stored = &locked.state().group_records;
            let change = change(stored);
            stored.check(&change)?;
            Ok((!change.values.is_empty()).then_some(Event::Group(change)))
        };
        let request = |locked: &mut Locked| {
            locked.request_across_logs(self.options.highest_level(&self.log.catalog().read()))
        };
        Ok(self.log.ack(self.writer.append_event_then(decide, request).await?))
    }

    /// Archives everything written so far. It fails once a job that it needs has kept failing.
    pub async fn archive_all(&self) -> Result<()> {
        let end = self.log.update(|locked| {
            locked.seal();
            locked.end()
        });
        let outcome = |locked: &mut Locked| match locked.health().stop_reason() {
            Some(reason) => Some(Err(reason)),
            None if locked.snapshot().archived() >= end => Some(Ok(())),
            None => locked.health().write_refusal().map(Err),
        };
        loop {
            if let Ok(outcome) = timeout(CALLER_TIMEOUT, self.log.wait_for(outcome)).await {
                return outcome;
            }
            let needed = [Job::Archive, Job::CommitManifest, Job::RestoreTail];
            if let Some(failure) = self.log.lock().health().first_failure_of(&needed) {
                return Err(failure.clone());
            }
        }
    }

    /// The same, and then what follows from it.
    pub async fn offload(self: &Arc<Self>, evict: bool) -> Result<()> {
        if !self.options.offload {
            return Err(err!(Unsupported, "nothing can be offloaded while bucket.offload = false"));
        }
        self.archive_all().await?;
        // Merging and cleaning up go on in the background if they do not finish here.
        let is_merged =
            |locked: &Locked| due_for_merging(&locked.snapshot().manifest().contents.runs).is_none();
        let _ = timeout(CALLER_TIMEOUT, self.log.wait_until(is_merged)).await;
        let leader = self.clone();
        let finish = async move {
            let _ = leader.delete_superseded().await;
            if evict { leader.reader.evict_all().await } else { Ok(()) }
        };
        self.log.host().run(finish).await
    }

    /// Deletes the manifests and chunks that the newest manifest has made needless.
    pub async fn delete_superseded(&self) -> Result<()> {
        self.committer.delete_superseded(commit::Superseded::ManifestsAndChunks).await
    }

    /// Fsyncs and uploads what has been written, and stops.
    pub async fn close(&self) -> Result<()> {
        let log = &self.log;
        let (end, was_stopped) = log.update(|locked| {
            locked.begin_closing();
            locked.seal();
            (locked.end(), locked.health().stop_reason().is_some())
        });
        let level =
            if self.options.upload_interval().is_some() { Durability::Bucket } else { Durability::Async };
        let required = Progress::required_by(level, end);
        let finish = async {
            // Requested first, so that the upload runs beside the fsync.
            log.lock().watermarks_mut().request(required);
            log.make_durable(Progress::fsynced(end)).await?;
            log.make_durable(required).await?;
            self.confirm_uploads().await?;
            self.local.wait_for_segments_to_close().await;
            Ok(())
        };
        let finished = if was_stopped { Ok(Ok(())) } else { timeout(CLOSE_TIMEOUT, finish).await };
        self.local.close().await;
        finished.unwrap_or_else(|_| self.explain_slow_close(end, required))
    }

    /// Waits until the chunks so far are known to have gone to the right bucket.
    pub async fn confirm_uploads(&self) -> Result<()> {
        self.log.retry(Job::CheckAfterUploads, &self.options, || self.unchecked.check()).await
    }

    /// Whether the bucket has the whole log, and has been seen to be the right bucket since.
    pub fn is_all_uploaded(&self) -> bool {
        self.log.progress().uploaded >= self.log.end() && !self.unchecked.are_any()
    }

    fn explain_slow_close(&self, end: Position, required: Progress) -> Result<()> {
        let progress = self.log.progress();
        let path = self.local.dir().path();
        if progress.fsynced < end {
            return Err(err!(Unavailable, "the disk of {path:?} did not fsync in {CLOSE_TIMEOUT:?}"));
        }
        let store = self.reader.remote().store();
        if progress.uploaded < required.uploaded {
            let left = text::size(end - progress.uploaded);
            return Err(err!(
                Unavailable,
                "{left} did not reach {store} in {CLOSE_TIMEOUT:?}; keep {path:?}, as the next start on it \
                 uploads them"
            ));
        }
        if self.unchecked.are_any() {
            return Err(err!(
                Unavailable,
                "{store} took the last records, but did not show this broker's claim in {CLOSE_TIMEOUT:?}; keep \
                 {path:?}, in case they went to another bucket"
            ));
        }
        Ok(())
    }

    /// Closes a standalone broker's log, and tells its next start if nothing can have been lost.
    ///
    /// The note of a clean stop removes the fsynced position. The next start then takes nothing for a torn tail, and
    /// has only the checkpoint to say where the log ends. So the note is written only if the checkpoint is at the
    /// end of the log, and no segment has bytes beyond that.
    pub async fn close_standalone(&self) -> Result<()> {
        // A second close no longer has the directory's lock, and another process may be writing there.
        let was_running = self.log.check_running().is_ok();
        // A segment whose first write failed is never sealed, and may keep a part of that write, which would read as
        // damage. Writes are refused first, so that no such segment begins after this look.
        let may_be_torn = self.log.update(|locked| {
            locked.begin_closing();
            locked.appender().is_active_empty()
        });
        let outcome = self.close().await;

        let end = self.log.end();
        let dir = self.local.dir();
        let is_whole = was_running && !may_be_torn && self.log.progress().fsynced >= end;
        if is_whole && matches!(dir.checkpoint::<LogState>(), Ok(Some(saved)) if saved.position == end) {
            // Without it, the next start assumes a crash.
            let _ = dir.note_clean_stop();
        }
        outcome
    }
}
