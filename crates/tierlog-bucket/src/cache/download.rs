//! The workers that fill the cache.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tierlog_core::{Result, err};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::queue::Job;
use super::{Cache, Decoded};
use crate::layout::Layout;
use crate::piece;

/// Long enough for the other pieces of the same read to be queued, so that neighbours share a request.
const LINGER: Duration = Duration::from_millis(1);

/// Downloads may hold as much memory as the cache does, and at least this: two of the largest batches.
const MIN_BUDGET_BYTES: u64 = 128 << 20;

/// The memory that all downloads together may hold. A limit on requests alone would let each hold a batch of
/// 32 MiB twice: as it is stored, and decoded.
#[derive(Debug)]
pub(super) struct Budget {
    limit_bytes: u32,
    free_bytes: Semaphore,
}

impl Budget {
    pub(super) fn for_cache_of(memory_bytes: u64) -> Self {
        let limit_bytes = u32::try_from(memory_bytes.max(MIN_BUDGET_BYTES)).unwrap_or(u32::MAX);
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
        tokio::time::sleep(LINGER).await;
        let Some(mut jobs) = cache.inner.queue.lock().take() else { return };
        let _memory = cache.inner.budget.reserve(&jobs).await;
        if cache.inner.disk.is_some() {
            let cache = cache.clone();
            let host = cache.inner.store.host().clone();
            jobs = host.blocking(move || Ok(cache.finish_from_disk(jobs))).await.unwrap_or_default();
        }
        // The pieces that were on disk leave gaps, and each run between them is a request of its own.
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
        let mut left = VecDeque::new();
        for job in jobs {
            let stored = self.inner.disk.as_ref().and_then(|disk| disk.get(job.key));
            match stored.map(|stored| decode(&job, &stored)) {
                Some(Ok(decoded)) => {
                    self.inner.hits.fetch_add(1, Ordering::Relaxed);
                    self.finish(job, Ok(decoded));
                }
                Some(Err(_)) | None => left.push_back(job),
            }
        }
        // moka evicts late unless it is asked to.
        self.inner.memory.run_pending_tasks();
        left
    }

    /// Fetches pieces that lie back to back in one request.
    async fn download(&self, run: Vec<Job>) {
        let first = &run[0].piece;
        let last = &run[run.len() - 1].piece;
        let key = Layout(run[0].key.log).key(first.object);
        let start = first.range.start;
        self.inner.misses.fetch_add(run.len() as u64, Ordering::Relaxed);
        let downloaded = self.inner.store.get_range(&key, start..last.range.end).await;
        let cache = self.clone();
        let decode_all = move || {
            for job in run {
                let outcome = match &downloaded {
                    Ok(bytes) => {
                        let decoded = cache.decode_and_save(&job, bytes, start);
                        decoded.map_err(|error| cache.inner.store.in_object(&key, error))
                    }
                    Err(error) => Err(error.clone()),
                };
                cache.finish(job, outcome);
            }
            // moka evicts late unless it is asked to.
            cache.inner.memory.run_pending_tasks();
            Ok(())
        };
        // It fails only if the host has closed. The jobs are then dropped, which tells their readers.
        let _ = self.inner.store.host().blocking(decode_all).await;
    }

    /// Decodes one piece of a download that began at `start`, and saves it to the disk tier if it is sound.
    fn decode_and_save(&self, job: &Job, downloaded: &Bytes, start: u64) -> Result<Decoded> {
        let at = |offset: u64| offset.saturating_sub(start) as usize;
        let stored = downloaded.get(at(job.piece.range.start)..at(job.piece.range.end));
        let stored = stored.ok_or_else(|| err!(Damaged, "a range in it runs backwards"))?;
        let decoded = decode(job, stored)?;
        if let Some(disk) = &self.inner.disk {
            disk.put(job.key, stored);
        }
        Ok(decoded)
    }

    /// Caches the piece before it leaves the queue, so that a reader that comes in between does not download it again.
    fn finish(&self, job: Job, outcome: Result<Decoded>) {
        if let Ok(decoded) = &outcome {
            self.inner.memory.insert(job.key, decoded.clone());
        }
        self.inner.queue.lock().finish(&job);
        // It fails if no reader is waiting.
        let _ = job.done.send(outcome);
    }
}

fn decode(job: &Job, stored: &[u8]) -> Result<Decoded> {
    (job.decode)(piece::open(stored, job.piece.salt)?)
}
