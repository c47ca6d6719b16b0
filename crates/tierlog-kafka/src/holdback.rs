//! Keeps an idempotent producer's batches from overtaking one that failed and will be sent again.
//!
//! Storage lets a producer that it doesn't know start at any sequence, and a known one skip ahead after a
//! restart. So it would take the next batch in flight, and then refuse the retry for good. Those batches
//! follow on the same connection, which is why this state is the connection's.

use std::collections::HashMap;
use std::time::Duration;

use tierlog_core::ProducerId;
use tierlog_core::batch::Sequence;
use tokio::time::Instant;

const MOST_HOLDS: usize = 1024;
/// Whatever was in flight has long arrived by then, so a producer that gave a batch up is not stuck.
const HOLD_TIME: Duration = Duration::from_secs(30);

/// A partition as its client names it, since the topic may not exist yet: a hash of the topic, and a number.
pub type Lane = (u64, i32);

/// The earliest batch that each producer must send again, in each partition.
#[derive(Debug, Default)]
pub struct Holdback(HashMap<(ProducerId, Lane), Hold>);

#[derive(Debug)]
struct Hold {
    failed: Sequence,
    since: Instant,
    /// The last batch that was held back, or else the one that failed.
    last: Sequence,
}

impl Holdback {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a batch may go to storage. A producer that goes back starts with the earliest batch that it still
    /// has, which ends the hold: if that is not the one that failed, another broker has taken that meanwhile.
    pub fn admits(&mut self, lane: Lane, batch: Sequence, now: Instant) -> bool {
        let Some(hold) = self.0.get_mut(&(batch.producer, lane)) else { return true };
        if batch.is_later_than(hold.last) && now - hold.since < HOLD_TIME {
            hold.last = batch;
            return false;
        }
        self.0.remove(&(batch.producer, lane));
        true
    }

    /// Notes a batch that its producer will send again. With no room for that, the connection must end.
    #[must_use]
    pub fn hold(&mut self, lane: Lane, failed: Sequence, now: Instant) -> bool {
        let held = self.0.get(&(failed.producer, lane));
        if held.is_some_and(|hold| failed.is_later_than(hold.failed) && now - hold.since < HOLD_TIME) {
            return true;
        }
        if self.0.len() >= MOST_HOLDS {
            self.0.retain(|_, hold| now - hold.since < HOLD_TIME);
        }
        self.0.insert((failed.producer, lane), Hold { failed, since: now, last: failed });
        self.0.len() <= MOST_HOLDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: Lane = (1, 0);

    fn batch(epoch: i16, first: i32) -> Sequence {
        Sequence { producer: ProducerId(7), epoch, first }
    }

    #[test]
    fn a_hold_ends_with_any_retry_a_new_epoch_or_time() {
        let now = Instant::now();
        let last = i32::MAX;
        for (next, at) in
            [(batch(0, last), now), (batch(0, 3), now), (batch(1, 0), now), (batch(0, 5), now + HOLD_TIME)]
        {
            let mut holdback = Holdback::default();
            assert!(holdback.hold(LANE, batch(0, last), now) && holdback.hold(LANE, batch(0, 3), now));
            assert!(!holdback.admits(LANE, batch(0, 3), now) && holdback.admits((1, 1), batch(0, 3), now));
            assert!(holdback.admits(LANE, next, at) && holdback.is_empty());
        }
    }

    #[test]
    fn holds_are_bounded_and_old_ones_make_room() {
        let mut holdback = Holdback::default();
        let now = Instant::now();
        let fitted = (0..).take_while(|partition| holdback.hold((1, *partition), batch(0, 0), now)).count();
        assert_eq!(fitted, MOST_HOLDS);
        assert!(holdback.hold((2, 0), batch(0, 0), now + HOLD_TIME));
    }
}
