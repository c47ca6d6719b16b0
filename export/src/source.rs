//! Reading a topic's committed records from the bucket, roughly in order of time.

mod round;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tierlog_core::batch::TimeRange;
use tierlog_core::{ErrorKind, Isolation, Offset, RawBounds, Remedy, Shard, Topic, Want, raw, text};
use tierlog_storage::{Config, ReaderMode, StorageAdapter};
use tokio_util::sync::CancellationToken;

use self::round::Cursor;
pub use self::round::{Gaps, Round};
use crate::coverage::Coverage;
use crate::data_dir::DataDir;
use crate::day::DAY_MS;
use crate::metrics::Service;
use crate::patience::Patience;
use crate::report;

/// A block of an archive, so that none is needed twice.
const PARTITION_BYTES: usize = 1 << 20;
/// Their blocks must fit in the part of the cache that reads ahead.
const PARTITIONS_AT_ONCE: usize = 24;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Source {
    storage: Arc<dyn StorageAdapter>,
    bucket: tierlog_storage::BucketOptions,
    topic: Arc<Topic>,
    patience: Patience,
    /// The time of the last batch that was read, by partition.
    reached_ms: Vec<i64>,
    /// Where a reader that follows keeps the newest records. It must never be a broker's own directory.
    _data_dir: Option<DataDir>,
}

impl Source {
    pub async fn open(mut config: Config, name: &str, follows: bool, patience: Patience) -> Result<Self> {
        let data_dir = follows.then(|| DataDir::create_in(&std::env::temp_dir())).transpose();
        let data_dir = data_dir.context("cannot make a temporary directory; set TMPDIR")?;
        if let Some(dir) = &data_dir {
            config.tiered.data_dir = dir.path().to_owned();
        }
        let bucket = config.tiered.bucket.clone();
        let mode = if follows { ReaderMode::Follow } else { ReaderMode::Snapshot };
        // Opening retries for ever by itself.
        let mut opening = Box::pin(tierlog_storage::open_read_only(config, mode));
        let mut outage = patience.outage(Service::Bucket);
        let storage = loop {
            if let Ok(opened) = tokio::time::timeout(CHECK_INTERVAL, &mut opening).await {
                break opened?;
            }
            if let Some(error) = bucket.failing_for(CHECK_INTERVAL) {
                outage.pause(&error).await?;
            }
        };
        drop(outage);
        match find_topic(&*storage, name).await {
            Ok(topic) => {
                Ok(Self { storage, bucket, topic, patience, reached_ms: Vec::new(), _data_dir: data_dir })
            }
            Err(error) => {
                let _ = storage.close().await;
                Err(error)
            }
        }
    }

    /// Removes the reader's temporary files.
    pub async fn close(&self) {
        // Nothing of value is in them.
        let _ = self.storage.close().await;
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Resolves if the reader can no longer follow the bucket.
    pub async fn stopped(&self) -> anyhow::Error {
        self.storage.stopped().await.into()
    }

    /// Waits while the bucket fails. A reader that follows tries again by itself and meanwhile finds no new record, so
    /// without this the metrics would show an outage as a quiet topic.
    pub async fn wait_out_outage(&self) -> Result<()> {
        let mut outage = self.patience.outage(Service::Bucket);
        while let Some(error) = self.bucket.failing_for(CHECK_INTERVAL) {
            outage.pause(&error).await?;
        }
        Ok(())
    }

    /// Where each partition's committed records end at present, by partition number.
    pub async fn ends(&mut self) -> Result<Vec<Offset>> {
        self.topic = match self.storage.topic_by_id(self.topic.id).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                bail!("topic {:?} has been deleted", self.topic.name)
            }
            topic => topic?,
        };
        let mut ends = vec![Offset(0); self.topic.partition_count() as usize];
        self.reached_ms.resize(ends.len(), i64::MIN);
        for shard in self.topic.shards() {
            ends[shard.partition as usize] = self.bounds(shard).await?.stable;
        }
        Ok(ends)
    }

    /// Refuses a table that was ahead of the log before this reader was opened. New records would take the offsets
    /// that it holds, and be skipped.
    pub async fn check_is_not_behind(&self, coverage: &Coverage) -> Result<()> {
        for shard in self.topic.shards() {
            let exported = coverage.furthest(shard.partition);
            let end = self.bounds(shard).await?.bounds.end;
            if exported > end {
                bail!(
                    "the table holds partition {} up to offset {exported}, but in the bucket it ends at {end}: \
                     the bucket is an older copy, or has been repaired; export to a new --to",
                    shard.partition
                );
            }
        }
        Ok(())
    }

    /// Reads a window's records before `ends`, until the spool is full.
    ///
    /// The partitions that are furthest back in time are read first. A round then holds a few whole days and not a
    /// slice of every day, and so makes a few large files.
    pub async fn read(
        &mut self,
        round: &mut Round,
        window: usize,
        ends: &[Offset],
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut waiting = BinaryHeap::new();
        for shard in self.topic.shards() {
            waiting.push(Reverse((self.reached_ms[shard.partition as usize], shard.partition)));
        }
        let mut outage = self.patience.outage(Service::Bucket);
        while let Some(&Reverse((earliest_ms, _))) = waiting.peek() {
            if round.spool.is_full() || stop.is_cancelled() {
                break;
            }
            let mut cursors = Vec::new();
            while cursors.len() < PARTITIONS_AT_ONCE
                && let Some(&Reverse((reached_ms, partition))) = waiting.peek()
                && reached_ms <= earliest_ms.saturating_add(DAY_MS)
            {
                waiting.pop();
                cursors.extend(self.seek(round, window, partition, ends[partition as usize]).await?);
            }
            if cursors.is_empty() {
                continue;
            }
            let wants: Vec<Want> = cursors.iter().map(|cursor| cursor.want).collect();
            let results =
                raw::fetch(&*self.storage, &wants, wants.len() * PARTITION_BYTES, Isolation::Committed).await;
            // Offsets that a repair has given up yield nothing, until a record follows them.
            let is_stuck = results.iter().all(|result| result.as_ref().is_ok_and(|it| it.batches.is_empty()));
            let mut failure = None;
            for (cursor, result) in cursors.iter().zip(results) {
                let reached_ms = &mut self.reached_ms[cursor.partition as usize];
                match result {
                    Ok(fetched) => *reached_ms = round.take(window, cursor, fetched)?.unwrap_or(*reached_ms),
                    // It has just been trimmed, which the next seek reports.
                    Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => failure = Some(error),
                    Err(error) if error.remedy() == Remedy::Retry => failure = Some(error),
                    Err(error) => {
                        return Err(anyhow!(error).context(format!("partition {}", cursor.partition)));
                    }
                }
                if !is_stuck {
                    waiting.push(Reverse((*reached_ms, cursor.partition)));
                }
            }
            match failure {
                Some(error) => outage.pause(&error).await?,
                None => outage = self.patience.outage(Service::Bucket),
            }
            // Cached reads never wait, and signals must be noticed.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Moves each window outside the period up to the furthest offsets, if the index shows no record of it on the
    /// way. It can then be joined to its neighbour, so that a run for each day does not leave a window for each.
    pub async fn advance_idle_windows(&self, coverage: &mut Coverage) -> Result<()> {
        for window in 0..coverage.window_count() {
            if self.is_idle(coverage, window).await? {
                for shard in self.topic.shards() {
                    coverage.advance(window, shard.partition, coverage.furthest(shard.partition));
                }
            }
        }
        Ok(())
    }

    async fn is_idle(&self, coverage: &Coverage, window: usize) -> Result<bool> {
        for shard in self.topic.shards() {
            let next = coverage.next(window, shard.partition);
            let furthest = coverage.furthest(shard.partition);
            if next == furthest {
                continue;
            }
            let bounds = self.bounds(shard).await?;
            // It stays behind a gap, so that the run that exports it reports that.
            if next < bounds.bounds.first {
                return Ok(false);
            }
            let run = self.next_run(shard, next, coverage.times(window)).await?;
            // Another exporter may have seen more of the bucket than this one's index covers.
            if run.start.min(bounds.stable) < furthest {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Passes what is trimmed and what the index rules out, and says what to fetch next.
    async fn seek(
        &self,
        round: &mut Round,
        window: usize,
        partition: u32,
        end: Offset,
    ) -> Result<Option<Cursor>> {
        let start = round.coverage.next(window, partition);
        if start >= end {
            return Ok(None);
        }
        let shard = self.topic.shard(partition)?;
        let first = self.bounds(shard).await?.bounds.first.min(end);
        if start < first && self.may_begin_before(shard, first, round.coverage.times(window)).await? {
            // Each window that is behind meets the same gap.
            let counted = round.trimmed_offsets.entry(partition).or_default();
            round.trimmed.add(partition, start, (first.0 - start.0).saturating_sub(*counted));
            *counted = (first.0 - start.0).max(*counted);
        }
        let run = self.next_run(shard, start.max(first), round.coverage.times(window)).await?;
        let offset = run.start.min(end);
        round.coverage.advance(window, partition, offset);
        report::advance(2 * (offset.0 - start.0));
        let want = Want { shard: shard.id, offset, max_bytes: PARTITION_BYTES, until: run.end.min(end) };
        Ok((offset < end).then_some(Cursor { partition, want }))
    }

    /// Whether records with these times may lie before `first`. They are taken not to if it is earlier still.
    async fn may_begin_before(&self, shard: &Shard, first: Offset, times: TimeRange) -> Result<bool> {
        let Some(max_ms) = times.min_ms.checked_sub(1) else { return Ok(true) };
        Ok(self.next_run(shard, first, TimeRange { min_ms: i64::MIN, max_ms }).await?.start > first)
    }

    /// The next offsets that may have a time in `times`. They start past the end if there are none.
    async fn next_run(
        &self,
        shard: &Shard,
        from: Offset,
        times: TimeRange,
    ) -> Result<std::ops::Range<Offset>> {
        if times == TimeRange::ALL {
            return Ok(from..Offset::MAX);
        }
        let find = async || self.storage.find_time(shard.id, from, times).await;
        let run = self.patience.retry(Service::Bucket, find).await?.unwrap_or(Offset::MAX..Offset::MAX);
        Ok(run.start.max(from)..run.end)
    }

    async fn bounds(&self, shard: &Shard) -> Result<RawBounds> {
        self.patience.retry(Service::Bucket, async || raw::bounds(&*self.storage, shard.id).await).await
    }
}

async fn find_topic(storage: &dyn StorageAdapter, name: &str) -> Result<Arc<Topic>> {
    match storage.topic(name).await {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => {
            let topics = storage.topics().await?;
            match text::nearest(name, topics.iter().map(|topic| &*topic.name)) {
                Some(near) => bail!("{error}; did you mean {near:?}?"),
                None => bail!(error),
            }
        }
        topic => Ok(topic?),
    }
}
