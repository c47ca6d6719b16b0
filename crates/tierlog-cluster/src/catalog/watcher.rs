//! A session's background work with the catalog: following etcd's change list, and reading the changes.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::Problems;
use tierlog_engine::Engine;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::CatalogPublisher;
use crate::RETRY_PAUSE;
use crate::metadata::{Access, ChangeList, ClusterView};
use crate::state::{SharedState, State};

/// How often the catalog is read when nothing says that it has changed.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How long the broker that made a change has to publish it, before any other does.
const PUBLISH_GRACE: Duration = Duration::from_secs(1);
/// How many refused topics the status names.
const MAX_NAMED_TOPICS: usize = 10;

const READING_JOB: &str = "reading the catalog";
const BEHIND_JOB: &str = "behind the catalog";

pub struct CatalogWatcher {
    pub engine: Arc<Engine>,
    pub state: Arc<SharedState>,
    pub publisher: Arc<CatalogPublisher>,
    pub problems: Problems,
}

impl CatalogWatcher {
    pub async fn run(&self) -> ! {
        tokio::select! {
            biased;
            never = self.track_missed_changes() => never,
            never = self.read_new_entries() => never,
            never = self.publish_for_others() => never,
        }
    }

    /// Updates the missed changes whenever etcd's list changes or this broker reads more of the catalog.
    async fn track_missed_changes(&self) -> ! {
        let catalog = self.engine.catalog_log();
        loop {
            let read = catalog.version();
            let listed = self.state.view().change_list().clone();
            self.state.update(|state| state.apply_change_list(&listed, read, Instant::now()));

            let mut deadline = self.state.read(State::catch_up_deadline);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                let refusals = self.state.read(|state| describe_refusals(state.missed_changes(), read));
                self.problems.report(BEHIND_JOB, refusals);
                deadline = None;
            } else {
                self.problems.clear(BEHIND_JOB);
            }
            tokio::select! {
                biased;
                () = self.state.wait_until(|view| *view.change_list() != listed) => {}
                () = catalog.wait_past(read) => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
            }
        }
    }

    /// Reads the catalog whenever a key in etcd names a later version, and at intervals.
    async fn read_new_entries(&self) -> ! {
        let catalog = self.engine.catalog_log();
        loop {
            let names_a_later_version = |view: &ClusterView| {
                let read = catalog.version();
                view.change_list().version > read || view.logs().any(|(_, log)| log.catalog_version > read)
            };
            let _ = timeout(POLL_INTERVAL, self.state.wait_until(names_a_later_version)).await;
            match self.engine.with_catalog(|catalog| async move { catalog.poll().await }).await {
                Ok(_) => self.problems.clear(READING_JOB),
                Err(error) => self.problems.report(READING_JOB, error),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Publishes a change whose broker has not, as when it died right after writing to the bucket.
    async fn publish_for_others(&self) -> ! {
        let catalog = self.engine.catalog_log();
        loop {
            let read = catalog.version();
            sleep(PUBLISH_GRACE).await;
            if self.state.view().change_list().version < read {
                self.publisher.publish_change_list().await;
            }
            catalog.wait_past(read).await;
        }
    }
}

fn describe_refusals(missed: &ChangeList, read: u64) -> String {
    let behind = format!("this broker has read {read} of its {} changes", missed.version);
    if read < missed.complete_after {
        return format!("{behind}, and refuses every topic until it can read the bucket");
    }
    let refused =
        Vec::from_iter(missed.topics.keys().filter(|topic| missed.has_change(topic, Access::Write, read)));
    match refused.len() {
        0 => behind,
        1..=MAX_NAMED_TOPICS => {
            format!("{behind}, and takes no writes to {refused:?} until it can read the bucket")
        }
        count => format!("{behind}, and takes no writes to {count} topics until it can read the bucket"),
    }
}
