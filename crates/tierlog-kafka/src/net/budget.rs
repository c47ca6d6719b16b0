//! The memory that all connections together hold for requests and replies in transit.
//!
//! While it is spent, small requests go on as usual, fetches shrink, and large requests are read one at a time,
//! so that they cannot all wait for each other. Connections that hold their share and make no progress are closed: see
//! [`timeouts`](super::timeouts).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

/// What a connection may hold without being charged.
pub const FREE_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub struct Budget {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    has_room: Notify,
    overdraft: Arc<Mutex<()>>,
}

/// The right of one connection to finish reading one request, though the budget is spent.
pub type Overdraft = OwnedMutexGuard<()>;

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            has_room: Notify::new(),
            overdraft: Arc::default(),
        }
    }

    pub fn room_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.used_bytes.load(Ordering::SeqCst))
    }

    pub fn is_spent(&self) -> bool {
        self.room_bytes() == 0
    }

    /// Waits until there is room, or it is the caller's turn to go over the budget.
    pub async fn room(self: Arc<Self>) -> Option<Overdraft> {
        let has_room = self.has_room.notified();
        if !self.is_spent() {
            return None;
        }
        tokio::select! {
            () = has_room => None,
            overdraft = self.overdraft.clone().lock_owned() => Some(overdraft),
        }
    }
}

/// One connection's share.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn holds_memory(&self) -> bool {
        self.bytes > 0
    }

    /// Notes what the connection holds.
    pub fn set(&mut self, held_bytes: usize) {
        let new = if held_bytes > FREE_BYTES { held_bytes } else { 0 };
        let old = std::mem::replace(&mut self.bytes, new);
        if new > old {
            self.budget.used_bytes.fetch_add(new - old, Ordering::SeqCst);
        } else if new < old {
            let before = self.budget.used_bytes.fetch_sub(old - new, Ordering::SeqCst);
            if before >= self.budget.limit_bytes && before - (old - new) < self.budget.limit_bytes {
                self.budget.has_room.notify_waiters();
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_spent_budget_admits_one_at_a_time_until_there_is_room() {
        let budget = Arc::new(Budget::new(1 << 20));
        let mut reservation = Reservation::new(budget.clone());
        reservation.set(FREE_BYTES);
        assert_eq!(budget.room_bytes(), 1 << 20);

        reservation.set(1 << 20);
        let first = budget.clone().room().now_or_never().unwrap();
        let mut second = Box::pin(budget.clone().room());
        assert!(first.is_some() && (&mut second).now_or_never().is_none());
        drop(reservation);
        assert!(second.now_or_never().unwrap().is_none());
        assert_eq!(budget.room_bytes(), 1 << 20);
    }
}
