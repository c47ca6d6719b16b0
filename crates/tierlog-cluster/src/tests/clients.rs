//! What the clients of a simulation share: the brokers that are up, and when to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;

use super::world::{StartedBrokers, TestBroker};

pub struct Clients {
    brokers: StartedBrokers,
    is_running: AtomicBool,
}

impl Clients {
    pub fn new(brokers: StartedBrokers) -> Arc<Self> {
        Arc::new(Self { brokers, is_running: AtomicBool::new(true) })
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.is_running.store(false, Ordering::Relaxed);
    }

    /// Pauses for a random time, and picks a broker that is up. Pauses again while there is none.
    pub async fn pick_broker(&self, random: &mut fastrand::Rng, max_pause_ms: u64) -> Arc<TestBroker> {
        loop {
            sleep(Duration::from_millis(random.u64(1..max_pause_ms))).await;
            let brokers: Vec<_> = self.brokers.lock().values().cloned().collect();
            if let Some(broker) = random.choice(brokers) {
                return broker;
            }
        }
    }
}
