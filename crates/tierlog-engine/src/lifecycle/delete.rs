//! Deleting objects, once `delete_grace` has passed since a manifest stopped listing them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::layout::Object;
use tierlog_bucket::{Leadership, PendingDeletion};
use tierlog_core::{Result, async_trait, is_from_the_future};
use tokio::time::{Instant, sleep};

use super::clock::Clock;
use super::millis;
use crate::job::Worker;
use crate::leader::Committer;

pub(super) struct Deleter {
    committer: Arc<Committer>,
    clock: Arc<Clock>,
    interval: Duration,
    grace: Duration,
    /// When this process first saw each object that was marked for deletion at a time in the future.
    first_seen: BTreeMap<Object, Instant>,
}

#[async_trait]
impl Worker for Deleter {
    async fn step(&mut self) -> Result<()> {
        sleep(self.interval).await;
        let due = self.due(&self.committer.log().manifest().contents.pending_deletions);
        if due.is_empty() {
            return Ok(());
        }
        let Leadership { store, layout, .. } = self.committer.leadership();
        store.delete(&Vec::from_iter(due.iter().map(|object| layout.key(*object)))).await?;
        let mut next = self.committer.begin().await?;
        next.contents.pending_deletions.retain(|pending| !due.contains(&pending.object));
        self.first_seen.retain(|object, _| !due.contains(object));
        next.commit().await
    }
}

impl Deleter {
    pub fn new(committer: &Arc<Committer>, clock: &Arc<Clock>, interval: Duration, grace: Duration) -> Self {
        Self {
            committer: committer.clone(),
            clock: clock.clone(),
            interval,
            grace,
            first_seen: BTreeMap::new(),
        }
    }

    /// The objects whose grace is over. One that was marked for deletion under a clock that was ahead would wait for
    /// that time to come. It goes with the next that has a credible time, or once it has been seen to wait for the
    /// grace.
    fn due(&mut self, pending: &[PendingDeletion]) -> BTreeSet<Object> {
        let now_ms = self.clock.now_ms();
        let until_ms = now_ms.saturating_sub(millis(self.grace));
        let mut due = BTreeSet::new();
        let mut next_is_due = false;
        for PendingDeletion { object, since_ms, .. } in pending.iter().rev() {
            let is_due = if is_from_the_future(*since_ms, now_ms) {
                next_is_due
                    || self.first_seen.entry(*object).or_insert_with(Instant::now).elapsed() >= self.grace
            } else {
                *since_ms <= until_ms
            };
            if is_due {
                due.insert(*object);
            }
            next_is_due = is_due;
        }
        due
    }
}
