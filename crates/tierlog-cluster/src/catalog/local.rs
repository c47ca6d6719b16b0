//! This broker's copy of the catalog: what it says of logs, and which topics it is too old to be trusted for.

use std::fmt::Display;
use std::sync::Arc;

use tierlog_core::{
    Durability, Error, LogId, PartitionId, Result, StorageAdapter, Topic, TopicId, err, limits,
};
use tierlog_engine::Engine;
use tokio::time::{Instant, timeout_at};

use crate::metadata::{Access, CatalogProgress, Levels, LogMetadata};
use crate::state::{CATCH_UP_TIME, SharedState, State};

pub struct LocalCatalog {
    engine: Arc<Engine>,
    state: Arc<SharedState>,
}

impl LocalCatalog {
    pub fn new(engine: Arc<Engine>, state: Arc<SharedState>) -> Self {
        Self { engine, state }
    }

    pub fn version(&self) -> u64 {
        self.engine.catalog_log().version()
    }

    /// Resolves once this broker has read a later version.
    pub async fn passes(&self, version: u64) {
        self.engine.catalog_log().wait_past(version).await;
    }

    /// False while the bucket is still a standalone broker's, or is new.
    pub fn is_cluster(&self) -> bool {
        self.engine.catalog_log().placement().is_cluster()
    }

    pub fn logs(&self) -> impl ExactSizeIterator<Item = LogId> + use<> {
        self.engine.catalog_log().placement().logs()
    }

    pub fn check_log_exists(&self, log: LogId) -> Result<()> {
        if usize::from(log.0) >= self.logs().len() {
            return Err(err!(NotOwner, "this broker does not know of log {log} yet"));
        }
        Ok(())
    }

    pub fn log_of(&self, partition: PartitionId) -> LogId {
        self.engine.catalog_log().placement().assignment(partition).log
    }

    /// The levels at which a log acknowledges writes from now on.
    pub fn levels(&self, log: LogId, default: Durability) -> Levels {
        let catalog = self.engine.catalog_log();
        let topics = catalog.read();
        let placement = catalog.placement();
        if placement.is_cluster() { Levels::of(&topics, &placement, log, default) } else { Levels::default() }
    }

    /// The levels at which records in a log's tail may have been acknowledged. Both sources count: etcd lacks a new
    /// level if the leader died before it recorded that, and the catalog lacks one that has since been changed.
    pub fn tail_levels(&self, log: LogId, metadata: &LogMetadata) -> Levels {
        let default = metadata.default_durability.unwrap_or(self.engine.info().durability);
        self.levels(log, default).union(metadata.tail_levels)
    }

    /// Success also shows that this broker can reach the bucket.
    pub async fn read_to_end(&self) -> Result<()> {
        self.engine.refresh_catalog().await
    }

    /// It fails if the bucket has no such version, because a caller takes success to mean that this broker obeys it.
    pub async fn read_up_to(&self, version: u64) -> Result<()> {
        if self.version() < version {
            self.engine.with_catalog(|catalog| async move { catalog.refresh().await }).await?;
        }
        if self.version() < version {
            return Err(err!(
                Unavailable,
                "broker {} does not find catalog entry {version}",
                self.state.broker_id()
            ));
        }
        Ok(())
    }

    /// Whether etcd has told this broker of a change that it has not read. It takes no lock.
    pub fn is_behind(&self) -> bool {
        self.state.notified_version() > self.version()
    }

    pub fn progress(&self) -> CatalogProgress {
        CatalogProgress {
            notified: self.state.notified_version(),
            read: self.version(),
            next_partition_id: self.engine.catalog_log().placement().next_partition_id(),
        }
    }

    /// Fails if the topic has had a change that matters for this access, and that this broker has not read.
    pub fn check_topic(&self, name: &str, access: Access) -> Result<()> {
        if !self.is_behind() {
            return Ok(());
        }
        // The version is loaded under the lock. An earlier one could be older than what the missed changes have been
        // pruned to, and every topic would be refused.
        if self.state.read(|state| state.missed_changes().forbids(name, access, self.version())) {
            return Err(self.behind_error(format_args!("topic {name:?} has changed")));
        }
        Ok(())
    }

    pub fn check_topic_id(&self, id: TopicId, access: Access) -> Result<()> {
        if !self.is_behind() {
            return Ok(());
        }
        let topic = self.engine.catalog_log().read().topic_by_id(id).cloned();
        match topic {
            Ok(topic) => self.check_topic(&topic.name, access),
            Err(_) => Err(self.behind_error(format_args!("the topic with id {id} may be new"))),
        }
    }

    pub fn check_partition(&self, partition: PartitionId, access: Access) -> Result<()> {
        if !self.is_behind() {
            return Ok(());
        }
        let topic = self.engine.catalog_log().read().topic_of(partition).cloned();
        match topic {
            Ok(topic) => self.check_topic(&topic.name, access),
            Err(_) => Err(self.behind_error(format_args!("partition {partition} may be new"))),
        }
    }

    pub fn behind_error(&self, what: impl Display) -> Error {
        let id = self.state.broker_id();
        err!(Unavailable, "{what}, and broker {id} cannot read the change from the bucket at present")
    }

    /// Repeats a failing check until this broker has had its time to catch up. With the bucket in reach, a change is
    /// read a few requests after etcd lists it, and callers should see no error for that.
    pub async fn check_after_catching_up(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        if check().is_ok() {
            return Ok(());
        }
        let own_deadline = Instant::now() + CATCH_UP_TIME;
        loop {
            let read = self.version();
            let Err(error) = check() else { return Ok(()) };
            let deadline =
                self.state.read(State::catch_up_deadline).unwrap_or(own_deadline).min(own_deadline);
            if self.is_behind() && Instant::now() < deadline {
                // The check is repeated whether or not this times out.
                let _ = timeout_at(deadline, self.passes(read)).await;
            } else if self.version() == read {
                return Err(error);
            }
        }
    }

    /// Includes the partitions that this broker knows of only from etcd.
    pub fn partition_count(&self, topic: &Topic) -> u32 {
        let read = self.version();
        let grown_to =
            self.state.read(|state| state.missed_changes().grown_to(&topic.name, read)).unwrap_or(0);
        topic.partition_count().max(grown_to.min(limits::TOPIC_PARTITIONS as u32))
    }
}
