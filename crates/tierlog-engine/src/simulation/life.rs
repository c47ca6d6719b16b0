//! A process that dies at a chosen step, whether that is a change to its disk or a request to the bucket.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

#[derive(Debug)]
pub struct Life {
    steps_left: AtomicU64,
    is_dead: watch::Sender<bool>,
}

impl Default for Life {
    fn default() -> Self {
        Self { steps_left: AtomicU64::new(u64::MAX), is_dead: watch::Sender::new(false) }
    }
}

impl Life {
    /// Lets the process take this many more steps. `u64::MAX` cancels an earlier call.
    pub fn die_after(&self, steps: u64) {
        self.steps_left.store(steps, Ordering::Relaxed);
    }

    pub fn end(&self) {
        self.is_dead.send_replace(true);
    }

    pub fn is_over(&self) -> bool {
        *self.is_dead.borrow()
    }

    /// Counts one step, and says whether the process is still alive to take it.
    pub fn step(&self) -> bool {
        if self.steps_left.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.end();
        }
        !self.is_over()
    }

    /// Returns the result of `work`, or `None` if the process dies before it is done.
    pub async fn survives<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_dead = self.is_dead.subscribe();
        tokio::select! {
            biased;
            _ = is_dead.wait_for(|is_dead| *is_dead) => None,
            done = work => Some(done).filter(|_| !self.is_over()),
        }
    }
}
