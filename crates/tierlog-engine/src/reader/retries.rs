//! Trying a step again, and telling when that is hopeless.
//!
//! A step begins with its first request each time. If only a later one fails, as with one unreadable object, the
//! bucket never looks unreachable, and a command that waits for the step would run and download for ever.

use std::time::Duration;

use tierlog_core::{Error, Result, err};
use tierlog_runtime::Backoff;
use tokio::time::Instant;

use crate::Options;

/// A command gives up on a step that has failed for this long, and this often.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const LEAST_FAILURES: u32 = 3;

/// The failures of one step.
#[derive(Default)]
pub(crate) struct Retries {
    backoff: Backoff,
    failing_since: Option<Instant>,
    failures: u32,
}

impl Retries {
    /// Waits before the next attempt, or fails if there is to be none.
    pub async fn pause(&mut self, options: &Options, error: &Error) -> Result<()> {
        // An outage of the whole bucket is waited out. The caller can see that one, and decide how long to wait.
        if options.bucket.failing_for(GIVE_UP_AFTER).is_some() {
            self.failing_since = None;
            self.failures = 0;
        } else if options.gives_up {
            let since = *self.failing_since.get_or_insert_with(Instant::now);
            self.failures += 1;
            if self.failures >= LEAST_FAILURES && since.elapsed() > GIVE_UP_AFTER {
                return Err(err!(
                    Unavailable,
                    "gave up after {GIVE_UP_AFTER:?} on a request that keeps failing while others work: {error}"
                ));
            }
        }
        self.backoff.pause().await;
        Ok(())
    }
}
