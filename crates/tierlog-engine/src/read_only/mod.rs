//! A read-only broker or command: logs that are read from the bucket alone, beside their leaders or with none.

mod follow;
mod groups;
mod trimmed;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;
use tierlog_bucket::{CatalogLog, Store};
use tierlog_core::parts::GroupOffsets;
use tierlog_core::{LogId, Position, Result, Token, async_trait, closed, err};
use tierlog_local::{DataDir, Identity};
use tierlog_runtime::Host;

pub(crate) use self::groups::OwnGroups;
use crate::earlier_logs::EarlierLogs;
use crate::job::{Job, Worker};
use crate::local::LocalTier;
use crate::log::{Log, Role, Setup};
use crate::options::{Options, ReaderMode};
use crate::read::LogReader;
use crate::remote::{self, RemoteLog, RemoteTier, Unfinished};
use crate::retry::until_reachable;
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// A read-only broker keeps little on its disk. Segments of this size still take the largest batch.
const SEGMENT_BYTES: u64 = 128 << 20;

pub(crate) struct ReadOnly {
    shared: Arc<Shared>,
    earlier_logs: Arc<EarlierLogs>,
    /// Log 0, which stops when any of them does.
    first: Arc<Log>,
    logs: RwLock<BTreeMap<LogId, Arc<LogReader>>>,
    /// Only a broker that follows the bucket has groups of its own.
    groups: Option<Arc<OwnGroups>>,
    /// Where a command puts the tail.
    scratch: Mutex<Option<TempDir>>,
}

/// The directory that it works in.
struct Workplace {
    dir: Arc<DataDir>,
    scratch: Option<TempDir>,
    groups: Option<GroupOffsets>,
}

impl ReadOnly {
    pub async fn open(mut options: Options, mode: ReaderMode, host: Host) -> Result<Arc<Self>> {
        let follows = mode == ReaderMode::Follow;
        if !follows {
            options = options.for_a_command();
        }
        let store = Store::connect(&options.bucket, host.clone(), false)?.reporting_to(&options.problems);
        let cluster = remote::existing_cluster(&options, &store).await?;
        let catalog = until_reachable(&options, || CatalogLog::load(&store)).await?;
        let path = options.data_dir.join("reader");
        let open_dir = move || if follows { Workplace::own(path, cluster) } else { Workplace::temporary() };
        let Workplace { dir, scratch, groups } = host.blocking(open_dir).await?;
        options.segment_size = options.segment_size.min(SEGMENT_BYTES);
        options.local_size = 0;
        let shared = Arc::new(Shared::new(options, store, cluster, catalog, dir.clone(), Some(mode)));
        let earlier_logs = EarlierLogs::new(shared.clone());

        let reader = open_log(&shared, &earlier_logs, LogId(0)).await?;
        let first = reader.log().clone();
        let read_only = Arc::new(Self {
            logs: RwLock::new([(LogId(0), reader)].into()),
            groups: groups.map(|groups| OwnGroups::new(first.clone(), dir, groups)),
            scratch: scratch.into(),
            shared,
            earlier_logs,
            first,
        });
        read_only.open_new_logs().await?;
        if let Some(groups) = &read_only.groups {
            groups.start_jobs(read_only.shared.options.flush_interval);
            read_only.first.repeat(Job::OpenNewLogs, LogOpener(read_only.clone()));
        }
        Ok(read_only)
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn earlier_logs(&self) -> &Arc<EarlierLogs> {
        &self.earlier_logs
    }

    pub fn first_log(&self) -> &Arc<Log> {
        &self.first
    }

    pub fn reader(&self, id: LogId) -> Result<Arc<LogReader>> {
        let opening = || err!(Unavailable, "log {id} is new, and is being opened");
        self.logs.read().get(&id).cloned().ok_or_else(opening)
    }

    pub fn readers(&self) -> Vec<Arc<LogReader>> {
        self.logs.read().values().cloned().collect()
    }

    pub fn groups(&self) -> Option<&OwnGroups> {
        self.groups.as_deref()
    }

    async fn open_new_logs(&self) -> Result<()> {
        let new = || self.shared.catalog.placement().logs().find(|id| !self.logs.read().contains_key(id));
        while let Some(id) = new() {
            let reader = open_log(&self.shared, &self.earlier_logs, id).await?;
            let log = reader.log().clone();
            let first = self.first.clone();
            self.logs.write().insert(id, reader);
            self.first.host().spawn(async move { first.stop(log.stopped().await) });
        }
        Ok(())
    }

    pub async fn close(&self) -> Result<()> {
        let was_running = self.first.check_running().is_ok();
        self.first.stop(closed());
        self.shared.host().stop();
        self.shared.host().stopped().await;
        let saved = match &self.groups {
            Some(groups) if was_running => groups.save(),
            _ => Ok(()),
        };
        for reader in self.readers() {
            reader.log().close().await;
        }
        self.shared.unlock();
        // The process may end before the last holder of this lets go of it.
        drop(self.scratch.lock().take());
        saved
    }
}

/// Opens the logs that a cluster adds.
struct LogOpener(Arc<ReadOnly>);

#[async_trait]
impl Worker for LogOpener {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(follow::INTERVAL).await;
        self.0.open_new_logs().await
    }
}

async fn open_log(
    shared: &Arc<Shared>,
    earlier_logs: &Arc<EarlierLogs>,
    id: LogId,
) -> Result<Arc<LogReader>> {
    let options = &shared.options;
    let host = shared.host().child();
    let remote = RemoteTier::new(shared.store.with_host(host.clone()), id);
    let follows = shared.read_only == Some(ReaderMode::Follow);
    let with_trimmed = shared.read_only == Some(ReaderMode::SnapshotWithTrimmed);

    let unfinished = if follows { Unfinished::Refuse } else { Unfinished::Warn };
    let RemoteLog { mut manifest, state, broken, .. } =
        until_reachable(options, || RemoteLog::read_beside_leader(&remote, unfinished)).await?;
    if let Some(broken) = broken {
        return Err(err!(Damaged, "{}; run tierlog verify", broken.cause));
    }
    // After the log, so that it knows every partition there.
    until_reachable(options, || shared.catalog.refresh()).await?;
    if state.position < manifest.contents.local_only_until {
        tracing::warn!("{} lacks the records that were written with bucket.offload = false", remote.store());
    }
    let (dir, _) = shared.dir(id).await?;
    if follows {
        let dir = dir.clone();
        let cluster = shared.cluster;
        shared.host().blocking(move || empty(&dir, cluster)).await?;
    }
    if with_trimmed {
        manifest = until_reachable(options, || remote::with_trimmed(&remote, &manifest)).await?;
    }

    let log = Log::new(Setup {
        id,
        role: if follows { Role::Follower } else { Role::PointInTime { with_trimmed } },
        host,
        options,
        catalog: shared.catalog.clone(),
        watchers: shared.watchers.clone(),
        snapshot: Snapshot::ending_at(manifest, Vec::new(), state.position),
        state,
    });
    let local = LocalTier::new(log.clone(), dir);
    let reader = LogReader::new(shared, options, log.clone(), remote.clone(), Some(local.clone()));
    local.start_restoring(&remote);
    if with_trimmed {
        trimmed::reveal(&reader, earlier_logs, options).await?;
    }
    if follows {
        local.start_append_jobs(options);
        log.watch_catalog();
        reader.start_dropping_stale_blocks();
        log.repeat(Job::FollowBucket, follow::BucketFollower::new(&log, remote, options.segment_size));
    }
    Ok(reader)
}

/// Drops the segments of an earlier run. They were only copies.
fn empty(dir: &Arc<DataDir>, cluster: Token) -> Result<()> {
    dir.save_identity(&Identity::blank(cluster))?;
    dir.discard_segments()?;
    dir.reset_fsynced(Position(0))
}

impl Workplace {
    fn own(path: PathBuf, cluster: Token) -> Result<Self> {
        let dir = DataDir::open(&path, None)?;
        if dir.identity()?.is_some_and(|found| found != Identity::blank(cluster)) {
            return Err(err!(Config, "{path:?} belongs to another bucket; use a new storage.data_dir"));
        }
        let groups = dir.groups()?.unwrap_or_default();
        Ok(Self { dir, scratch: None, groups: Some(groups) })
    }

    fn temporary() -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("tierlog-").tempdir();
        let scratch = scratch
            .map_err(|error| err!(Config, "cannot make a temporary directory: {error}; set TMPDIR"))?;
        Ok(Self { dir: DataDir::open(scratch.path(), None)?, scratch: Some(scratch), groups: None })
    }
}
