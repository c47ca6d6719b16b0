//! When a connection has taken too long: to log in, to send a request, or to release memory that is short.
//!
//! There is one timer for each connection. It is set again when it fires, not for each request.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::Budget;
use crate::error::Disconnect;
use crate::limits::LOGIN_TIME;

const TICK: Duration = Duration::from_millis(500);
/// How long a connection may hold part of a spent budget without finishing a request or a reply.
const STALL_TIME: Duration = Duration::from_secs(2);
/// The same, for one that waits for the broker.
const WAITING_STALL_TIME: Duration = Duration::from_secs(6);

/// A connection's state as it goes to sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConnectionState {
    pub logged_in: bool,
    /// It holds part of the budget.
    pub holds_memory: bool,
    /// It waits for a reply, or for room.
    pub waits_for_broker: bool,
}

pub struct Timeouts {
    idle_timeout: Duration,
    opened: Instant,
    last_progress: Instant,
    last_state: ConnectionState,
    timer: Pin<Box<Sleep>>,
}

impl Timeouts {
    pub fn new(idle_timeout: Duration) -> Self {
        let now = Instant::now();
        let timer = Box::pin(sleep_until(now + idle_timeout.min(LOGIN_TIME)));
        Self { idle_timeout, opened: now, last_progress: now, last_state: ConnectionState::default(), timer }
    }

    pub fn note_progress(&mut self) {
        self.last_progress = Instant::now();
    }

    /// Resolves when the connection should be closed.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        state: ConnectionState,
        budget: &Budget,
    ) -> Poll<Disconnect> {
        // The stall time starts again when a connection begins to hold memory, or stops waiting for the broker.
        let before = std::mem::replace(&mut self.last_state, state);
        let stopped_waiting = before.waits_for_broker && !state.waits_for_broker;
        if state.holds_memory && (!before.holds_memory || stopped_waiting) {
            self.note_progress();
            if self.timer.deadline() > self.last_progress + TICK {
                self.timer.as_mut().reset(self.last_progress + TICK);
            }
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            let now = Instant::now();
            let quiet = now - self.last_progress;
            let stall_time = if state.waits_for_broker { WAITING_STALL_TIME } else { STALL_TIME };
            if !state.logged_in && now - self.opened >= LOGIN_TIME {
                return Poll::Ready(Disconnect::new("it did not log in in time"));
            }
            if state.holds_memory && quiet >= stall_time && budget.is_spent() {
                return Poll::Ready(Disconnect::new("it was too slow while memory for buffers was short"));
            }
            if quiet >= self.idle_timeout && !state.waits_for_broker {
                return Poll::Ready(Disconnect::new("it was idle"));
            }
            let only_idling_counts = state.logged_in && !state.holds_memory;
            let wait = if only_idling_counts { self.idle_timeout.saturating_sub(quiet) } else { TICK };
            self.timer.as_mut().reset(now + wait.clamp(TICK, Duration::from_secs(3600)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_the_broker_is_not_held_against_the_client() {
        let mut timeouts = Timeouts::new(Duration::from_secs(600));
        let spent = Budget::new(0);
        let mut lasts = async |waits_for_broker, time| {
            let state = ConnectionState { logged_in: true, holds_memory: true, waits_for_broker };
            timeout(time, poll_fn(|context| timeouts.poll(context, state, &spent))).await.is_err()
        };
        assert!(lasts(true, WAITING_STALL_TIME - TICK).await);
        assert!(lasts(false, STALL_TIME - TICK).await);
        assert!(!lasts(false, 2 * TICK).await);
    }
}
