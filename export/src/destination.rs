//! The files under `--to`. Keys are relative to it.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tierlog_bucket::Store;
use tierlog_runtime::Host;
use tierlog_storage::BucketOptions;

use crate::location::Location;
use crate::metrics::Service;
use crate::patience::Patience;

#[derive(Clone)]
pub struct Destination {
    store: Store,
    location: Location,
    patience: Patience,
}

impl Destination {
    /// Creates a directory that is missing.
    pub fn connect(options: &BucketOptions, location: Location, patience: Patience) -> Result<Self> {
        let store = Store::connect(options, Host::new()?, true).context("--to")?;
        Ok(Self { store, location, patience })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn patience(&self) -> &Patience {
        &self.patience
    }

    /// How metadata names the file with this key.
    pub fn path(&self, key: &str) -> String {
        format!("{}/{key}", self.location)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.retry(async || self.store.get(key).await).await
    }

    /// A file that metadata names, or `None` if it is gone.
    pub async fn get_path(&self, path: &str) -> Result<Option<Bytes>> {
        let key = self.location.key_of(path);
        self.get(&key.with_context(|| format!("the table refers to {path:?}, which is outside --to"))?).await
    }

    /// Creates a file unless it is there, and says whether it now holds `bytes`.
    pub async fn create(&self, key: &str, bytes: Bytes) -> Result<bool> {
        let parts = [bytes];
        Ok(self.retry(async || self.store.create(key, &parts).await).await?.is_none())
    }

    pub async fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.retry(async || self.store.put(key, &bytes).await).await
    }

    /// Does nothing if `from` is gone.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.retry(async || self.store.rename(from, to).await).await
    }

    /// Deletes what nothing refers to. A failure only leaves litter, so it is a warning.
    pub async fn discard(&self, keys: &[String]) {
        if let Err(error) = self.store.delete(keys).await {
            crate::report::warn(format_args!("cannot delete files that the table has no use for: {error}"));
        }
    }

    /// The names of the files in a folder.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.retry(async || self.store.list(folder, None).await).await?;
        Ok(listed.into_iter().map(|object| object.name).collect())
    }

    /// Refuses a place that holds anything but hidden files and `own_folder`, in which another exporter may be
    /// creating the same table.
    pub async fn check_is_free(&self, own_folder: &str) -> Result<()> {
        let names = self.retry(async || self.store.top_level().await).await?;
        let is_harmless =
            |name: &&String| name.starts_with('.') || *name == own_folder || *name == "lost+found";
        let other = names.iter().find(|name| !is_harmless(name));
        ensure!(
            other.is_none(),
            "--to {} is not empty: it holds another table or other files, such as {:?}",
            self.location,
            other.map_or("", |name| name)
        );
        Ok(())
    }

    /// Refuses a store that ignores create-if-absent, where two exporters could both win a commit.
    pub async fn check_refuses_to_replace(&self) -> Result<()> {
        let key = format!(".tierlog-probe-{}", uuid::Uuid::new_v4());
        let bytes = Bytes::from_static(b"probe");
        self.put(&key, bytes.clone()).await?;
        let refuses = self.retry(async || self.store.refuses_to_replace(&key, bytes.clone()).await).await?;
        self.discard(&[key]).await;
        ensure!(
            refuses,
            "--to {} does not enforce create-if-absent, so a table there needs a --catalog",
            self.location
        );
        Ok(())
    }

    async fn retry<T>(&self, request: impl AsyncFnMut() -> tierlog_core::Result<T>) -> Result<T> {
        self.patience.retry(Service::Destination, request).await.context("--to")
    }
}
