//! The catalog in the bucket: one object for each change, numbered from 1 and never deleted.
//!
//! Create-if-absent puts the changes of all writers in one order. A snapshot now and then keeps a start short;
//! the changes alone are the truth, so a bad snapshot is passed over.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::parts::{Catalog, Stamp};
use tierlog_core::{ErrorKind, Result, Topic, TopicChange, err};

use crate::Store;
use crate::layout::{self, CATALOG, CATALOG_SNAPSHOTS};

const ENTRY: Kind = Kind(*b"CATE");
const SNAPSHOT: Kind = Kind(*b"CATS");
const ENTRIES_PER_SNAPSHOT: u64 = 64;
const SNAPSHOTS_KEPT: u64 = 2;

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    number: u64,
    stamp: Stamp,
    action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Action {
    Change(TopicChange),
    /// The topics deleted up to this time can no longer be restored.
    Purge(i64),
}

/// The catalog, and the bucket that holds its changes.
#[derive(Debug)]
pub struct CatalogLog {
    store: Store,
    catalog: RwLock<Catalog>,
    /// How many changes it has. Held for the whole of a change or a refresh.
    applied: tokio::sync::Mutex<u64>,
}

fn key(folder: &str, number: u64) -> String {
    format!("{folder}/{number:020}")
}

async fn numbers_in(store: &Store, folder: &str, after: u64) -> Result<Vec<u64>> {
    let listed = store.list(folder, Some(&format!("{after:020}"))).await?;
    Ok(listed.iter().filter_map(|object| Some(layout::numbers(&object.name, [20])?[0])).collect())
}

impl CatalogLog {
    /// Reads the newest sound snapshot, and the changes after it.
    pub async fn load(store: &Store) -> Result<Self> {
        let mut start = (0, Catalog::default());
        for number in numbers_in(store, CATALOG_SNAPSHOTS, 0).await?.into_iter().rev() {
            match store.get_value::<(u64, Catalog)>(&key(CATALOG_SNAPSHOTS, number), SNAPSHOT).await {
                Ok(Some(snapshot)) if snapshot.0 == number => {
                    start = snapshot;
                    break;
                }
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => tracing::warn!("passing over the damaged {}", key(CATALOG_SNAPSHOTS, number)),
            }
        }
        Self::load_from(store, start).await
    }

    /// Reads every change from the first, and no snapshot.
    pub async fn replay(store: &Store) -> Result<Self> {
        Self::load_from(store, Default::default()).await
    }

    async fn load_from(store: &Store, (applied, catalog): (u64, Catalog)) -> Result<Self> {
        let log = Self { store: store.clone(), catalog: RwLock::new(catalog), applied: applied.into() };
        log.refresh().await.map(|_| log)
    }

    /// The topics, as far as they have been read.
    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Reads the catalog to its end, and says whether there was anything new.
    pub async fn refresh(&self) -> Result<bool> {
        self.catch_up(&mut *self.applied.lock().await).await
    }

    /// The same, by a cheaper request when there is nothing new.
    pub async fn poll(&self) -> Result<bool> {
        let next = *self.applied.lock().await + 1;
        Ok(self.store.get(&key(CATALOG, next)).await?.is_some() && self.refresh().await?)
    }

    /// Makes a change if `allow` accepts the topic that would result. After an error it may yet take effect.
    pub async fn change(
        &self,
        change: TopicChange,
        allow: impl Fn(&Topic) -> Result<()>,
    ) -> Result<Arc<Topic>> {
        let mut applied = self.applied.lock().await;
        loop {
            let stamp = self.stamp();
            let plan = self.read().plan(&change, stamp)?;
            allow(&plan.topic)?;
            if self.append(&mut applied, stamp, Action::Change(change.clone())).await? {
                return Ok(plan.topic);
            }
        }
    }

    /// Gives up for good the topics that were deleted up to this time.
    pub async fn purge(&self, until_ms: i64) -> Result<()> {
        let mut applied = self.applied.lock().await;
        while self.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.append(&mut applied, self.stamp(), Action::Purge(until_ms)).await?;
        }
        Ok(())
    }

    /// A stamp for a change that is made now.
    pub fn stamp(&self) -> Stamp {
        Stamp { token: self.store.host().token(), at_ms: self.store.host().now_ms() }
    }

    /// Says whether the entry got its number. If another did, the catalog has been read up to its end.
    async fn append(&self, applied: &mut u64, stamp: Stamp, action: Action) -> Result<bool> {
        let entry = Entry { number: *applied + 1, stamp, action };
        if self.store.create(&key(CATALOG, entry.number), &[ENTRY.encode(&entry).into()]).await?.is_some() {
            if self.catch_up(applied).await? {
                return Ok(false);
            }
            return Err(err!(
                Unavailable,
                "{} has catalog entry {}, but does not list it",
                self.store,
                entry.number
            ));
        }
        self.apply(applied, entry)?;
        if applied.is_multiple_of(ENTRIES_PER_SNAPSHOT) {
            self.snapshot(*applied);
        }
        Ok(true)
    }

    async fn catch_up(&self, applied: &mut u64) -> Result<bool> {
        let Some(&last) = numbers_in(&self.store, CATALOG, *applied).await?.last() else { return Ok(false) };
        let read = |number| async move {
            let key = key(CATALOG, number);
            let entry: Option<Entry> = self.store.get_value(&key, ENTRY).await?;
            entry.filter(|entry| entry.number == number).ok_or_else(|| self.store.missing(&key))
        };
        let mut entries = stream::iter(*applied + 1..=last).map(read).buffered(32);
        while let Some(entry) = entries.next().await {
            self.apply(applied, entry?)?;
        }
        Ok(true)
    }

    fn apply(&self, applied: &mut u64, entry: Entry) -> Result<()> {
        match entry.action {
            Action::Purge(until_ms) => self.catalog.write().purge(until_ms),
            Action::Change(change) => {
                let misfit = |error| {
                    self.store.blame(&key(CATALOG, entry.number), err!(Damaged, "it does not apply: {error}"))
                };
                let plan = self.read().plan(&change, entry.stamp).map_err(misfit)?;
                self.catalog.write().install(plan);
            }
        }
        *applied = entry.number;
        Ok(())
    }

    fn snapshot(&self, number: u64) {
        let (store, bytes) = (self.store.clone(), SNAPSHOT.encode(&(number, &*self.read())));
        self.store.host().spawn(async move {
            let save = async {
                store.create(&key(CATALOG_SNAPSHOTS, number), &[bytes.into()]).await?;
                let mut old = numbers_in(&store, CATALOG_SNAPSHOTS, 0).await?;
                old.retain(|old| old + SNAPSHOTS_KEPT * ENTRIES_PER_SNAPSHOT <= number);
                store
                    .delete(&old.into_iter().map(|old| key(CATALOG_SNAPSHOTS, old)).collect::<Vec<_>>())
                    .await
            };
            if let Err(error) = save.await {
                tracing::warn!("no snapshot of the catalog was saved: {error}");
            }
        });
    }
}
