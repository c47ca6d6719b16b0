//! Holding a stream of records to a rate.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

/// Records go in bursts of a twentieth of a second's worth. Time lost to a stall is not made up.
pub struct Throttle {
    records_a_second: Option<NonZeroU64>,
    due: Instant,
}

impl Throttle {
    pub fn new(records_a_second: Option<NonZeroU64>) -> Self {
        Self { records_a_second, due: Instant::now() }
    }

    /// The most records to send at once.
    pub fn burst(&self) -> usize {
        self.records_a_second.map_or(usize::MAX, |rate| rate.get().div_ceil(20) as usize)
    }

    /// Waits for as long as this many records take at the rate.
    pub async fn wait(&mut self, records: usize) {
        if let Some(rate) = self.records_a_second {
            self.due =
                (self.due + Duration::from_secs_f64(records as f64 / rate.get() as f64)).max(Instant::now());
            tokio::time::sleep_until(self.due).await;
        }
    }
}
