//! One attempt at a request: its timeout, its count, and what its outcome says about the bucket's health.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tierlog_core::{ErrorKind, err};
use tokio::time::Instant;

use super::Store;
use super::failure::{self, Failure};
use super::response::ErrorResponse;

/// An upload cannot be watched for progress, so it gets the time that it would take at this speed.
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 128 << 10;
/// The name under which a timeout is reported as a problem.
const TIMEOUT_PROBLEM: &str = "the bucket";

/// The kinds of request that a store bills for.
#[derive(Clone, Copy)]
pub(super) enum RequestKind {
    Get,
    List,
    Put,
    /// Of this many objects.
    Delete(usize),
}

/// One attempt at a request. A download has several steps, and each has the whole timeout.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) store: &'a Store,
    pub(super) key: &'a str,
    pub(super) timeout: Duration,
}

impl Attempt<'_> {
    /// The step that sends the request. It is counted unless it is known not to have reached the store.
    pub(super) async fn request<T>(
        self,
        kind: RequestKind,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let mut counter = CountOnDrop { store: self.store, kind: Some(kind) };
        let step = async {
            let outcome = step.await;
            if outcome.as_ref().is_err_and(failure::was_not_sent) {
                counter.kind = None;
            }
            outcome
        };
        self.step(step).await
    }

    /// One step of the request, under the timeout.
    pub(super) async fn step<T>(
        self,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let inner = &*self.store.inner;
        let key = self.key;
        let bucket = &inner.backend.display_name;
        // Read before the request: another one may turn checksums on while this one is in flight without them.
        let checksum_flag = inner.backend.checksum_flag_if_off();
        let problems = inner.problems.get();
        let began = Instant::now();
        let Ok(outcome) = tokio::time::timeout(self.timeout, step).await else {
            let error = err!(Unavailable, "{bucket} gave no answer for {key} in {:?}", self.timeout);
            if let Some(problems) = problems {
                problems.report(TIMEOUT_PROBLEM, &error);
            }
            inner.outage.note_failure(began, &error);
            return Err(Failure::Other(error));
        };
        if let Some(problems) = problems {
            problems.clear(TIMEOUT_PROBLEM);
        }
        let outcome = outcome.map_err(|error| {
            if let Some(flag) = checksum_flag
                && ErrorResponse::in_error(&error.to_string(), &inner.backend.keys).asks_for_checksum()
            {
                flag.store(true, Ordering::Relaxed);
                let error = err!(Unavailable, "{bucket} asks for a checksum of {key}, which is sent again");
                return Failure::Other(error);
            }
            failure::classify(&error, &inner.backend, key)
        });
        match &outcome {
            Ok(_) => inner.outage.note_progress(),
            // The only failure that `classify` reports as damage is an object in an offline storage class.
            Err(Failure::Other(error)) if error.kind() == ErrorKind::Damaged => {
                inner.offline.get_or_init(|| error.clone());
            }
            Err(Failure::Other(error)) => inner.outage.note_failure(began, error),
            // Each failed create is followed by a read that finds nothing. If that counted as progress, a bucket that
            // fails every write would never seem to have an outage.
            Err(Failure::Absent | Failure::Exists) => {}
        }
        outcome
    }

    /// A step that sends this many bytes.
    pub(super) async fn send<T>(
        self,
        bytes: usize,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let timeout = self.timeout + Duration::from_secs(bytes as u64 / SLOWEST_UPLOAD_BYTES_PER_SECOND);
        let sent = Self { timeout, ..self }.request(RequestKind::Put, step).await?;
        self.store.count(|requests| requests.uploaded_bytes += bytes as u64);
        Ok(sent)
    }
}

/// Counts a request when it is dropped, so that one that times out or is cancelled counts too.
struct CountOnDrop<'a> {
    store: &'a Store,
    kind: Option<RequestKind>,
}

impl Drop for CountOnDrop<'_> {
    fn drop(&mut self) {
        self.store.count(|requests| match self.kind {
            Some(RequestKind::Get) => requests.get += 1,
            Some(RequestKind::List) => requests.list += 1,
            Some(RequestKind::Put) => requests.put += 1,
            Some(RequestKind::Delete(objects)) => requests.delete += objects as u64,
            None => {}
        });
    }
}
