//! Requests to the bucket. Each has a deadline, is tried a few times, and is counted.
//!
//! Work that must succeed in the end repeats these calls itself, so that it can say what is wrong meanwhile.

mod answer;
mod backend;
mod connect;
mod create_bucket;
mod failure;
mod file;
mod keys;
mod list;
mod options;
mod outage;
mod read;
mod upload;
mod write;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::path::Path;
use object_store::{Attribute, Attributes};
use parking_lot::Mutex;
use tierlog_core::{Error, ErrorKind, Problems, Requests, Result, err};
use tokio::time::Instant;

use self::answer::Answer;
use self::backend::Backend;
use self::failure::Failure;
pub use self::options::BucketOptions;
use self::outage::Outage;
pub(crate) use self::upload::Upload;
use tierlog_runtime::{Backoff, Host};

/// How long each attempt may make no progress. It grows, so that a very slow bucket still gets its turn.
const PATIENCE: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(20), Duration::from_secs(40)];
/// An upload cannot be watched for progress, so it gets the time that it would take at this speed.
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 128 << 10;
const KEYS_PER_REQUEST: usize = 1000;
/// The name under which silence is reported.
const SILENCE: &str = "the bucket";

/// An object in a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    /// Its key, after the folder.
    pub name: String,
    /// Its size.
    pub size: u64,
}

/// A bucket. Keys are relative to its prefix. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Inner>, Host);

struct Inner {
    backend: Backend,
    storage_class: Option<String>,
    requests: Mutex<Requests>,
    problems: OnceLock<Problems>,
    outage: Outage,
    /// The first refusal of an object that is in an offline storage class.
    offline: OnceLock<Error>,
    /// The keys of the notes of this process's uploads in progress.
    uploading: Mutex<BTreeSet<String>>,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.backend.shown)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The kinds of request that a store bills for.
#[derive(Clone, Copy)]
enum Billed {
    Get,
    List,
    Put,
    /// Of this many objects.
    Delete(usize),
}

/// One attempt at a request.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    store: &'a Store,
    key: &'a str,
    patience: Duration,
}

impl Attempt<'_> {
    /// The step that sends the request. It is counted unless it is known not to have reached the store.
    async fn request<T>(
        self,
        billed: Billed,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let mut bill = Bill { store: self.store, billed: Some(billed) };
        let step = async {
            let outcome = step.await;
            if outcome.as_ref().is_err_and(failure::was_not_sent) {
                bill.billed = None;
            }
            outcome
        };
        self.step(step).await
    }

    /// One step of the request, under the deadline.
    async fn step<T>(self, step: impl Future<Output = object_store::Result<T>>) -> Result<T, Failure> {
        let backend = &self.store.0.backend;
        let key = self.key;
        let bucket = &backend.shown;
        let unused_checksums = backend.unused_checksums();
        let problems = self.store.0.problems.get();
        let outage = &self.store.0.outage;
        let began = Instant::now();
        let Ok(outcome) = tokio::time::timeout(self.patience, step).await else {
            let silence = err!(Unavailable, "{bucket} gave no answer for {key} in {:?}", self.patience);
            problems.inspect(|problems| problems.report(SILENCE, &silence));
            outage.note_failure(began, &silence);
            return Err(Failure::Other(silence));
        };
        problems.inspect(|problems| problems.clear(SILENCE));
        let outcome = outcome.map_err(|error| match unused_checksums {
            Some(flag) if Answer::in_error(&error.to_string(), &backend.keys).asks_for_checksum() => {
                flag.store(true, Ordering::Relaxed);
                Failure::Other(err!(
                    Unavailable,
                    "{bucket} asks for a checksum of {key}, which is sent again"
                ))
            }
            _ => failure::classify(&error, backend, key),
        });
        match &outcome {
            Ok(_) => outage.note_progress(),
            Err(Failure::Other(error)) if error.kind() == ErrorKind::Damaged => {
                self.store.0.offline.get_or_init(|| error.clone());
            }
            Err(Failure::Other(error)) => outage.note_failure(began, error),
            // The read that follows each failed create finds nothing, and that is no progress.
            Err(Failure::Absent | Failure::Exists) => {}
        }
        outcome
    }

    /// A step that sends this many bytes.
    async fn send<T>(
        self,
        bytes: usize,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        let patience = self.patience + Duration::from_secs(bytes as u64 / SLOWEST_UPLOAD_BYTES_PER_SECOND);
        let sent = Self { patience, ..self }.request(Billed::Put, step).await?;
        self.store.count(|requests| requests.uploaded_bytes += bytes as u64);
        Ok(sent)
    }
}

/// Counts a request when it is dropped, so that one which is given up or cancelled counts too.
struct Bill<'a> {
    store: &'a Store,
    billed: Option<Billed>,
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        self.store.count(|requests| match self.billed {
            Some(Billed::Get) => requests.get += 1,
            Some(Billed::List) => requests.list += 1,
            Some(Billed::Put) => requests.put += 1,
            Some(Billed::Delete(objects)) => requests.delete += objects as u64,
            None => {}
        });
    }
}

impl Store {
    /// Checks the options and makes a client. Only a `writable` one creates a missing directory.
    pub fn connect(options: &BucketOptions, host: Host, writable: bool) -> Result<Self> {
        let backend = connect::connect(options, writable)?;
        let storage_class = options.storage_class.as_deref().map(|class| backend.spell_class(class));
        Ok(Self(
            Arc::new(Inner {
                backend,
                storage_class,
                requests: Mutex::default(),
                problems: OnceLock::new(),
                outage: options.outage.clone(),
                offline: OnceLock::new(),
                uploading: Mutex::default(),
            }),
            host,
        ))
    }

    /// The same client, with its background work on another host.
    #[must_use]
    pub fn on(&self, host: Host) -> Self {
        Self(self.0.clone(), host)
    }

    /// Has a missed deadline reported at once, as the further attempts take over a minute to fail.
    #[must_use]
    pub fn reporting_to(self, problems: &Problems) -> Self {
        self.0.problems.get_or_init(|| problems.clone());
        self
    }

    /// Where its background work runs.
    pub fn host(&self) -> &Host {
        &self.1
    }

    /// The requests so far.
    pub fn requests(&self) -> Requests {
        self.0.requests.lock().clone()
    }

    /// Puts an object's name in front of an error.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        error.context(format_args!("{key} in {self}"))
    }

    /// Fails if an object has been found in an offline storage class. Reads take that for damage, but it is sound.
    pub fn check_none_offline(&self) -> Result<()> {
        self.0.offline.get().cloned().map_or(Ok(()), Err)
    }

    /// The error for an object that must be there and is not.
    pub fn missing(&self, key: &str) -> Error {
        self.blame(key, err!(Damaged, "it is missing"))
    }

    /// Whether an error says that the bucket itself does not exist.
    pub fn is_missing(&self, error: &Error) -> bool {
        *error == failure::no_bucket(&self.0.backend)
    }

    /// Repeats a request while it fails in a way that may pass.
    async fn attempts<'a, T, F>(
        &'a self,
        key: &'a str,
        request: impl Fn(Attempt<'a>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.attempts_with(&PATIENCE, key, request).await
    }

    /// The same, with an attempt for each of these deadlines.
    async fn attempts_with<'a, T, F>(
        &'a self,
        patience: &[Duration],
        key: &'a str,
        request: impl Fn(Attempt<'a>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut backoff = Backoff::default();
        let mut patience = patience.iter().copied().peekable();
        loop {
            let outcome =
                request(Attempt { store: self, key, patience: patience.next().unwrap_or_default() }).await;
            let Err(Failure::Other(error)) = &outcome else { return outcome };
            self.count(|requests| requests.failed += 1);
            if error.kind() != ErrorKind::Unavailable || patience.peek().is_none() {
                return outcome;
            }
            backoff.pause().await;
        }
    }

    fn unexpected(&self, key: &str, failure: Failure) -> Error {
        match failure {
            Failure::Other(error) => error,
            Failure::Exists => err!(Unavailable, "{self} reports a conflict over {key}"),
            Failure::Absent => err!(
                Config,
                "{self} answers 404 for {key}; check that bucket.url and bucket.endpoint name a bucket"
            ),
        }
    }

    fn attributes(&self, key: &str) -> Attributes {
        if key.starts_with("archives/") { self.archive_attributes() } else { Attributes::new() }
    }

    fn archive_attributes(&self) -> Attributes {
        self.0.storage_class.iter().map(|class| (Attribute::StorageClass, class.clone())).collect()
    }

    fn path(&self, key: &str) -> Path {
        self.0.backend.prefix.parts().chain(key.split('/').map(Into::into)).collect()
    }

    fn count(&self, update: impl FnOnce(&mut Requests)) {
        update(&mut self.0.requests.lock());
    }
}
