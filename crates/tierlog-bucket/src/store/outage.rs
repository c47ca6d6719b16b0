//! How long requests to a bucket have been failing, for a caller that would give up where the engine waits.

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

    /// `began` is when the step that failed did.
    pub(super) fn note_failure(&self, began: Instant, error: &Error) {
        let mut failing = self.0.lock();
        let since = failing.as_ref().map_or(began, |failing| failing.since);
        *failing = Some(Failing { since, lasted: since.elapsed(), latest: error.clone() });
    }

    pub(super) fn error_after(&self, limit: Duration) -> Option<Error> {
        self.0.lock().as_ref().filter(|failing| failing.lasted >= limit).map(|failing| failing.latest.clone())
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
        let error = err!(Unavailable, "it is away");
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
