//! What the calls and the tasks of one adapter share, and how each begins: with a look, or with a transaction.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::RwLock;
use tierlog_core::parts::{Skips, Waiters};
use tierlog_core::{Bounds, Info, Problems, Result, ShardId, closed, err};
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::catalog::Replica;
use super::database::*;

pub(super) struct Store {
    pub info: Info,
    pub facts: Facts,
    pub database: Box<dyn Database>,
    pub replica: RwLock<Replica>,
    pub waiters: Waiters,
    pub skips: Skips,
    pub problems: Problems,
    pub closed: CancellationToken,
    /// Whether the last pulse failed.
    pub down: AtomicBool,
    /// Whether another process has written since the waiters were last woken for that.
    pub foreign_writes: AtomicBool,
    pub seen_turns: AtomicU64,
    /// Held by this process's one writer.
    pub turn: Mutex<()>,
    pub turn_timeout: Duration,
}

/// A session, after the catalog has caught up with it.
pub(super) struct Look {
    pub session: Box<dyn Session>,
    pub view: View,
}

/// A write that is being made. Dropping it writes nothing.
pub(super) struct Transaction<'a> {
    store: &'a Store,
    pub session: Box<dyn Session>,
    rows: BTreeMap<ShardId, ShardRow>,
    pub changes: Changes,
    _turn: MutexGuard<'a, ()>,
}

impl Store {
    /// Looks at some shards, or with `None` at all.
    pub(super) async fn look(&self, shards: Option<&[ShardId]>) -> Result<Look> {
        if self.closed.is_cancelled() {
            return Err(closed());
        }
        let mut session = self.database.session().await?;
        let known = self.replica.read().number;
        let view = match shards {
            Some(shards) => session.look(shards).await?,
            None => session.look_at_all().await?,
        };
        self.catch_up(&mut *session, known, view.counters).await?;
        Ok(Look { session, view })
    }

    /// Looks at one shard, which must be live.
    pub(super) async fn look_at(&self, shard: ShardId) -> Result<(Box<dyn Session>, ShardRow)> {
        let Look { session, view } = self.look(Some(&[shard])).await?;
        Ok((session, self.row(&view.shards, shard)?))
    }

    /// The caller must see a commit through, so it is a task of its own.
    pub(super) async fn begin(&self, shards: &[ShardId]) -> Result<Transaction<'_>> {
        let busy =
            |_| err!(Unavailable, "the {} back end is busy with earlier writes", self.info.storage_type);
        let _turn = tokio::time::timeout(self.turn_timeout, self.turn.lock()).await.map_err(busy)?;
        let mut session = self.database.session().await?;
        let known = self.replica.read().number;
        let View { counters, shards: rows } = session.lock(shards).await?;
        self.catch_up(&mut *session, known, counters).await?;
        self.notice(counters);
        let changes =
            Changes { counters: Counters { turns: counters.turns + 1, ..counters }, ..Changes::default() };
        Ok(Transaction { store: self, session, rows, changes, _turn })
    }

    /// Notes whether there were turns that this process did not take.
    pub(super) fn notice(&self, counters: Counters) {
        if self.seen_turns.fetch_max(counters.turns, SeqCst) < counters.turns {
            self.foreign_writes.store(true, SeqCst);
        }
    }

    /// The row of a live shard.
    pub(super) fn row(&self, rows: &BTreeMap<ShardId, ShardRow>, shard: ShardId) -> Result<ShardRow> {
        self.replica.read().catalog.topic_of(shard)?;
        Ok(rows.get(&shard).cloned().unwrap_or_default())
    }

    pub(super) fn bounds(&self, row: &ShardRow) -> Bounds {
        Bounds { first: row.first, end: row.end, epoch: self.info.epoch }
    }

    /// `known` is where the replica was before the counters were read.
    async fn catch_up(&self, session: &mut dyn Session, known: u64, counters: Counters) -> Result<()> {
        if counters.catalog < known {
            return Err(err!(Fenced, "the database has been replaced by an older one; open it again"));
        }
        if counters.catalog > known {
            let entries = session.catalog_after(known).await?;
            let mut replica = self.replica.write();
            entries.iter().try_for_each(|(number, bytes)| replica.apply(*number, bytes))?;
            if replica.number < counters.catalog {
                return Err(err!(Damaged, "the catalog lacks its entry {}", replica.number + 1));
            }
        }
        Ok(())
    }
}

impl Transaction<'_> {
    /// The row of one of the shards that it began with, as it stands.
    pub(super) fn row(&self, shard: ShardId) -> ShardRow {
        let changed = self.changes.shards.get(&shard).and_then(Option::as_ref);
        changed.or(self.rows.get(&shard)).cloned().unwrap_or_default()
    }

    /// The same row, to be changed.
    pub(super) fn edit(&mut self, shard: ShardId) -> &mut ShardRow {
        let stored = || self.rows.remove(&shard).unwrap_or_default();
        self.changes.shards.entry(shard).or_default().get_or_insert_with(stored)
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        let store = self.store;
        let counters = self.changes.counters;
        let entry = self.changes.catalog.as_ref().map(|entry| entry.bytes.clone());
        let written = Vec::from_iter(self.changes.shards.keys().copied());
        self.session.commit(self.changes).await?;
        store.seen_turns.fetch_max(counters.turns, SeqCst);
        written.into_iter().for_each(|shard| store.waiters.wake(shard));
        if let Some(entry) = entry {
            store.replica.write().apply(counters.catalog, &entry)?;
            store.waiters.wake_all();
        }
        Ok(())
    }
}
