//! The old leader epochs that one connection has been given by OffsetFetch.
//!
//! sarama sends such an epoch back with every later commit. Its commit then looks like that of a consumer which had
//! read a lost tail, and would move back to where that epoch ended, on every run. But a consumer that fetched its
//! position after the epoch had ended cannot have read what was lost with it.

use std::collections::HashMap;
use std::hash::BuildHasher;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tierlog_core::{Commit, Epoch, PartitionId, StorageAdapter, commit_epochs};

/// How many partitions of all groups one connection remembers. Beyond that it starts afresh.
const MAX_PARTITIONS: usize = 1 << 16;

/// By the hash of a group's name, which may be long, and by partition.
#[derive(Default)]
pub struct FetchedEpochs(Mutex<HashMap<(u64, PartitionId), FetchedEpoch>>);

#[derive(Clone, Copy)]
struct FetchedEpoch {
    /// The epoch in the answer.
    given: Epoch,
    /// The partition's leader epoch at the time.
    present: Epoch,
}

impl FetchedEpochs {
    /// Notes an answer. `present` must have been looked up before the commit was read. Otherwise a failover in
    /// between could lose records, and a commit that points into them would be taken as good in the new epoch.
    pub fn note(&self, group: &str, partition_id: PartitionId, commit: &Commit, present: Epoch) {
        let Some(given) = commit.known_epoch().filter(|given| *given < present) else { return };
        let mut fetched = self.0.lock();
        let key = (fetched.hasher().hash_one(group), partition_id);
        if fetched.len() >= MAX_PARTITIONS && !fetched.contains_key(&key) {
            fetched.clear();
        }
        fetched.insert(key, FetchedEpoch { given, present });
    }

    /// Corrects the commits that only repeat the epoch which this connection was given.
    pub async fn correct(
        &self,
        storage: &dyn StorageAdapter,
        group: &str,
        commits: &mut [(PartitionId, Option<Commit>)],
    ) {
        let mut corrections = Vec::new();
        for (partition_id, commit) in commits {
            let Some(commit) = commit else { continue };
            if let Some(fetched) =
                self.get(group, *partition_id).filter(|fetched| commit.epoch == Some(fetched.given))
            {
                corrections.push(commit_epochs::correct(storage, *partition_id, commit, fetched.present));
            }
        }
        join_all(corrections).await;
    }

    fn get(&self, group: &str, partition_id: PartitionId) -> Option<FetchedEpoch> {
        let fetched = self.0.lock();
        fetched.get(&(fetched.hasher().hash_one(group), partition_id)).copied()
    }
}
