//! Work that takes the CPU for long, kept off the threads that serve the network.
//!
//! Only so much runs at once, which also bounds what parsing and decompressing can allocate. Scans have turns of
//! their own, so that they hold up no write, and give them up to wait, so that a cold one holds up no hot one.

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
        let turn = self.workers.clone().acquire_owned().await;
        spawn_blocking(move || (work(), turn).0).await.map_err(|error| ClientError::new("internal", error))
    }

    /// Drives a future that reads through records between its waits.
    pub(super) async fn scan<T>(&self, scan: impl Future<Output = T>) -> T {
        if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
            return scan.await;
        }
        let mut scan = pin!(scan);
        loop {
            let turn = self.scanners.acquire().await;
            let step = poll_fn(|context| Poll::Ready(block_in_place(|| scan.as_mut().poll(context)))).await;
            drop(turn);
            if let Poll::Ready(done) = step {
                return done;
            }
            // The scan has this task's waker, so the next poll means that it can go on.
            let mut next_poll = Poll::Pending;
            poll_fn(|_| std::mem::replace(&mut next_poll, Poll::Ready(()))).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_scan_that_waits_gives_up_its_turn_and_goes_on_later() {
        let cpu = Cpu { scanners: Semaphore::new(1), ..Cpu::new() };
        let (send, receive) = tokio::sync::oneshot::channel();
        let both = async { tokio::join!(cpu.scan(receive), cpu.scan(async { send.send(7) })) };
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(60), both).await, Ok((Ok(7), Ok(()))));
    }
}
