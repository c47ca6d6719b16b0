//! How long to wait before trying again.

use std::time::Duration;

/// Pauses between attempts that double from 50 ms up to 5 s.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// A back-off that has already paused this many times.
    pub fn after(failures: u32) -> Self {
        Self { failures }
    }

    /// Waits before the next attempt.
    pub async fn pause(&mut self) {
        let pause = Duration::from_millis(50 << self.failures.min(7)).min(Duration::from_secs(5));
        self.failures += 1;
        tokio::time::sleep(pause).await;
    }
}
