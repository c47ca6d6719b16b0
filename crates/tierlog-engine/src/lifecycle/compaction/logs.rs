//! Where compacted partitions have been, and what those logs have committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Assignment;
use tierlog_core::{LogId, Offset, PartitionId, Result};

use super::Rules;
use crate::coverage::Coverage;
use crate::leader::Leader;
use crate::lifecycle::moved_away::trusted_manifest;
use crate::log::Log;
use crate::state::Manifest;

/// A partition's assignments in order, each with its offsets. The last is the present one.
type Assignments = Vec<(Assignment, Range<Offset>)>;

pub(super) struct Logs {
    own: Arc<Log>,
    /// Of the other logs. Each was read while `assignments` were as they are here. So the manifest of a log that a
    /// partition has left has every record and every aborted transaction that it left there.
    others: BTreeMap<LogId, Arc<Manifest>>,
    assignments: BTreeMap<PartitionId, Assignments>,
}

impl Logs {
    /// With no other log's manifest.
    pub fn own(log: &Arc<Log>, rules: &Rules) -> Self {
        let placement = log.catalog().placement();
        let assignments = rules.keys().map(|id| (*id, placement.assignments(*id))).collect();
        Self { own: log.clone(), others: BTreeMap::new(), assignments }
    }

    /// It leaves out the logs that are between leaders, and the partitions that move meanwhile.
    pub async fn all(leader: &Leader, rules: &Rules) -> Result<Self> {
        let log = leader.log();
        let mut logs = Self::own(log, rules);
        let mut ids = BTreeSet::from_iter(logs.assignments.values().flatten().map(|(it, _)| it.log));
        ids.remove(&log.id());
        if ids.is_empty() {
            return Ok(logs);
        }
        for id in ids {
            let manifest = trusted_manifest(&leader.leadership().store, id).await?;
            logs.others.extend(manifest.map(|manifest| (id, Arc::new(manifest))));
        }
        log.catalog().refresh().await?;
        let placement = log.catalog().placement();
        logs.assignments.retain(|id, before| *before == placement.assignments(*id));
        drop(placement);
        Ok(logs)
    }

    pub fn manifest(&self, log: LogId) -> Option<Arc<Manifest>> {
        if log == self.own.id() { Some(self.own.manifest()) } else { self.others.get(&log).cloned() }
    }

    pub fn present(&self, partition: PartitionId) -> Option<Assignment> {
        self.of(partition).last().map(|(assignment, _)| *assignment)
    }

    /// The logs that have, or will have, a partition's offsets from `from` on.
    pub fn from(&self, partition: PartitionId, from: Offset) -> BTreeSet<LogId> {
        self.of(partition).iter().filter(|(_, offsets)| offsets.end > from).map(|(it, _)| it.log).collect()
    }

    /// A partition's first offset, by the trims that any of these logs has committed.
    pub fn first(&self, partition: PartitionId) -> Offset {
        let manifests = self.of(partition).iter().filter_map(|(assignment, _)| self.manifest(assignment.log));
        manifests.map(|manifest| manifest.state.offsets(partition).start).max().unwrap_or_default()
    }

    /// What a repair of any of these logs has left in doubt.
    pub fn in_doubt(&self) -> Coverage {
        let manifests = self.others.values().cloned().chain([self.own.manifest()]);
        manifests.flat_map(|manifest| manifest.contents.in_doubt.clone()).collect()
    }

    /// The other logs that may have live records of a partition before `until`, if it is known where it has been.
    pub fn others_before(&self, partition: PartitionId, until: Offset) -> Option<BTreeSet<LogId>> {
        let first = self.first(partition);
        let has_some = |offsets: &Range<Offset>| offsets.start.max(first) < offsets.end.min(until);
        let stretches = self.assignments.get(&partition)?.iter().filter(|(_, offsets)| has_some(offsets));
        Some(stretches.map(|(assignment, _)| assignment.log).filter(|log| *log != self.own.id()).collect())
    }

    fn of(&self, partition: PartitionId) -> &[(Assignment, Range<Offset>)] {
        self.assignments.get(&partition).map_or(&[], Vec::as_slice)
    }
}
