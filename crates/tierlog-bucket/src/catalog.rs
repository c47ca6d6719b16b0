//! The catalog in the bucket: one object, an *entry*, for each change, numbered from 1 and never deleted.
//!
//! This module orders, stores and replays the changes. What a change does to the topics is left to [`Catalog`], and
//! what it does to their placement to [`Placement`].
//!
//! - Two brokers can make a change at once, each from a catalog that lacks the other's. So a change takes effect only
//!   if its entry is created, if absent, under the very next number. The broker that loses reads the winner's entry
//!   and plans its own change again, and so every broker applies the same changes in the same order.
//! - Entries are never deleted. A broker that has fallen behind could otherwise create a number a second time, and
//!   report a change that no other broker ever reads.
//! - A snapshot after every 64th entry keeps a start short. It holds nothing that the entries do not, so a damaged
//!   one is skipped, and one that cannot be saved is only a warning.

mod access;
mod entry;
mod recent;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::{RwLock, RwLockReadGuard};
use tierlog_core::parts::{Catalog, Plan, Stamp};
use tierlog_core::{ErrorKind, Format, LogId, Result, Topic, TopicChange, err, limits};
use tokio::sync::watch;

use self::access::LastRead;
use self::entry::{Access, Action, Entry, SNAPSHOT, Snapshot};
use self::recent::RecentChanges;
use crate::layout::{self, CATALOG, CATALOG_SNAPSHOTS, CLUSTER};
use crate::placement::Change as PlacementChange;
use crate::{Move, Placement, Slot, Store, cluster};

const ENTRIES_PER_SNAPSHOT: u64 = 64;
const SNAPSHOTS_KEPT: u64 = 2;
const READS_IN_FLIGHT: usize = 32;

/// The catalog, and the bucket that holds its changes.
#[derive(Debug)]
pub struct CatalogLog {
    store: Store,
    format: RwLock<Format>,
    catalog: RwLock<Catalog>,
    /// To hold both locks, take `catalog` first. The other order can deadlock.
    placement: RwLock<Placement>,
    /// The number of the last entry applied. It is locked for the whole of a change or a refresh, so that no entry is
    /// applied twice, or between the planning of a change and its write.
    applied: tokio::sync::Mutex<u64>,
    /// A copy of `applied` that can be read without waiting for the bucket.
    version: AtomicU64,
    changed: watch::Sender<()>,
    recent: RwLock<RecentChanges>,
    access: RwLock<Access>,
    last_read: RwLock<LastRead>,
}

/// The numbers in a folder that are higher than `after`, in order.
pub(crate) async fn numbers_in(store: &Store, folder: &str, after: u64) -> Result<Vec<u64>> {
    let listed = store.list(folder, Some(&format!("{after:020}"))).await?;
    Ok(listed.iter().filter_map(|object| Some(layout::numbers(&object.name, [20])?[0])).collect())
}

impl CatalogLog {
    /// Reads the newest sound snapshot, and the changes after it.
    pub fn load(store: &Store) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            for number in numbers_in(store, CATALOG_SNAPSHOTS, 0).await?.into_iter().rev() {
                let decode = |bytes: &[u8]| SNAPSHOT.decode_any::<Snapshot>(bytes);
                match store.get_decoded(&layout::numbered(CATALOG_SNAPSHOTS, number), decode).await {
                    Ok(Some((_, snapshot))) if snapshot.number == number => {
                        return Self::load_from(store, snapshot).await;
                    }
                    // Another broker has saved newer ones and deleted this one since the listing.
                    Ok(None) => {}
                    Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                    _ => tracing::warn!(
                        "skipping the damaged snapshot {}",
                        layout::numbered(CATALOG_SNAPSHOTS, number)
                    ),
                }
            }
            Self::replay(store).await
        })
    }

    /// The key of the newest snapshot that has no change after this one.
    pub async fn snapshot_up_to(store: &Store, number: u64) -> Result<Option<String>> {
        let snapshots = numbers_in(store, CATALOG_SNAPSHOTS, 0).await?;
        Ok(snapshots.into_iter().rfind(|it| *it <= number).map(|it| layout::numbered(CATALOG_SNAPSHOTS, it)))
    }

    /// Reads every change from the first, and no snapshot.
    pub fn replay(store: &Store) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let cluster = cluster::read(store).await?;
            let format = cluster.map(|cluster| cluster.format).unwrap_or_default();
            Self::load_from(store, Snapshot { format, ..Snapshot::default() }).await
        })
    }

    async fn load_from(store: &Store, start: Snapshot) -> Result<Self> {
        let Snapshot { number: applied, format, catalog, placement, access } = start;
        let log = Self {
            store: store.clone(),
            format: RwLock::new(format),
            catalog: RwLock::new(catalog),
            placement: RwLock::new(placement),
            applied: applied.into(),
            version: applied.into(),
            changed: watch::Sender::default(),
            recent: RwLock::new(RecentChanges::after(applied)),
            access: RwLock::new(access),
            last_read: RwLock::new(LastRead::now()),
        };
        log.refresh().await?;
        Ok(log)
    }

    /// The bucket's format, as far as the catalog has been read. It never goes down.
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

    /// The latest changes to topics. Each is added before [`version`](Self::version) counts it, so a caller that
    /// reads the version first misses none up to it.
    pub fn recent(&self) -> RwLockReadGuard<'_, RecentChanges> {
        self.recent.read()
    }

    /// How many changes have been read.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Resolves once more changes than `version` have been read.
    pub async fn wait_past(&self, version: u64) {
        let mut changed = self.changed.subscribe();
        drop(changed.wait_for(|()| self.version() > version).await);
    }

    /// Reads the catalog to its end, and says whether there was anything new.
    pub async fn refresh(&self) -> Result<bool> {
        let mut applied = self.applied.lock().await;
        let outcome = self.catch_up(&mut applied).await;
        self.last_read.write().note(&outcome);
        outcome
    }

    /// The same, but it first asks for the next entry with a GET, which costs less than a listing.
    pub async fn poll(&self) -> Result<bool> {
        let next = *self.applied.lock().await + 1;
        if self.store.get(&layout::catalog_entry(next)).await?.is_none() {
            *self.last_read.write() = LastRead::now();
            return Ok(false);
        }
        self.refresh().await
    }

    /// Makes a change if `allow` accepts the topic that would result. After an error the change may still take
    /// effect, since its entry may have been written although the reply was lost.
    ///
    /// Deleted topics count towards the limit on partitions. If the change needs their room, the oldest are purged.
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
            let is_cluster = self.placement().is_cluster();
            // The change may be refused only because this broker is behind: another may have just created the topic.
            // So in a cluster a refusal stands only once the catalog has been read to its end.
            if plan.is_err() && is_cluster && self.catch_up(&mut applied).await? {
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

    /// Purges deleted topics before their time. It tries only once: a purge cannot be undone, and if another broker's
    /// entry comes first, that may have made the room.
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

    /// Purges the topics that were deleted up to this time. They cannot be restored afterwards.
    pub async fn purge(&self, until_ms: i64) -> Result<()> {
        let mut applied = self.applied.lock().await;
        while self.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.append(&mut applied, self.stamp(), Action::Purge(until_ms)).await?;
        }
        Ok(())
    }

    /// Upgrades the bucket to the newest format, unless it has that. No earlier release may be running on it, since
    /// such a release cannot read the entries from here on.
    pub async fn raise_format(&self) -> Result<()> {
        let mut applied = self.applied.lock().await;
        while self.format() < Format::NEWEST {
            self.append(&mut applied, self.stamp(), Action::Upgrade(Format::NEWEST)).await?;
        }
        Ok(())
    }

    /// Turns a standalone broker's bucket into a cluster's. The `used` slots have commits in log 0, and stay there.
    pub async fn become_cluster(&self, used: Vec<Slot>) -> Result<()> {
        self.change_placement(|placement| {
            (!placement.is_cluster()).then(|| PlacementChange::BecomeCluster(used.clone()))
        })
        .await
    }

    /// Adds the next log, unless another broker has. Write its first manifest before this, since a log that is in
    /// the catalog and has no manifest counts as damaged.
    pub async fn add_log(&self, log: LogId) -> Result<()> {
        self.change_placement(|placement| {
            (placement.logs().len() == usize::from(log.0)).then_some(PlacementChange::AddLog)
        })
        .await
    }

    /// Gives a slot a log, unless it has one.
    pub async fn assign(&self, slot: Slot) -> Result<()> {
        self.change_placement(|placement| {
            placement.log_of(slot).is_none().then_some(PlacementChange::Assign(slot))
        })
        .await
    }

    /// Records those of the moves that are not in the catalog yet.
    pub async fn record_moves(&self, moves: &[Move]) -> Result<()> {
        self.change_placement(|placement| {
            let pending: Vec<_> = moves.iter().filter(|it| placement.is_pending(it)).cloned().collect();
            (!pending.is_empty()).then_some(PlacementChange::Move(pending))
        })
        .await
    }

    /// The moves that an entry made.
    pub async fn moves_in(&self, number: u64) -> Result<Vec<Move>> {
        match self.entry(number).await?.action {
            Action::Place(PlacementChange::Move(moves)) => Ok(moves),
            _ => Err(self.store.in_object(&layout::catalog_entry(number), err!(Damaged, "it moves nothing"))),
        }
    }

    /// Appends the change that `needed` gives. If another broker's entry comes first, it asks `needed` again, since
    /// that entry may have made the same change.
    async fn change_placement(&self, needed: impl Fn(&Placement) -> Option<PlacementChange>) -> Result<()> {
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

    /// Writes and applies the next entry. It gives `false` if another broker's entry took the number, and has then
    /// read the catalog to its end.
    fn append<'a>(
        &'a self,
        applied: &'a mut u64,
        stamp: Stamp,
        action: Action,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            // If the bucket's volume is unmounted, the entry would go to the empty directory under it. The real catalog
            // would later have a gap at that number, and no broker could read past it. So look for the cluster's id
            // first.
            if self.store.get(CLUSTER).await?.is_none() {
                return Err(err!(
                    Unavailable,
                    "{} lacks {CLUSTER}: is it another bucket, or not mounted?",
                    self.store
                ));
            }
            let entry = Entry { number: *applied + 1, stamp, action };
            let bytes = entry.encode(self.format());
            let other_entry =
                self.store.create(&layout::catalog_entry(entry.number), &[bytes.into()]).await?;
            if other_entry.is_some() {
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
                self.save_snapshot(*applied);
            }
            Ok(true)
        })
    }

    /// Applies the entries after `applied`, and says whether there were any.
    ///
    /// It reads every number up to the last one listed, and not just those listed. So an entry that has been lost is an
    /// error, and the changes after it are never applied without it.
    fn catch_up<'a>(&'a self, applied: &'a mut u64) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let numbers = numbers_in(&self.store, CATALOG, *applied).await?;
            let Some(&last) = numbers.last() else { return Ok(false) };
            let mut entries =
                stream::iter(*applied + 1..=last).map(|number| self.entry(number)).buffered(READS_IN_FLIGHT);
            while let Some(entry) = entries.next().await {
                self.apply(applied, entry?)?;
            }
            Ok(true)
        })
    }

    async fn entry(&self, number: u64) -> Result<Entry> {
        let key = layout::catalog_entry(number);
        let entry = self.store.get_decoded(&key, Entry::decode).await?;
        entry.filter(|entry| entry.number == number).ok_or_else(|| self.store.missing(&key))
    }

    fn apply(&self, applied: &mut u64, Entry { number, stamp, action }: Entry) -> Result<()> {
        let does_not_apply = |error| {
            self.store.in_object(&layout::catalog_entry(number), err!(Damaged, "it does not apply: {error}"))
        };
        match action {
            Action::Purge(until_ms) => {
                let mut catalog = self.catalog.write();
                catalog.purge(until_ms);
                self.placement.write().retain_partitions(|partition| !catalog.is_dead(partition));
            }
            Action::Requested(change) => {
                let plan = self.read().plan(&change, stamp).map_err(does_not_apply)?;
                self.install(number, change, plan);
            }
            Action::Changed(outcome) => {
                let plan = self.read().plan_outcome(&outcome).map_err(does_not_apply)?;
                self.install(number, outcome.as_change(&plan.topic), plan);
            }
            Action::Upgrade(format) => {
                entry::check_known(format)
                    .map_err(|error| self.store.in_object(&layout::catalog_entry(number), error))?;
                let upgraded = format.max(self.format());
                *self.format.write() = upgraded;
            }
            Action::Access(change) => {
                let mut access = self.access.write();
                access.version = number;
                Arc::make_mut(&mut access.rules).apply(change);
            }
            Action::Place(change) => {
                self.placement().check(&change).map_err(does_not_apply)?;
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

    /// Saves the present state in the background, as the snapshot after entry `number`.
    fn save_snapshot(&self, number: u64) {
        let format = self.format();
        let catalog = self.read().clone();
        let placement = self.placement().clone();
        let access = self.access.read().clone();
        let bytes = SNAPSHOT.encode_in(format, &Snapshot { number, format, catalog, placement, access });
        let store = self.store.clone();
        self.store.host().spawn(async move {
            if let Err(error) = write_snapshot(&store, number, bytes).await {
                tracing::warn!("no snapshot of the catalog was saved: {error}");
            }
        });
    }
}

/// Writes a snapshot, and then deletes the oldest ones.
async fn write_snapshot(store: &Store, number: u64, bytes: Vec<u8>) -> Result<()> {
    store.create(&layout::numbered(CATALOG_SNAPSHOTS, number), &[bytes.into()]).await?;
    let mut old = numbers_in(store, CATALOG_SNAPSHOTS, 0).await?;
    old.retain(|old| old + SNAPSHOTS_KEPT * ENTRIES_PER_SNAPSHOT <= number);
    let keys: Vec<_> = old.into_iter().map(|old| layout::numbered(CATALOG_SNAPSHOTS, old)).collect();
    store.delete(&keys).await
}

#[cfg(test)]
mod tests;
