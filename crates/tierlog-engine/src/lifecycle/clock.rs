//! The time by which things are deleted, and what is done about a wall clock that is wrong.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{err, is_from_the_future};
use tokio::time::Instant;

use super::millis;
use crate::job::Job;
use crate::log::Log;

/// How long the wall clock must stay ahead after a jump before anything is deleted by it.
const PROBATION: Duration = Duration::from_hours(1);

/// The wall clock, without its jumps ahead until they have lasted. A jump of a year that is corrected a minute later
/// would otherwise expire every record, and end every grace.
pub(super) struct Clock {
    log: Arc<Log>,
    state: Mutex<State>,
}

struct State {
    /// The last reading that was believed.
    trusted_ms: i64,
    trusted_at: Instant,
    jumped_at: Option<Instant>,
}

impl Clock {
    pub fn new(log: &Arc<Log>) -> Self {
        let state = State { trusted_ms: log.host().now_ms(), trusted_at: Instant::now(), jumped_at: None };
        Self { log: log.clone(), state: Mutex::new(state) }
    }

    /// Milliseconds since 1970.
    pub fn now_ms(&self) -> i64 {
        let mut state = self.state.lock();
        let wall_ms = self.log.host().now_ms();
        let expected_ms = state.trusted_ms.saturating_add(millis(state.trusted_at.elapsed()));
        if is_from_the_future(wall_ms, expected_ms)
            && state.jumped_at.get_or_insert_with(Instant::now).elapsed() < PROBATION
        {
            let doubt = err!(
                Unavailable,
                "the clock has jumped ahead; set it right, or retention goes by it an hour after the jump"
            );
            self.log.report_failure(Job::CheckClock, &doubt);
            return expected_ms;
        }
        if state.jumped_at.is_some() {
            self.log.report_success(Job::CheckClock);
        }
        *state = State { trusted_ms: wall_ms, trusted_at: Instant::now(), jumped_at: None };
        wall_ms
    }
}
