//! The suite that every [`StorageAdapter`] passes. It needs the `conformance` feature and a Tokio runtime.
//!
//! Each case gets a new [`Fixture`], and so an empty store. A case that reads checks the same answers three
//! times: as written, after [`Fixture::cool`], and after the store is closed and opened again.
//!
//! ```no_run
//! use std::sync::Arc;
//! use tierlog_storage::conformance::{self, Fixture};
//! use tierlog_storage::{MemoryAdapter, Result, StorageAdapter, async_trait};
//!
//! struct Memory;
//!
//! #[async_trait]
//! impl Fixture for Memory {
//!     async fn open(&mut self) -> Result<Arc<dyn StorageAdapter>> {
//!         Ok(Arc::new(MemoryAdapter::new(256 << 20)))
//!     }
//! }
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
//! assert_eq!(conformance::run(|| Memory).await, []);
//! # })
//! ```
#![allow(clippy::unwrap_used, reason = "these are tests, and a panic is how a case fails")]

mod batches;
mod groups;
mod lifecycle;
mod lookups;
mod producers;
mod records;
mod subject;
mod subscriptions;
mod topics;

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use subject::Subject;
use tierlog_core::{Result, StorageAdapter, async_trait};

/// A case that takes longer than this has hung.
const CASE_DEADLINE: Duration = Duration::from_secs(180);

/// One store to test, with whatever it stands on: a directory, a database, a server.
///
/// The store needs room for 64 MiB, and must keep records for ever unless a topic says otherwise.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// Opens the store, which is empty the first time.
    async fn open(&mut self) -> Result<Arc<dyn StorageAdapter>>;

    /// Whether [`open`](Self::open) may be called again after a close, and then finds all that was stored.
    fn persists(&self) -> bool {
        false
    }

    /// Moves what has been written to wherever old data lives, if that is somewhere else.
    async fn cool(&self, store: &dyn StorageAdapter) -> Result<()> {
        let _ = store;
        Ok(())
    }
}

/// A promise that an adapter broke.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The case, whose name states the promise.
    pub case: &'static str,
    /// What happened instead.
    pub message: String,
}

/// Runs every case, each on a new fixture, and gives those that failed.
#[must_use = "the adapter conforms only if there are no failures"]
pub async fn run<F: Fixture>(mut new_fixture: impl FnMut() -> F) -> Vec<Failure> {
    let modules = [
        topics::CASES,
        records::CASES,
        batches::CASES,
        producers::CASES,
        lookups::CASES,
        groups::CASES,
        subscriptions::CASES,
        lifecycle::CASES,
    ];
    let mut failures = Vec::new();
    for case in modules.into_iter().flatten() {
        let fixture = Box::new(new_fixture());
        let task = tokio::spawn(tokio::time::timeout(CASE_DEADLINE, async move {
            let mut subject = Subject::open(fixture).await;
            (case.check)(&mut subject).await;
            subject.finish().await;
        }));
        let message = match task.await {
            Ok(Ok(())) => continue,
            Ok(Err(_)) => format!("it did not end within {CASE_DEADLINE:?}"),
            Err(panic) => panic.to_string(),
        };
        failures.push(Failure { case: case.name, message });
    }
    failures
}

struct Case {
    name: &'static str,
    check: for<'a> fn(&'a mut Subject) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
}

/// Lists a module's cases as its `CASES`. One that is left out is dead code, which the compiler reports.
macro_rules! cases {
    ($($name:ident),+ $(,)?) => {
        pub(super) const CASES: &[super::Case] =
            &[$(super::Case { name: stringify!($name), check: |subject| Box::pin($name(subject)) }),+];
    };
}
use cases;
