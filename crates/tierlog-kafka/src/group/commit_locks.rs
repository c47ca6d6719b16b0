//! One commit of a group at a time, from the check of its member until its order in the log is fixed.
//!
//! In a cluster, storage may wait for another broker before it writes a commit. If the member were replaced during
//! that wait, the new member's commit would be written first, and the older one over it. With the lock, commits are
//! written in the order in which they were checked. The lock is not held while a commit waits to be durable.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// It has only the groups that somebody is committing to.
#[derive(Debug, Default)]
pub struct CommitLocks(Mutex<HashMap<String, Arc<AsyncMutex<()>>>>);

/// Waits for a group's lock, and then holds it. The last one to be dropped removes the group's entry.
pub struct CommitGuard<'a> {
    locks: &'a CommitLocks,
    group: &'a str,
    mutex: Option<Arc<AsyncMutex<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
}

impl CommitLocks {
    pub async fn lock<'a>(&'a self, group: &'a str) -> CommitGuard<'a> {
        let mutex = self.0.lock().entry(group.to_owned()).or_default().clone();
        // Made before the wait, so that a caller that gives up also removes the entry.
        let mut commit_guard = CommitGuard { locks: self, group, mutex: Some(mutex.clone()), guard: None };
        commit_guard.guard = Some(mutex.lock_owned().await);
        commit_guard
    }
}

impl Drop for CommitGuard<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let mut by_group = self.locks.0.lock();
        self.mutex = None;
        if by_group.get(self.group).is_some_and(|mutex| Arc::strong_count(mutex) == 1) {
            by_group.remove(self.group);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_group_has_one_commit_at_a_time_and_leaves_nothing_behind() {
        let locks = CommitLocks::default();
        let first = locks.lock("g").now_or_never().unwrap();
        assert!(locks.lock("g").now_or_never().is_none());
        assert!(locks.lock("other").now_or_never().is_some());
        drop(first);
        assert!(locks.lock("g").now_or_never().is_some());
        assert!(locks.0.lock().is_empty());
    }
}
