//! Committing manifests, one at a time, and deleting what they make needless.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tierlog_bucket::{Contents, Leadership, Removed, tail};
use tierlog_core::{PartitionId, Position, Result, async_trait, err};
use tokio::sync::{Mutex, MutexGuard, Notify, RwLock, RwLockReadGuard};

use crate::job::{Job, Worker};
use crate::log::{Log, Progress};
use crate::options::Options;
use crate::read::LogReader;
use crate::snapshot::Snapshot;
use crate::state::{LogState, Manifest};

pub(crate) struct Committer {
    reader: Arc<LogReader>,
    leadership: Leadership,
    options: Arc<Options>,
    /// The number of the last manifest that was tried. Held for the whole of a commit.
    last_number: Mutex<u64>,
    /// Shared by each job from its first upload to its commit, so that the sweep can tell what is an orphan.
    uncommitted_uploads: RwLock<()>,
    checkpoint_due: Notify,
    cleanup_due: Notify,
    /// Whether the bucket may have chunks that no longer count.
    has_superseded_chunks: AtomicBool,
}

/// The next manifest. No other can be begun until it is committed or dropped.
pub(crate) struct NextManifest<'a> {
    committer: &'a Committer,
    last_number: MutexGuard<'a, u64>,
    pub contents: Contents,
    pub state: LogState,
}

/// What to delete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Superseded {
    Manifests,
    ManifestsAndChunks,
}

impl Committer {
    pub(super) fn new(reader: Arc<LogReader>, leadership: Leadership, options: Arc<Options>) -> Arc<Self> {
        Arc::new(Self {
            last_number: Mutex::new(reader.log().manifest().number),
            uncommitted_uploads: RwLock::default(),
            checkpoint_due: Notify::new(),
            cleanup_due: Notify::new(),
            has_superseded_chunks: AtomicBool::new(false),
            reader,
            leadership,
            options,
        })
    }

    pub(super) fn start_jobs(self: &Arc<Self>) {
        // Earlier leaders may have left some.
        self.note_superseded_chunks();
        self.log().repeat(Job::Checkpoint, Checkpointer(self.clone()));
        self.log().repeat(Job::CleanUp, Cleaner(self.clone()));
    }

    pub fn log(&self) -> &Arc<Log> {
        self.reader.log()
    }

    pub fn leadership(&self) -> &Leadership {
        &self.leadership
    }

    /// To be held from before an object is named until the manifest that lists it is committed.
    pub async fn begin_uploads(&self) -> RwLockReadGuard<'_, ()> {
        self.uncommitted_uploads.read().await
    }

    /// Each object of this epoch with a lower number is in the newest manifest, or never will be in any.
    pub fn settled_number(&self) -> u32 {
        match self.uncommitted_uploads.try_write() {
            Ok(_idle) => self.leadership.next_number(),
            Err(_) => 0,
        }
    }

    /// The same, once the uploads that are under way have ended.
    pub async fn next_settled_number(&self) -> u32 {
        let _idle = self.uncommitted_uploads.write().await;
        self.leadership.next_number()
    }

    /// Begins a manifest with the state as far as the log is uploaded.
    pub async fn begin(&self) -> Result<NextManifest<'_>> {
        self.begin_with_state_at(Position(0)).await
    }

    /// The same, or with the state at `least` if that is further.
    pub async fn begin_with_state_at(&self, least: Position) -> Result<NextManifest<'_>> {
        let log = self.log();
        let last_number = self.last_number.lock().await;
        let until = least.max(log.lock().watermarks().upload().finished());
        let replay = move |snapshot: &Arc<Snapshot>| {
            let mut state = LogState::clone(&snapshot.manifest().state);
            let missing = snapshot.unrestored().iter().find(|range| range.end > state.position);
            snapshot.replay(&mut state, missing.map_or(until, |range| until.min(range.start)))?;
            Ok(state)
        };
        let mut state = self.reader.on_disk(replay).await?;
        if state.position < least {
            return Err(err!(Unavailable, "position {} is still being restored", state.position));
        }
        state.forget_dead(&log.catalog().read());
        Ok(NextManifest { committer: self, last_number, contents: log.manifest().contents.clone(), state })
    }

    /// Begins a manifest with the state of the last one, which takes nothing from the disk.
    pub(super) async fn begin_with_same_state(&self) -> NextManifest<'_> {
        let last_number = self.last_number.lock().await;
        let last = self.log().manifest();
        let state = LogState::clone(&last.state);
        NextManifest { committer: self, last_number, contents: last.contents.clone(), state }
    }

    /// Asks for a manifest with a later state, so that a new leader has fewer chunks to read.
    pub(super) fn request_checkpoint(&self) {
        self.checkpoint_due.notify_one();
    }

    pub(super) fn note_superseded_chunks(&self) {
        self.has_superseded_chunks.store(true, Ordering::Relaxed);
        self.cleanup_due.notify_one();
    }

    /// Manifests go first, so that none is ever left that relies on a deleted chunk.
    pub(super) async fn delete_superseded(&self, superseded: Superseded) -> Result<()> {
        let manifest = self.log().manifest();
        manifest.delete_superseded(&self.leadership).await?;
        if superseded == Superseded::Manifests {
            return Ok(());
        }
        tail::delete_superseded(&self.leadership, &manifest).await
    }
}

impl NextManifest<'_> {
    pub fn removed(&mut self) -> &mut Removed {
        Arc::make_mut(&mut self.contents.removed)
    }

    /// Writes the manifest, checks leadership, and only then lets the log rely on it.
    ///
    /// A fenced leader can still write to the bucket, but the new leader may have read the log already, and would
    /// never see this manifest. If segments or chunks were deleted on its word, their records would be lost. A check
    /// that passes after the write shows that any new leader will read it.
    ///
    /// It keeps trying until the log stops: a manifest that was given up might land all the same, and be the newest.
    pub async fn commit(mut self) -> Result<()> {
        let committer = self.committer;
        let leadership = &committer.leadership;
        let log = committer.log();
        *self.last_number += 1;
        let own_chunks = log.lock().ledger().map(|ledger| ledger.for_manifest(self.contents.archived));
        self.contents.set_numbered(own_chunks);
        self.state.forget_erasures(&self.contents.removed);
        let is_dead = |partition: &PartitionId| log.catalog().read().is_dead(*partition);
        if self.contents.removed.partitions.keys().any(is_dead) {
            self.removed().partitions.retain(|partition, _| !is_dead(partition));
        }
        let manifest = Arc::new(Manifest {
            format: log.catalog().format().max(log.manifest().format),
            epoch: leadership.epoch,
            number: *self.last_number,
            claim: leadership.token,
            contents: self.contents,
            state: Arc::new(self.state),
        });
        let encoded = manifest.encode();
        let write = || async {
            manifest.write(leadership, encoded.clone()).await?;
            leadership.check_strictly().await
        };
        log.retry(Job::CommitManifest, &committer.options, write).await?;

        let supersedes_chunks = supersedes_chunks(&manifest, &log.manifest());
        log.advance(Progress::uploaded(manifest.state.position));
        committer.reader.sizes().note_manifest_bytes(encoded.len() as u64);
        log.update(|locked| locked.set_manifest(manifest));
        if supersedes_chunks {
            committer.note_superseded_chunks();
        } else {
            committer.cleanup_due.notify_one();
        }
        Ok(())
    }
}

fn supersedes_chunks(manifest: &Manifest, last: &Manifest) -> bool {
    let first_number = |it: &Manifest| it.contents.numbered_in(it.epoch).map_or(0, |numbered| numbered.first);
    manifest.contents.archived > last.contents.archived || first_number(manifest) > first_number(last)
}

struct Checkpointer(Arc<Committer>);

#[async_trait]
impl Worker for Checkpointer {
    async fn step(&mut self) -> Result<()> {
        let Self(committer) = self;
        committer.checkpoint_due.notified().await;
        let next = committer.begin().await?;
        let has_later_state = next.state.position > committer.log().manifest().state.position;
        let archived = next.contents.archived;
        let passes_a_chunk =
            committer.log().lock().ledger().is_some_and(|it| it.has_archived_chunk(archived));
        if has_later_state || passes_a_chunk {
            next.commit().await?;
        }
        Ok(())
    }
}

struct Cleaner(Arc<Committer>);

#[async_trait]
impl Worker for Cleaner {
    async fn step(&mut self) -> Result<()> {
        let committer = &*self.0;
        committer.cleanup_due.notified().await;
        let superseded = if committer.has_superseded_chunks.swap(false, Ordering::Relaxed) {
            Superseded::ManifestsAndChunks
        } else {
            Superseded::Manifests
        };
        committer
            .log()
            .retry(Job::CleanUp, &committer.options, || committer.delete_superseded(superseded))
            .await
    }
}
