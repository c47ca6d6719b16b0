//! Serving a fetch from archives, through the cache.

use std::sync::Arc;

use futures_util::future::join_all;
use tierlog_bucket::{Block, Cache, History, Store, Urgency};
use tierlog_core::batch::Batch;
use tierlog_core::parts::Allowance;
use tierlog_core::{Bytes, Offset, PartitionId, Result, Slice, Want};

use super::read_ahead::{FIRST_WINDOW_BYTES, ReadAhead, Reserved, Served};
use super::{Fetch, Snapshot, in_neither_tier};
use crate::retry::for_caller;

/// How many partitions' directories are loaded together.
const PARTITIONS_AT_ONCE: usize = 256;

/// What one log's archives are read through.
pub(crate) struct ColdTier {
    store: Store,
    cache: Cache,
    read_ahead: Arc<ReadAhead>,
}

impl ColdTier {
    pub fn new(store: Store, cache: Cache, read_ahead: Arc<ReadAhead>) -> Arc<Self> {
        Arc::new(Self { store, cache, read_ahead })
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub(super) fn history<'a>(&'a self, snapshot: &'a Snapshot, partition: PartitionId) -> History<'a> {
        History::new(&self.cache, snapshot.archives(), partition)
    }

    /// Adds the batches of a block that a want asks for, as one slice, and gives the offset after them.
    fn serve(
        &self,
        block: &Block,
        bytes: &Bytes,
        want: Want,
        allowance: &mut Allowance<'_>,
        batches: &mut Vec<Slice>,
    ) -> Offset {
        let mut slice = 0..0;
        let mut at = want.offset;
        for batch in Batch::each(bytes).map_while(Result::ok) {
            let size = batch.bytes().len();
            if batch.end_offset() <= want.offset {
                slice = slice.end + size..slice.end + size;
            } else if batch.base_offset() <= at && at < want.until && allowance.take(size) {
                slice.end += size;
                at = batch.end_offset();
            } else {
                break;
            }
        }
        if at >= block.extent.offsets.end.min(want.until) {
            self.read_ahead.release(want.shard, block);
        }
        if !slice.is_empty() {
            batches.push(Slice::from(bytes.slice(slice)));
        }
        at
    }

    /// Downloads, as far as the budget goes, what a fetch missed and then what its consumers will want next. The
    /// first miss is downloaded whatever the budget, so that every consumer makes progress.
    fn prefetch(self: &Arc<Self>, snapshot: &Arc<Snapshot>, misses: Vec<Want>, ahead: Vec<Want>) {
        if misses.is_empty() && ahead.is_empty() {
            return;
        }
        let has_miss = !misses.is_empty();
        let one_window =
            |want: Want| Want { max_bytes: want.max_bytes.min(FIRST_WINDOW_BYTES as usize), ..want };
        let wants = misses.into_iter().map(one_window).chain(ahead).collect();
        self.store.host().spawn(self.clone().download(snapshot.clone(), wants, has_miss));
    }

    async fn download(self: Arc<Self>, snapshot: Arc<Snapshot>, wants: Vec<Want>, mut is_awaited: bool) {
        for group in wants.chunks(PARTITIONS_AT_ONCE) {
            let mut listings = Vec::new();
            for want in group {
                let history = self.history(&snapshot, want.shard);
                listings.push(history.blocks(want.offset, want.until, want.max_bytes.max(1) as u64));
            }
            for (want, blocks) in group.iter().zip(join_all(listings).await) {
                let history = self.history(&snapshot, want.shard);
                for block in blocks.unwrap_or_default() {
                    // The consumer may have been served meanwhile, and then nobody would release the block.
                    if history.is_cached(&block) {
                        continue;
                    }
                    let urgency = match self.read_ahead.reserve(want.shard, &block) {
                        _ if is_awaited => Urgency::Waited,
                        Reserved::Now => Urgency::Ahead,
                        Reserved::Already => continue,
                        Reserved::NoRoom => return,
                    };
                    is_awaited = false;
                    // The download goes on without anybody waiting for it.
                    drop(history.with(urgency).read(&block));
                }
            }
        }
    }
}

impl Fetch {
    /// Serves the open wants from what is cached, and starts the downloads that they will need next. Gives the
    /// miss that is downloaded first.
    pub async fn read_cached(&mut self, cold: &Arc<ColdTier>) -> Option<(usize, Want)> {
        let mut misses = Vec::new();
        let mut ahead = Vec::new();
        let partitions = self.open.len();
        cold.read_ahead.renew(self.open.iter().map(|(_, want)| want));
        for (index, want) in std::mem::take(&mut self.open) {
            let history = cold.history(&self.snapshot, want.shard).with(Urgency::IfCached);
            let mut allowance = self.budget.allow(&want);
            let mut batches = Vec::new();
            let mut at = want.offset;
            let mut missed = false;
            while at < want.until {
                let Ok((block, bytes)) = block_at(history, want.shard, at).await else {
                    missed = true;
                    break;
                };
                at = cold.serve(&block, &bytes, Want { offset: at, ..want }, &mut allowance, &mut batches);
                if at < block.extent.offsets.end || allowance.is_spent() {
                    break;
                }
            }
            if !batches.is_empty() {
                let bytes = batches.iter().map(|batch| batch.len() as u64).sum();
                ahead.extend(cold.read_ahead.follow(want, Served { until: at, bytes, missed }, partitions));
                self.add_batches(index, batches);
            } else if missed {
                misses.push((index, want));
            }
        }
        // Partitions lie in order in an archive, so in this order neighbours share a request.
        misses.sort_by_key(|(_, want)| want.shard);
        cold.prefetch(&self.snapshot, misses.iter().map(|(_, want)| *want).collect(), ahead);
        misses.first().copied()
    }

    /// Downloads the block of one want, and serves it.
    pub async fn read_missed(&mut self, cold: &Arc<ColdTier>, index: usize, want: Want) -> Result<()> {
        let download = {
            let cold = cold.clone();
            let snapshot = self.snapshot.clone();
            async move { block_at(cold.history(&snapshot, want.shard), want.shard, want.offset).await }
        };
        let (block, bytes) = for_caller(&cold.store, download).await?;
        let mut batches = Vec::new();
        let until = cold.serve(&block, &bytes, want, &mut self.budget.allow(&want), &mut batches);
        let slice = batches.first().ok_or_else(|| in_neither_tier(want.shard, want.offset))?;
        let served = Served { until, bytes: slice.len() as u64, missed: true };
        let ahead = cold.read_ahead.follow(want, served, 1);
        cold.prefetch(&self.snapshot, Vec::new(), Vec::from_iter(ahead));
        self.add_batches(index, batches);
        Ok(())
    }

    fn add_batches(&mut self, index: usize, mut batches: Vec<Slice>) {
        if let Ok(fetched) = &mut self.results[index] {
            fetched.archived_bytes += batches.iter().map(|slice| slice.len() as u64).sum::<u64>();
            fetched.batches.append(&mut batches);
        }
    }
}

/// The block that holds `offset`, and its batches.
async fn block_at(history: History<'_>, partition: PartitionId, offset: Offset) -> Result<(Block, Bytes)> {
    let block = history.seek(offset, |_| true).await?.filter(|block| block.extent.offsets.start <= offset);
    let block = block.ok_or_else(|| in_neither_tier(partition, offset))?;
    let bytes = history.read(&block).await?;
    Ok((block, bytes))
}
