//! Reading the catalog when it changes, and refusing the topics that have changed for as long as that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tierlog_bucket::Assignment;
use tierlog_core::{Error, PartitionId, Result, Topic, err, limits};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::notice::{Access, Notice, Progress};
use crate::board::{RETRY_PAUSE, View};
use crate::node::Node;
use crate::record::Member;
use crate::session::Session;

/// How often the catalog is read when nothing says that it has changed.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How long calls wait for a change to be read. After that the bucket counts as out of reach, and they are refused.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// How long the broker that made a change has to post it, before any other does.
const POSTING: Duration = Duration::from_secs(1);
/// With more changed topics than this in one outage, a broker refuses all topics.
const TOPICS_IN_MEMORY: usize = 10_000;
/// How many of them the status names.
const NAMED: usize = 10;

const READING_JOB: &str = "reading the catalog";
const BEHIND_JOB: &str = "behind the catalog";

/// Every notice since this broker last read the catalog, as one.
#[derive(Default)]
pub struct Heard {
    /// That of `notice`, so that a write takes no lock to see that the broker is not behind.
    version: AtomicU64,
    notice: RwLock<Notice>,
    /// While the broker is behind, when calls stop waiting for it.
    waited_for_until: RwLock<Option<Instant>>,
}

impl Heard {
    fn take_in(&self, posted: &Notice, read: u64) {
        let mut notice = self.notice.write();
        if posted.version < notice.version {
            // It was withdrawn, or etcd has lost its data.
            *notice = Notice::default();
        }
        notice.merge(posted);
        notice.forget_until(read);
        notice.keep_newest(TOPICS_IN_MEMORY);
        self.version.store(notice.version, Ordering::Release);
    }

    fn is_overdue(&self) -> bool {
        self.waited_for_until.read().is_some_and(|until| Instant::now() >= until)
    }
}

impl Node {
    pub fn is_behind(&self) -> bool {
        self.heard.version.load(Ordering::Acquire) > self.engine.catalog_log().version()
    }

    pub fn catalog_progress(&self) -> Progress {
        let catalog = self.engine.catalog_log();
        Progress {
            heard: self.heard.version.load(Ordering::Acquire),
            read: catalog.version(),
            next_partition_id: catalog.placement().next_partition_id(),
        }
    }

    pub fn check_topic(&self, name: &str, access: Access) -> Result<()> {
        if self.is_behind()
            && self.heard.notice.read().forbids(name, access, self.engine.catalog_log().version())
        {
            return Err(self.has_not_read(format_args!("topic {name:?} has changed")));
        }
        Ok(())
    }

    pub fn check_partition(&self, partition: PartitionId, access: Access) -> Result<()> {
        if !self.is_behind() {
            return Ok(());
        }
        let topic = self.engine.catalog_log().read().topic_of(partition).cloned();
        match topic {
            Ok(topic) => self.check_topic(&topic.name, access),
            Err(_) => Err(self.has_not_read(format_args!("partition {partition} may be new"))),
        }
    }

    pub fn has_not_read(&self, what: impl std::fmt::Display) -> Error {
        err!(
            Unavailable,
            "{what}, and broker {} cannot read the change from the bucket at present",
            self.id()
        )
    }

    /// Gives what `check` says once this broker has had its time to catch up. With the bucket in reach, a change is
    /// read a few requests after its notice, and callers are not to see that.
    pub async fn when_caught_up<T>(&self, check: impl Fn() -> Result<T>) -> Result<T> {
        if let Ok(found) = check() {
            return Ok(found);
        }
        let catalog = self.engine.catalog_log();
        let latest = Instant::now() + CATCHING_UP;
        loop {
            let read = catalog.version();
            let outcome = check();
            if outcome.is_ok() {
                return outcome;
            }
            let until = self.heard.waited_for_until.read().unwrap_or(latest).min(latest);
            let is_worth_waiting = self.is_behind() && Instant::now() < until;
            if is_worth_waiting {
                let _checked_again_either_way = timeout_at(until, catalog.passes(read)).await;
            } else if catalog.version() == read {
                return outcome;
            }
        }
    }

    /// Counts the partitions that this broker has only heard of too.
    pub fn partition_count(&self, topic: &Topic) -> u32 {
        let read = self.engine.catalog_log().version();
        let grown_to = self.heard.notice.read().grown_to(&topic.name, read).unwrap_or(0);
        topic.partition_count().max(grown_to.min(limits::TOPIC_PARTITIONS as u32))
    }

    /// Whether this broker and the leader of a partition's log have both read what makes that leader its leader.
    pub fn is_known_to_leader(
        &self,
        view: &View,
        leader: &Member,
        partition: PartitionId,
        assignment: Assignment,
    ) -> bool {
        if self.check_partition(partition, Access::Lookup).is_err() {
            return false;
        }
        let Some(progress) = leader.catalog.filter(Progress::is_behind) else { return true };
        let catalog = self.engine.catalog_log().read();
        let is_restored = catalog
            .topic_of(partition)
            .is_ok_and(|topic| view.notice.names(&topic.name, Access::Lookup, progress.read));
        partition < progress.next_partition_id && assignment.entry <= progress.read && !is_restored
    }
}

/// A session's work with the catalog.
pub async fn heed(node: &Arc<Node>, session: &Session) -> ! {
    tokio::select! {
        biased;
        never = listen(node) => never,
        never = catch_up(node) => never,
        never = show_progress(node, session) => never,
        never = post_for_others(node) => never,
    }
}

/// Keeps [`Heard`] as new as the view.
async fn listen(node: &Node) -> ! {
    let catalog = node.engine.catalog_log();
    let heard = &node.heard;
    let mut last_read = catalog.version();
    loop {
        let read = catalog.version();
        let posted = node.board.view.borrow().notice.clone();
        heard.take_in(&posted, read);

        // The time runs from the last entry that was read, so a broker that keeps up with a run of changes has more.
        let running = heard.waited_for_until.read().filter(|_| read == last_read);
        let until = node.is_behind().then(|| running.unwrap_or(Instant::now() + CATCHING_UP));
        *heard.waited_for_until.write() = until;
        last_read = read;
        if heard.is_overdue() {
            node.problems.report(BEHIND_JOB, describe_refusals(&heard.notice.read(), read));
        } else {
            node.problems.clear(BEHIND_JOB);
        }
        // Those who wait on the view may be waiting for this.
        node.board.view.send_modify(|_| ());

        let ahead = until.filter(|_| !heard.is_overdue());
        tokio::select! {
            biased;
            () = node.board.until(|view| (view.notice != posted).then_some(())) => {}
            () = catalog.passes(read) => {}
            () = sleep_until(ahead.unwrap_or_else(Instant::now)), if ahead.is_some() => {}
        }
    }
}

fn describe_refusals(notice: &Notice, read: u64) -> String {
    let behind = format!("this broker has read {read} of its {} changes", notice.version);
    if read < notice.complete_after {
        return format!("{behind}, and refuses every topic until it can read the bucket");
    }
    let refused = notice.topics.keys().filter(|topic| notice.names(topic, Access::Write, read));
    let refused = Vec::from_iter(refused);
    match refused.len() {
        0 => behind,
        1..=NAMED => format!("{behind}, and takes no writes to {refused:?} until it can read the bucket"),
        count => format!("{behind}, and takes no writes to {count} topics until it can read the bucket"),
    }
}

async fn catch_up(node: &Node) -> ! {
    let catalog = node.engine.catalog_log();
    loop {
        let is_behind = |view: &View| {
            let known = view.records.values().map(|record| record.catalog).chain([view.notice.version]);
            (known.max() > Some(catalog.version())).then_some(())
        };
        let _either = timeout(POLL_INTERVAL, node.board.until(is_behind)).await;
        match node.engine.with_catalog(|catalog| async move { catalog.poll().await }).await {
            Ok(_) => node.problems.clear(READING_JOB),
            Err(error) => node.problems.report(READING_JOB, error),
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Puts this broker's progress in etcd when another needs it. If all did at every change, each of those writes would
/// make every broker read every key.
async fn show_progress(node: &Node, session: &Session) -> ! {
    loop {
        let is_due = |view: &View| {
            let shown = view.member(session.me)?.catalog?;
            let present = node.catalog_progress();
            let is_asked = view.notice.roll_call.get(&node.id()).is_some_and(|asked| *asked > shown.heard);
            let is_needed = is_asked || shown.is_behind() || node.heard.is_overdue();
            // A false notice that has been withdrawn must not go on counting as confirmed.
            let is_false = shown.heard > present.heard;
            (present != shown && (is_needed || is_false)).then_some(())
        };
        node.board.until(is_due).await;
        if session.publish(node).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Posts the changes whose makers have not.
async fn post_for_others(node: &Node) -> ! {
    let catalog = node.engine.catalog_log();
    loop {
        let read = catalog.version();
        sleep(POSTING).await;
        if node.board.view.borrow().notice.version < read {
            node.post_notice().await;
        }
        catalog.passes(read).await;
    }
}
