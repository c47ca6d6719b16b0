//! Keeping up with what each partition takes in the bucket. Nothing is read until somebody asks about a partition.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::tree::{Node, Size, Sizes};
use tierlog_core::{Offset, PartitionId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::log::{Log, Role};
use crate::reload::reload_manifest;
use crate::remote::RemoteTier;
use crate::state::Manifest;

/// How long after a round of reading began callers still wait for it. Later ones get estimates at once, so that a
/// list of 10,000 partitions does not wait 10,000 times for a bucket that is down.
const WAIT: Duration = Duration::from_secs(1);

pub(crate) struct SizeCache {
    log: Arc<Log>,
    remote: RemoteTier,
    known: watch::Sender<Known>,
    /// The size of the newest manifest, once that is known.
    manifest_bytes: Mutex<Option<u64>>,
    /// As the compactor last found it.
    compaction_backlog_bytes: AtomicU64,
}

#[derive(Default)]
struct Known {
    sizes: Arc<Sizes>,
    /// The root that `sizes` were read for.
    root: Arc<Node>,
    /// When the round that is under way began.
    round_began: Option<Instant>,
}

impl SizeCache {
    pub(super) fn new(log: Arc<Log>, remote: RemoteTier) -> Arc<Self> {
        Arc::new(Self {
            log,
            remote,
            known: watch::Sender::default(),
            manifest_bytes: Mutex::new(None),
            compaction_backlog_bytes: AtomicU64::new(0),
        })
    }

    /// As far as they have been read. The rest are estimated.
    pub fn known(&self) -> Arc<Sizes> {
        self.known.borrow().sizes.clone()
    }

    /// The size of a partition's archived blocks that end after `first`.
    pub async fn archived_size(self: &Arc<Self>, partition: PartitionId, first: Offset) -> Size {
        if let Some(began) = self.begin_round() {
            let mut known = self.known.subscribe();
            let ended = known.wait_for(|known| known.round_began != Some(began));
            drop(timeout_at(began + WAIT, ended).await);
        }
        self.known().of(self.log.snapshot().archives(), partition, first)
    }

    /// Starts a round if the archives have changed since the last, and says when the present one began.
    fn begin_round(self: &Arc<Self>) -> Option<Instant> {
        let manifest = self.log.manifest();
        let mut round_began = None;
        self.known.send_if_modified(|known| {
            let is_due =
                known.round_began.is_none() && !Arc::ptr_eq(&known.root, &manifest.contents.archives);
            if is_due {
                known.round_began = Some(Instant::now());
                self.log.host().spawn(self.clone().read_sizes());
            }
            round_began = known.round_began;
            is_due
        });
        round_began
    }

    async fn read_sizes(self: Arc<Self>) {
        let store = self.remote.store();
        let layout = self.remote.layout();
        let mut root = self.log.manifest().contents.archives.clone();
        // It fails only when the log has stopped.
        let Ok(mut sizes) = self.known().updated(store, layout, &root).await else { return };
        if self.log.role() != Role::Leader && sizes.are_estimates(&root) {
            // The log's leader may have replaced what could not be read.
            drop(reload_manifest(&self.log, &self.remote).await);
            root = self.log.manifest().contents.archives.clone();
            let Ok(later) = sizes.updated(store, layout, &root).await else { return };
            sizes = later;
        }
        self.known.send_replace(Known { sizes: Arc::new(sizes), root, round_began: None });
    }

    pub fn note_compaction_backlog(&self, bytes: u64) {
        self.compaction_backlog_bytes.store(bytes, Ordering::Relaxed);
    }

    pub fn compaction_backlog_bytes(&self) -> u64 {
        self.compaction_backlog_bytes.load(Ordering::Relaxed)
    }

    pub fn note_manifest_bytes(&self, bytes: u64) {
        *self.manifest_bytes.lock() = Some(bytes);
    }

    /// A commit notes it. Until one does, the manifest is encoded once to find out.
    pub fn manifest_bytes(&self, manifest: &Manifest) -> u64 {
        if let Some(bytes) = *self.manifest_bytes.lock() {
            return bytes;
        }
        let bytes = manifest.encode().len() as u64;
        *self.manifest_bytes.lock().get_or_insert(bytes)
    }
}
