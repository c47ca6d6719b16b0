//! Searches over both tiers: by time, by key or tag, and for where retention cuts.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::tree::{Extent, Level};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Candidates, Offset, PartitionId, Result};

use super::LogReader;
use crate::snapshot::{Location, Lookup, Snapshot, TimeSearch, in_neither_tier};

impl LogReader {
    /// The first run of offsets, not before `from`, that may hold a record with a time in `times`.
    pub async fn find_time(
        self: &Arc<Self>,
        partition: PartitionId,
        mut from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        loop {
            let bounds = self.log.lock_if_running()?.bounds(partition)?;
            let offsets = from.max(bounds.first)..bounds.end;
            let on_disk = move |snapshot: &Arc<Snapshot>| {
                Ok((snapshot.clone(), snapshot.find_time_on_disk(partition, offsets, times)?))
            };
            let (snapshot, search) = self.on_disk(on_disk).await?;
            let (at, location) = match search {
                TimeSearch::Found(run) => return Ok(Some(run)),
                TimeSearch::NotFound => return Ok(None),
                TimeSearch::Elsewhere(at, location) => (at, location),
            };
            from = at;
            match location {
                Location::Archives => {
                    let cold = self.cold.clone();
                    let seen = snapshot.clone();
                    let search = async move { seen.find_time_in_archives(&cold, partition, at, times).await };
                    match self.for_caller(search).await {
                        Ok(None) => from = snapshot.archives().end_of(partition),
                        Ok(run) => return Ok(run),
                        Err(error) => self.excuse_if_outdated(&snapshot, error).await?,
                    }
                }
                Location::Unrestored => self.wait_for_restore(&snapshot).await?,
                Location::Nowhere if self.has_expired(partition, at).await? => {}
                Location::Disk(_) | Location::Nowhere => return Err(in_neither_tier(partition, at)),
            }
        }
    }

    /// Where a key or a tag may be.
    pub async fn find_term(self: &Arc<Self>, lookup: &Lookup) -> Result<Candidates> {
        loop {
            let on_disk = {
                let lookup = lookup.clone();
                move |snapshot: &Arc<Snapshot>| {
                    Ok((snapshot.clone(), snapshot.find_term_in_segments(&lookup)?))
                }
            };
            let (snapshot, mut found) = self.on_disk(on_disk).await?;
            let unindexed = snapshot.unindexed_spans(self.log.lock_if_running()?.state(), lookup);
            let Some(unindexed) = unindexed else {
                self.wait_for_restore(&snapshot).await?;
                continue;
            };
            found.spans.extend(unindexed);
            let in_runs = {
                let cold = self.cold.clone();
                let snapshot = snapshot.clone();
                let lookup = lookup.clone();
                async move { snapshot.find_term_in_runs(&cold, &lookup).await }
            };
            match self.for_caller(in_runs).await {
                Ok(archived) => return Ok(lookup.merge([found, archived])),
                Err(error) => self.excuse_if_outdated(&snapshot, error).await?,
            }
        }
    }

    /// Shows `accept` a partition's records from `from` on, each once and the archived ones first, in ever smaller
    /// extents where it accepts one. Gives the first block or batch that it accepts. Nothing may be unrestored.
    pub async fn first_accepted(
        &self,
        snapshot: &Arc<Snapshot>,
        partition: PartitionId,
        from: Offset,
        mut accept: impl FnMut(&Extent, Level) -> bool + Send + 'static,
    ) -> Result<Option<Extent>> {
        if let Some(block) = snapshot.first_accepted_block(&self.cold, partition, from, &mut accept).await? {
            return Ok(Some(block));
        }
        let snapshot = snapshot.clone();
        self.log.host().blocking(move || snapshot.first_accepted_batch(partition, from, accept)).await
    }
}
