//! When a connection has taken too long: to log in, to say anything, or to let go of scarce memory.
//!
//! There is one timer for each connection. It is set again when it fires, not for each request.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

use super::Budget;
use crate::limits::LOGIN_TIME;
use crate::refusal::Hangup;

const TICK: Duration = Duration::from_millis(500);
/// How long a connection may hold part of a spent budget without finishing a request or a reply.
const STALL_TIME: Duration = Duration::from_secs(2);
/// The same, for one that is not to blame, because it waits for the broker.
const BLAMELESS_STALL_TIME: Duration = Duration::from_secs(6);

/// How a connection stands as it goes to sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    pub logged_in: bool,
    /// It holds part of the budget.
    pub charged: bool,
    /// It waits for a reply, or for room.
    pub blameless: bool,
}

pub struct Patience {
    idle_timeout: Duration,
    opened: Instant,
    last_progress: Instant,
    last_standing: Standing,
    timer: Pin<Box<Sleep>>,
}

impl Patience {
    pub fn new(idle_timeout: Duration) -> Self {
        let now = Instant::now();
        let timer = Box::pin(sleep_until(now + idle_timeout.min(LOGIN_TIME)));
        Self { idle_timeout, opened: now, last_progress: now, last_standing: Standing::default(), timer }
    }

    pub fn note_progress(&mut self) {
        self.last_progress = Instant::now();
    }

    /// Resolves when the connection should be closed.
    pub fn poll(&mut self, context: &mut Context<'_>, standing: Standing, budget: &Budget) -> Poll<Hangup> {
        // Time counts against a client only from when it holds memory and the next move is its own.
        let before = std::mem::replace(&mut self.last_standing, standing);
        if standing.charged && (!before.charged || (before.blameless && !standing.blameless)) {
            self.note_progress();
            if self.timer.deadline() > self.last_progress + TICK {
                self.timer.as_mut().reset(self.last_progress + TICK);
            }
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            let now = Instant::now();
            let quiet = now - self.last_progress;
            let stall_time = if standing.blameless { BLAMELESS_STALL_TIME } else { STALL_TIME };
            if !standing.logged_in && now - self.opened >= LOGIN_TIME {
                return Poll::Ready(Hangup::new("it did not log in in time"));
            } else if standing.charged && quiet >= stall_time && budget.is_spent() {
                return Poll::Ready(Hangup::new("it was too slow while memory for buffers was short"));
            } else if quiet >= self.idle_timeout && !standing.blameless {
                return Poll::Ready(Hangup::new("it was idle"));
            }
            let relaxed = standing.logged_in && !standing.charged;
            let wait = if relaxed { self.idle_timeout.saturating_sub(quiet) } else { TICK };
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
        let mut patience = Patience::new(Duration::from_secs(600));
        let spent = Budget::new(0);
        let mut lasts = async |blameless, time| {
            let standing = Standing { logged_in: true, charged: true, blameless };
            timeout(time, poll_fn(|context| patience.poll(context, standing, &spent))).await.is_err()
        };
        assert!(lasts(true, BLAMELESS_STALL_TIME - TICK).await);
        assert!(lasts(false, STALL_TIME - TICK).await);
        assert!(!lasts(false, 2 * TICK).await);
    }
}
