//! One commit of a group at a time, from the check of its member until its place in the log is fixed.
//!
//! In a cluster, storage may wait for another broker before it writes a commit. If the member were replaced during
//! that wait, its successor's commit would be written first, and the older one over it. With turns, commits are
//! written in the order in which they were checked. Waiting to be durable takes no turn.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// It has only the groups that somebody is committing to.
#[derive(Debug, Default)]
pub struct Turns(Mutex<HashMap<String, Arc<AsyncMutex<()>>>>);

/// A caller's place in a group's queue, and then its turn, until it is dropped.
pub struct Turn<'a> {
    turns: &'a Turns,
    group: &'a str,
    queue: Option<Arc<AsyncMutex<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    pub async fn take<'a>(&'a self, group: &'a str) -> Turn<'a> {
        let queue = self.0.lock().entry(group.to_owned()).or_default().clone();
        // Made before the wait, so that a caller that gives up tidies up too.
        let mut turn = Turn { turns: self, group, queue: Some(queue.clone()), guard: None };
        turn.guard = Some(queue.lock_owned().await);
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.guard = None;
        let mut queues = self.turns.0.lock();
        self.queue = None;
        if queues.get(self.group).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(self.group);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_group_has_one_turn_at_a_time_and_leaves_nothing_behind() {
        let turns = Turns::default();
        let first = turns.take("g").now_or_never().unwrap();
        assert!(turns.take("g").now_or_never().is_none());
        assert!(turns.take("other").now_or_never().is_some());
        drop(first);
        assert!(turns.take("g").now_or_never().is_some());
        assert!(turns.0.lock().is_empty());
    }
}
