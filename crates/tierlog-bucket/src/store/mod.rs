//! Requests to the bucket. Each has a timeout, is tried a few times, and is counted.
//!
//! Work that must succeed in the end repeats these calls itself, so that it can say what is wrong meanwhile. Nothing
//! here knows who leads a log: fencing is left to `claim`.

mod attempt;
mod backend;
mod connect;
mod copy;
mod create_bucket;
mod failure;
mod file;
mod keys;
mod list;
mod options;
mod outage;
mod read;
mod response;
mod upload;
mod write;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::path::Path;
use object_store::{Attribute, Attributes};
use parking_lot::Mutex;
use tierlog_core::{Error, ErrorKind, Problems, Requests, Result, err};
use tierlog_runtime::{Backoff, Host};

use self::attempt::{Attempt, RequestKind};
use self::backend::Backend;
use self::failure::Failure;
pub use self::options::BucketOptions;
use self::outage::Outage;
pub(crate) use self::upload::Upload;

const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const MEDIUM_TIMEOUT: Duration = Duration::from_secs(20);
const LONG_TIMEOUT: Duration = Duration::from_secs(40);
/// How long each attempt may make no progress. It grows, so that a request to a very slow bucket still succeeds.
const TIMEOUTS: [Duration; 3] = [SHORT_TIMEOUT, MEDIUM_TIMEOUT, LONG_TIMEOUT];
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
pub struct Store {
    inner: Arc<Inner>,
    host: Host,
}

struct Inner {
    backend: Backend,
    is_remote: bool,
    storage_class: Option<String>,
    requests: Mutex<Requests>,
    problems: OnceLock<Problems>,
    outage: Outage,
    /// The first refusal of an object that is in an offline storage class.
    offline: OnceLock<Error>,
    /// The keys of the markers of this process's uploads in progress.
    uploading: Mutex<BTreeSet<String>>,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.inner.backend.display_name)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Store {
    /// Checks the options and makes a client. Only a `writable` one creates a missing directory.
    pub fn connect(options: &BucketOptions, host: Host, writable: bool) -> Result<Self> {
        let backend = connect::connect(options, writable)?;
        let storage_class = options.storage_class.as_deref().map(|class| backend.storage_class_name(class));
        let inner = Inner {
            is_remote: backend.cloud().is_some() || options.store_is_remote,
            backend,
            storage_class,
            requests: Mutex::default(),
            problems: OnceLock::new(),
            outage: options.outage.clone(),
            offline: OnceLock::new(),
            uploading: Mutex::default(),
        };
        Ok(Self { inner: Arc::new(inner), host })
    }

    /// The same client, with its background work on another host.
    #[must_use]
    pub fn with_host(&self, host: Host) -> Self {
        Self { inner: self.inner.clone(), host }
    }

    /// Reports each timeout to `problems` at once, since the remaining attempts take over a minute to fail.
    #[must_use]
    pub fn reporting_to(self, problems: &Problems) -> Self {
        self.inner.problems.get_or_init(|| problems.clone());
        self
    }

    /// Where its background work runs.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Whether it is known to be across a network. Any other store may be a directory, which goes on taking writes when
    /// its volume is unmounted.
    pub fn is_remote(&self) -> bool {
        self.inner.is_remote
    }

    /// The requests so far.
    pub fn requests(&self) -> Requests {
        self.inner.requests.lock().clone()
    }

    /// Puts an object's name in front of an error.
    pub fn in_object(&self, key: &str, error: Error) -> Error {
        error.context(format_args!("{key} in {self}"))
    }

    /// Fails if an object has been found in an offline storage class. Reads report such an object as damaged,
    /// and a repair would give up its records. But it only needs restoring, so a repair checks this first.
    pub fn check_none_offline(&self) -> Result<()> {
        match self.inner.offline.get() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// The error for an object that must be there and is not.
    pub fn missing(&self, key: &str) -> Error {
        self.in_object(key, err!(Damaged, "it is missing"))
    }

    /// Whether an error says that the bucket itself does not exist.
    pub fn is_missing(&self, error: &Error) -> bool {
        *error == failure::no_bucket(&self.inner.backend)
    }

    /// Makes up to three attempts at a request, for as long as its failures are transient.
    async fn retry<'a, T, F>(&'a self, key: &'a str, request: impl Fn(Attempt<'a>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        self.retry_with(&TIMEOUTS, key, request).await
    }

    /// The same, with an attempt for each of these timeouts.
    async fn retry_with<'a, T, F>(
        &'a self,
        timeouts: &[Duration],
        key: &'a str,
        request: impl Fn(Attempt<'a>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut backoff = Backoff::default();
        let mut timeouts = timeouts.iter().copied().peekable();
        loop {
            let timeout = timeouts.next().unwrap_or_default();
            let outcome = request(Attempt { store: self, key, timeout }).await;
            let Err(Failure::Other(error)) = &outcome else { return outcome };
            self.count(|requests| requests.failed += 1);
            if error.kind() != ErrorKind::Unavailable || timeouts.peek().is_none() {
                return outcome;
            }
            backoff.pause().await;
        }
    }

    /// The error for a failure that the caller has no other use for.
    fn to_error(&self, key: &str, failure: Failure) -> Error {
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
        self.inner.storage_class.iter().map(|class| (Attribute::StorageClass, class.clone())).collect()
    }

    fn path(&self, key: &str) -> Path {
        self.inner.backend.prefix.parts().chain(key.split('/').map(Into::into)).collect()
    }

    fn count(&self, update: impl FnOnce(&mut Requests)) {
        update(&mut self.inner.requests.lock());
    }
}
