//! The logs that partitions have moved away from. A move copies no record, so their archives are still read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Assignment;
use tierlog_core::{LogId, Offset, PartitionId, Result};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::log::{Log, Role, Setup};
use crate::options::ReaderMode;
use crate::read::LogReader;
use crate::reload::reload_manifest;
use crate::remote::{self, RemoteTier};
use crate::retry::for_caller;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::state::{LogState, Manifest};

/// No fetch relies on a manifest of an earlier log that may be older than this. So once an erasure has been in that
/// log's manifest for this long, no broker shows its records.
pub(crate) const STALE_AFTER: Duration = Duration::from_secs(3);
/// The longest that the manifests go unread with no fetch, so that erased records leave the cache.
const MAX_IDLE: Duration = Duration::from_mins(4);

pub(crate) struct EarlierLogs {
    shared: Arc<Shared>,
    opened: Mutex<BTreeMap<LogId, Opened>>,
}

struct Opened {
    /// From before the log's manifest was read. That has the archives of every move up to this version.
    catalog_version: u64,
    /// Its manifest was the newest at some time after this.
    checked_at: Instant,
    reader: Arc<LogReader>,
}

/// Offsets of a partition that were written to one log.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub log: LogId,
    pub offsets: Range<Offset>,
}

impl EarlierLogs {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        let logs = Arc::new(Self { shared, opened: Mutex::default() });
        logs.shared.host().spawn(logs.clone().keep_up());
        logs
    }

    async fn keep_up(self: Arc<Self>) {
        // An erasure ends one grace after its rewrite, and no cache may have its records by then.
        let interval = (self.shared.options.delete_grace / 2).clamp(STALE_AFTER, MAX_IDLE);
        loop {
            sleep(interval).await;
            let ids = Vec::from_iter(self.opened.lock().await.keys().copied());
            for id in ids {
                // A fetch would report the failure. Until one comes, the next round will do.
                let _ = self.open_current(id, 0).await;
            }
        }
    }

    /// Where a partition's records from before its `present` assignment are, oldest first.
    pub fn stretches_before(&self, partition: PartitionId, present: Assignment) -> Vec<Stretch> {
        if present.entry == 0 {
            return Vec::new();
        }
        let assignments = self.shared.catalog.placement().assignments(partition).into_iter();
        let earlier = assignments
            .filter(|(assignment, offsets)| assignment.entry < present.entry && !offsets.is_empty());
        earlier.map(|(assignment, offsets)| Stretch { log: assignment.log, offsets }).collect()
    }

    /// A log's archives, with all that the moves up to the catalog's `entry` left there.
    pub async fn open(self: &Arc<Self>, id: LogId, entry: u64) -> Result<Arc<LogReader>> {
        self.open_within(id, entry, Duration::MAX).await
    }

    /// The same, for reading records: with the erasures and the compaction of [moments](STALE_AFTER) ago.
    pub async fn open_current(self: &Arc<Self>, id: LogId, entry: u64) -> Result<Arc<LogReader>> {
        self.open_within(id, entry, STALE_AFTER).await
    }

    async fn open_within(self: &Arc<Self>, id: LogId, entry: u64, age: Duration) -> Result<Arc<LogReader>> {
        let asked_at = Instant::now();
        let will_do = move |opened: &BTreeMap<LogId, Opened>| {
            let log = opened.get(&id).filter(|log| log.catalog_version >= entry)?;
            (asked_at.saturating_duration_since(log.checked_at) < age).then(|| log.reader.clone())
        };
        if let Some(reader) = self.opened.try_lock().ok().and_then(|opened| will_do(&opened)) {
            return Ok(reader);
        }
        let logs = self.clone();
        let load = async move {
            let mut opened = logs.opened.lock().await;
            if let Some(reader) = will_do(&opened) {
                return Ok(reader);
            }
            let checked_at = Instant::now();
            let (catalog_version, reader) = match opened.get(&id).filter(|log| log.catalog_version >= entry) {
                Some(log) => (log.catalog_version, take_newest_manifest(log.reader.clone()).await?),
                None => (logs.shared.catalog.version(), logs.load(id).await?),
            };
            reader.drop_stale_blocks().await?;
            opened.insert(id, Opened { catalog_version, checked_at, reader: reader.clone() });
            Ok(reader)
        };
        for_caller(&self.shared.store, load).await
    }

    async fn load(&self, id: LogId) -> Result<Arc<LogReader>> {
        let shared = &self.shared;
        let host = shared.host().child();
        let remote = RemoteTier::new(shared.store.with_host(host.clone()), id);
        let mut manifest = Arc::new(remote.newest_manifest().await?);
        let with_trimmed = shared.read_only == Some(ReaderMode::SnapshotWithTrimmed);
        if with_trimmed {
            manifest = remote::with_trimmed(&remote, &manifest).await?;
        }
        // The log's tail is not read, so each partition ends where its archives do.
        let mut state = LogState {
            partitions: manifest.state.partitions.clone(),
            erasures: manifest.state.erasures.clone(),
            ..LogState::default()
        };
        for (id, partition) in &mut state.partitions {
            let archived = manifest.contents.archives.end_of(*id).max(partition.first);
            partition.next = partition.next.min(manifest.contents.skip_lost(*id, archived));
        }
        let log = Log::new(Setup {
            id,
            role: Role::PointInTime { with_trimmed },
            host,
            options: &shared.options,
            catalog: shared.catalog.clone(),
            watchers: shared.watchers.clone(),
            state,
            snapshot: Snapshot::new(manifest, Vec::new()),
        });
        let reader = LogReader::new(shared, &shared.options, log, remote, None);
        if with_trimmed {
            reader.reveal_trimmed().await?;
        }
        Ok(reader)
    }
}

/// It costs one listing unless there is a newer one.
async fn take_newest_manifest(reader: Arc<LogReader>) -> Result<Arc<LogReader>> {
    let remote = reader.remote();
    let known = reader.log().manifest();
    if Manifest::list(remote.store(), remote.layout()).await?.pop() != Some((known.epoch, known.number)) {
        reload_manifest(reader.log(), remote).await?;
    }
    Ok(reader)
}
