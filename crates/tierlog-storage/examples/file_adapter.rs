//! A new back end, and the conformance suite run on it: `cargo run -p tierlog-storage --example file_adapter`.
//!
//! Each change is checked, appended to one file as an event, fsynced, and then applied to the state in memory.
//! Opening the file applies its events again. To stay short it blocks on the file, holds every record in memory,
//! and has no checksums, no retention and no indexes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tierlog_storage::batch::Batch;
use tierlog_storage::conformance::{self, Fixture};
use tierlog_storage::parts::{
    Catalog, FetchBudget, GroupOffsets, Plan, Producers, Stamp, Verdict, Waiters, WriteRules,
};
use tierlog_storage::{
    Ack, Append, Appended, Bounds, Bytes, Commit, Durability, Epoch, Error, Fetched, Info, Offset, Placed,
    ProducerId, Result, ShardDetails, ShardId, Status, StorageAdapter, Token, Topic, TopicChange, TopicId,
    Want, async_trait, err, now_ms,
};

/// Nothing that was acknowledged is ever lost, so clients never have to be told of a new epoch.
const EPOCH: Epoch = Epoch(1);

#[derive(Serialize, Deserialize)]
enum Event {
    Created(Token),
    Changed(TopicChange, Stamp),
    ProducerAdded,
    Appended { shard: ShardId, batch: Vec<u8>, at_ms: i64 },
    Trimmed(ShardId, Offset),
    Committed(String, Vec<(ShardId, Option<Commit>)>),
}

#[derive(Default)]
struct State {
    cluster_id: Option<Token>,
    catalog: Catalog,
    producers: Producers,
    last_producer: i64,
    groups: GroupOffsets,
    bounds: BTreeMap<ShardId, Bounds>,
    /// By shard and end offset.
    batches: BTreeMap<(ShardId, Offset), Bytes>,
}

impl State {
    fn apply(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Created(id) => self.cluster_id = Some(id),
            Event::Changed(change, stamp) => {
                self.catalog.install(self.catalog.plan(&change, stamp)?);
                self.catalog.purge(i64::MAX);
                self.groups.retain_shards(|shard| !self.catalog.is_dead(shard));
            }
            Event::ProducerAdded => self.last_producer += 1,
            Event::Appended { shard, batch: bytes, at_ms } => {
                let batch = Batch::first_of(&bytes)?;
                self.producers.record(shard, batch, batch.base_offset(), EPOCH, at_ms);
                self.bounds.entry(shard).or_default().end = batch.end_offset();
                self.batches.insert((shard, batch.end_offset()), bytes.into());
            }
            Event::Trimmed(shard, first) => self.bounds.entry(shard).or_default().first = first,
            Event::Committed(group, commits) => self.groups.apply(&group, commits),
        }
        Ok(())
    }

    fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        self.catalog.topic_of(shard)?;
        Ok(Bounds { epoch: EPOCH, ..self.bounds.get(&shard).copied().unwrap_or_default() })
    }

    fn batches_from(&self, shard: ShardId, offset: Offset) -> impl Iterator<Item = &Bytes> {
        self.batches.range((shard, offset + 1)..(shard, Offset::MAX)).map(|(_, batch)| batch)
    }

    fn plan(&self, change: &TopicChange, stamp: Stamp) -> Result<Plan> {
        let plan = self.catalog.plan(change, stamp)?;
        match plan.topic.settings.durability().filter(|level| *level > Durability::Sync) {
            Some(level) => Err(err!(InvalidSetting, "the file back end cannot give {level} durability")),
            None => Ok(plan),
        }
    }
}

struct Log {
    /// `None` after a failed write, since the state may then differ from the file.
    file: Option<File>,
    state: State,
}

impl Log {
    fn open(path: &Path) -> std::io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut bytes = Vec::new();
        let mut state = State::default();
        file.try_lock()?;
        file.read_to_end(&mut bytes)?;
        let mut rest = &bytes[..];
        loop {
            match postcard::take_from_bytes(rest) {
                Ok((event, after)) => {
                    state.apply(event).map_err(std::io::Error::other)?;
                    rest = after;
                }
                Err(postcard::Error::DeserializeUnexpectedEnd) => break,
                Err(damage) => return Err(std::io::Error::other(damage)),
            }
        }
        // What is left is an event that a crash cut short.
        file.set_len((bytes.len() - rest.len()) as u64)?;
        Ok(Self { file: Some(file), state })
    }

    fn record(&mut self, event: Event) -> Result<()> {
        let mut file = self.file.take().ok_or_else(|| err!(SyncFailed, "an earlier write failed"))?;
        let bytes = postcard::to_stdvec(&event).expect("every event can be encoded");
        file.write_all(&bytes).and_then(|()| file.sync_data()).map_err(|why| err!(SyncFailed, "{why}"))?;
        self.file = Some(file);
        self.state.apply(event)
    }

    fn append(&mut self, Append { shard, batch }: &Append) -> Result<Placed> {
        let shard = *shard;
        let at_ms = now_ms();
        let Bounds { first, end, .. } = self.state.bounds(shard)?;
        let rules = WriteRules::new(&self.state.catalog.topic_of(shard)?.settings, Durability::Sync);
        let batch = rules.admit(batch, at_ms)?;
        let base_offset = match self.state.producers.judge(shard, batch.batch(), EPOCH)? {
            Verdict::Duplicate(original) => original,
            Verdict::New => {
                let (front, rest) = batch.placed(end, EPOCH);
                self.record(Event::Appended { shard, batch: [&front, rest].concat(), at_ms })?;
                end
            }
        };
        Ok(Placed {
            base_offset,
            first_offset: first,
            append_time_ms: rules.stamps_append_time.then_some(at_ms),
        })
    }
}

struct FileAdapter {
    info: Info,
    /// `None` once it is closed.
    log: Mutex<Option<Log>>,
    waiters: Waiters,
    closed: tokio::sync::SetOnce<()>,
}

impl FileAdapter {
    fn open(path: &Path) -> Result<Self> {
        let mut log = Log::open(path).map_err(|why| err!(Config, "cannot open {path:?}: {why}"))?;
        let mut info = Info::default();
        info.storage_type = "file";
        info.epoch = EPOCH;
        info.durability = Durability::Sync;
        info.cluster_id = log.state.cluster_id.unwrap_or_else(Token::random);
        log.record(Event::Created(info.cluster_id))?;
        Ok(Self { info, log: Mutex::new(Some(log)), waiters: Waiters::default(), closed: Default::default() })
    }

    fn log(&self) -> Result<MappedMutexGuard<'_, Log>> {
        MutexGuard::try_map(self.log.lock(), Option::as_mut).map_err(|_| err!(Closed, "the file is closed"))
    }
}

// The calls with names and plain records, the lookups and the subscription all come with the trait.
#[async_trait]
impl StorageAdapter for FileAdapter {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        let topics = self.topics().await;
        let mut status = Status::default();
        status.storage_type = self.info.storage_type.into();
        status.ready = topics.is_ok();
        for topic in topics.unwrap_or_default() {
            status.topics += 1;
            status.partitions += topic.shards().count() as u64;
        }
        status
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        Ok(self.log()?.state.catalog.topics().cloned().collect())
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.log()?.state.catalog.topic(name).cloned()
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.log()?.state.catalog.topic_by_id(id).cloned()
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.log()?.state.plan(change, Stamp { token: Token::random(), at_ms: now_ms() }).map(drop)
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        let mut log = self.log()?;
        let stamp = Stamp { token: Token::random(), at_ms: now_ms() };
        let plan = log.state.plan(&change, stamp)?;
        log.record(Event::Changed(change, stamp))?;
        self.waiters.wake_all();
        Ok(plan.topic)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        let mut log = self.log()?;
        log.record(Event::ProducerAdded)?;
        Ok(ProducerId(log.state.last_producer))
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let places = batches.iter().map(|append| self.log()?.append(append)).collect();
        batches.iter().for_each(|append| self.waiters.wake(append.shard));
        Appended { places, durable: Ack::done() }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let mut budget = FetchBudget::new(max_bytes);
        let fetch = |want: &Want| {
            let log = self.log()?;
            let mut allowance = budget.allow(want);
            let bounds = log.state.bounds(want.shard)?;
            bounds.check(want.offset)?;
            let batches = log.state.batches_from(want.shard, want.offset);
            Ok(Fetched {
                batches: batches.take_while(|it| allowance.take(it.len())).cloned().collect(),
                bounds,
            })
        };
        wants.iter().map(fetch).collect()
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        let end = |want: &Want| Some(self.log().ok()?.state.bounds(want.shard).ok()?.end);
        self.waiters.wait_while(wants, || wants.iter().all(|want| end(want) == Some(want.offset))).await;
    }

    async fn bounds(&self, shard: ShardId) -> Result<Bounds> {
        self.log()?.state.bounds(shard)
    }

    async fn describe_shard(&self, shard: ShardId) -> Result<ShardDetails> {
        let log = self.log()?;
        let mut details = ShardDetails::default();
        details.bounds = log.state.bounds(shard)?;
        details.producers = log.state.producers.describe(shard);
        details.bytes = log.state.batches_from(shard, details.bounds.first).map(|it| it.len() as u64).sum();
        details.epochs.record(EPOCH, Offset(0));
        Ok(details)
    }

    async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        let mut log = self.log()?;
        let bounds = log.state.bounds(shard)?;
        let first = before.max(bounds.first);
        bounds.check(first)?;
        log.record(Event::Trimmed(shard, first)).map(|()| first)
    }

    async fn groups(&self) -> Result<Vec<String>> {
        Ok(self.log()?.state.groups.names(|_| true))
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(ShardId, Commit)>> {
        Ok(self.log()?.state.groups.of(group).map(|(shard, commit)| (shard, commit.clone())).collect())
    }

    async fn commit_group(&self, group: &str, commits: Vec<(ShardId, Option<Commit>)>) -> Result<Ack> {
        let mut log = self.log()?;
        commits.iter().try_for_each(|(shard, _)| log.state.bounds(*shard).map(drop))?;
        log.state.groups.check(group, &commits)?;
        log.record(Event::Committed(group.to_owned(), commits)).map(|()| Ack::done())
    }

    async fn close(&self) -> Result<()> {
        *self.log.lock() = None;
        // This fails only if it is closed already.
        let _ = self.closed.set(());
        self.waiters.wake_all();
        Ok(())
    }

    async fn stopped(&self) -> Error {
        self.closed.wait().await;
        err!(Closed, "the file is closed")
    }
}

struct Directory(tempfile::TempDir);

#[async_trait]
impl Fixture for Directory {
    async fn open(&mut self) -> Result<Arc<dyn StorageAdapter>> {
        Ok(Arc::new(FileAdapter::open(&self.0.path().join("events"))?))
    }

    fn persists(&self) -> bool {
        true
    }
}

#[tokio::main]
async fn main() {
    let failures = conformance::run(|| Directory(tempfile::tempdir().expect("a temporary directory"))).await;
    assert_eq!(failures, []);
    println!("the file back end conforms");
}
