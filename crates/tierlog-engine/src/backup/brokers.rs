//! Asking the source's brokers for a barrier, and deciding when a run may do without one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Barrier, Barriers, Error, ErrorKind, Format, Result, err};
use tokio::time::{Instant, timeout};

use super::Run;

/// Each of a barrier's steps may wait for a failover, and then for the bucket.
const ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// A way to the source's brokers.
#[derive(Clone)]
pub enum Brokers {
    /// They are known to be stopped.
    Stopped,
    /// The user has named this one, so the run fails without it.
    Named(Arc<dyn Barriers>),
    /// This is where one would be. A run that does not need it goes on without, and warns.
    Guessed(Arc<dyn Barriers>),
}

/// Since when no barrier has succeeded.
#[derive(Default)]
pub(super) struct FailingSince(Mutex<Option<Instant>>);

impl FailingSince {
    pub fn is_too_long(&self) -> bool {
        self.0.lock().is_some_and(|since| since.elapsed() > GIVE_UP_AFTER)
    }
}

impl Run {
    /// Gives `None` if no broker has helped, and none had to.
    pub(super) async fn barrier(&self) -> Result<Option<Barrier>> {
        let (Brokers::Named(broker) | Brokers::Guessed(broker)) = &self.brokers else { return Ok(None) };
        self.barriers_failing.0.lock().get_or_insert_with(Instant::now);
        let late = |_| Err(err!(Unavailable, "it gave no answer in {ANSWER_TIMEOUT:?}"));
        let outcome = match timeout(ANSWER_TIMEOUT, broker.barrier(self.cluster)).await.unwrap_or_else(late) {
            Ok(barrier) => Some(barrier),
            Err(failure) if self.can_do_without_barrier(&failure) => {
                tracing::warn!(
                    "the backup has only what is in the bucket already, since no broker helped: {failure}"
                );
                None
            }
            Err(failure) => return Err(explain(&failure)),
        };
        self.barriers_failing.0.lock().take();
        Ok(outcome)
    }

    /// One log is whole wherever it ends, and format 1 has no transactions. Its first release has no barrier either.
    fn can_do_without_barrier(&self, failure: &Error) -> bool {
        let can_tear = self.catalog.placement().logs().len() > 1 && self.catalog.format() >= Format::V2;
        let is_optional =
            matches!(self.brokers, Brokers::Guessed(_)) || failure.kind() == ErrorKind::Unsupported;
        is_optional && !can_tear
    }
}

fn explain(failure: &Error) -> Error {
    let may_pass = matches!(
        failure.kind(),
        ErrorKind::Unavailable | ErrorKind::NotOwner | ErrorKind::Closed | ErrorKind::Fenced
    );
    let kind = if may_pass { ErrorKind::Unavailable } else { ErrorKind::Config };
    Error::new(
        kind,
        format_args!("the backup needs a broker at --server, or --stopped if none runs: {failure}"),
    )
}
