//! Hiding erased records from a fetch, until the archives have been rewritten without them.

use std::sync::Arc;

use tierlog_core::batch::{Batch, Sifter};
use tierlog_core::parts::erasures::Erasures;
use tierlog_core::{Bytes, FetchedSlices, PartitionId, Result, Slice, Want, async_trait};

use super::LogReader;
use crate::job::{Job, Worker};

impl LogReader {
    /// `erasures` must be of the same moment as the snapshot that gave the results.
    pub(super) async fn hide_erased(
        &self,
        erasures: Erasures,
        wants: &[Want],
        mut results: Vec<Result<FetchedSlices>>,
    ) -> Vec<Result<FetchedSlices>> {
        let is_reached = |(want, result): (&Want, &Result<FetchedSlices>)| {
            result.as_ref().is_ok_and(|fetched| is_reached(&erasures, want.shard, fetched))
        };
        if !wants.iter().zip(&results).any(is_reached) {
            return results;
        }
        let asked = wants.to_vec();
        let hide = move || {
            for (want, result) in asked.iter().zip(&mut results) {
                if let Ok(fetched) = result
                    && let Err(error) = hide_in(&erasures, want, fetched)
                {
                    *result = Err(error);
                }
            }
            Ok(results)
        };
        let hidden = self.log.host().blocking(hide).await;
        hidden.unwrap_or_else(|error| vec![Err(self.log.explain(error)); wants.len()])
    }

    /// Drops the log's cached blocks, if records have been erased or purged since they were downloaded.
    pub async fn drop_stale_blocks(&self) -> Result<()> {
        let generation = self.log.manifest().contents.removed.generation;
        if generation == 0 {
            return Ok(());
        }
        let cache = self.cold.cache().clone();
        let clear = move || {
            cache.clear_log_before(generation);
            Ok(())
        };
        self.log.host().blocking(clear).await
    }

    /// Starts the job that does so after each manifest.
    pub fn start_dropping_stale_blocks(self: &Arc<Self>) {
        self.log.repeat(Job::ClearCache, CacheClearer { reader: self.clone(), generation: 0 });
    }
}

struct CacheClearer {
    reader: Arc<LogReader>,
    generation: u64,
}

#[async_trait]
impl Worker for CacheClearer {
    async fn step(&mut self) -> Result<()> {
        let log = self.reader.log();
        let generation = log
            .wait_for(|locked| {
                Some(locked.snapshot().removed().generation).filter(|it| *it > self.generation)
            })
            .await;
        self.reader.drop_stale_blocks().await?;
        self.generation = generation;
        Ok(())
    }
}

/// The first batch may start before the offset that was asked for, and the reader gets all of it.
fn is_reached(erasures: &Erasures, partition: PartitionId, fetched: &FetchedSlices) -> bool {
    let first = fetched.batches.first().and_then(|slice| Batch::first_of(slice).ok());
    first.is_some_and(|batch| erasures.reach(partition, batch.base_offset()))
}

/// The records before the wanted offset go too. If they were all that is left, the reply would not count as only gaps,
/// and yet have nothing for its reader.
fn hide_in(erasures: &Erasures, want: &Want, fetched: &mut FetchedSlices) -> Result<()> {
    if !is_reached(erasures, want.shard, fetched) {
        return Ok(());
    }
    let mut sifter = Sifter::starting_at(want.offset);
    let mut has_erased = false;
    for slice in &fetched.batches {
        let bytes = slice.clone().into_bytes();
        for batch in Batch::each(&bytes) {
            sifter.retain(batch?, &bytes, |record| {
                let is_erased = erasures.erases(want.shard, record);
                has_erased |= is_erased;
                !is_erased && record.offset >= want.offset
            })?;
        }
    }
    if has_erased {
        fetched.batches = vec![Slice::from(Bytes::from(sifter.finish().batches))];
    }
    Ok(())
}
