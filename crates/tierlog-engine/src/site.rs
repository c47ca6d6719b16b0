//! What the logs of one process share: the bucket, the catalog, the cache and the data directory.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::try_join;
use parking_lot::Mutex;
use tierlog_bucket::cluster::Founded;
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Cache, CatalogLog, Store, cluster};
use tierlog_core::{LogId, Result, Token, err};
use tierlog_local::{DataDir, DiskHook, Identity};
use tierlog_runtime::Host;

use crate::read::{Pasts, ReadAhead};
use crate::start::patiently;
use crate::{Options, ReaderMode};

pub(crate) struct Site {
    pub options: Options,
    pub store: Store,
    pub cluster: Token,
    /// Goes in this process's claims.
    pub process: Token,
    pub catalog: Arc<CatalogLog>,
    pub cache: Cache,
    pub read_ahead: Arc<ReadAhead>,
    /// Log 0's directory, which has the others in it.
    pub root: Arc<DataDir>,
    /// How it follows the bucket, unless it may write there.
    pub reads: Option<ReaderMode>,
    pub pasts: Pasts,
    hook: Option<Arc<dyn DiskHook>>,
    dirs: Mutex<BTreeMap<LogId, Arc<DataDir>>>,
    opening: tokio::sync::Mutex<()>,
}

impl Site {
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
        let hooked = hook.clone();
        let open = move || DataDir::open(&path, hooked).and_then(|dir| Ok((dir.identity()?, dir)));
        let (identity, root) = host.blocking(open).await?;
        tierlog_bucket::mounts::warn_of_data_dir(root.path());
        let is_new = identity.is_none() && expected.is_none();
        let found = patiently(&options, || find_cluster(&options, &store, is_new)).await?;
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
        let ((), catalog) =
            patiently(&options, || try_join(cluster::probe(&store, founded), CatalogLog::load(&store)))
                .await?;
        Ok(Arc::new(Self { hook, ..Self::new(options, store, founded.id, catalog, root, None) }))
    }

    pub fn new(
        options: Options,
        store: Store,
        cluster: Token,
        catalog: CatalogLog,
        root: Arc<DataDir>,
        reads: Option<ReaderMode>,
    ) -> Self {
        let disk_cache = Some((root.cache_path(), options.cache_disk_size));
        let cache = Cache::new(&store, Layout(LogId(0)), options.cache_memory_size, disk_cache);
        Self {
            process: store.host().token(),
            catalog: Arc::new(catalog),
            read_ahead: Arc::new(ReadAhead::new(cache.read_ahead_bytes())),
            pasts: Pasts::default(),
            hook: None,
            opening: Default::default(),
            dirs: Mutex::new([(LogId(0), root.clone())].into()),
            options,
            store,
            cluster,
            cache,
            root,
            reads,
        }
    }

    pub fn host(&self) -> &Host {
        self.store.host()
    }

    /// Whether a log has ever had a directory here.
    pub fn has_dir(&self, log: LogId) -> bool {
        self.path_of(log).is_dir()
    }

    fn path_of(&self, log: LogId) -> std::path::PathBuf {
        DataDir::path_of(self.root.path(), log)
    }

    /// A log's directory, which is made if need be, and whose log it holds.
    pub async fn dir(self: &Arc<Self>, log: LogId) -> Result<(Arc<DataDir>, Identity)> {
        let site = self.clone();
        let open = move || {
            let known = site.dirs.lock().get(&log).cloned();
            let dir = known.map_or_else(|| DataDir::open(&site.path_of(log), site.hook.clone()), Ok)?;
            site.dirs.lock().insert(log, dir.clone());
            match dir.identity()?.unwrap_or(Identity::blank(site.cluster)) {
                identity if identity.cluster == site.cluster => Ok((dir, identity)),
                _ => Err(err!(Config, "{:?} holds another cluster's log; move it away", dir.path())),
            }
        };
        let _one_at_a_time = self.opening.lock().await;
        self.host().blocking(open).await
    }

    /// Stops all work, and lets go of the files.
    pub async fn close(&self) {
        self.host().stop();
        self.host().stopped().await;
        self.unlock();
    }

    /// The directories that have been opened.
    pub fn dirs(&self) -> Vec<Arc<DataDir>> {
        self.dirs.lock().values().cloned().collect()
    }

    pub fn unlock(&self) {
        self.dirs().iter().for_each(|dir| dir.unlock());
    }
}

/// The cluster in the bucket. Only a new disk founds one, and asks for a bucket that is missing.
async fn find_cluster(options: &Options, store: &Store, is_new: bool) -> Result<Option<Founded>> {
    let found = match cluster::read(store).await {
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
        cluster::found(store, options.new_bucket_format).await.map(Some)
    } else {
        Ok(found)
    }
}
