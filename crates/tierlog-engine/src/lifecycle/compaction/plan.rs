//! Deciding which partitions to compact, and how far.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Assignment;
use tierlog_bucket::tree::Extent;
use tierlog_core::batch::TimeRange;
use tierlog_core::settings::Compaction;
use tierlog_core::{Offset, PartitionId, Result};

use super::logs::Logs;
use super::{Rules, tombstones};
use crate::earlier_logs::EarlierLogs;
use crate::leader::Leader;
use crate::lifecycle::expiry::{Dating, Records};
use crate::lifecycle::millis;
use crate::lifecycle::rewriter::Rewriter;
use crate::snapshot::Snapshot;

/// What is to be done in one partition.
#[derive(Clone)]
pub(super) struct Goal {
    pub rule: Compaction,
    /// The offsets to read for keys. It is clean up to their end afterwards.
    pub dirty: Range<Offset>,
    /// The offsets whose tombstones have had their grace.
    pub expired: Range<Offset>,
}

pub(super) type Goals = BTreeMap<PartitionId, Goal>;

pub(super) struct Planner<'a> {
    pub leader: &'a Leader,
    pub rewriter: &'a Rewriter,
    pub earlier_logs: &'a Arc<EarlierLogs>,
    pub rules: &'a Rules,
    pub logs: &'a Logs,
    pub now_ms: i64,
}

impl Planner<'_> {
    /// The `urgent` partitions are compacted whatever their dirty ratio.
    pub async fn goals(&self, urgent: &BTreeSet<PartitionId>) -> Result<Goals> {
        self.note_backlog().await?;
        let _turn = self.rewriter.take_turn().await;
        let snapshot = self.leader.log().snapshot();
        let mut goals = Goals::new();
        if !snapshot.unrestored().is_empty() {
            return Ok(goals);
        }
        for (&partition, &rule) in self.rules {
            let Some(present) = self.logs.present(partition) else { continue };
            let clean_until = snapshot.removed().clean_until(partition);
            let limit = if present.log == self.leader.log().id() {
                self.limit_if_due(&snapshot, partition, present, urgent.contains(&partition)).await?
            } else {
                self.limit_of_present_log(&snapshot, partition, present)
            };
            let limit = limit.filter(|limit| *limit > clean_until);
            let dirty = limit.and_then(|limit| self.dirty_offsets(&snapshot, partition, limit));
            let expired =
                tombstones::expired(snapshot.removed(), partition, rule.tombstone_grace, self.now_ms);
            if dirty.is_some() || !expired.is_empty() {
                goals.insert(
                    partition,
                    Goal { rule, dirty: dirty.unwrap_or(clean_until..clean_until), expired },
                );
            }
        }
        Ok(goals)
    }

    pub async fn note_backlog(&self) -> Result<()> {
        let _turn = self.rewriter.take_turn().await;
        let snapshot = self.leader.log().snapshot();
        let mut backlog = 0u64;
        for &partition in self.rules.keys() {
            backlog = backlog.saturating_add(self.dirty_bytes(&snapshot, partition, Offset::MAX).await?);
        }
        self.leader.reader().sizes().note_compaction_backlog(backlog);
        Ok(())
    }

    async fn dirty_bytes(&self, snapshot: &Snapshot, partition: PartitionId, until: Offset) -> Result<u64> {
        let first = snapshot.manifest().state.offsets(partition).start;
        let dirty = snapshot.removed().clean_until(partition).max(first)..until;
        snapshot.archived_bytes_in(self.leader.reader().cold(), partition, dirty).await
    }

    /// How far a partition that is on this log is to be compacted now.
    async fn limit_if_due(
        &self,
        snapshot: &Arc<Snapshot>,
        partition: PartitionId,
        present: Assignment,
        is_urgent: bool,
    ) -> Result<Option<Offset>> {
        let rule = &self.rules[&partition];
        let state = &snapshot.manifest().state;
        let clean_until = snapshot.removed().clean_until(partition);
        let archived = snapshot.archives().end_of(partition).max(present.from);
        // Until a manifest has its arrival, its open transactions are not known.
        let has_arrived = state.partitions.get(&partition).is_some_and(|it| it.entry == present.entry);
        if !has_arrived || archived <= clean_until {
            return Ok(None);
        }

        // A marker that is not in the bucket may be lost, and its transaction then aborted. So a transaction is open
        // for as long as the manifest says. An aborted one waits for its entry to be archived, where all logs can read it.
        let mut limit =
            archived.min(state.transactions.partitions.first_open(partition).unwrap_or(Offset::MAX));
        if state.offsets(partition.abort_index()).end > snapshot.archives().end_of(partition.abort_index()) {
            let seen = snapshot.clone();
            let find = move || seen.first_unarchived_abort(partition).map_err(|failure| failure.error);
            limit = limit.min(self.leader.log().host().blocking(find).await?);
        }
        if !rule.min_lag.is_zero() {
            let records =
                Records::locate(partition, self.leader.reader(), snapshot.clone(), self.earlier_logs).await?;
            let from = clean_until.max(state.offsets(partition).start);
            let cut = records
                .cut_by_age(
                    from,
                    Dating::Append,
                    self.now_ms.saturating_sub(millis(rule.min_lag)),
                    self.now_ms,
                )
                .await?;
            limit = cut.undated.or(cut.young).map_or(limit, |young| limit.min(young.start));
        }

        // Earlier logs wait for this one to pass their records.
        if is_urgent || clean_until < present.from {
            return Ok(Some(limit));
        }
        let dirty = self.dirty_bytes(snapshot, partition, limit).await?;
        let all_dirty = self.dirty_bytes(snapshot, partition, Offset::MAX).await?;
        let clean = snapshot.archives().bytes_of(partition).saturating_sub(all_dirty);
        Ok((dirty as f64 > rule.dirty_ratio * dirty.saturating_add(clean) as f64).then_some(limit))
    }

    /// How far the log that a partition has moved to has compacted it, if it still has live records here.
    fn limit_of_present_log(
        &self,
        snapshot: &Snapshot,
        partition: PartitionId,
        present: Assignment,
    ) -> Option<Offset> {
        let is_live_here = !snapshot.manifest().state.offsets(partition).is_empty();
        let manifest = self.logs.manifest(present.log).filter(|_| is_live_here)?;
        Some(manifest.contents.removed.clean_until(partition))
    }

    /// The offsets up to `limit` that may supersede a record in this log, if all their logs' manifests are at hand.
    fn dirty_offsets(
        &self,
        snapshot: &Snapshot,
        partition: PartitionId,
        limit: Offset,
    ) -> Option<Range<Offset>> {
        let rows = snapshot.archives().rows_of(partition);
        let clean_until = snapshot.removed().clean_until(partition);
        // Only a row with no record has no times. A dirty one may still have markers, which need their grace.
        let matters = |extent: &&Extent| extent.times != TimeRange::EMPTY || extent.offsets.end > clean_until;
        let first_here =
            rows.iter().map(|row| &row.extent).find(matters).map_or(limit, |extent| extent.offsets.start);
        let from = clean_until.max(first_here).max(self.logs.first(partition)).min(limit);
        let is_readable = from == limit
            || self.logs.from(partition, from).iter().all(|log| self.logs.manifest(*log).is_some());
        is_readable.then_some(from..limit)
    }
}
