//! Logs that are read from the bucket alone, beside their leaders or with none.

mod follow;
mod reload;
mod retries;
mod shipped;
pub(crate) mod trimmed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{CatalogLog, Store, cluster};
use tierlog_core::parts::GroupOffsets;
use tierlog_core::{Ack, Commit, ErrorKind, LogId, PartitionId, Position, Result, Token, closed, err};
use tierlog_local::{DataDir, Identity};
use tierlog_runtime::Host;
use tokio::sync::Notify;

pub(crate) use self::retries::Retries;
pub(crate) use self::shipped::read;
use crate::log::{Log, Parts, View, gaps};
use crate::site::Site;
use crate::start::{Shipped, patiently};
use crate::{Options, ReaderMode};

/// A follower keeps little on its disk. Segments of this size still take the largest batch.
const SEGMENT_BYTES: u64 = 128 << 20;

pub(crate) struct Reader {
    pub site: Arc<Site>,
    /// Log 0, which stops when any of them does.
    pub log: Arc<Log>,
    pub logs: RwLock<BTreeMap<LogId, Arc<Log>>>,
    /// A follower's own groups.
    pub groups: Mutex<GroupOffsets>,
    groups_changed: Notify,
    /// The catalog's version when commits in deleted topics were last dropped.
    groups_pruned_at: AtomicU64,
    /// Where a snapshot puts the tail.
    scratch: Mutex<Option<TempDir>>,
}

impl Reader {
    pub async fn open(mut options: Options, mode: ReaderMode, host: Host) -> Result<Arc<Self>> {
        if mode != ReaderMode::Follow {
            options = options.for_a_command();
        }
        let store = Store::connect(&options.bucket, host.clone(), false)?.reporting_to(&options.problems);
        let cluster = find_cluster(&options, &store).await?;
        let catalog = patiently(&options, || CatalogLog::load(&store)).await?;
        let own_dir = (mode == ReaderMode::Follow).then(|| options.data_dir.join("reader"));
        let (dir, scratch, groups) = host.blocking(move || open_dir(own_dir, cluster)).await?;
        options.segment_size = options.segment_size.min(SEGMENT_BYTES);
        options.local_size = 0;
        let site = Arc::new(Site::new(options, store, cluster, catalog, dir, Some(mode)));

        let log = open_log(&site, LogId(0)).await?;
        let reader = Arc::new(Self {
            logs: RwLock::new([(LogId(0), log.clone())].into()),
            groups: groups.into(),
            groups_changed: Notify::new(),
            groups_pruned_at: AtomicU64::new(0),
            scratch: scratch.into(),
            site,
            log,
        });
        reader.open_new_logs().await?;
        if mode == ReaderMode::Follow {
            reader.log.keep("saving groups", &reader, Self::save_groups_when_changed);
            reader.log.keep("forgetting commits", &reader, Self::forget_dead_commits);
            reader.log.keep("opening logs", &reader, |reader| async move {
                tokio::time::sleep(follow::INTERVAL).await;
                reader.open_new_logs().await
            });
        }
        Ok(reader)
    }

    async fn open_new_logs(&self) -> Result<()> {
        let new = || self.site.catalog.placement().logs().find(|id| !self.logs.read().contains_key(id));
        while let Some(id) = new() {
            let log = open_log(&self.site, id).await?;
            let first = self.log.clone();
            self.logs.write().insert(id, log.clone());
            self.log.host.spawn(async move { first.stop(log.until(|inner| inner.stopped.clone()).await) });
        }
        Ok(())
    }

    /// Takes a follower's commits at the `async` level: they are saved within `flush_interval`.
    pub fn commit_group(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        let mut inner = self.log.serving()?;
        let mut groups = self.groups.lock();
        commits.iter().try_for_each(|(partition, _)| self.log.rules(&mut inner, *partition).map(drop))?;
        if groups.check(group, &commits).is_err_and(|refusal| refusal.kind() == ErrorKind::LimitReached) {
            self.drop_commits_in_deleted_topics(&mut groups);
        }
        groups.check(group, &commits)?;
        groups.apply(group, commits);
        self.groups_changed.notify_one();
        Ok(Ack::done())
    }

    /// Nobody can list or delete such commits, so they must not keep others out.
    fn drop_commits_in_deleted_topics(&self, groups: &mut GroupOffsets) {
        let version = self.site.catalog.version();
        // One scan for each version of the catalog, so that repeated refusals stay quick.
        if self.groups_pruned_at.swap(version, Ordering::Relaxed) != version {
            let catalog = self.site.catalog.read();
            groups.retain_shards(|partition| catalog.topic_of(partition).is_ok());
        }
    }

    /// Forgets the commits in partitions that are gone for good, and waits until more are.
    async fn forget_dead_commits(self: Arc<Self>) -> Result<()> {
        let catalog = &self.site.catalog;
        let dead_partitions = {
            let mut groups = self.groups.lock();
            let catalog = catalog.read();
            groups.retain_shards(|partition| !catalog.is_dead(partition));
            catalog.dead_partitions()
        };
        loop {
            let version = catalog.version();
            if catalog.read().dead_partitions() > dead_partitions {
                return Ok(());
            }
            catalog.passes(version).await;
        }
    }

    async fn save_groups_when_changed(self: Arc<Self>) -> Result<()> {
        self.groups_changed.notified().await;
        tokio::time::sleep(self.log.options.flush_interval).await;
        let reader = self.clone();
        self.log
            .host
            .blocking(move || reader.save_groups())
            .await
            .inspect_err(|_| self.groups_changed.notify_one())
    }

    fn save_groups(&self) -> Result<()> {
        let groups = self.groups.lock().clone();
        self.log.dir.save_groups(&groups)
    }

    pub async fn close(&self) -> Result<()> {
        let was_serving = self.log.serving().is_ok();
        self.log.stop(closed());
        self.site.host().stop();
        self.site.host().stopped().await;
        let has_groups = was_serving && self.log.reads == Some(ReaderMode::Follow);
        let saved = if has_groups { self.save_groups() } else { Ok(()) };
        let logs = self.logs.read().clone();
        for log in logs.values() {
            log.close().await;
        }
        self.site.unlock();
        // The process may end before the last holder of this reader lets go of it.
        drop(self.scratch.lock().take());
        saved
    }
}

async fn open_log(site: &Arc<Site>, id: LogId) -> Result<Arc<Log>> {
    let options = site.options.clone();
    let store = site.store.on(site.host().child());
    let layout = Layout(id);
    let follows = site.reads == Some(ReaderMode::Follow);
    let Shipped { mut manifest, state, broken, .. } =
        patiently(&options, || read(&store, layout, follows)).await?;
    if let Some((_, loss)) = broken {
        return Err(err!(Damaged, "{loss}; run tierlog verify"));
    }
    // After the log, so that it knows every partition there.
    patiently(&options, || site.catalog.refresh()).await?;
    if state.position < manifest.contents.local_only_until {
        tracing::warn!("{store} lacks the records that were written with bucket.offload = false");
    }
    let (dir, _) = site.dir(id).await?;
    let identity = Identity::blank(site.cluster);
    let emptied = dir.clone();
    let empty = move || {
        emptied.save_identity(&identity)?;
        emptied.discard_segments()?;
        emptied.reset_synced(Position(0))
    };
    if follows {
        site.host().blocking(empty).await?;
    }

    let with_trimmed = site.reads == Some(ReaderMode::SnapshotWithTrimmed);
    if with_trimmed {
        manifest = patiently(&options, || trimmed::widen(&store, layout, &manifest)).await?;
    }
    let backlog = gaps(&[], manifest.contents.archived..state.position);
    let view = View { segments: Vec::new(), backlog, manifest };
    let log = Log::new(site, Parts { id, options, store, dir, state, view, reads: site.reads });
    log.start_restoring();
    if with_trimmed {
        trimmed::untrim(&log).await?;
        trimmed::untrim_moved(site, &log).await?;
    }
    if follows {
        log.start_disk_jobs();
        log.heed_the_catalog();
        log.keep("following", &log, follow::catch_up);
    }
    Ok(log)
}

pub(crate) async fn find_cluster(options: &Options, store: &Store) -> Result<Token> {
    let found = patiently(options, || cluster::read(store)).await?;
    found
        .map(|founded| founded.id)
        .ok_or_else(|| err!(Config, "{store} holds no log; check bucket.url, with its prefix"))
}

/// Opens a follower's directory, or else makes a temporary one.
fn open_dir(
    own: Option<std::path::PathBuf>,
    cluster: Token,
) -> Result<(Arc<DataDir>, Option<TempDir>, GroupOffsets)> {
    let Some(path) = own else {
        let scratch = tempfile::Builder::new().prefix("tierlog-").tempdir();
        let scratch = scratch
            .map_err(|error| err!(Config, "cannot make a temporary directory: {error}; set TMPDIR"))?;
        return Ok((DataDir::open(scratch.path(), None)?, Some(scratch), GroupOffsets::default()));
    };
    let dir = DataDir::open(&path, None)?;
    if dir.identity()?.is_some_and(|found| found != Identity::blank(cluster)) {
        return Err(err!(Config, "{path:?} belongs to another bucket; use a new storage.data_dir"));
    }
    let groups = dir.groups()?.unwrap_or_default();
    Ok((dir, None, groups))
}
