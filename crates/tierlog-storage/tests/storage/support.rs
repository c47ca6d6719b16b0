//! What the tests of several back ends share.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use tierlog_storage::{
    Config, ErrorKind, Offset, ReadLimit, Record, Remedy, Result, StorageAdapter, async_trait, conformance,
    open,
};
use tokio_stream::StreamExt;

use crate::relay::{Mode, Relay};

pub type Store = Arc<dyn StorageAdapter>;

pub const EVERYTHING: ReadLimit = ReadLimit { max_records: usize::MAX, max_bytes: usize::MAX };

/// Says that a test is skipped for want of a service, unless `TIERLOG_TEST_REQUIRE` lists that service.
pub fn skip(service: &str) {
    let required = std::env::var("TIERLOG_TEST_REQUIRE").unwrap_or_default();
    assert!(!required.split(',').any(|listed| listed == service), "{service} is required, and missing");
    // Not `eprintln!`, whose output is hidden when a test passes.
    writeln!(std::io::stderr(), "skipped: there is no {service}").unwrap();
}

/// A store that persists: its lines of `[storage]`, and the directory or server that must outlive it.
pub struct Configured<T> {
    pub lines: String,
    pub _backing: T,
}

#[async_trait]
impl<T: Send + Sync + 'static> conformance::Fixture for Configured<T> {
    async fn open(&mut self) -> Result<Store> {
        open_with(&self.lines).await
    }

    fn persists(&self) -> bool {
        true
    }
}

/// Opens what these lines of `[storage]` describe.
pub async fn open_with(lines: &str) -> Result<Store> {
    open(Config::from_toml(&format!("[storage]\n{lines}"))?).await
}

/// The same, with the shard `s` in the namespace `n`.
pub async fn open_with_shard(lines: &str) -> Store {
    let store = open_with(lines).await.unwrap();
    store.create_shard("n", "s").await.unwrap();
    store
}

/// The error of a start, which must be of this kind and must not show the password `hunter2`.
pub async fn refusal(lines: &str, kind: ErrorKind) -> String {
    let config = Config::from_toml(&format!("[storage]\n{lines}")).unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
    let error = open(config).await.map(drop).unwrap_err();
    assert!(error.kind() == kind && !format!("{error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

/// The values in the shard `s`.
pub async fn values(store: &Store) -> Vec<String> {
    let records = store.read_by_offset("n", "s", Offset(0), EVERYTHING).await.unwrap();
    records.into_iter().map(|it| String::from_utf8(it.record.value.unwrap().into()).unwrap()).collect()
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if condition().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

/// Takes the server away in each way. The store needs a short `request_timeout`.
pub async fn outages_are_retriable_and_work_resumes(store: &Store, relay: &Relay) {
    let mut subscription = store.clone().subscribe("n", "s", Offset(0)).await.unwrap();
    for (offset, outage) in (0..).zip([Mode::Down, Mode::Silent]) {
        relay.set(outage);
        let (written, read, streamed) = tokio::join!(
            store.write("n", "s", Record::new("lost")),
            store.read_by_key("n", "s", b"k", Offset(0), EVERYTHING),
            subscription.next(),
        );
        for error in [written.unwrap_err(), read.unwrap_err(), streamed.unwrap().unwrap_err()] {
            assert!(error.remedy() == Remedy::Retry && !error.to_string().contains("hunter2"), "{error:?}");
        }
        until(async || !store.status().await.ready).await;
        assert!(!store.status().await.problems.is_empty());

        relay.set(Mode::Up);
        until(async || store.status().await.ready).await;
        until(async || store.write("n", "s", Record::new("kept")).await.is_ok()).await;
        let resumed = (&mut subscription).filter_map(Result::ok).next().await.unwrap();
        assert_eq!((resumed.offset, resumed.record.value), (Offset(offset), Some("kept".into())));
    }
}

pub async fn a_batch_takes_few_round_trips(store: &Store, relay: &Relay) {
    let records =
        Vec::from_iter((0..5000).map(|key| Record::new("v").with_key(key.to_string()).with_tag("t")));
    let before = relay.round_trips();
    store.batch_write("n", "s", &records).await.unwrap();
    assert_eq!(values(store).await.len(), 5000);
    assert_eq!(store.read_by_tag("n", "s", b"t", Offset(0), EVERYTHING).await.unwrap().len(), 5000);
    let trips = relay.round_trips() - before;
    assert!(trips < 250, "{trips} round trips");
}
