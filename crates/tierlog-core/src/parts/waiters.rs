//! Waking the readers that wait on a shard.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{ShardId, Want};

/// Who waits on which shard. A write wakes only the readers of its own shard.
#[derive(Debug, Default)]
pub struct Waiters(Mutex<BTreeMap<ShardId, Vec<Arc<Notify>>>>);

/// One reader's wait. Dropping it frees everything that it holds.
struct Watch<'a> {
    waiters: &'a Waiters,
    wants: &'a [Want],
    signal: Arc<Notify>,
}

impl Waiters {
    /// Waits until `idle` is false. It is asked again whenever one of the wanted shards is woken.
    pub async fn wait_while(&self, wants: &[Want], idle: impl Fn() -> bool) {
        loop {
            // Watching starts before the look, so that no wake falls in between.
            let watch = self.watch(wants);
            if !idle() {
                return;
            }
            watch.woken().await;
        }
    }

    fn watch<'a>(&'a self, wants: &'a [Want]) -> Watch<'a> {
        let signal = Arc::new(Notify::new());
        let mut shards = self.0.lock();
        for want in wants {
            shards.entry(want.shard).or_default().push(signal.clone());
        }
        Watch { waiters: self, wants, signal }
    }

    /// Wakes the readers of one shard.
    pub fn wake(&self, shard: ShardId) {
        let woken = self.0.lock().remove(&shard);
        woken.into_iter().flatten().for_each(|signal| signal.notify_one());
    }

    /// Wakes every reader.
    pub fn wake_all(&self) {
        let woken = std::mem::take(&mut *self.0.lock());
        woken.into_values().flatten().for_each(|signal| signal.notify_one());
    }
}

impl Watch<'_> {
    /// Resolves at the first wake since the watch began.
    async fn woken(self) {
        self.signal.notified().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut shards = self.waiters.0.lock();
        for want in self.wants {
            if let Some(signals) = shards.get_mut(&want.shard) {
                signals.retain(|signal| !Arc::ptr_eq(signal, &self.signal));
                if signals.is_empty() {
                    shards.remove(&want.shard);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::Offset;

    #[test]
    fn only_a_watched_shard_wakes_and_an_abandoned_wait_is_freed() {
        let waiters = Waiters::default();
        let wants = [1, 2].map(|shard| Want::new(ShardId(shard), Offset(0), 0));
        for (woken, resolves) in [(2, true), (3, false)] {
            let watch = waiters.watch(&wants);
            waiters.wake(ShardId(woken));
            assert_eq!(watch.woken().now_or_never().is_some(), resolves);
            assert!(waiters.0.lock().is_empty());
        }
    }
}
