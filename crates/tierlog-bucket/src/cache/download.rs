//! The workers that fill the cache.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tierlog_core::{Result, err};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::queue::Job;
use super::{Cache, Decoded};
use crate::layout::Layout;
use crate::piece;

/// Long enough for the other pieces of the same read to be queued, so that neighbours share a request.
const GATHER: Duration = Duration::from_millis(1);

/// Downloads may hold as much memory as the cache does, and at least this: two of the largest batches.
const LEAST_BUDGET_BYTES: u64 = 128 << 20;

/// The memory that all downloads together may hold. A limit on requests alone would let each hold a batch of
/// 32 MiB, twice over.
#[derive(Debug)]
pub(super) struct Budget {
    limit_bytes: u32,
    free_bytes: Semaphore,
}

impl Budget {
    pub(super) fn for_cache_of(memory_bytes: u64) -> Self {
        let limit_bytes = u32::try_from(memory_bytes.max(LEAST_BUDGET_BYTES)).unwrap_or(u32::MAX);
        Self { limit_bytes, free_bytes: Semaphore::new(limit_bytes as usize) }
    }

    /// Waits for room, in order of arrival. A request that is larger than the whole budget runs alone.
    async fn reserve(&self, jobs: &VecDeque<Job>) -> SemaphorePermit<'_> {
        let bytes = jobs.iter().map(Job::memory_bytes).fold(0, u64::saturating_add);
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.limit_bytes);
        self.free_bytes.acquire_many(bytes).await.expect("the semaphore is never closed")
    }
}

/// Downloads until the queue is empty.
pub(super) async fn work(cache: Cache) {
    loop {
        tokio::time::sleep(GATHER).await;
        let Some(mut jobs) = cache.0.queue.lock().take() else { return };
        let _memory = cache.0.budget.reserve(&jobs).await;
        if cache.0.disk.is_some() {
            let cache = cache.clone();
            let host = cache.0.store.host().clone();
            jobs = host.blocking(move || Ok(cache.finish_from_disk(jobs))).await.unwrap_or_default();
        }
        while let Some(first) = jobs.pop_front() {
            let mut run = vec![first];
            while let Some(next) =
                jobs.pop_front_if(|next| next.piece.range.start == run[run.len() - 1].piece.range.end)
            {
                run.push(next);
            }
            cache.download(run).await;
        }
    }
}

impl Cache {
    /// Finishes the jobs whose pieces are sound on disk, and gives the others.
    fn finish_from_disk(&self, jobs: VecDeque<Job>) -> VecDeque<Job> {
        let unfinished = |job: Job| {
            let stored = self.0.disk.as_ref().and_then(|disk| disk.get(job.key));
            let Some(decoded) = stored.and_then(|stored| decode(&job, &stored).ok()) else {
                return Some(job);
            };
            self.0.hits.fetch_add(1, Ordering::Relaxed);
            self.finish(job, Ok(decoded));
            None
        };
        let left = jobs.into_iter().filter_map(unfinished).collect();
        // moka evicts late unless it is asked to.
        self.0.memory.run_pending_tasks();
        left
    }

    /// Fetches pieces that lie back to back in one request.
    async fn download(&self, run: Vec<Job>) {
        let first = &run[0].piece;
        let last = &run[run.len() - 1].piece;
        let key = Layout(run[0].key.0.0).key(first.object);
        let start = first.range.start;
        self.0.misses.fetch_add(run.len() as u64, Ordering::Relaxed);
        let downloaded = self.0.store.get_range(&key, start..last.range.end).await;
        let cache = self.clone();
        let decode_all = move || {
            for job in run {
                let at = |offset: u64| offset.saturating_sub(start) as usize;
                let outcome = downloaded.as_ref().map_err(Clone::clone).and_then(|bytes| {
                    let stored = bytes.get(at(job.piece.range.start)..at(job.piece.range.end));
                    let stored = stored.ok_or_else(|| err!(Damaged, "a range in it runs backwards"));
                    let decoded = stored.and_then(|stored| Ok((stored, decode(&job, stored)?)));
                    let (stored, decoded) = decoded.map_err(|error| cache.0.store.blame(&key, error))?;
                    cache.0.disk.iter().for_each(|disk| disk.put(job.key, stored));
                    Ok(decoded)
                });
                cache.finish(job, outcome);
            }
            // moka evicts late unless it is asked to.
            cache.0.memory.run_pending_tasks();
            Ok(())
        };
        let _closed_otherwise = self.0.store.host().blocking(decode_all).await;
    }

    fn finish(&self, job: Job, outcome: Result<Decoded>) {
        if let Ok(decoded) = &outcome {
            self.0.memory.insert(job.key, decoded.clone());
        }
        self.0.queue.lock().finish(&job);
        let _nobody_waits_otherwise = job.done.send(outcome);
    }
}

fn decode(job: &Job, stored: &[u8]) -> Result<Decoded> {
    (job.decode)(piece::open(stored, job.piece.salt)?)
}
