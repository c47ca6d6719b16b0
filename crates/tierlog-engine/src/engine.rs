//! The engine as a `StorageAdapter`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Host;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::*;
use tierlog_local::DiskHook;

use crate::log::{Log, closed};
use crate::owner::Owner;
use crate::reader::Reader;
use crate::start::{self, Losses};
use crate::{Options, ReaderMode, lifecycle};

/// A log on a disk and in a bucket. Dropping it is like killing its process: [`close`](StorageAdapter::close) it
/// first.
pub struct Engine {
    info: Info,
    pub(crate) log: Arc<Log>,
    role: Role,
    _running: Running,
}

enum Role {
    Owner(Arc<Owner>),
    Reader(Arc<Reader>),
}

/// Cancels a host's work when it is dropped.
pub(crate) struct Running(pub Host);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Engine {
    /// Claims the log and recovers it. It waits for as long as the bucket is unreachable.
    pub async fn open(options: Options) -> Result<Self> {
        Self::open_on(options, Host::new()?, None).await
    }

    pub(crate) async fn open_on(
        options: Options,
        host: Host,
        hook: Option<Arc<dyn DiskHook>>,
    ) -> Result<Self> {
        let running = Running(host.clone());
        let opening = async move { start::own(options, host, hook, &mut Losses::Refuse).await };
        let (owner, identity) = running.0.run(opening).await?;
        lifecycle::start(&owner);
        let mut info = info(&owner.log, identity.cluster);
        info.claim = Some(owner.ownership.token);
        Ok(Self { info, log: owner.log.clone(), role: Role::Owner(owner), _running: running })
    }

    /// Opens the bucket alone, and never writes to it.
    pub async fn open_read_only(options: Options, mode: ReaderMode) -> Result<Self> {
        Self::read_on(options, mode, Host::new()?).await
    }

    pub(crate) async fn read_on(options: Options, mode: ReaderMode, host: Host) -> Result<Self> {
        let running = Running(host.clone());
        let (reader, cluster) = running.0.run(Reader::open(options, mode, host)).await?;
        let mut info = info(&reader.log, cluster);
        info.read_only = true;
        Ok(Self { info, log: reader.log.clone(), role: Role::Reader(reader), _running: running })
    }

    fn owner(&self) -> Result<&Arc<Owner>> {
        match &self.role {
            Role::Owner(owner) => Ok(owner),
            Role::Reader(_) => {
                Err(err!(Unsupported, "this broker is read-only; send changes to the log's owner"))
            }
        }
    }

    fn catalog<T>(&self, read: impl FnOnce(&parts::Catalog) -> Result<T>) -> Result<T> {
        drop(self.log.serving()?);
        read(&self.log.catalog.read())
    }

    /// Reads the groups: the log's, or a following reader's own.
    fn with_groups<T>(&self, read: impl FnOnce(&parts::GroupOffsets, &crate::log::Inner) -> T) -> Result<T> {
        let inner = self.log.serving()?;
        Ok(match &self.role {
            Role::Reader(reader) if self.log.reads == Some(ReaderMode::Follow) => {
                read(&reader.groups.lock(), &inner)
            }
            _ => read(&inner.state.groups, &inner),
        })
    }
}

fn info(log: &Log, cluster_id: Token) -> Info {
    let mut info = Info::default();
    (info.storage_type, info.cluster_id, info.epoch) = ("tiered", cluster_id, log.lock().epoch);
    (info.durability, info.retention) = (log.options.durability, log.options.retention);
    info
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.log.stop(closed());
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("info", &self.info).finish_non_exhaustive()
    }
}

#[async_trait]
impl StorageAdapter for Engine {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        self.log.status(self.info.storage_type)
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.catalog(|catalog| Ok(catalog.topics().cloned().collect()))
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic(name).cloned())
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic_by_id(id).cloned())
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.owner()?.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        let stamp = self.owner()?.log.catalog.stamp();
        self.catalog(|catalog| self.log.options.check_topic(&catalog.plan(change, stamp)?.topic))
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.owner()?.new_producer_id()
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        match self.owner() {
            Ok(owner) => owner.append(batches).await,
            Err(error) => Appended { places: vec![Err(error); batches.len()], durable: Ack::done() },
        }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        self.log.fetch(wants, max_bytes).await
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        self.log.wait_for_records(wants).await;
    }

    async fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        self.log.bounds(&mut *self.log.serving()?, shard)
    }

    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails> {
        self.log.describe(shard).await
    }

    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        self.owner()?.trim(shard, before).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.with_groups(|groups, _| {
            let catalog = self.log.catalog.read();
            groups.names(|shard| catalog.topic_of(shard).is_ok())
        })
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>> {
        let (commits, needed) = self.with_groups(|groups, inner| {
            let catalog = self.log.catalog.read();
            let clamp = |(id, commit): (ShardId, &Commit)| {
                let (never_written, end) = (parts::EpochHistory::default(), inner.state.offsets(id).end);
                let epochs = inner.state.shards.get(&id).map_or(&never_written, |shard| &shard.epochs);
                (id, epochs.clamp(commit, inner.epoch, end))
            };
            let live = groups.of(group).filter(|(shard, _)| catalog.topic_of(*shard).is_ok());
            (live.map(clamp).collect(), inner.holds.of_group(group))
        })?;
        self.log.ack(needed).await.map(|()| commits)
    }

    async fn commit_group(&self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack> {
        match &self.role {
            Role::Reader(reader) if self.log.reads == Some(ReaderMode::Follow) => {
                reader.commit_group(group, commits)
            }
            _ => self.owner()?.commit_group(group, commits).await,
        }
    }

    async fn close(&self) -> Result<()> {
        match &self.role {
            Role::Owner(owner) => owner.close().await,
            Role::Reader(reader) => reader.close().await,
        }
    }

    async fn stopped(&self) -> Error {
        self.log.until(|inner| inner.stopped.clone()).await
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (ShardId, Offset),
        last: ShardId,
    ) -> Result<Candidates> {
        self.log.find_term(topic, term, times, from, last).await
    }

    async fn find_time(
        &self,
        shard: ShardId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.log.find_time(shard, from, times).await
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        self.owner()?.offload(evict).await
    }
}
