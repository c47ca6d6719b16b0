//! The state that one adapter's calls and tasks share. A read begins with [`Store::begin_read`], and a write with
//! [`Store::begin`].

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;
use tierlog_core::parts::{Skips, Waiters};
use tierlog_core::{Bounds, Info, PartitionId, Problems, Result, closed, err};
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::catalog::CachedCatalog;
use super::database::*;

pub(super) struct Store {
    pub info: Info,
    pub database_info: DatabaseInfo,
    pub database: Box<dyn Database>,
    pub cached: RwLock<CachedCatalog>,
    pub waiters: Waiters,
    pub skips: Skips,
    pub problems: Problems,
    pub closed: CancellationToken,
    /// Whether the last poll of the database failed.
    pub is_down: AtomicBool,
    /// Whether another process has written since the waiters were last woken for that.
    pub foreign_writes: AtomicBool,
    /// The highest count of transactions that this process has seen.
    pub seen_transactions: AtomicU64,
    /// Held by this process's one writer.
    pub write_lock: Mutex<()>,
    pub write_lock_timeout: Duration,
}

/// A session and what it read first. The cached catalog is at least as new as `view`.
pub(super) struct OpenRead {
    pub session: Box<dyn Session>,
    pub view: View,
}

/// A write that is being made. Dropping it writes nothing.
pub(super) struct Transaction<'a> {
    store: &'a Store,
    pub session: Box<dyn Session>,
    rows: BTreeMap<PartitionId, PartitionRow>,
    pub changes: Changes,
    _write_guard: MutexGuard<'a, ()>,
}

impl Store {
    /// Begins a read, with the rows of some partitions, or with `None` of all.
    pub(super) async fn begin_read(&self, partitions: Option<&[PartitionId]>) -> Result<OpenRead> {
        if self.closed.is_cancelled() {
            return Err(closed());
        }
        let mut session = self.database.session().await?;
        let known = self.cached.read().number;
        let view = match partitions {
            Some(partitions) => session.view(partitions).await?,
            None => session.view_all().await?,
        };
        self.catch_up(&mut *session, known, view.counters).await?;
        Ok(OpenRead { session, view })
    }

    /// Begins a read of one partition, which must exist.
    pub(super) async fn begin_read_of(
        &self,
        partition: PartitionId,
    ) -> Result<(Box<dyn Session>, PartitionRow)> {
        let OpenRead { session, view } = self.begin_read(Some(&[partition])).await?;
        Ok((session, self.row(&view.partitions, partition)?))
    }

    /// Begins a write. A commit must not be cancelled halfway, so the caller runs in a task of its own.
    pub(super) async fn begin(&self, partitions: &[PartitionId]) -> Result<Transaction<'_>> {
        let busy =
            |_| err!(Unavailable, "the {} back end is busy with earlier writes", self.info.storage_type);
        let write_guard =
            tokio::time::timeout(self.write_lock_timeout, self.write_lock.lock()).await.map_err(busy)?;
        let mut session = self.database.session().await?;
        let known = self.cached.read().number;
        let View { counters, partitions: rows } = session.lock(partitions).await?;
        self.catch_up(&mut *session, known, counters).await?;
        self.note_foreign_writes(counters);
        let changes = Changes {
            counters: Counters { transactions: counters.transactions + 1, ..counters },
            ..Changes::default()
        };
        Ok(Transaction { store: self, session, rows, changes, _write_guard: write_guard })
    }

    /// Notes whether another process has committed a transaction.
    pub(super) fn note_foreign_writes(&self, counters: Counters) {
        if self.seen_transactions.fetch_max(counters.transactions, SeqCst) < counters.transactions {
            self.foreign_writes.store(true, SeqCst);
        }
    }

    /// The row of a live partition.
    pub(super) fn row(
        &self,
        rows: &BTreeMap<PartitionId, PartitionRow>,
        partition: PartitionId,
    ) -> Result<PartitionRow> {
        self.cached.read().catalog.topic_of(partition)?;
        Ok(rows.get(&partition).cloned().unwrap_or_default())
    }

    pub(super) fn bounds(&self, row: &PartitionRow) -> Bounds {
        Bounds { first: row.first, end: row.end, epoch: self.info.epoch }
    }

    /// Brings the cached catalog up to `counters`. `known` is the entry that it was at before they were read.
    async fn catch_up(&self, session: &mut dyn Session, known: u64, counters: Counters) -> Result<()> {
        if counters.catalog < known {
            return Err(err!(Fenced, "the database has been replaced by an older one; open it again"));
        }
        if counters.catalog > known {
            let entries = session.catalog_after(known).await?;
            let mut cached = self.cached.write();
            entries.iter().try_for_each(|(number, bytes)| cached.apply(*number, bytes))?;
            if cached.number < counters.catalog {
                return Err(err!(Damaged, "the catalog lacks its entry {}", cached.number + 1));
            }
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// The row of one of the partitions that it began with, as it stands.
    pub(super) fn row(&self, partition: PartitionId) -> PartitionRow {
        let changed = self.changes.partitions.get(&partition).and_then(Option::as_ref);
        changed.or(self.rows.get(&partition)).cloned().unwrap_or_default()
    }

    /// The same row, to be changed.
    pub(super) fn edit(&mut self, partition: PartitionId) -> &mut PartitionRow {
        let stored = || self.rows.remove(&partition).unwrap_or_default();
        self.changes.partitions.entry(partition).or_default().get_or_insert_with(stored)
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        let store = self.store;
        let counters = self.changes.counters;
        let entry = self.changes.catalog.as_ref().map(|entry| entry.bytes.clone());
        let written = Vec::from_iter(self.changes.partitions.keys().copied());
        self.session.commit(self.changes).await?;
        store.seen_transactions.fetch_max(counters.transactions, SeqCst);
        written.into_iter().for_each(|partition| store.waiters.wake(partition));
        if let Some(entry) = entry {
            store.cached.write().apply(counters.catalog, &entry)?;
            store.waiters.wake_all();
        }
        Ok(())
    }
}
