//! Work that takes the CPU for long, kept off the threads that serve the network.
//!
//! Permits limit how much runs at once, which also bounds what parsing and decompressing can allocate. Scans have
//! permits of their own, so that they delay no write. A scan releases its permit while it waits, so that one which
//! waits for the bucket delays none that reads the disk.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};

use super::Result;
use crate::ClientError;

pub(super) struct Cpu {
    workers: Arc<Semaphore>,
    scanners: Semaphore,
}

impl Cpu {
    pub(super) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { workers: Arc::new(Semaphore::new(cores)), scanners: Semaphore::new(2 * cores) }
    }

    pub(super) async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let permit = self.workers.clone().acquire_owned().await;
        let task = spawn_blocking(move || {
            // The permit goes with the work, which runs on if the request is cancelled.
            let _permit = permit;
            work()
        });
        task.await.map_err(|error| ClientError::new("internal", error))
    }

    /// Drives a future that reads through records between its waits.
    pub(super) async fn scan<T>(&self, scan: impl Future<Output = T>) -> T {
        if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return scan.await;
        }
        let mut scan = pin!(scan);
        loop {
            let permit = self.scanners.acquire().await;
            let step = poll_fn(|context| Poll::Ready(block_in_place(|| scan.as_mut().poll(context)))).await;
            drop(permit);
            if let Poll::Ready(done) = step {
                return done;
            }
            // Sleep until this task is next polled. The scan registered the task's waker, so it can go on then.
            let mut next_poll = Poll::Pending;
            poll_fn(|_| std::mem::replace(&mut next_poll, Poll::Ready(()))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_scan_that_waits_releases_its_permit_and_goes_on_later() {
        let cpu = Cpu { scanners: Semaphore::new(1), ..Cpu::new() };
        let (send, receive) = tokio::sync::oneshot::channel();
        let both = async { tokio::join!(cpu.scan(receive), cpu.scan(async { send.send(7) })) };
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(60), both).await, Ok((Ok(7), Ok(()))));
    }
}
