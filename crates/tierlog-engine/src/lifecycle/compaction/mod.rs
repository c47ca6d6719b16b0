//! Compaction: keeping only the last record of each key.
//!
//! A partition's archives are *clean* up to an offset, and *dirty* after it. A [`pass`] reads dirty records into a map
//! from each key to its last offset, and rewrites the archives that have superseded records. The map is bounded, so more
//! keys take more passes. One pass covers many partitions, as they share archives.
//!
//! A partition that has moved has records in several logs, and each log's leader rewrites only its own. The present log
//! decides how far the partition may be compacted. The earlier ones [follow](logs), and read its archives for the keys.

mod key_map;
mod logs;
mod pass;
mod plan;
mod scan;
mod tombstones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_core::settings::Compaction;
use tierlog_core::{Offset, PartitionId, Result, Rewrite, TopicId, async_trait};
use tokio::time::Instant;

use self::logs::Logs;
use self::plan::Planner;
use super::clock::Clock;
use super::rewriter::Rewriter;
use super::{Periodic, millis, other_logs_interval, small, wait_for_next_try};
use crate::earlier_logs::EarlierLogs;
use crate::job::{Job, Worker};
use crate::leader::Leader;
use crate::log::Log;

/// The compacted partitions that a log has, or has had.
type Rules = BTreeMap<PartitionId, Compaction>;

/// Why compaction runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// It does what the topics' settings make due.
    Routine,
    /// It compacts one topic, or all, however little is dirty.
    Asked(Option<TopicId>),
}

pub(super) struct Compactor {
    leader: Arc<Leader>,
    rewriter: Arc<Rewriter>,
    earlier_logs: Arc<EarlierLogs>,
    clock: Arc<Clock>,
    /// For the partitions with a `max.compaction.lag.ms`: the first dirty offset, and when it was written.
    dirty_since: BTreeMap<PartitionId, (Offset, i64)>,
    other_logs_read_at: Option<Instant>,
}

#[async_trait]
impl Worker for Periodic<Compactor> {
    async fn step(&mut self) -> Result<()> {
        wait_for_next_try(&self.log, Job::Compact, self.interval).await;
        self.work.lock().await.run(Occasion::Routine).await.map(drop)
    }
}

impl Compactor {
    pub fn new(
        leader: &Arc<Leader>,
        rewriter: &Arc<Rewriter>,
        earlier_logs: &Arc<EarlierLogs>,
        clock: &Arc<Clock>,
    ) -> Self {
        Self {
            leader: leader.clone(),
            rewriter: rewriter.clone(),
            earlier_logs: earlier_logs.clone(),
            clock: clock.clone(),
            dirty_since: BTreeMap::new(),
            other_logs_read_at: None,
        }
    }

    pub async fn run(&mut self, occasion: Occasion) -> Result<Rewrite> {
        let log = self.leader.log().clone();
        let rules = rules_of(&log);
        self.dirty_since.retain(|partition, _| rules.contains_key(partition));
        if rules.is_empty() {
            self.leader.reader().sizes().note_compaction_backlog(0);
            return Ok(Rewrite::default());
        }
        while !log.snapshot().unrestored().is_empty() {
            self.leader.reader().wait_for_restore(&log.snapshot()).await?;
        }
        let urgent = match occasion {
            Occasion::Routine => self.archive_overdue(&rules).await?,
            Occasion::Asked(topic) => {
                let catalog = log.catalog().read();
                rules.keys().copied().filter(|id| topic.is_none() || catalog.owner(*id) == topic).collect()
            }
        };
        let logs = self.read_logs(&rules, occasion).await?;
        tombstones::start_graces(&self.leader, &logs, self.clock.now_ms()).await?;

        let planner = self.planner(&rules, &logs);
        let mut goals = planner.goals(&urgent).await?;
        if occasion != Occasion::Routine {
            goals.retain(|partition, _| urgent.contains(partition));
        }
        let mut rewrite = Rewrite::default();
        if goals.is_empty() {
            return Ok(rewrite);
        }
        let partitions = goals.keys().copied().collect();
        while !goals.is_empty() {
            rewrite += pass::run(&self.leader, &self.rewriter, &logs, &mut goals).await?;
        }
        tombstones::start_graces(&self.leader, &logs, self.clock.now_ms()).await?;
        small::merge_across_pages(&self.rewriter, &partitions).await?;
        planner.note_backlog().await?;
        Ok(rewrite)
    }

    fn planner<'a>(&'a self, rules: &'a Rules, logs: &'a Logs) -> Planner<'a> {
        let Self { leader, rewriter, earlier_logs, .. } = self;
        Planner { leader, rewriter, earlier_logs, rules, logs, now_ms: self.clock.now_ms() }
    }

    async fn read_logs(&mut self, rules: &Rules, occasion: Occasion) -> Result<Logs> {
        let interval = other_logs_interval(self.leader.options());
        let is_due = self.other_logs_read_at.is_none_or(|at| at.elapsed() >= interval);
        if occasion == Occasion::Routine && !is_due {
            return Ok(Logs::own(self.leader.log(), rules));
        }
        self.other_logs_read_at = Some(Instant::now());
        Logs::all(&self.leader, rules).await
    }

    /// Gives the partitions that have been dirty for their `max.compaction.lag.ms`. Only archived records are compacted,
    /// so if one of them has others, the segment is sealed early.
    async fn archive_overdue(&mut self, rules: &Rules) -> Result<BTreeSet<PartitionId>> {
        let now_ms = self.clock.now_ms();
        let mut overdue = BTreeSet::new();
        let mut must_archive = false;
        for (&partition, rule) in rules {
            let longest_ms = millis(rule.max_lag.max(rule.min_lag));
            if longest_ms == i64::MAX {
                continue;
            }
            let Some((since_ms, has_unarchived)) = self.oldest_dirty(partition).await? else { continue };
            if now_ms.saturating_sub(since_ms) >= longest_ms {
                overdue.insert(partition);
                must_archive |= has_unarchived;
            }
        }
        if must_archive {
            self.leader.archive_all().await?;
        }
        Ok(overdue)
    }

    /// When a partition's first dirty record was written, and whether any committed one is not archived.
    async fn oldest_dirty(&mut self, partition: PartitionId) -> Result<Option<(i64, bool)>> {
        let _turn = self.rewriter.take_turn().await;
        let (raw, snapshot) = {
            let mut locked = self.leader.log().lock();
            let Ok(raw) = locked.raw_bounds(partition) else { return Ok(None) };
            (raw, locked.snapshot().clone())
        };
        let from = snapshot.removed().clean_until(partition).max(raw.bounds.first);
        if from >= raw.stable {
            return Ok(None);
        }
        // A block has only the time of its newest record, so the time that was found before it was archived is kept.
        if self.dirty_since.get(&partition).is_none_or(|(known, _)| *known != from) {
            let oldest = self.leader.reader().first_accepted(&snapshot, partition, from, |_, _| true).await?;
            let Some(oldest) = oldest else { return Ok(None) };
            self.dirty_since.insert(partition, (from, oldest.broker_ms.min(self.clock.now_ms())));
        }
        let (_, since_ms) = self.dirty_since[&partition];
        Ok(Some((since_ms, raw.stable > snapshot.archives().end_of(partition))))
    }
}

fn rules_of(log: &Log) -> Rules {
    let catalog = log.catalog().read();
    let placement = log.catalog().placement();
    let has_been_here =
        |id: &PartitionId| placement.assignments(*id).iter().any(|(it, _)| it.log == log.id());
    let mut rules = Rules::new();
    for topic in catalog.topics() {
        if let Some(rule) = topic.settings.compaction() {
            rules.extend(
                topic.shards().map(|partition| partition.id).filter(has_been_here).map(|id| (id, rule)),
            );
        }
    }
    rules
}
