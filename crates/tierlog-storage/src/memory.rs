//! The `memory` back end, for tests: everything is lost when it is dropped.
//!
//! It has no background task. Retention trims a partition when that is next read, and every partition when the
//! store is full.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tierlog_core::parts::{
    Allowance, Catalog, FetchBudget, GroupOffsets, Plan, Producers, Stamp, Verdict, Waiters, WriteRules,
};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Bytes, Commit, Durability, Epoch, Error, Fetched, Info, Offset,
    PartitionId, Placed, ProducerId, Result, ShardDetails, Status, StorageAdapter, Token, Topic, TopicChange,
    TopicId, Want, async_trait, closed, err, now_ms, text,
};
use tokio_util::sync::CancellationToken;

use crate::retention::{Retention, probes};

const EPOCH: Epoch = Epoch(1);

/// A [`StorageAdapter`] that keeps batches on the heap, up to a limit. It has no indexes, so lookups scan.
#[derive(Debug)]
pub struct MemoryAdapter {
    info: Info,
    max_bytes: u64,
    state: Mutex<State>,
    waiters: Waiters,
    closed: CancellationToken,
}

#[derive(Debug, Default)]
struct State {
    catalog: Catalog,
    partitions: BTreeMap<PartitionId, PartitionLog>,
    producers: Producers,
    groups: GroupOffsets,
    used_bytes: u64,
    next_producer: i64,
    retention: Option<Duration>,
}

#[derive(Debug, Default)]
struct PartitionLog {
    first: Offset,
    end: Offset,
    size: u64,
    batches: VecDeque<Stored>,
}

#[derive(Debug)]
struct Stored {
    end: Offset,
    broker_ms: i64,
    bytes: Bytes,
}

impl PartitionLog {
    /// If the oldest batch is undated, the end of a later one that has expired.
    fn expired_past_undated(&self, retention: Retention) -> Option<Offset> {
        self.batches.front().filter(|oldest| retention.is_undated(oldest.broker_ms))?;
        let mut later = probes(self.batches.len() as u64 - 1).map(|index| &self.batches[index as usize]);
        let dated = later.find(|batch| !retention.is_undated(batch.broker_ms))?;
        retention.is_too_old(dated.broker_ms).then_some(dated.end)
    }

    /// Drops batches from the front while `is_dead` says so, given the partition's size. Gives the bytes freed.
    fn drop_while(&mut self, is_dead: impl Fn(&Stored, u64) -> bool) -> u64 {
        let before = self.size;
        while let Some(oldest) = self.batches.front().filter(|oldest| is_dead(oldest, self.size)) {
            self.first = self.first.max(oldest.end);
            self.size -= oldest.bytes.len() as u64;
            self.batches.pop_front();
        }
        before - self.size
    }
}

impl MemoryAdapter {
    /// An empty store that refuses writes with [`ErrorKind::Full`](crate::ErrorKind::Full) once its batches fill
    /// `max_bytes`.
    pub fn new(max_bytes: u64) -> Self {
        let mut info = Info::default();
        info.storage_type = "memory";
        info.cluster_id = Token::random();
        info.epoch = EPOCH;
        Self {
            info,
            max_bytes,
            state: Mutex::default(),
            waiters: Waiters::default(),
            closed: CancellationToken::new(),
        }
    }

    pub(crate) fn with_retention(mut self, retention: Option<Duration>) -> Self {
        self.info.retention = retention;
        self.state.get_mut().retention = retention;
        self
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        if self.closed.is_cancelled() {
            return Err(closed());
        }
        Ok(state)
    }

    /// The partitions whose batches do not fit, each with its error. A partition gets room for all of its batches
    /// or for none, so that a refused write can be sent again.
    fn lacking_room(&self, state: &mut State, batches: &[Append]) -> Result<BTreeMap<PartitionId, Error>> {
        let size = |append: &Append| append.batch.batch().bytes().len() as u64;
        let mut needs = BTreeMap::<_, u64>::new();
        let mut lacking = BTreeMap::new();
        if state.used_bytes + batches.iter().map(size).sum::<u64>() <= self.max_bytes {
            return Ok(lacking);
        }
        let partitions = Vec::from_iter(state.partitions.keys().copied());
        for partition in partitions {
            state.expire(partition)?;
        }
        for append in batches {
            *needs.entry(append.shard).or_default() += size(append);
        }
        let mut room = self.max_bytes - state.used_bytes;
        let limit = text::size(self.max_bytes);
        for (partition, need) in needs {
            if need <= room {
                room -= need;
            } else if need <= self.max_bytes {
                lacking.insert(partition, err!(Full, "the memory back end's {limit} are full"));
            } else {
                let why = format!("is over the memory back end's {limit} (storage.memory_size)");
                lacking.insert(partition, err!(TooLarge, "a write of {need} bytes {why}"));
            }
        }
        Ok(lacking)
    }

    fn append_all(&self, batches: &[Append]) -> Result<Vec<Result<Placed>>> {
        let state = &mut *self.state()?;
        let now_ms = now_ms();
        let lacking = self.lacking_room(state, batches)?;
        Ok(batches.iter().map(|it| self.append_one(state, it, lacking.get(&it.shard), now_ms)).collect())
    }

    fn append_one(
        &self,
        state: &mut State,
        Append { shard: partition, batch }: &Append,
        no_room: Option<&Error>,
        now_ms: i64,
    ) -> Result<Placed> {
        let rules = WriteRules::new(&state.catalog.topic_of(*partition)?.settings, Durability::Async);
        let batch = rules.admit(batch, now_ms)?;
        let size = batch.batch().bytes().len() as u64;
        let log = state.partitions.entry(*partition).or_default();
        let append_time_ms = rules.stamps_append_time.then_some(now_ms);
        let placed = Placed { base_offset: log.end, first_offset: log.first, append_time_ms };
        if let Verdict::Duplicate(base_offset) = state.producers.judge(*partition, batch.batch(), EPOCH)? {
            return Ok(Placed { base_offset, ..placed });
        }
        if let Some(error) = no_room {
            return Err(error.clone());
        }
        let (front, rest) = batch.placed(log.end, EPOCH);
        state.used_bytes += size;
        state.producers.record(*partition, batch.batch(), log.end, EPOCH, now_ms);
        log.end = log.end + u64::from(batch.batch().span());
        log.size += size;
        log.batches.push_back(Stored {
            end: log.end,
            broker_ms: now_ms,
            bytes: [&front, rest].concat().into(),
        });
        self.waiters.wake(*partition);
        Ok(placed)
    }

    fn fetch_one(&self, want: &Want, mut allowance: Allowance<'_>) -> Result<Fetched> {
        let mut state = self.state()?;
        let bounds = state.bounds(want.shard)?;
        bounds.check(want.offset)?;
        let wanted = state.partitions.get(&want.shard).into_iter().flat_map(|log| {
            log.batches
                .range(log.batches.partition_point(|stored| stored.end <= want.offset)..)
                .map(|stored| &stored.bytes)
        });
        Ok(Fetched {
            batches: wanted.take_while(|batch| allowance.take(batch.len())).cloned().collect(),
            bounds,
        })
    }
}

impl State {
    fn expire(&mut self, partition: PartitionId) -> Result<()> {
        let retention = Retention::new(&self.catalog.topic_of(partition)?.settings, self.retention, now_ms());
        let Some(log) = self.partitions.get_mut(&partition) else { return Ok(()) };
        let expired_until = log.expired_past_undated(retention).unwrap_or_default();
        self.used_bytes -= log.drop_while(|oldest, size| {
            oldest.end <= expired_until
                || retention.expires(oldest.broker_ms, size - oldest.bytes.len() as u64)
        });
        Ok(())
    }

    fn bounds(&mut self, partition: PartitionId) -> Result<Bounds> {
        self.expire(partition)?;
        let (first, end) =
            self.partitions.get(&partition).map(|log| (log.first, log.end)).unwrap_or_default();
        Ok(Bounds { first, end, epoch: EPOCH })
    }

    fn plan(&self, change: &TopicChange) -> Result<Plan> {
        if matches!(change, TopicChange::Restore { topic } if self.catalog.topic(topic).is_err()) {
            return Err(err!(UnknownTopic, "the memory back end keeps no deleted topics to restore"));
        }
        let plan =
            self.catalog.plan(&change.checked()?, Stamp { token: Token::random(), at_ms: now_ms() })?;
        match plan.topic.settings.durability() {
            None | Some(Durability::Async) => Ok(plan),
            Some(level) => Err(err!(InvalidSetting, "the memory back end cannot give {level} durability")),
        }
    }

    /// Deleted topics cannot be restored here, so their memory returns at once.
    fn drop_deleted_partitions(&mut self) {
        self.catalog.purge(i64::MAX);
        let live = |partition| !self.catalog.is_dead(partition);
        for (_, log) in self.partitions.extract_if(.., |partition, _| !live(*partition)) {
            self.used_bytes -= log.size;
        }
        self.producers.retain_shards(live);
        self.groups.retain_shards(live);
    }
}

#[async_trait]
impl StorageAdapter for MemoryAdapter {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        let state = self.state.lock();
        let mut status = Status::default();
        status.storage_type = self.info.storage_type.to_owned();
        status.ready = !self.closed.is_cancelled();
        status.topics = state.catalog.topics().len() as u64;
        status.partitions = state.catalog.topics().map(|topic| topic.shards().count() as u64).sum();
        status
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        Ok(self.state()?.catalog.topics().cloned().collect())
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.state()?.catalog.topic(name).cloned()
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.state()?.catalog.topic_by_id(id).cloned()
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        let mut state = self.state()?;
        let plan = state.plan(&change)?;
        state.catalog.install(plan.clone());
        if matches!(change, TopicChange::Delete { .. } | TopicChange::DeleteShard { .. }) {
            state.drop_deleted_partitions();
            self.waiters.wake_all();
        }
        Ok(plan.topic)
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.state()?.plan(change).map(drop)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        let mut state = self.state()?;
        state.next_producer += 1;
        Ok(ProducerId(state.next_producer))
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let places = self.append_all(batches).unwrap_or_else(|error| vec![Err(error); batches.len()]);
        Appended { places, durable: Ack::done() }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let mut budget = FetchBudget::new(max_bytes);
        wants.iter().map(|want| self.fetch_one(want, budget.allow(want))).collect()
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        let at_end = |want: &Want| {
            self.state().and_then(|mut state| state.bounds(want.shard)).is_ok_and(|b| b.end == want.offset)
        };
        self.waiters.wait_while(wants, || wants.iter().all(at_end)).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.state()?.bounds(partition)
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        let mut state = self.state()?;
        let mut details = ShardDetails::default();
        details.bounds = state.bounds(partition)?;
        details.epochs.record(EPOCH, Offset(0));
        details.bytes = state.partitions.get(&partition).map_or(0, |log| log.size);
        details.producers = state.producers.describe(partition);
        Ok(details)
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let state = &mut *self.state()?;
        Bounds { first: Offset(0), ..state.bounds(partition)? }.check(before)?;
        let log = state.partitions.entry(partition).or_default();
        log.first = log.first.max(before);
        state.used_bytes -= log.drop_while(|oldest, _| oldest.end <= before);
        Ok(log.first)
    }

    async fn groups(&self) -> Result<Vec<String>> {
        Ok(self.state()?.groups.names(|_| true))
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        Ok(self.state()?.groups.of(group).map(|(partition, commit)| (partition, commit.clone())).collect())
    }

    async fn commit_group(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        let mut state = self.state()?;
        commits.iter().try_for_each(|(partition, _)| state.catalog.topic_of(*partition).map(drop))?;
        state.groups.check(group, &commits)?;
        state.groups.apply(group, commits);
        Ok(Ack::done())
    }

    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        *self.state.lock() = State::default();
        self.waiters.wake_all();
        Ok(())
    }

    async fn stopped(&self) -> Error {
        self.closed.cancelled().await;
        closed()
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::Record;

    use super::*;

    const HOUR_MS: i64 = 3_600_000;

    #[tokio::test]
    async fn batches_from_a_clock_that_was_ahead_go_with_the_next_that_expires() {
        let store = MemoryAdapter::new(1 << 20).with_retention(Some(Duration::from_hours(1)));
        store.create_shard("t", "0").await.unwrap();
        for _ in 0..8 {
            store.write("t", "0", Record::new("a")).await.unwrap();
        }
        let first_with_ages = |hours_old: [i64; 8]| {
            let mut state = store.state.lock();
            let batches = &mut state.partitions.get_mut(&PartitionId(0)).unwrap().batches;
            for (batch, hours) in batches.iter_mut().zip(hours_old) {
                batch.broker_ms = now_ms() - hours * HOUR_MS;
            }
            state.bounds(PartitionId(0)).unwrap().first
        };
        assert_eq!(first_with_ages([-9000, -9000, -9000, 0, 0, 0, 0, 0]), Offset(0));
        assert_eq!(first_with_ages([-9000, -9000, -9000, 2, 2, 2, 0, 0]), Offset(6));
    }
}
