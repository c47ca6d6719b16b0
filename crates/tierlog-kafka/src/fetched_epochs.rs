//! The old leader epochs that one connection has been given by OffsetFetch.
//!
//! sarama sends such an epoch back with every later commit. Its commit then looks like that of a consumer which had
//! read a lost tail, and would move back to where that epoch ended, on every run. But a consumer that fetched its
//! position after the epoch had ended cannot have read what was lost with it.

use std::collections::HashMap;
use std::hash::BuildHasher;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tierlog_core::{Commit, Epoch, ShardId, StorageAdapter, commit_epochs};

/// How many partitions of all groups one connection remembers. Beyond that it starts afresh.
const MOST_PARTITIONS: usize = 1 << 16;

/// By the hash of a group's name, which may be long, and by shard.
#[derive(Default)]
pub struct FetchedEpochs(Mutex<HashMap<(u64, ShardId), Fetched>>);

#[derive(Clone, Copy)]
struct Fetched {
    /// The epoch in the answer.
    given: Epoch,
    /// The partition's leader epoch at the time.
    present: Epoch,
}

impl FetchedEpochs {
    /// Notes an answer. `present` must have been looked up before the commit was read: a loss in between would
    /// otherwise be vouched for.
    pub fn note(&self, group: &str, shard: ShardId, commit: &Commit, present: Epoch) {
        let Some(given) = commit.known_epoch().filter(|given| *given < present) else { return };
        let mut fetched = self.0.lock();
        let key = (fetched.hasher().hash_one(group), shard);
        if fetched.len() >= MOST_PARTITIONS && !fetched.contains_key(&key) {
            fetched.clear();
        }
        fetched.insert(key, Fetched { given, present });
    }

    /// Corrects the commits that only repeat the epoch which this connection was given.
    pub async fn correct(
        &self,
        storage: &dyn StorageAdapter,
        group: &str,
        commits: &mut [(ShardId, Option<Commit>)],
    ) {
        let mut corrections = Vec::new();
        for (shard, commit) in commits {
            let Some(commit) = commit else { continue };
            if let Some(fetched) =
                self.get(group, *shard).filter(|fetched| commit.epoch == Some(fetched.given))
            {
                corrections.push(commit_epochs::correct(storage, *shard, commit, fetched.present));
            }
        }
        join_all(corrections).await;
    }

    fn get(&self, group: &str, shard: ShardId) -> Option<Fetched> {
        let fetched = self.0.lock();
        fetched.get(&(fetched.hasher().hash_one(group), shard)).copied()
    }
}
