//! Waking the readers that wait on a partition.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{ShardId, Want};

/// Who waits on which partition. A write wakes only the readers of its own partition.
#[derive(Debug, Default)]
pub struct Waiters(Mutex<BTreeMap<ShardId, Vec<Arc<Notify>>>>);

/// One reader's wait. Dropping it frees everything that it holds.
struct Watch<'a> {
    waiters: &'a Waiters,
    wants: &'a [Want],
    signal: Arc<Notify>,
}

impl Waiters {
    /// Waits until `idle` is false. It is asked again whenever one of the wanted partitions is woken.
    pub async fn wait_while(&self, wants: &[Want], idle: impl Fn() -> bool) {
        loop {
            // The watch starts before `idle` is asked, so that a write in between is not missed.
            let watch = self.watch(wants);
            if !idle() {
                return;
            }
            watch.woken().await;
        }
    }

    fn watch<'a>(&'a self, wants: &'a [Want]) -> Watch<'a> {
        let signal = Arc::new(Notify::new());
        let mut partitions = self.0.lock();
        for want in wants {
            partitions.entry(want.shard).or_default().push(signal.clone());
        }
        Watch { waiters: self, wants, signal }
    }

    /// Wakes the readers of one partition.
    pub fn wake(&self, shard: ShardId) {
        self.wake_each([shard].into_iter());
    }

    /// Wakes the readers of several, and costs next to nothing if there is no reader at all.
    #[doc(hidden)]
    pub fn wake_each(&self, shards: impl Iterator<Item = ShardId>) {
        let mut partitions = self.0.lock();
        if partitions.is_empty() {
            return;
        }
        let woken = Vec::from_iter(shards.filter_map(|shard| partitions.remove(&shard)));
        drop(partitions);
        for signal in woken.into_iter().flatten() {
            signal.notify_one();
        }
    }

    /// Wakes every reader.
    pub fn wake_all(&self) {
        let woken = std::mem::take(&mut *self.0.lock());
        for signal in woken.into_values().flatten() {
            signal.notify_one();
        }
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
        let mut partitions = self.waiters.0.lock();
        for want in self.wants {
            if let Some(signals) = partitions.get_mut(&want.shard) {
                signals.retain(|signal| !Arc::ptr_eq(signal, &self.signal));
                if signals.is_empty() {
                    partitions.remove(&want.shard);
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
    fn only_a_watched_partition_wakes_and_an_abandoned_wait_is_freed() {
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
