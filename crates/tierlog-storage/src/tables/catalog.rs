//! The topics as a database holds them: a snapshot, and the changes since.

use serde::{Deserialize, Serialize};
use tierlog_core::format::as_v1;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::parts::{Catalog, Plan, Stamp};
use tierlog_core::{Error, Result, TopicChange, err};

use super::database::CatalogEntry;

const KIND: Kind = Kind::new(*b"DBCA");
const SNAPSHOT_EVERY: u64 = 256;

#[derive(Serialize, Deserialize)]
enum Stored {
    Change(#[serde(with = "as_v1")] TopicChange, Stamp),
    Snapshot(#[serde(with = "as_v1")] Catalog),
}

/// This process's copy of the catalog, as it was after the entry with this `number`.
#[derive(Default)]
pub(super) struct CachedCatalog {
    pub number: u64,
    pub catalog: Catalog,
}

impl CachedCatalog {
    /// The next entry, for a change with this plan.
    pub(super) fn entry(&self, change: TopicChange, stamp: Stamp, plan: &Plan) -> CatalogEntry {
        let is_snapshot = (self.number + 1).is_multiple_of(SNAPSHOT_EVERY);
        let stored = if is_snapshot {
            let mut next = self.catalog.clone();
            install(&mut next, plan.clone());
            Stored::Snapshot(next)
        } else {
            Stored::Change(change, stamp)
        };
        CatalogEntry { bytes: KIND.encode(&stored), is_snapshot }
    }

    /// Applies an entry, unless it has been applied already.
    pub(super) fn apply(&mut self, number: u64, bytes: &[u8]) -> Result<()> {
        if number <= self.number {
            return Ok(());
        }
        let damaged = |why: Error| err!(Damaged, "the catalog's entry {number} does not apply: {why}");
        match KIND.decode(bytes).map_err(|error| error.context(format!("the catalog's entry {number}")))? {
            Stored::Snapshot(catalog) => self.catalog = catalog,
            Stored::Change(change, stamp) if number == self.number + 1 => {
                let plan = self.catalog.plan(&change, stamp).map_err(damaged)?;
                install(&mut self.catalog, plan);
            }
            Stored::Change(..) => {
                return Err(err!(Damaged, "the catalog lacks its entry {}", self.number + 1));
            }
        }
        self.number = number;
        Ok(())
    }
}

/// A deleted topic cannot be restored here, so its partitions are dead at once.
fn install(catalog: &mut Catalog, plan: Plan) {
    catalog.install(plan);
    catalog.purge(i64::MAX);
}
