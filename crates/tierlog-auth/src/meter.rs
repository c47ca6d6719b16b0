//! Holding clients to their quotas, at one broker.
//!
//! Bytes are counted when they are let through, and paid off at the quota's rate. Each request waits until those before
//! it are paid off. So a request of any size gets its turn, and many connections together still keep to the rate.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::access::{Quota, QuotaKind};
use tokio::time::Instant;

/// What an idle client has saved up, at most.
const BURST_SECONDS: f64 = 1.0;
/// Clients choose their ids. Once there are this many, new ones of a user share one meter.
const MAX_METERS: usize = 100_000;
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// When a request may go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// If not, its turn is too far off, and it has not been counted.
    pub is_granted: bool,
    /// How long the broker must hold it.
    pub wait: Duration,
    /// How long after that the client should hold its next.
    pub throttle: Duration,
}

impl Turn {
    /// That of a client with no quota.
    pub const AT_ONCE: Self = Self { is_granted: true, wait: Duration::ZERO, throttle: Duration::ZERO };

    /// The turn under both of two quotas.
    pub(crate) fn and(self, other: Self) -> Self {
        let wait = self.wait.max(other.wait);
        let paid_off = (self.wait + self.throttle).max(other.wait + other.throttle);
        Self { is_granted: self.is_granted && other.is_granted, wait, throttle: paid_off - wait }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    kind: QuotaKind,
    user: Option<String>,
    client_id: Option<String>,
}

struct Meter {
    /// Below 0, it is what has been saved up.
    owed_bytes: f64,
    at: Instant,
    rate: f64,
}

#[derive(Default)]
pub(crate) struct Meters(Mutex<Table>);

#[derive(Default)]
struct Table {
    meters: HashMap<Key, Meter>,
    pruned_at: Option<Instant>,
    /// By kind.
    waited: [Duration; QuotaKind::ALL.len()],
}

impl Meters {
    pub fn take_turn(
        &self,
        kind: QuotaKind,
        quota: Quota,
        user: &str,
        client_id: &str,
        bytes: u64,
        longest_wait: Duration,
    ) -> Turn {
        let user = quota.is_by_user.then(|| user.to_owned());
        let mut key = Key { kind, user, client_id: quota.is_by_client_id.then(|| client_id.to_owned()) };
        let now = Instant::now();
        let mut table = self.0.lock();
        table.prune(now);
        if table.meters.len() >= MAX_METERS && !table.meters.contains_key(&key) {
            key.client_id = None;
        }
        let rate = quota.rate as f64;
        let meter =
            table.meters.entry(key).or_insert(Meter { owed_bytes: -rate * BURST_SECONDS, at: now, rate });
        meter.rate = rate;
        meter.pay_off(now);
        let until_paid = meter.time_owed();
        let is_granted = until_paid <= longest_wait;
        if is_granted {
            meter.owed_bytes += bytes as f64;
        }
        let wait = until_paid.min(longest_wait);
        let turn = Turn { is_granted, wait, throttle: meter.time_owed().saturating_sub(wait) };
        // A client that holds back as it is told never waits here, so it is the time owed that counts.
        table.waited[kind as usize] += if is_granted { turn.throttle } else { Duration::ZERO };
        turn
    }

    /// How long clients have been held back by each kind of quota.
    pub fn waited(&self) -> [(QuotaKind, Duration); QuotaKind::ALL.len()] {
        let table = self.0.lock();
        QuotaKind::ALL.map(|kind| (kind, table.waited[kind as usize]))
    }
}

impl Table {
    /// Forgets the meters that are as a new one would be.
    fn prune(&mut self, now: Instant) {
        if self.pruned_at.is_some_and(|at| now - at < PRUNE_INTERVAL) {
            return;
        }
        self.pruned_at = Some(now);
        self.meters.retain(|_, meter| {
            meter.pay_off(now);
            meter.owed_bytes > -meter.rate * BURST_SECONDS
        });
    }
}

impl Meter {
    fn pay_off(&mut self, now: Instant) {
        let paid = self.rate * (now - self.at).as_secs_f64();
        self.owed_bytes = (self.owed_bytes - paid).max(-self.rate * BURST_SECONDS);
        self.at = now;
    }

    fn time_owed(&self) -> Duration {
        const LONGEST_SECONDS: f64 = 1e6;
        Duration::from_secs_f64((self.owed_bytes / self.rate).clamp(0.0, LONGEST_SECONDS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_USER: Quota = Quota { rate: 1000, is_by_user: true, is_by_client_id: false };

    #[tokio::test(start_paused = true)]
    async fn clients_that_ignore_throttle_times_keep_to_the_rate_together() {
        let meters = Meters::default();
        let began = Instant::now();
        let send = async |client_id, bytes| {
            let mut sent = 0;
            loop {
                tokio::time::sleep(
                    meters
                        .take_turn(QuotaKind::Produce, BY_USER, "ann", client_id, bytes, Duration::MAX)
                        .wait,
                )
                .await;
                if began.elapsed() > Duration::from_secs(60) {
                    return sent;
                }
                sent += bytes;
            }
        };
        let (small, large) = tokio::join!(send("a", 10), send("b", 1500));
        assert!((60_000..=62_500).contains(&(small + large)), "{small} + {large}");
        assert_eq!(
            meters.take_turn(QuotaKind::Produce, BY_USER, "bob", "a", 10, Duration::MAX),
            Turn::AT_ONCE
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_is_too_far_off_is_not_counted() {
        let meters = Meters::default();
        let seconds = Duration::from_secs;
        let take = |bytes| meters.take_turn(QuotaKind::Fetch, BY_USER, "ann", "", bytes, seconds(5));
        assert_eq!(take(11_000), Turn { is_granted: true, wait: seconds(0), throttle: seconds(10) });
        for _ in 0..2 {
            assert_eq!(take(9000), Turn { is_granted: false, wait: seconds(5), throttle: seconds(5) });
        }
        tokio::time::sleep(seconds(6)).await;
        assert_eq!(take(1000), Turn { is_granted: true, wait: seconds(4), throttle: seconds(1) });
    }
}
