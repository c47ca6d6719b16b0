//! What the clients of a simulation share: the brokers that are up, and when to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;

use super::world::{Up, Ups};

pub struct Clients {
    ups: Ups,
    is_over: AtomicBool,
}

impl Clients {
    pub fn new(ups: Ups) -> Arc<Self> {
        Arc::new(Self { ups, is_over: AtomicBool::new(false) })
    }

    pub fn go_on(&self) -> bool {
        !self.is_over.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    /// Pauses, and picks a broker.
    pub async fn broker(&self, random: &mut fastrand::Rng, pause_ms: u64) -> Arc<Up> {
        loop {
            sleep(Duration::from_millis(random.u64(1..pause_ms))).await;
            if let Some(up) = random.choice(Vec::from_iter(self.ups.lock().values().cloned())) {
                return up;
            }
        }
    }
}
