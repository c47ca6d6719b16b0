//! Which records may be dropped from the bucket.

use std::collections::BTreeMap;

use tierlog_bucket::tree::Node;
use tierlog_core::parts::Catalog;
use tierlog_core::{Offset, PartitionId};

use crate::log::Log;

/// The records that are dead at one moment.
pub(super) struct DeadRecords {
    first_offsets: BTreeMap<PartitionId, Offset>,
    catalog: Catalog,
}

impl DeadRecords {
    /// A trim that is only on the disk is lost with the disk, and the next leader would then count its records as
    /// live. So only the trims in the newest manifest count, and purges in the catalog.
    pub fn committed(log: &Log) -> Self {
        let manifest = log.manifest();
        let first_offsets = manifest.state.partitions.iter().map(|(id, state)| (*id, state.first)).collect();
        Self { first_offsets, catalog: log.catalog().read().clone() }
    }

    /// The topics at that moment.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether the archives under a node have any. An abort index has nobody's records.
    pub fn are_under(&self, node: &Node) -> bool {
        let mut rows = node.rows.iter().filter(|row| !row.partition.is_abort_index());
        rows.any(|row| row.extent.offsets.start < self.before(row.partition))
    }

    /// A partition's records before this are dead.
    pub fn before(&self, partition: PartitionId) -> Offset {
        if self.catalog.is_dead(partition) {
            Offset::MAX
        } else {
            self.first_offsets.get(&partition).copied().unwrap_or_default()
        }
    }
}
