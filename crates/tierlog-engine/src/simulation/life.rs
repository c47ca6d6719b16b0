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
    pub fn die_after(&self, steps: u64) {
        self.steps_left.store(steps, Ordering::Relaxed);
    }

    pub fn end(&self) {
        self.is_dead.send_replace(true);
    }

    pub fn is_over(&self) -> bool {
        *self.is_dead.borrow()
    }

    /// Says whether it lives to take a step.
    pub fn step(&self) -> bool {
        if self.steps_left.fetch_sub(1, Ordering::Relaxed) == 0 {
            self.end();
        }
        !self.is_over()
    }

    /// What `work` gives, unless it dies first.
    pub async fn survives<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_dead = self.is_dead.subscribe();
        tokio::select! {
            biased;
            _ = is_dead.wait_for(|is_dead| *is_dead) => None,
            done = work => Some(done).filter(|_| !self.is_over()),
        }
    }
}
