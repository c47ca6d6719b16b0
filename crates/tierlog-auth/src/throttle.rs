//! Throttling failed logins.
//!
//! A delay on the answer alone would not slow a client that guesses over many connections, or that disconnects when an
//! answer is not prompt. So attempts on one name from one address wait in one queue, and a failure delays the next
//! attempt in that queue as well as its own answer.
//!
//! The queues are a fixed hash table, and one address can reach only a few of them. That bounds the memory, the guesses
//! that an address gets by trying many names, and the delay that it can cause for other addresses.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Refusal;

const QUEUES: u64 = 8192;
const QUEUES_PER_ADDRESS: u64 = 64;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(2);
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Penalty {
    delay: Duration,
    until: Instant,
}

pub(crate) struct Throttle {
    queues: Box<[Mutex<Option<Penalty>>]>,
    hasher: RandomState,
}

impl Throttle {
    pub(crate) fn new() -> Self {
        Self { queues: (0..QUEUES).map(|_| Mutex::new(None)).collect(), hasher: RandomState::new() }
    }

    /// Runs `check` once earlier attempts in its queue are done. The delay after a failure counts from the start of
    /// the check, and so hides how long the check took.
    pub(crate) async fn attempt<T>(
        &self,
        peer: IpAddr,
        name: &str,
        check: impl Future<Output = Option<T>>,
    ) -> Result<T, Refusal> {
        let mut last_penalty =
            timeout(MAX_WAIT, self.queue(peer, name).lock()).await.map_err(|_| Refusal::Busy)?;
        let earlier = last_penalty.filter(|penalty| penalty.until.elapsed() < FORGET_AFTER);
        if let Some(penalty) = earlier.filter(|penalty| penalty.until > Instant::now()) {
            sleep_until(penalty.until).await;
        }
        let started = Instant::now();
        if let Some(success) = check.await {
            return Ok(success);
        }
        let delay = earlier.map_or(FIRST_DELAY, |penalty| (penalty.delay * 2).min(MAX_DELAY));
        *last_penalty = Some(Penalty { delay, until: started + delay });
        drop(last_penalty);
        // The name is left to the audit log, which fewer can read: people type passwords there.
        tracing::warn!(%peer, "a login failed");
        sleep_until(started + delay).await;
        Err(Refusal::Credentials)
    }

    fn queue(&self, peer: IpAddr, name: &str) -> &Mutex<Option<Penalty>> {
        // One host commonly has a whole /64.
        let network = match peer.to_canonical() {
            IpAddr::V4(address) => u64::from(address.to_bits()),
            IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
        };
        let queue = self.hasher.hash_one((network, self.hasher.hash_one(name) % QUEUES_PER_ADDRESS));
        &self.queues[(queue % QUEUES) as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::Arc;

    use super::*;

    const PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

    async fn time(throttle: &Throttle, peer: IpAddr, is_right: bool) -> u128 {
        let started = Instant::now();
        assert_eq!(throttle.attempt(peer, "ann", async { is_right.then_some(()) }).await.is_ok(), is_right);
        started.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn delays_double_up_to_a_limit_and_are_forgotten() {
        let throttle = Throttle::new();
        for expected in [250, 500, 1000, 2000, 2000] {
            assert_eq!(time(&throttle, PEER, false).await, expected);
            assert_eq!(time(&throttle, PEER, true).await, 0);
        }
        tokio::time::sleep(FORGET_AFTER).await;
        assert_eq!(time(&throttle, PEER, false).await, 250);
    }

    #[tokio::test(start_paused = true)]
    async fn disconnecting_does_not_skip_the_delay_and_other_addresses_do_not_share_it() {
        let throttle = Throttle::new();
        assert!(timeout(Duration::from_millis(50), time(&throttle, PEER, false)).await.is_err());
        let mut others = (2..=255).map(|host| IpAddr::from([127, 0, 0, host]));
        let other =
            others.find(|other| !std::ptr::eq(throttle.queue(*other, "ann"), throttle.queue(PEER, "ann")));
        assert_eq!(time(&throttle, other.unwrap(), true).await, 0);
        assert_eq!(time(&throttle, PEER, true).await, 200);
    }

    #[tokio::test(start_paused = true)]
    async fn guesses_sent_together_are_mostly_never_checked() {
        let throttle = Arc::new(Throttle::new());
        let mut guesses = tokio::task::JoinSet::new();
        for _ in 0..100 {
            let throttle = throttle.clone();
            guesses.spawn(async move { throttle.attempt(PEER, "ann", async { None::<()> }).await });
        }
        let answers = guesses.join_all().await;
        assert_eq!(answers.iter().filter(|answer| **answer == Err(Refusal::Credentials)).count(), 9);
    }
}
