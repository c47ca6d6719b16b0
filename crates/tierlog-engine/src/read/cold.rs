//! Reading archives through the cache.

use std::sync::Arc;

use tierlog_bucket::{Block, History, Urgency};
use tierlog_core::batch::Batch;
use tierlog_core::parts::Allowance;
use tierlog_core::{Bytes, Offset, Result, Slice, Want};

use super::{Fetch, missing};
use crate::log::{Log, View};

impl Log {
    pub(super) fn history<'a>(&'a self, view: &'a View, want: &Want) -> History<'a> {
        History::new(&self.cache, view.archives(), want.shard)
    }

    /// Serves the open wants from what is cached, and starts the downloads that they will need next. Gives the
    /// miss that is downloaded first.
    pub(super) async fn read_cached(self: &Arc<Self>, fetch: &mut Fetch) -> Option<(usize, Want)> {
        let mut misses = Vec::new();
        let mut ahead = Vec::new();
        let readers = fetch.open.len();
        self.read_ahead.renew(fetch.open.iter().map(|(_, want)| want));
        for (index, want) in std::mem::take(&mut fetch.open) {
            let history = self.history(&fetch.view, &want).with(Urgency::IfCached);
            let mut allowance = fetch.budget.allow(&want);
            let mut batches = Vec::new();
            let mut at = want.offset;
            let mut missed = false;
            while at < want.until {
                let Ok((block, bytes)) = block_at(history, want, at).await else {
                    missed = true;
                    break;
                };
                at = self.serve(&block, &bytes, Want { offset: at, ..want }, &mut allowance, &mut batches);
                if at < block.extent.offsets.end || allowance.is_spent() {
                    break;
                }
            }
            if !batches.is_empty() {
                let served = batches.iter().map(|batch| batch.len() as u64).sum();
                ahead.extend(self.read_ahead.follow(want, at, served, missed, readers));
                fetch.results[index].iter_mut().for_each(|fetched| fetched.batches.append(&mut batches));
            } else if missed {
                misses.push((index, want));
            }
        }
        // Partitions lie in order in an archive, so in this order neighbours share a request.
        misses.sort_by_key(|(_, want)| want.shard);
        self.prefetch(&fetch.view, misses.iter().map(|(_, want)| *want).collect(), ahead);
        misses.first().copied()
    }

    /// Downloads the block of one want, and serves it.
    pub(super) async fn read_waiting(
        self: &Arc<Self>,
        fetch: &mut Fetch,
        index: usize,
        want: Want,
    ) -> Result<()> {
        let log = self.clone();
        let view = fetch.view.clone();
        let download = async move { block_at(log.history(&view, &want), want, want.offset).await };
        let (block, bytes) = self.for_caller(download).await?;
        let mut batches = Vec::new();
        let at = self.serve(&block, &bytes, want, &mut fetch.budget.allow(&want), &mut batches);
        let served = batches.first().ok_or_else(|| missing(want.shard, want.offset))?.len() as u64;
        let ahead = self.read_ahead.follow(want, at, served, true, 1);
        self.prefetch(&fetch.view, Vec::new(), ahead.into_iter().collect());
        fetch.results[index].iter_mut().for_each(|fetched| fetched.batches.append(&mut batches));
        Ok(())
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
                slice.end = slice.end + size;
                at = batch.end_offset();
            } else {
                break;
            }
        }
        if at >= block.extent.offsets.end.min(want.until) {
            self.read_ahead.release(want.shard, block);
        }
        batches.extend(Some(Slice::from(bytes.slice(slice))).filter(|slice| !slice.is_empty()));
        at
    }
}

/// The block that holds `at`, and its batches.
async fn block_at(history: History<'_>, want: Want, at: Offset) -> Result<(Block, Bytes)> {
    let block = history.seek(at, |_| true).await?.filter(|block| block.extent.offsets.start <= at);
    let block = block.ok_or_else(|| missing(want.shard, at))?;
    history.read(&block).await.map(|bytes| (block, bytes))
}
