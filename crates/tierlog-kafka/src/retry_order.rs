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

const MAX_HOLDS: usize = 1024;
/// Whatever was in flight has long arrived by then, so a producer that gave a batch up is not stuck.
const HOLD_TIME: Duration = Duration::from_secs(30);

/// A partition as its client names it, since the topic may not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartitionKey {
    pub topic_hash: u64,
    pub partition: i32,
}

/// The earliest batch that each producer must send again, in each partition.
#[derive(Debug, Default)]
pub struct RetryOrder(HashMap<(ProducerId, PartitionKey), Hold>);

#[derive(Debug)]
struct Hold {
    failed: Sequence,
    since: Instant,
    /// The last batch that was held back, or else the one that failed.
    last: Sequence,
}

impl RetryOrder {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a batch may go to storage. A retry ends the hold, because a producer retries from its earliest
    /// unacknowledged batch. If that is not the one that failed, another broker has stored that one meanwhile.
    pub fn admits(&mut self, partition_key: PartitionKey, batch: Sequence, now: Instant) -> bool {
        let Some(hold) = self.0.get_mut(&(batch.producer, partition_key)) else { return true };
        if batch.is_later_than(hold.last) && now - hold.since < HOLD_TIME {
            hold.last = batch;
            return false;
        }
        self.0.remove(&(batch.producer, partition_key));
        true
    }

    /// Notes a batch that its producer will send again. With no room for that, the connection must end.
    #[must_use]
    pub fn hold(&mut self, partition_key: PartitionKey, failed: Sequence, now: Instant) -> bool {
        let held = self.0.get(&(failed.producer, partition_key));
        if held.is_some_and(|hold| failed.is_later_than(hold.failed) && now - hold.since < HOLD_TIME) {
            return true;
        }
        if self.0.len() >= MAX_HOLDS {
            self.0.retain(|_, hold| now - hold.since < HOLD_TIME);
        }
        self.0.insert((failed.producer, partition_key), Hold { failed, since: now, last: failed });
        self.0.len() <= MAX_HOLDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: PartitionKey = key(1, 0);

    const fn key(topic_hash: u64, partition: i32) -> PartitionKey {
        PartitionKey { topic_hash, partition }
    }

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
            let mut retry_order = RetryOrder::default();
            assert!(retry_order.hold(KEY, batch(0, last), now) && retry_order.hold(KEY, batch(0, 3), now));
            assert!(
                !retry_order.admits(KEY, batch(0, 3), now) && retry_order.admits(key(1, 1), batch(0, 3), now)
            );
            assert!(retry_order.admits(KEY, next, at) && retry_order.is_empty());
        }
    }

    #[test]
    fn holds_are_bounded_and_old_ones_make_room() {
        let mut retry_order = RetryOrder::default();
        let now = Instant::now();
        let fitted =
            (0..).take_while(|partition| retry_order.hold(key(1, *partition), batch(0, 0), now)).count();
        assert_eq!(fitted, MAX_HOLDS);
        assert!(retry_order.hold(key(2, 0), batch(0, 0), now + HOLD_TIME));
    }
}
