//! One pass of compaction: the scan, the rewrite, and the manifest that says how far the partitions are clean.
//!
//! Until that manifest, the rewrite has only removed records that later ones supersede, and tombstones whose keys an
//! earlier pass had cleaned. So a crash at any point leaves a partition that is right, and still counts as dirty.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::runs::{ShortTerm, cost_of_finding};
use tierlog_core::{Offset, PartitionId, PartitionMap, Result, Rewrite, async_trait, err};

use super::logs::Logs;
use super::plan::Goals;
use super::scan::{Scan, is_in_doubt};
use super::{rules_of, tombstones};
use crate::coverage::Coverage;
use crate::leader::Leader;
use crate::lifecycle::candidates::Candidates;
use crate::lifecycle::filter::{Filter, Rules};
use crate::lifecycle::rewriter::{Rewriter, Turn};
use crate::log::Log;

/// Leaves in `goals` what another pass is to do.
pub(super) async fn run(
    leader: &Leader,
    rewriter: &Rewriter,
    logs: &Logs,
    goals: &mut Goals,
) -> Result<Rewrite> {
    let turn = rewriter.take_turn().await;
    let mut scan = Scan::of(&turn, logs, goals, leader.options().compaction_keys).await?;
    let terms = scan.terms.take();
    let mut candidates = clean_candidates(&turn, leader, &scan, terms).await?;
    drop(turn);

    let removed = leader.log().manifest().contents.removed.clone();
    let mut expired_until = BTreeMap::new();
    for (&partition, goal) in &*goals {
        candidates.add(partition, scan.partitions[&partition].offsets.clone());
        candidates.add(partition, goal.expired.clone());
        let earlier = removed.partitions.get(&partition).map_or(Offset(0), |it| it.expired_until);
        expired_until.insert(partition, earlier.max(goal.expired.end));
    }
    let log = leader.log().clone();
    let compacting = Arc::new(Compacting { log, goals: goals.clone(), scan, candidates, expired_until });
    let applied = rewriter.apply(compacting.clone()).await?;

    let mut next = leader.committer().begin().await?;
    let removed = next.removed();
    for (partition, goal) in &mut *goals {
        let scanned = &compacting.scan.partitions[partition];
        let rewritten = removed.partitions.entry(*partition).or_default();
        rewritten.clean_until = rewritten.clean_until.max(scanned.offsets.end);
        tombstones::note_removed(rewritten, goal.expired.end);
        if scanned.has_tombstones && !scanned.offsets.is_empty() {
            tombstones::note_kept(rewritten, scanned.offsets.clone());
        }
        goal.dirty.start = scanned.offsets.end;
        goal.expired = Offset(0)..Offset(0);
    }
    next.commit().await?;

    // Another log may have trimmed what was to be read. The next plan has its new first offset.
    let has_advanced = compacting.scan.partitions.values().any(|scanned| !scanned.offsets.is_empty());
    goals.retain(|_, goal| has_advanced && !goal.dirty.is_empty());
    Ok(applied.rewrite)
}

/// The clean offsets that may hold the scan's keys. The index finds them if that is cheaper than reading them all.
async fn clean_candidates(
    turn: &Turn<'_>,
    leader: &Leader,
    scan: &Scan,
    terms: Option<Vec<ShortTerm>>,
) -> Result<Coverage> {
    let manifest = turn.log().manifest();
    let archives = &manifest.contents.archives;
    let mut until = PartitionMap::default();
    for (&partition, scanned) in scan.partitions.iter().filter(|(_, scanned)| scanned.has_keys) {
        if archives
            .rows_of(partition)
            .first()
            .is_some_and(|row| row.extent.offsets.start < scanned.offsets.start)
        {
            until.insert(partition, scanned.offsets.start);
        }
    }
    let cost_of_reading =
        until.keys().map(|partition| archives.bytes_of(*partition)).fold(0, u64::saturating_add);
    let is_cheaper = |terms: &Vec<ShortTerm>| {
        let costs = manifest.contents.runs.iter().map(|run| cost_of_finding(run, terms.len()));
        costs.fold(0, u64::saturating_add) < cost_of_reading / 2
    };
    if let Some(terms) = terms.filter(is_cheaper) {
        return Ok(Candidates::find(turn, leader.reader(), terms, &until).await?.offsets);
    }
    let mut all = Coverage::default();
    for (partition, until) in until {
        all.add(partition, Offset(0)..until);
    }
    Ok(all)
}

struct Compacting {
    log: Arc<Log>,
    goals: Goals,
    scan: Scan,
    candidates: Coverage,
    expired_until: BTreeMap<PartitionId, Offset>,
}

#[async_trait]
impl Filter for Compacting {
    fn may_change(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        self.candidates.overlaps(partition, offsets)
    }

    fn rules(&self, partition: PartitionId) -> Rules<'_> {
        let Some(scanned) = self.scan.partitions.get(&partition) else { return Rules::default() };
        let expired_until = self.expired_until[&partition];
        Rules {
            first: Offset(0),
            spent_markers_before: expired_until,
            removes: Box::new(move |batch, record| {
                let is_expired =
                    record.key.is_some() && record.value.is_none() && record.offset < expired_until;
                let is_spent = (is_expired || batch.is_aborted(&scanned.aborted))
                    && !is_in_doubt(&self.scan.in_doubt, partition, batch);
                let is_superseded = |key| self.scan.keys.has_later(partition, key, record.offset);
                record.offset < scanned.offsets.end && (is_spent || record.key.is_some_and(is_superseded))
            }),
        }
    }

    /// Compaction may have been turned off by a request whose answer was lost, or through another broker.
    async fn confirm(&self) -> Result<()> {
        self.log.catalog().refresh().await?;
        let present = rules_of(&self.log);
        if self.goals.iter().all(|(partition, goal)| present.get(partition) == Some(&goal.rule)) {
            return Ok(());
        }
        Err(err!(
            Unavailable,
            "a topic was changed or deleted while it was being compacted; the pass starts again"
        ))
    }
}
