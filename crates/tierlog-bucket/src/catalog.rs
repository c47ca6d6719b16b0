//! The catalog in the bucket: one object for each change, numbered from 1 and never deleted.
//!
//! Create-if-absent puts the changes of all writers in one order. A snapshot now and then keeps a start short;
//! the changes alone are the truth, so a bad snapshot is passed over.

mod entry;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, stream};
use parking_lot::{RwLock, RwLockReadGuard};
use tierlog_core::parts::{Catalog, Plan, Stamp};
use tierlog_core::{ErrorKind, Format, LogId, Result, Topic, TopicChange, err, limits};
use tokio::sync::watch;

use self::entry::{Action, Entry, SNAPSHOT, Snapshot};
use crate::layout::{self, CATALOG, CATALOG_SNAPSHOTS, CLUSTER};
use crate::placement::RecentChanges;
use crate::{Move, Placement, Slot, Store, cluster, placement};

const ENTRIES_PER_SNAPSHOT: u64 = 64;
const SNAPSHOTS_KEPT: u64 = 2;

/// The catalog, and the bucket that holds its changes.
#[derive(Debug)]
pub struct CatalogLog {
    store: Store,
    format: RwLock<Format>,
    catalog: RwLock<Catalog>,
    /// Never taken before `catalog` by one who holds both.
    placement: RwLock<Placement>,
    /// How many changes it has. Held for the whole of a change or a refresh.
    applied: tokio::sync::Mutex<u64>,
    /// The same number, for those who must not wait.
    version: AtomicU64,
    changed: watch::Sender<()>,
    recent: RwLock<RecentChanges>,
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
        for number in numbers_in(store, CATALOG_SNAPSHOTS, 0).await?.into_iter().rev() {
            let decode = |bytes: &[u8]| SNAPSHOT.decode_any::<Snapshot>(bytes);
            match store.get_decoded(&key(CATALOG_SNAPSHOTS, number), decode).await {
                Ok(Some((_, snapshot))) if snapshot.number == number => {
                    return Self::load_from(store, snapshot).await;
                }
                // A writer has deleted it since the listing, as it has newer ones.
                Ok(None) => {}
                Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                _ => tracing::warn!("passing over the damaged {}", key(CATALOG_SNAPSHOTS, number)),
            }
        }
        Self::replay(store).await
    }

    /// Reads every change from the first, and no snapshot.
    pub async fn replay(store: &Store) -> Result<Self> {
        let format = cluster::read(store).await?.map(|founded| founded.format).unwrap_or_default();
        Self::load_from(store, Snapshot { format, ..Snapshot::default() }).await
    }

    async fn load_from(store: &Store, start: Snapshot) -> Result<Self> {
        let Snapshot { number: applied, format, catalog, placement } = start;
        let log = Self {
            store: store.clone(),
            format: RwLock::new(format),
            catalog: RwLock::new(catalog),
            placement: RwLock::new(placement),
            applied: applied.into(),
            version: applied.into(),
            changed: watch::Sender::default(),
            recent: RwLock::new(RecentChanges::after(applied)),
        };
        log.refresh().await.map(|_| log)
    }

    /// The bucket's format, as far as the catalog has been read. It never falls.
    pub fn format(&self) -> Format {
        *self.format.read()
    }

    /// The topics, as far as they have been read.
    pub fn read(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read()
    }

    /// Where partitions and groups are.
    pub fn placement(&self) -> RwLockReadGuard<'_, Placement> {
        self.placement.read()
    }

    /// The last changes to topics. Each is here before `version` counts it.
    pub fn recent(&self) -> RwLockReadGuard<'_, RecentChanges> {
        self.recent.read()
    }

    /// How many changes have been read.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Resolves once more changes than `version` have been read.
    pub async fn passes(&self, version: u64) {
        let mut changed = self.changed.subscribe();
        drop(changed.wait_for(|()| self.version() > version).await);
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
    ///
    /// If new partitions need the room of deleted topics, the oldest of those are purged first.
    pub async fn change(
        &self,
        change: TopicChange,
        allow: impl Fn(&Topic) -> Result<()>,
    ) -> Result<Arc<Topic>> {
        let mut applied = self.applied.lock().await;
        loop {
            let stamp = self.stamp();
            let change = change.checked_for(self.format())?;
            let plan = self.read().plan_with_purge(&change, stamp);
            let is_shared = self.placement().is_cluster();
            // Another broker may have made the change that this one needs.
            if plan.is_err() && is_shared && self.catch_up(&mut applied).await? {
                continue;
            }
            let (plan, purge_until_ms) = plan?;
            allow(&plan.topic)?;
            if let Some(until_ms) = purge_until_ms {
                self.purge_early(&mut applied, until_ms).await?;
                continue;
            }
            let action = match self.format() {
                Format::V1 => Action::Requested(change),
                _ => Action::Changed(self.read().outcome(&change, &plan)),
            };
            if self.append(&mut applied, stamp, action).await? {
                return Ok(plan.topic);
            }
        }
    }

    /// Tries once. If another broker's entry comes first, the purge may not be needed any more.
    async fn purge_early(&self, applied: &mut u64, until_ms: i64) -> Result<()> {
        let names: Vec<_> = {
            let catalog = self.read();
            let due = catalog.deleted().iter().filter(|deleted| deleted.at_ms <= until_ms);
            due.map(|deleted| deleted.topic.name.clone()).collect()
        };
        if self.append(applied, self.stamp(), Action::Purge(until_ms)).await? {
            for name in names {
                tracing::warn!(
                    "the deleted topic {name:?} cannot be restored any more: new partitions need its share of \
                     the limit of {}",
                    limits::SHARDS
                );
            }
        }
        Ok(())
    }

    /// Gives up for good the topics that were deleted up to this time.
    pub async fn purge(&self, until_ms: i64) -> Result<()> {
        let mut applied = self.applied.lock().await;
        while self.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.append(&mut applied, self.stamp(), Action::Purge(until_ms)).await?;
        }
        Ok(())
    }

    /// Raises the bucket to the newest format, unless it is there. No earlier release may be running on it.
    pub async fn raise(&self) -> Result<()> {
        let mut applied = self.applied.lock().await;
        while self.format() < Format::NEWEST {
            self.append(&mut applied, self.stamp(), Action::Raise(Format::NEWEST)).await?;
        }
        Ok(())
    }

    /// Makes the bucket a cluster's, in which these slots have commits in log 0.
    pub async fn found(&self, used: Vec<Slot>) -> Result<()> {
        self.place(|now| (!now.is_cluster()).then(|| placement::Change::Found(used.clone()))).await
    }

    /// Adds the next log unless another broker has. It must have a manifest.
    pub async fn add_log(&self, log: LogId) -> Result<()> {
        self.place(|now| (now.logs().len() == usize::from(log.0)).then_some(placement::Change::AddLog)).await
    }

    /// Gives a slot a log, unless it has one.
    pub async fn assign(&self, slot: Slot) -> Result<()> {
        self.place(|now| now.log_of(slot).is_none().then_some(placement::Change::Assign(slot))).await
    }

    /// Makes those of the moves that have not been made.
    pub async fn record(&self, moves: &[Move]) -> Result<()> {
        self.place(|now| {
            let left = Vec::from_iter(moves.iter().filter(|it| now.awaits(it)).cloned());
            (!left.is_empty()).then_some(placement::Change::Move(left))
        })
        .await
    }

    /// The moves that an entry made.
    pub async fn moves_in(&self, number: u64) -> Result<Vec<Move>> {
        match self.entry(number).await?.action {
            Action::Place(placement::Change::Move(moves)) => Ok(moves),
            _ => Err(self.store.blame(&key(CATALOG, number), err!(Damaged, "it moves nothing"))),
        }
    }

    /// Appends the change that is `needed`, until that is none or the change has its number.
    async fn place(&self, needed: impl Fn(&Placement) -> Option<placement::Change>) -> Result<()> {
        let mut applied = self.applied.lock().await;
        loop {
            let Some(change) = needed(&self.placement()) else { return Ok(()) };
            self.placement().check(&change)?;
            if self.append(&mut applied, self.stamp(), Action::Place(change)).await? {
                return Ok(());
            }
        }
    }

    /// A stamp for a change that is made now.
    pub fn stamp(&self) -> Stamp {
        Stamp { token: self.store.host().token(), at_ms: self.store.host().now_ms() }
    }

    /// Says whether the entry got its number. If another did, the catalog has been read up to its end.
    async fn append(&self, applied: &mut u64, stamp: Stamp, action: Action) -> Result<bool> {
        // An entry that went to an empty stand-in for the bucket would leave a gap in the real one.
        if self.store.get(CLUSTER).await?.is_none() {
            return Err(err!(
                Unavailable,
                "{} lacks {CLUSTER}: is it another bucket, or not mounted?",
                self.store
            ));
        }
        let entry = Entry { number: *applied + 1, stamp, action };
        if self
            .store
            .create(&key(CATALOG, entry.number), &[entry.encode(self.format()).into()])
            .await?
            .is_some()
        {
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
        let mut entries = stream::iter(*applied + 1..=last).map(|number| self.entry(number)).buffered(32);
        while let Some(entry) = entries.next().await {
            self.apply(applied, entry?)?;
        }
        Ok(true)
    }

    async fn entry(&self, number: u64) -> Result<Entry> {
        let key = key(CATALOG, number);
        let entry = self.store.get_decoded(&key, Entry::decode).await?;
        entry.filter(|entry| entry.number == number).ok_or_else(|| self.store.missing(&key))
    }

    fn apply(&self, applied: &mut u64, Entry { number, stamp, action }: Entry) -> Result<()> {
        let misfit =
            |error| self.store.blame(&key(CATALOG, number), err!(Damaged, "it does not apply: {error}"));
        match action {
            Action::Purge(until_ms) => {
                let mut catalog = self.catalog.write();
                catalog.purge(until_ms);
                self.placement.write().retain_shards(|partition| !catalog.is_dead(partition));
            }
            Action::Requested(change) => {
                let plan = self.read().plan(&change, stamp).map_err(misfit)?;
                self.install(number, change, plan);
            }
            Action::Changed(outcome) => {
                let plan = self.read().plan_outcome(&outcome).map_err(misfit)?;
                self.install(number, outcome.as_change(&plan.topic), plan);
            }
            Action::Raise(format) => {
                entry::check_known(format).map_err(|error| self.store.blame(&key(CATALOG, number), error))?;
                let raised = format.max(self.format());
                *self.format.write() = raised;
            }
            Action::Place(change) => {
                self.placement().check(&change).map_err(misfit)?;
                self.placement.write().apply(number, change);
            }
        }
        *applied = number;
        self.version.store(number, Ordering::Release);
        self.changed.send_replace(());
        Ok(())
    }

    fn install(&self, number: u64, change: TopicChange, plan: Plan) {
        self.placement.write().note_partitions(&plan.topic);
        self.catalog.write().install(plan);
        self.recent.write().push(number, change);
    }

    fn snapshot(&self, number: u64) {
        let format = self.format();
        let catalog = self.read().clone();
        let placement = self.placement().clone();
        let bytes = SNAPSHOT.encode_in(format, &Snapshot { number, format, catalog, placement });
        let store = self.store.clone();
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

#[cfg(test)]
mod tests;
