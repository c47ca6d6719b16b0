//! What the catalog says of each partition, cached so that a write does not take the catalog's lock.

use std::sync::Arc;

use tierlog_bucket::CatalogLog;
use tierlog_core::parts::WriteRules;
use tierlog_core::{Durability, LogId, PartitionId, PartitionMap, Result};

pub(super) struct PartitionCache {
    catalog: Arc<CatalogLog>,
    log: LogId,
    default_durability: Durability,
    /// The catalog's version that `known` is of.
    version: u64,
    known: PartitionMap<PartitionConfig>,
}

#[derive(Clone, Copy)]
pub(super) struct PartitionConfig {
    pub rules: WriteRules,
    /// The catalog entry that assigned the partition to this log, unless it is assigned to another.
    pub assigned_by: Option<u64>,
}

impl PartitionCache {
    pub fn new(catalog: Arc<CatalogLog>, log: LogId, default_durability: Durability) -> Self {
        Self { catalog, log, default_durability, version: 0, known: PartitionMap::default() }
    }

    pub fn catalog(&self) -> &CatalogLog {
        &self.catalog
    }

    pub fn log(&self) -> LogId {
        self.log
    }

    /// Fails unless the partition's topic exists.
    pub fn get(&mut self, partition: PartitionId) -> Result<PartitionConfig> {
        let version = self.catalog.version();
        if version != self.version {
            self.version = version;
            self.known.clear();
        }
        if let Some(config) = self.known.get(&partition) {
            return Ok(*config);
        }
        let rules =
            WriteRules::new(&self.catalog.read().topic_of(partition)?.settings, self.default_durability);
        let assignment = self.catalog.placement().assignment(partition);
        let assigned_by = (assignment.log == self.log).then_some(assignment.entry);
        let config = PartitionConfig { rules, assigned_by };
        self.known.insert(partition, config);
        Ok(config)
    }
}
