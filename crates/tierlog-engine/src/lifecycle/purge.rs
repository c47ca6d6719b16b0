//! Purging: taking deleted, trimmed and expired records out of the archives and segments that they share with live ones.
//!
//! Most dead records go sooner, with a whole archive or with one that is half dead. The manifest notes when the first of
//! the others was seen, and `bucket.purge_after` later all of them go together.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{
    Format, Offset, PartitionId, Position, Result, Rewrite, TopicId, async_trait, is_from_the_future,
};

use super::clock::Clock;
use super::dead::DeadRecords;
use super::filter::{Filter, Rules};
use super::rewriter::Rewriter;
use super::{millis, wait_for_next_try};
use crate::job::{Job, Worker};
use crate::leader::Leader;
use crate::snapshot::{InSegment, Snapshot};

#[derive(Clone)]
pub(super) struct Purger {
    pub leader: Arc<Leader>,
    pub rewriter: Arc<Rewriter>,
    pub clock: Arc<Clock>,
    pub interval: Duration,
}

#[async_trait]
impl Worker for Purger {
    async fn step(&mut self) -> Result<()> {
        let log = self.leader.log();
        wait_for_next_try(log, Job::Purge, self.interval).await;
        if log.catalog().format() < Format::V2 {
            return Ok(());
        }
        let now_ms = self.clock.now_ms();
        let purge_after = millis(self.leader.options().purge_after);
        let noted_ms = log.manifest().contents.removed.dead_since_ms;
        let credible_ms = noted_ms.filter(|ms| !is_from_the_future(*ms, now_ms));
        let Some(since_ms) = self.dead_since_ms(now_ms, credible_ms).await? else { return Ok(()) };
        if now_ms.saturating_sub(since_ms) >= purge_after {
            return self.purge(None).await.map(drop);
        }
        if Some(since_ms) == noted_ms {
            return Ok(());
        }
        let mut next = self.leader.committer().begin().await?;
        next.removed().dead_since_ms = Some(since_ms);
        next.commit().await
    }
}

impl Purger {
    /// Purges one topic's dead records, or all.
    pub async fn purge(&self, topic: Option<TopicId>) -> Result<Rewrite> {
        let log = self.leader.log();
        if self.end_of_dead_segments(topic).await? > log.snapshot().archived() {
            self.leader.archive_all().await?;
        }
        let segments_end = self.end_of_dead_segments(topic).await?;
        let applied =
            self.rewriter.apply(Arc::new(Purging { dead: DeadRecords::committed(log), topic })).await?;
        let evict_before = applied.until.max(segments_end).min(log.snapshot().archived());

        let mut next = self.leader.committer().begin().await?;
        let removed = next.removed();
        removed.dead_since_ms = removed.dead_since_ms.filter(|_| topic.is_some());
        // The archives that went before this purge may have left blocks in caches too.
        removed.generation += 1;
        removed.evict_before = removed.evict_before.max(evict_before);
        next.commit().await?;
        Ok(applied.rewrite)
    }

    /// Since when there have been dead records, if there are any, given what was noted before.
    async fn dead_since_ms(&self, now_ms: i64, noted_ms: Option<i64>) -> Result<Option<i64>> {
        let log = self.leader.log();
        let manifest = log.manifest();
        let rows = || manifest.contents.archives.rows.iter().filter(|row| !row.partition.is_abort_index());
        let has_deleted_topics = {
            let catalog = log.catalog().read();
            rows().any(|row| catalog.is_dead(row.partition))
        };
        if has_deleted_topics {
            // They could be restored for that long, and it counts.
            let deleted_ms = now_ms.saturating_sub(millis(self.leader.options().delete_grace));
            return Ok(Some(noted_ms.map_or(deleted_ms, |noted_ms| noted_ms.min(deleted_ms))));
        }
        if noted_ms.is_some() {
            return Ok(noted_ms);
        }
        let has_trimmed =
            rows().any(|row| row.extent.offsets.start < manifest.state.offsets(row.partition).start);
        Ok((has_trimmed || self.end_of_dead_segments(None).await? > Position(0)).then_some(now_ms))
    }

    /// Where the last segment ends that has a dead record.
    async fn end_of_dead_segments(&self, topic: Option<TopicId>) -> Result<Position> {
        let log = self.leader.log().clone();
        let find = move |snapshot: &Arc<Snapshot>| {
            for segment in snapshot.segments().iter().rev() {
                let queue = segment.queue().in_segment(segment)?;
                let starts =
                    Vec::from_iter(queue.partitions().map(|(id, entries)| (id, entries.offsets().start)));
                drop(queue);
                let locked = log.lock();
                let catalog = log.catalog().read();
                let is_dead = |(partition, start): (PartitionId, Offset)| {
                    let is_chosen = topic.is_none() || catalog.owner(partition) == topic;
                    let is_trimmed = start < locked.state().offsets(partition).start;
                    is_chosen && !partition.is_abort_index() && (is_trimmed || catalog.is_dead(partition))
                };
                if starts.into_iter().any(is_dead) {
                    return Ok(segment.end());
                }
            }
            Ok(Position(0))
        };
        self.leader.reader().on_disk(find).await
    }
}

struct Purging {
    dead: DeadRecords,
    topic: Option<TopicId>,
}

impl Purging {
    fn first_kept(&self, partition: PartitionId) -> Offset {
        let is_chosen = self.topic.is_none() || self.dead.catalog().owner(partition) == self.topic;
        // An abort index has nobody's records, and is not worth a rewrite.
        if is_chosen && !partition.is_abort_index() { self.dead.before(partition) } else { Offset(0) }
    }
}

impl Filter for Purging {
    fn may_change(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        offsets.start < self.first_kept(partition)
    }

    fn rules(&self, partition: PartitionId) -> Rules<'_> {
        Rules { first: self.first_kept(partition), ..Rules::default() }
    }
}
