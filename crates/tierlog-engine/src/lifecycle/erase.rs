//! Taking the bytes of erased records out of everything that holds them.
//!
//! 1. The segments that have them are archived, which lets their tail chunks and the followers' copies go.
//! 2. The archives are rewritten. The keys' postings say which, so those must outlive this step.
//! 3. Orphans are marked for deletion, since a failed upload may have the records too.
//! 4. The index runs are rewritten. The same manifest has every disk evict its older segments.
//! 5. Once the old objects are deleted, and any orphans that have landed since step 3, the erasure is forgotten.
//!
//! Each step can be repeated, so after a crash or a failover the next leader starts again from the last manifest.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::runs::{Run, ShortTerm};
use tierlog_bucket::{AwaitingDeletion, Contents, PendingDeletion};
use tierlog_core::parts::erasures::Erasures;
use tierlog_core::{Offset, PartitionId, Position, Result, async_trait, is_from_the_future};

use super::candidates::Candidates;
use super::dead::DeadRecords;
use super::filter::{Filter, Rules};
use super::rewriter::{Rewriter, Turn};
use super::{index_runs, sweep, wait_for_next_try};
use crate::coverage::Coverage;
use crate::job::{Job, Worker};
use crate::leader::Leader;

pub(super) struct Eraser {
    pub leader: Arc<Leader>,
    pub rewriter: Arc<Rewriter>,
    pub interval: Duration,
}

#[async_trait]
impl Worker for Eraser {
    async fn step(&mut self) -> Result<()> {
        wait_for_next_try(self.leader.log(), Job::Erase, self.interval).await;
        self.correct_future_marks().await?;
        self.forget_deleted().await?;
        let erasures = {
            let locked = self.leader.log().lock();
            locked.state().erasures.after(locked.snapshot().removed().erased_until)
        };
        if erasures.is_empty() { Ok(()) } else { self.rewrite(erasures).await }
    }
}

impl Eraser {
    async fn rewrite(&self, erasures: Erasures) -> Result<()> {
        let log = self.leader.log();
        if log.snapshot().archived() < erasures.last_position() {
            self.leader.archive_all().await?;
        }
        let Candidates { offsets, by_run } =
            find(&self.rewriter.take_turn().await, &self.leader, &erasures).await?;
        let dead = DeadRecords::committed(log);
        self.rewriter
            .apply(Arc::new(Erasing { erasures: erasures.clone(), candidates: offsets, dead }))
            .await?;

        let turn = self.rewriter.take_turn().await;
        let committer = self.leader.committer();
        sweep::mark_orphans(committer, committer.next_settled_number().await).await?;
        let _uploads = committer.begin_uploads().await;
        let mut rewritten_runs = Vec::new();
        for run in log.manifest().contents.runs.clone() {
            // Runs may have been merged since the keys were looked up.
            let mut checked = Coverage::default();
            for (_, offsets) in
                by_run.iter().filter(|(positions, _)| run.scope.positions.contains(&positions.start))
            {
                checked.add_all(offsets);
            }
            if !checked.is_empty() {
                let new = index_runs::rewrite(&turn, std::slice::from_ref(&run), checked).await?;
                rewritten_runs.push((run, new));
            }
        }
        self.commit_rewritten(&erasures, rewritten_runs).await
    }

    async fn commit_rewritten(&self, erasures: &Erasures, runs: Vec<(Run, Option<Run>)>) -> Result<()> {
        let now_ms = self.leader.log().host().now_ms();
        let mut next = self.leader.committer().begin().await?;
        for (old, new) in runs {
            let index = next.contents.runs.iter().position(|run| run.object == old.object);
            let index = index.expect("runs are replaced only in a turn");
            next.contents.runs.splice(index..=index, new);
            next.contents.mark_for_deletion([(old.object, old.size)], now_ms);
        }
        let until = erasures.last_position();
        let marked_by_ms = latest_mark_ms(&next.contents);
        let removed = next.removed();
        for (partition, offset) in erasures.partitions() {
            let rewritten = removed.partitions.entry(*partition).or_default();
            rewritten.erased_until = rewritten.erased_until.max(*offset);
        }
        removed.erased_until = until;
        removed.evict_before = removed.evict_before.max(until);
        removed.generation += 1;
        removed.awaiting_deletion.push(AwaitingDeletion { until, marked_by_ms });
        next.commit().await
    }

    /// Objects may have been marked under a clock that was ahead. On a busy log, every later mark would then seem to be
    /// older, and their erasure would stay until that time came.
    async fn correct_future_marks(&self) -> Result<()> {
        let log = self.leader.log();
        let now_ms = log.host().now_ms();
        let manifest = log.manifest();
        let awaiting = &manifest.contents.removed.awaiting_deletion;
        let is_wrong = awaiting.iter().any(|it| is_from_the_future(it.marked_by_ms, now_ms));
        if !is_wrong || is_from_the_future(latest_mark_ms(&manifest.contents), now_ms) {
            return Ok(());
        }
        let mut next = self.leader.committer().begin().await?;
        let latest_ms = latest_mark_ms(&next.contents);
        for awaiting in &mut next.removed().awaiting_deletion {
            awaiting.marked_by_ms = awaiting.marked_by_ms.min(latest_ms);
        }
        next.commit().await
    }

    async fn forget_deleted(&self) -> Result<()> {
        let snapshot = self.leader.log().snapshot();
        let contents = &snapshot.manifest().contents;
        let oldest_mark_ms = contents.pending_deletions.iter().map(|pending| pending.since_ms).min();
        let oldest_segment = snapshot.segments().first().map(|segment| segment.base());
        let is_gone = |it: &&AwaitingDeletion| {
            oldest_mark_ms.is_none_or(|ms| ms > it.marked_by_ms)
                && oldest_segment.is_none_or(|base| base >= it.until)
        };
        let Some(&AwaitingDeletion { until, .. }) =
            contents.removed.awaiting_deletion.iter().take_while(is_gone).last()
        else {
            return Ok(());
        };
        drop(snapshot);
        if self.has_orphans_before(until).await? {
            return Ok(());
        }
        self.leader.delete_superseded().await?;
        let mut next = self.leader.committer().begin().await?;
        let removed = next.removed();
        removed.deleted_until = until;
        removed.awaiting_deletion.retain(|it| it.until > until);
        // A read that began before the rewrite may have put an old block in the cache after it.
        removed.generation += 1;
        next.commit().await
    }

    /// Whether any orphan may have records from before a position. An upload that its sender gave up on, or that a
    /// fenced leader sent, may land at any time. So if none is known, this looks again.
    async fn has_orphans_before(&self, until: Position) -> Result<bool> {
        let committer = self.leader.committer();
        let is_any_marked = || {
            let is_early_orphan = |it: &PendingDeletion| !it.was_committed && it.object.position < until;
            committer.log().manifest().contents.pending_deletions.iter().any(is_early_orphan)
        };
        if !is_any_marked() {
            sweep::mark_orphans(committer, committer.next_settled_number().await).await?;
        }
        Ok(is_any_marked())
    }
}

/// No object that awaits its deletion was marked later than this.
fn latest_mark_ms(contents: &Contents) -> i64 {
    contents.pending_deletions.iter().map(|pending| pending.since_ms).max().unwrap_or(i64::MIN)
}

/// Where the archives may have the records of some erasures.
pub(super) async fn find(turn: &Turn<'_>, leader: &Leader, erasures: &Erasures) -> Result<Candidates> {
    let keys = erasures.iter().flat_map(|(_, erasure)| &erasure.keys);
    let terms = keys.map(|key| ShortTerm(key.term)).collect();
    Candidates::find(turn, leader.reader(), terms, erasures.partitions()).await
}

/// It purges the partitions' dead records too. Those may have the keys, and their postings may have been pruned.
struct Erasing {
    erasures: Erasures,
    candidates: Coverage,
    dead: DeadRecords,
}

impl Erasing {
    fn first_kept(&self, partition: PartitionId) -> Offset {
        if self.erasures.partitions().contains_key(&partition) {
            self.dead.before(partition)
        } else {
            Offset(0)
        }
    }
}

impl Filter for Erasing {
    fn may_change(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        offsets.start < self.first_kept(partition) || self.candidates.overlaps(partition, offsets)
    }

    fn rules(&self, partition: PartitionId) -> Rules<'_> {
        Rules {
            first: self.first_kept(partition),
            removes: Box::new(move |_, record| self.erasures.erases(partition, record)),
            ..Rules::default()
        }
    }
}
