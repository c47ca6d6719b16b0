//! Reading batches, and finding them by term and by time.

use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::poll_immediate;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::{FetchBudget, Producers};
use tierlog_core::{
    Candidates, Commit, Error, Fetched, Offset, PartitionId, Result, ShardDetails, Span, Want, err, limits,
};

use super::database::*;
use super::store::{OpenRead, Store};
use super::{UNINDEXED, ZONE_BATCHES};

/// The most batches that one fetch gives.
const FETCH_BATCHES: usize = 16_384;
/// The most bytes that it gives, unless its first batch alone is larger.
const FETCH_BYTES: usize = 64 << 20;
/// One lookup covers this many partitions, and gives this many batches of them.
const LOOKUP_PAGE: usize = 256;

impl Store {
    pub(super) async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Result<Vec<Result<Fetched>>> {
        let partitions = Vec::from_iter(wants.iter().map(|want| want.shard));
        let OpenRead { mut session, view } = self.begin_read(Some(&partitions)).await?;
        let max_bytes = max_bytes.min(FETCH_BYTES);
        let mut estimate = FetchEstimate { bytes: max_bytes as u64, batches: FETCH_BATCHES as u64 };
        let mut results = Vec::new();
        let mut scans = Vec::new();
        let mut scanned = Vec::new();
        for (index, want) in wants.iter().enumerate() {
            results.push(self.row(&view.partitions, want.shard).and_then(|row| {
                let bounds = self.bounds(&row);
                bounds.check(want.offset)?;
                if let limit @ 1.. = estimate.batches_for(want, &row) {
                    scans.push(Scan { partition: want.shard, from: want.offset, limit });
                    scanned.push((index, bounds.end));
                }
                Ok(Fetched { batches: Vec::new(), bounds })
            }));
        }
        if scans.is_empty() {
            return Ok(results);
        }

        let mut budget = FetchBudget::new(max_bytes);
        let mut spans = vec![];
        let mut spanned = vec![];
        let mut holes = vec![];
        for ((index, end), entries) in scanned.into_iter().zip(session.entries(&scans).await?) {
            let want = &wants[index];
            let mut allowance = budget.allow(&wants[index]);
            let Some(first) = entries.first().filter(|first| first.base <= want.offset) else {
                holes.push(index);
                continue;
            };
            let mut offsets = first.base..first.base;
            let mut count = 0;
            for entry in &entries {
                let is_next = entry.base == offsets.end && entry.end <= end;
                let is_wanted = is_next && (offsets.is_empty() || entry.base < want.until);
                if !is_wanted || !allowance.take(entry.size as usize) {
                    break;
                }
                offsets.end = entry.end;
                count += 1;
            }
            if count > 0 {
                spans.push(Span { shard: want.shard, offsets });
                spanned.push((index, count));
            }
        }
        for ((index, count), batches) in spanned.into_iter().zip(session.batches(&spans).await?) {
            match &mut results[index] {
                Ok(fetched) if batches.len() == count => fetched.batches = batches,
                _ => holes.push(index),
            }
        }
        drop(session);
        for index in holes {
            results[index] = Err(self.explain_hole(&wants[index]).await);
        }
        Ok(results)
    }

    /// The error for a batch that was within the bounds and is not there. Either a trim deleted it during the read,
    /// or it is lost.
    async fn explain_hole(&self, Want { shard: partition, offset, .. }: &Want) -> Error {
        let trimmed =
            self.begin_read_of(*partition).await.and_then(|(_, row)| self.bounds(&row).check(*offset));
        trimmed
            .err()
            .unwrap_or_else(|| err!(Damaged, "the database lacks offset {offset} of shard {partition}"))
    }

    pub(super) async fn wait_for_records(&self, wants: &[Want]) {
        let partitions = Vec::from_iter(wants.iter().map(|want| want.shard));
        loop {
            // The first poll registers the waiter, so that a write which lands while the rows are read still wakes
            // it.
            let is_first_poll = AtomicBool::new(true);
            let mut woken = pin!(self.waiters.wait_while(wants, || is_first_poll.swap(false, SeqCst)));
            let is_woken = poll_immediate(&mut woken).await.is_some();
            let Ok(view) = self.begin_read(Some(&partitions)).await.map(|read| read.view) else { return };
            let at_end =
                |want: &Want| self.row(&view.partitions, want.shard).is_ok_and(|row| row.end == want.offset);
            if !wants.iter().all(at_end) {
                return;
            }
            if !is_woken {
                self.closed.run_until_cancelled(woken).await;
            }
        }
    }

    pub(super) async fn find_term(
        &self,
        term: Term,
        partitions: &[PartitionId],
        from: Offset,
    ) -> Result<Candidates> {
        let mut session = self.begin_read(Some(&[])).await?.session;
        let (partitions, later) = partitions.split_at(partitions.len().min(LOOKUP_PAGE));
        let mut found = Vec::new();
        let mut resume = later.first().map(|next| (*next, Offset(0)));
        for term in [term, UNINDEXED] {
            let postings = session.postings(term, partitions, from, LOOKUP_PAGE).await?;
            let stop = postings.get(LOOKUP_PAGE - 1).map(|last| (last.shard, last.offsets.end));
            resume = resume.into_iter().chain(stop).min();
            found.extend(postings);
        }
        found.retain(|span| resume.is_none_or(|resume| (span.shard, span.offsets.end) <= resume));
        found.sort_by_key(|span| (span.shard, span.offsets.end));
        found.dedup_by(|next, span| {
            let touches = next.shard == span.shard && next.offsets.start <= span.offsets.end;
            if touches {
                span.offsets.end = next.offsets.end;
            }
            touches
        });
        if let Some(first) = found.first_mut().filter(|first| first.shard == partitions[0]) {
            first.offsets.start = first.offsets.start.max(from);
        }
        Ok(Candidates { spans: found, resume })
    }

    pub(super) async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let (mut session, row) = self.begin_read_of(partition).await?;
        let mut at = from.max(row.first);
        while at < row.end {
            let is_stored = row.zone.is_none_or(|last| at < last.base);
            let stored = if is_stored { session.zone(partition, at, times).await? } else { None };
            let last = row.zone.filter(|last| last.times.overlaps(times)).map(|last| last.base..row.end);
            let Some(zone) = stored.or(last) else { break };
            let scan = Scan { partition, from: at.max(zone.start), limit: ZONE_BATCHES };
            let entries = session.entries(&[scan]).await?.concat();
            let mut runs = entries.chunk_by(|a, b| a.times.overlaps(times) == b.times.overlaps(times));
            if let Some(run) = runs.find(|run| run[0].times.overlaps(times)) {
                return Ok(Some(run[0].base.max(at)..run[run.len() - 1].end));
            }
            at = entries.last().map_or(zone.end, |last| last.end);
        }
        Ok(None)
    }

    pub(super) async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        let (mut session, row) = self.begin_read_of(partition).await?;
        let mut details = ShardDetails::default();
        for state in session.producers_of(partition).await? {
            details.producers.extend(decode::<Producers>(&state)?.describe(partition));
        }
        details.bounds = self.bounds(&row);
        details.bytes = row.position.saturating_sub(row.first_position);
        details.epochs = row.epochs;
        Ok(details)
    }

    pub(super) async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        let mut session = self.begin_read(Some(&[])).await?.session;
        if group.len() > limits::GROUP_NAME_BYTES {
            return Ok(Vec::new());
        }
        let commits = session.commits(Some(group)).await?;
        let rows = session
            .view(&Vec::from_iter(commits.iter().map(|(_, partition, _)| *partition)))
            .await?
            .partitions;
        let clamped = commits.into_iter().map(|(_, partition, commit)| {
            let row = rows.get(&partition).cloned().unwrap_or_default();
            (partition, row.epochs.clamp(&commit, self.info.epoch, row.end))
        });
        Ok(clamped.collect())
    }
}

/// What is left of a fetch's limits, assuming that each partition's batches are of its mean size.
struct FetchEstimate {
    bytes: u64,
    batches: u64,
}

impl FetchEstimate {
    fn batches_for(&mut self, want: &Want, row: &PartitionRow) -> usize {
        let mean_bytes = (row.position / row.batches.max(1)).max(1);
        let records = (row.end - want.offset).min((want.until - want.offset).max(1));
        let batches = (self.bytes.min(want.max_bytes as u64) / mean_bytes + 1).min(records).min(self.batches);
        // A reader near the end has few batches to come, and leaves the room to others.
        let likely = batches.min(records.saturating_mul(row.batches).div_ceil(row.end.0.max(1)));
        self.bytes = self.bytes.saturating_sub(likely * mean_bytes);
        self.batches -= batches;
        batches as usize
    }
}
