//! How long requests to a bucket have been failing, so that a command can give up. The engine itself retries for ever.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::Error;
use tokio::time::Instant;

/// The failures since a request last made progress. Clones share them.
///
/// Only a failure lengthens it, so neither a long upload nor an idle caller counts as an outage.
#[derive(Clone, Default)]
pub(crate) struct Outage(Arc<Mutex<Option<Failing>>>);

struct Failing {
    since: Instant,
    lasted: Duration,
    latest: Error,
}

impl Outage {
    pub(super) fn note_progress(&self) {
        *self.0.lock() = None;
    }

    /// `began` is when the step that failed began.
    pub(super) fn note_failure(&self, began: Instant, error: &Error) {
        let mut failing = self.0.lock();
        let since = failing.as_ref().map_or(began, |failing| failing.since);
        *failing = Some(Failing { since, lasted: since.elapsed(), latest: error.clone() });
    }

    /// The latest error, if the failures have lasted for `limit`.
    pub(super) fn error_after(&self, limit: Duration) -> Option<Error> {
        match &*self.0.lock() {
            Some(failing) if failing.lasted >= limit => Some(failing.latest.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::err;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_failures_with_no_progress_between_them_add_up() {
        let outage = Outage::default();
        let limit = Duration::from_secs(60);
        let error = err!(Unavailable, "it is unreachable");
        outage.note_failure(Instant::now(), &error);
        tokio::time::advance(limit).await;
        assert_eq!(outage.error_after(limit), None);
        outage.note_failure(Instant::now(), &error);
        assert_eq!(outage.error_after(limit), Some(error.clone()));
        outage.note_progress();
        outage.note_failure(Instant::now(), &error);
        assert_eq!(outage.error_after(limit), None);
    }
}
