//! Requests to the bucket. Each has a deadline, is tried a few times, and is counted.
//!
//! Work that must succeed in the end repeats these calls itself, so that it can say what is wrong meanwhile.

mod connect;
mod failure;
mod options;
mod read;
mod upload;
mod write;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path;
use object_store::{Attribute, Attributes};
use parking_lot::Mutex;
use tierlog_core::{Error, ErrorKind, Requests, Result, err};

use self::connect::Backend;
use self::failure::Failure;
pub use self::options::BucketOptions;
pub(crate) use self::upload::Upload;
use crate::{Backoff, Host};

/// How long each attempt may make no progress. It grows, so that a very slow bucket still gets its turn.
const PATIENCE: [Duration; 3] = [Duration::from_secs(10), Duration::from_secs(20), Duration::from_secs(40)];
/// An upload cannot be watched for progress, so it gets the time that it would take at this speed.
const SLOWEST_UPLOAD_BYTES_PER_SECOND: u64 = 128 << 10;
const KEYS_PER_REQUEST: usize = 1000;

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
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Backend,
    host: Host,
    storage_class: Option<String>,
    requests: Mutex<Requests>,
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

/// One attempt at a request.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    store: &'a Store,
    key: &'a str,
    patience: Duration,
}

impl Attempt<'_> {
    /// One step of the request, under the deadline.
    async fn step<T>(self, step: impl Future<Output = object_store::Result<T>>) -> Result<T, Failure> {
        let (bucket, key) = (&self.store.0.backend.shown, self.key);
        match tokio::time::timeout(self.patience, step).await {
            Ok(outcome) => outcome.map_err(|error| failure::classify(&error, bucket, key)),
            Err(_) => Err(Failure::Other(err!(
                Unavailable,
                "{bucket} gave no answer for {key} in {:?}",
                self.patience
            ))),
        }
    }

    /// A step that sends this many bytes.
    async fn send<T>(
        self,
        bytes: usize,
        step: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Failure> {
        self.store.count(|requests| {
            (requests.put, requests.uploaded_bytes) =
                (requests.put + 1, requests.uploaded_bytes + bytes as u64)
        });
        let patience = self.patience + Duration::from_secs(bytes as u64 / SLOWEST_UPLOAD_BYTES_PER_SECOND);
        Self { patience, ..self }.step(step).await
    }
}

impl Store {
    /// Checks the options and makes a client. Only a `writable` one creates a missing directory.
    pub fn connect(options: &BucketOptions, host: Host, writable: bool) -> Result<Self> {
        let (backend, storage_class) = (connect::connect(options, writable)?, options.storage_class.clone());
        Ok(Self(Arc::new(Inner {
            backend,
            host,
            storage_class,
            requests: Mutex::default(),
            uploading: Mutex::default(),
        })))
    }

    /// Where its background work runs.
    pub fn host(&self) -> &Host {
        &self.0.host
    }

    /// The requests so far.
    pub fn requests(&self) -> Requests {
        self.0.requests.lock().clone()
    }

    /// Puts an object's name in front of an error.
    pub fn blame(&self, key: &str, error: Error) -> Error {
        error.context(format_args!("{key} in {self}"))
    }

    /// The error for an object that must be there and is not.
    pub fn missing(&self, key: &str) -> Error {
        self.blame(key, err!(Damaged, "it is missing"))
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
        let (mut backoff, mut patience) = (Backoff::default(), PATIENCE.into_iter().peekable());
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
        let class = self.0.storage_class.clone().filter(|_| key.starts_with("archives/"));
        class.map(|class| (Attribute::StorageClass, class)).into_iter().collect()
    }

    fn path(&self, key: &str) -> Path {
        self.0.backend.prefix.parts().chain(key.split('/').map(Into::into)).collect()
    }

    fn count(&self, update: impl FnOnce(&mut Requests)) {
        update(&mut self.0.requests.lock());
    }
}
