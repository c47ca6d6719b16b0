//! Telling a reader of many partitions which of them have changed, so that it need not look at the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{PartitionId, PartitionMap};

/// Who watches which partition.
#[derive(Debug, Default)]
pub struct Watchers(Mutex<PartitionMap<Vec<Arc<Changes>>>>);

#[derive(Debug, Default)]
struct Changes {
    partitions: Mutex<BTreeSet<PartitionId>>,
    signal: Notify,
}

/// One reader's partitions. Dropping it frees everything that it holds.
#[derive(Debug)]
pub struct Watcher {
    watchers: Arc<Watchers>,
    changes: Arc<Changes>,
    watched: BTreeSet<PartitionId>,
}

impl Watchers {
    /// A watcher of nothing yet.
    pub fn watcher(self: &Arc<Self>) -> Watcher {
        Watcher { watchers: self.clone(), changes: Arc::default(), watched: BTreeSet::new() }
    }

    /// Notes that a read of these partitions may give something else than it did.
    pub fn note(&self, partitions: impl Iterator<Item = PartitionId>) {
        let by_partition = self.0.lock();
        if by_partition.is_empty() {
            return;
        }
        for partition in partitions {
            for changes in by_partition.get(&partition).into_iter().flatten() {
                changes.note(partition);
            }
        }
    }

    /// The same of all partitions.
    pub fn note_all(&self) {
        for (partition, watching) in self.0.lock().iter() {
            for changes in watching {
                changes.note(*partition);
            }
        }
    }
}

impl Changes {
    fn note(&self, partition: PartitionId) {
        let mut partitions = self.partitions.lock();
        if partitions.is_empty() {
            self.signal.notify_one();
        }
        partitions.insert(partition);
    }
}

impl Watcher {
    /// Adds a partition. Read it afterwards, so that no change falls in between.
    pub fn watch(&mut self, partition: PartitionId) {
        if self.watched.insert(partition) {
            self.watchers.0.lock().entry(partition).or_default().push(self.changes.clone());
        }
    }

    /// Removes one.
    pub fn unwatch(&mut self, partition: PartitionId) {
        self.watched.remove(&partition);
        let mut by_partition = self.watchers.0.lock();
        let Some(watching) = by_partition.get_mut(&partition) else { return };
        watching.retain(|changes| !Arc::ptr_eq(changes, &self.changes));
        if watching.is_empty() {
            by_partition.remove(&partition);
        }
    }

    /// The partitions that have changed since this was last asked.
    pub fn take_changed(&self) -> BTreeSet<PartitionId> {
        std::mem::take(&mut self.changes.partitions.lock())
    }

    /// Resolves once there are any, and perhaps sooner.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let changes = self.changes.clone();
        async move { changes.signal.notified().await }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        for partition in std::mem::take(&mut self.watched) {
            self.unwatch(partition);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_watcher_hears_of_its_own_partitions_and_leaves_nothing_behind() {
        let watchers = Arc::new(Watchers::default());
        let mut watcher = watchers.watcher();
        watcher.watch(PartitionId(1));
        watcher.watch(PartitionId(2));
        watchers.note([PartitionId(3)].into_iter());
        assert!(watcher.changed().now_or_never().is_none());
        watchers.note([2, 3].map(PartitionId).into_iter());
        assert!(watcher.changed().now_or_never().is_some());
        assert_eq!(watcher.take_changed(), [PartitionId(2)].into());
        watchers.note_all();
        assert_eq!(watcher.take_changed().len(), 2);
        drop(watcher);
        assert!(watchers.0.lock().is_empty());
    }
}
