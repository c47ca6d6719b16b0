//! What the logs of one process share: the bucket, the catalog, the cache and the data directory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join;
use parking_lot::Mutex;
use tierlog_bucket::cluster::Founded;
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Cache, CatalogLog, Store, backup, cluster};
use tierlog_core::parts::Watchers;
use tierlog_core::{LogId, Result, Token, err};
use tierlog_local::{DataDir, DiskHook, Identity};
use tierlog_runtime::Host;

use crate::options::{Options, ReaderMode};
use crate::retry::until_reachable;
use crate::snapshot::{ColdTier, ReadAhead};

pub(crate) struct Shared {
    pub options: Options,
    pub store: Store,
    pub cluster: Token,
    /// Goes in this process's claims.
    pub process: Token,
    pub catalog: Arc<CatalogLog>,
    pub cache: Cache,
    pub watchers: Arc<Watchers>,
    /// Log 0's directory, which has the others in it.
    pub root: Arc<DataDir>,
    /// How it reads the bucket, unless it may write there.
    pub read_only: Option<ReaderMode>,
    read_ahead: Arc<ReadAhead>,
    hook: Option<Arc<dyn DiskHook>>,
    dirs: Mutex<BTreeMap<LogId, Arc<DataDir>>>,
    /// A directory can be locked only once, so one is opened at a time.
    opening: tokio::sync::Mutex<()>,
}

impl Shared {
    /// Checks that the disk and the bucket belong together, and to the `expected` cluster. It claims nothing.
    pub async fn for_writing(
        options: Options,
        host: Host,
        hook: Option<Arc<dyn DiskHook>>,
        expected: Option<Token>,
    ) -> Result<Arc<Self>> {
        options.check()?;
        let store = Store::connect(&options.bucket, host.clone(), true)?.reporting_to(&options.problems);
        let path = options.data_dir.clone();
        let root_hook = hook.clone();
        let open = move || DataDir::open(&path, root_hook).and_then(|dir| Ok((dir.identity()?, dir)));
        let (identity, root) = host.blocking(open).await?;
        tierlog_bucket::mounts::warn_of_data_dir(root.path());

        let is_new = identity.is_none() && expected.is_none();
        let found = until_reachable(&options, || find_cluster(&options, &store, is_new)).await?;
        let what = if found.is_some() { "another cluster's" } else { "empty" };
        if identity.is_some_and(|identity| Some(identity.cluster) != found.map(|founded| founded.id)) {
            return Err(err!(
                Config,
                "{:?} holds a log, but {store} is {what}; set bucket.url to that log's bucket, or use a new \
                 storage.data_dir",
                root.path()
            ));
        }
        let Some(founded) = found.filter(|founded| expected.is_none_or(|expected| expected == founded.id))
        else {
            return Err(err!(
                Config,
                "etcd has the cluster {}, but {store} is {what}; check bucket.url, cluster.etcd and cluster.name",
                expected.unwrap_or_default()
            ));
        };
        let probe_and_load = || try_join(cluster::probe(&store, founded), CatalogLog::load(&store));
        let ((), catalog) = until_reachable(&options, probe_and_load).await?;
        Ok(Arc::new(Self { hook, ..Self::new(options, store, founded.id, catalog, root, None) }))
    }

    pub fn new(
        options: Options,
        store: Store,
        cluster: Token,
        catalog: CatalogLog,
        root: Arc<DataDir>,
        read_only: Option<ReaderMode>,
    ) -> Self {
        let disk_cache = Some((root.cache_path(), options.cache_disk_size));
        let cache = Cache::new(&store, Layout(LogId(0)), options.cache_memory_size, disk_cache);
        Self {
            process: store.host().token(),
            catalog: Arc::new(catalog),
            read_ahead: Arc::new(ReadAhead::new(cache.read_ahead_bytes())),
            watchers: Arc::default(),
            hook: None,
            opening: tokio::sync::Mutex::default(),
            dirs: Mutex::new([(LogId(0), root.clone())].into()),
            options,
            store,
            cluster,
            cache,
            root,
            read_only,
        }
    }

    pub fn host(&self) -> &Host {
        self.store.host()
    }

    /// One log's way into the cache.
    pub fn cold_tier(&self, store: &Store, layout: Layout) -> Arc<ColdTier> {
        ColdTier::new(store.clone(), self.cache.for_log(layout), self.read_ahead.clone())
    }

    /// Whether a log has ever had a directory here.
    pub fn has_dir(&self, log: LogId) -> bool {
        self.path_of(log).is_dir()
    }

    fn path_of(&self, log: LogId) -> PathBuf {
        DataDir::path_of(self.root.path(), log)
    }

    /// A log's directory, which is made if need be, and whose log it holds.
    pub async fn dir(self: &Arc<Self>, log: LogId) -> Result<(Arc<DataDir>, Identity)> {
        let _opening = self.opening.lock().await;
        let shared = self.clone();
        self.host().blocking(move || shared.open_dir(log)).await
    }

    /// Whose log a directory holds. None is made for this.
    pub async fn identity(self: &Arc<Self>, log: LogId) -> Result<Identity> {
        if !self.has_dir(log) {
            return Ok(Identity::blank(self.cluster));
        }
        self.dir(log).await.map(|(_, identity)| identity)
    }

    fn open_dir(&self, log: LogId) -> Result<(Arc<DataDir>, Identity)> {
        let known = self.dirs.lock().get(&log).cloned();
        let dir = known.map_or_else(|| DataDir::open(&self.path_of(log), self.hook.clone()), Ok)?;
        self.dirs.lock().insert(log, dir.clone());
        match dir.identity()?.unwrap_or(Identity::blank(self.cluster)) {
            identity if identity.cluster == self.cluster => Ok((dir, identity)),
            _ => Err(err!(Config, "{:?} holds another cluster's log; move it away", dir.path())),
        }
    }

    /// The directories that have been opened.
    pub fn dirs(&self) -> Vec<Arc<DataDir>> {
        self.dirs.lock().values().cloned().collect()
    }

    /// Stops all work, and lets go of the files.
    pub async fn close(&self) {
        self.host().stop();
        self.host().stopped().await;
        self.unlock();
    }

    pub fn unlock(&self) {
        for dir in self.dirs() {
            dir.unlock();
        }
    }
}

/// The cluster in the bucket. Only a new disk founds one, and asks for a bucket that is missing.
async fn find_cluster(options: &Options, store: &Store, is_new: bool) -> Result<Option<Founded>> {
    let found = match backup::read_cluster_if_whole(store).await {
        Err(error) if is_new && options.bucket.create && store.is_missing(&error) => {
            store.create_bucket(&options.bucket).await?;
            cluster::read(store).await?
        }
        Err(error) if !is_new && store.is_missing(&error) => {
            let fix = "set bucket.url to that log's bucket, or use a new storage.data_dir";
            return Err(err!(
                Config,
                "the data directory or etcd knows of a log, but {store} does not exist; {fix}"
            ));
        }
        read => read?,
    };
    if found.is_none() && is_new {
        cluster::initialize(store, options.new_bucket_format).await.map(Some)
    } else {
        Ok(found)
    }
}
