//! How long to wait for the bucket. A client waits for a bounded time, a broker's own work waits out any outage,
//! and a command gives up on a request that keeps failing.

use std::time::Duration;

use tierlog_bucket::Store;
use tierlog_core::{Error, ErrorKind, Result, err};
use tierlog_runtime::Backoff;
use tokio::time::{Instant, timeout};

use crate::job::Job;
use crate::options::Options;

/// The longest that a caller is kept waiting for the bucket or the disk. It is below clients' usual timeouts.
pub(crate) const CALLER_TIMEOUT: Duration = Duration::from_secs(15);
/// A command gives up on a step that has failed for this long, and this often.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const LEAST_FAILURES: u32 = 3;

/// Runs a caller's work on the store's threads, and waits for it for [`CALLER_TIMEOUT`]. It goes on after that.
pub(crate) async fn for_caller<T: Send + 'static>(
    store: &Store,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    match timeout(CALLER_TIMEOUT, store.host().run(work)).await {
        Err(_) => Err(err!(Unavailable, "{store} gave no answer in {CALLER_TIMEOUT:?}")),
        // Keys that worked at the start may work again, and the caller can change nothing about them.
        Ok(Err(error)) if error.kind() == ErrorKind::Config => Err(Error::new(ErrorKind::Unavailable, error)),
        Ok(outcome) => outcome,
    }
}

/// Repeats a step of a start for as long as the bucket is unreachable, and says so meanwhile.
pub(crate) async fn until_reachable<T, F: Future<Output = Result<T>>>(
    options: &Options,
    step: impl Fn() -> F,
) -> Result<T> {
    let mut retries = Retries::default();
    loop {
        match step().await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                options.problems.report(Job::Start.name(), format_args!("waiting for the bucket: {error}"));
                retries.pause(options, &error).await?;
            }
            Err(error) => return Err(error),
            Ok(done) => {
                options.problems.clear(Job::Start.name());
                return Ok(done);
            }
        }
    }
}

/// The failures of one step.
///
/// A step begins with its first request each time. If only a later one fails, as with one unreadable object, the
/// bucket never looks unreachable, and a command that waits for the step would run and download for ever. So a
/// command gives up on such a step.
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
