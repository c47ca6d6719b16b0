//! A lock for each group, which may be held across a wait.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// It has only the groups whose lock somebody wants.
#[derive(Debug, Default)]
pub struct GroupLocks(Mutex<HashMap<String, Arc<AsyncMutex<()>>>>);

/// Waits for a group's lock, and then holds it. The last one to be dropped removes the group's entry.
pub struct GroupGuard<'a> {
    locks: &'a GroupLocks,
    group: &'a str,
    mutex: Option<Arc<AsyncMutex<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
}

impl GroupLocks {
    pub async fn lock<'a>(&'a self, group: &'a str) -> GroupGuard<'a> {
        let mutex = self.0.lock().entry(group.to_owned()).or_default().clone();
        // Made before the wait, so that a caller that gives up also removes the entry.
        let mut group_guard = GroupGuard { locks: self, group, mutex: Some(mutex.clone()), guard: None };
        group_guard.guard = Some(mutex.lock_owned().await);
        group_guard
    }
}

impl Drop for GroupGuard<'_> {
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
    fn a_group_has_one_holder_at_a_time_and_leaves_nothing_behind() {
        let locks = GroupLocks::default();
        let first = locks.lock("g").now_or_never().unwrap();
        assert!(locks.lock("g").now_or_never().is_none());
        assert!(locks.lock("other").now_or_never().is_some());
        drop(first);
        assert!(locks.lock("g").now_or_never().is_some());
        assert!(locks.0.lock().is_empty());
    }
}
