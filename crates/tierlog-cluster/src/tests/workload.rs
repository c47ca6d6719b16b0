//! The producers, the consumer and the group of one partition in the simulation. They retry through any broker, and
//! report what they are told to the engine's [`PartitionModel`], which decides what counts as lost or doubled.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{
    Append, Appended, Bounds, Commit, Durability, Epoch, ErrorKind, Offset, Placed, ProducerId, ReadLimit,
    Record, Result, Shard, StorageAdapter, Want,
};
use tierlog_engine::simulation::model::{PartitionModel, Progress, RecordId, Retention};
use tierlog_engine::simulation::rig::EVERYTHING;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::clients::Clients;
use super::world::{TestBroker, sent};
use crate::Joined;

const PRODUCERS: i64 = 2;

/// The record with this id. Its value starts with the id, and its timestamp is its sequence number.
fn record_of(RecordId { producer, sequence }: RecordId) -> Record {
    let padding = if sequence % 16 == 7 { 20_000 } else { 10 };
    let value = format!("{producer} {sequence} {}", "x".repeat(padding));
    let key = format!("{producer}-{}", sequence % 5);
    Record::new(value).with_key(key).at(i64::from(sequence))
}

fn id_of(record: &Record) -> RecordId {
    let value = str::from_utf8(record.value.as_ref().unwrap()).unwrap();
    let mut words = value.split(' ');
    let producer = ProducerId(words.next().unwrap().parse().unwrap());
    let sequence = words.next().unwrap().parse().unwrap();
    RecordId { producer, sequence }
}

/// The clients of one partition, which has a group of its own.
pub struct Workload {
    pub topic: &'static str,
    pub partition: Shard,
    group: String,
    clients: Arc<Clients>,
    model: Mutex<PartitionModel>,
}

impl Workload {
    pub fn new(topic: &'static str, partition: Shard, level: Durability, clients: Arc<Clients>) -> Arc<Self> {
        let name = format!("{topic}-{}", partition.partition);
        let model = Mutex::new(PartitionModel::new(name, level, Retention::Forever));
        let group = partition.id.to_string();
        Arc::new(Self { topic, partition, group, clients, model })
    }

    /// Starts the clients, which run until [`Clients::stop`].
    pub fn spawn(self: &Arc<Self>, tasks: &mut JoinSet<()>, random: &mut fastrand::Rng) {
        for producer in 0..PRODUCERS {
            tasks.spawn(self.clone().produce(ProducerId(producer), random.fork()));
        }
        tasks.spawn(self.clone().consume(random.fork()));
        tasks.spawn(self.clone().commit(random.fork()));
    }

    /// Reads the whole partition and its commit, and checks them against the model. The clients must have stopped.
    pub async fn check(&self, storage: &dyn StorageAdapter) {
        let topic = self.topic;
        let name = &*self.partition.name;
        let Bounds { end, epoch, .. } = storage.bounds(self.partition.id).await.unwrap();
        // Nothing trims this partition, so it must still start at 0.
        let first = Offset(0);
        let mut records = Vec::new();
        while let next = first + records.len() as u64
            && next < end
        {
            records.extend(storage.read_by_offset(topic, name, next, EVERYTHING).await.unwrap());
        }
        let key = b"1-2";
        let by_key = storage.read_by_key(topic, name, key, first, EVERYTHING).await.unwrap();
        let timestamp_ms = records.len() as i64 / 3;
        let by_time = storage.get_offset_by_timestamp(topic, name, timestamp_ms).await.unwrap();
        let commit = self.fetch_commit(storage).await.unwrap();

        let model = self.model.lock();
        let end = model.check_records(first, &records);
        model.check_commit(commit);
        model.check_nothing_lost(Progress { first, end, commit });
        model.check_leader_epoch(epoch);
        model.check_key_lookup(&(first..end), key, &by_key);
        model.check_time_lookup(&(first..end), timestamp_ms, by_time);
    }

    /// Sends up to five batches at a time, of one record each.
    async fn produce(self: Arc<Self>, producer: ProducerId, mut random: fastrand::Rng) {
        let mut next_sequence = 0;
        let mut leader_epoch = None;
        while self.clients.is_running() {
            let sequences = next_sequence..next_sequence + random.i32(1..=5);
            next_sequence = sequences.end;
            let ids: Vec<_> = sequences.map(|sequence| RecordId { producer, sequence }).collect();
            let batches: Vec<_> = ids
                .iter()
                .map(|id| sent(self.partition.id, producer.0, id.sequence, &record_of(*id)))
                .collect();
            let places = self.send_until_acknowledged(&batches, &mut leader_epoch, &mut random).await;
            for (id, placed) in ids.into_iter().zip(places) {
                self.observe(placed.base_offset, id);
            }
        }
    }

    /// `leader_epoch` is the highest in which the producer has been acknowledged.
    async fn send_until_acknowledged(
        &self,
        batches: &[Append],
        leader_epoch: &mut Option<Epoch>,
        random: &mut fastrand::Rng,
    ) -> Vec<Placed> {
        loop {
            let broker = self.clients.pick_broker(random, 1500).await;
            let known_epoch = || broker.joined.cluster.leader(self.partition.id).map(|leader| leader.epoch);
            // If etcd revokes a lease early, the old leader may not hear of it, and it lacks the producer's last batches.
            // A Kafka client never goes back to an earlier leader epoch.
            let is_outdated = known_epoch().is_some_and(|epoch| Some(epoch) < *leader_epoch);
            let write = async {
                let Appended { places, durable } = broker.append(batches).await;
                durable.await?;
                places.into_iter().collect::<Result<Vec<_>>>()
            };
            match broker.life.survives(write).await {
                Some(Ok(places)) => {
                    *leader_epoch = known_epoch().max(*leader_epoch);
                    return places;
                }
                Some(Err(error)) => match error.kind() {
                    ErrorKind::OutOfOrderSequence => assert!(is_outdated, "{error}"),
                    kind => assert_ne!(kind, ErrorKind::Damaged, "{error}"),
                },
                None => {}
            }
        }
    }

    /// Mostly waits at the high watermark, since that is where a record could be shown too early.
    async fn consume(self: Arc<Self>, mut random: fastrand::Rng) {
        let mut next = Offset(0);
        while self.clients.is_running() {
            let broker = self.clients.pick_broker(&mut random, 300).await;
            let from = if random.u8(..8) == 0 { Offset(random.u64(..=next.0)) } else { next };
            if let Some(leader) = broker.joined.cluster.leader(self.partition.id) {
                self.model.lock().observe_leader_epoch(leader.epoch);
            }
            let read = async {
                let wants = [Want::new(self.partition.id, from, 0)];
                // It reads whether or not records have arrived in time.
                let _ = timeout(Duration::from_secs(2), broker.wait_for_records(&wants)).await;
                broker.read_by_offset(self.topic, &self.partition.name, from, ReadLimit::records(20)).await
            };
            match broker.life.survives(read).await {
                Some(Ok(records)) => {
                    for stored in &records {
                        self.observe(stored.offset, id_of(&stored.record));
                    }
                    next = next.max(from + records.len() as u64);
                }
                Some(Err(error)) => assert_ne!(error.kind(), ErrorKind::Damaged, "{error}"),
                None => {}
            }
        }
    }

    fn observe(&self, offset: Offset, id: RecordId) {
        self.model.lock().observe(offset, id, record_of(id));
    }

    /// Commits the offsets 1, 2, 3 and so on. A commit that fails is not retried.
    async fn commit(self: Arc<Self>, mut random: fastrand::Rng) {
        let mut number = 0;
        while self.clients.is_running() {
            let broker = self.clients.pick_broker(&mut random, 800).await;
            number += 1;
            self.model.lock().request_commit(number);
            if let Some(Ok(epoch)) = broker.life.survives(self.fetch_and_commit(&broker, number)).await {
                self.model.lock().acknowledge_commit(number, epoch);
            }
        }
    }

    /// Works only if `broker` is the group's coordinator, as for a Kafka client. Returns the coordinator's epoch.
    async fn fetch_and_commit(&self, broker: &TestBroker, number: u64) -> Result<Epoch> {
        let Joined { local, cluster, engine, state, .. } = &broker.joined;
        cluster.coordinator(&self.group).await?;
        let log = engine.log_of_group(&self.group).unwrap();
        let epoch = state.leadership(log)?.log().epoch();
        let fetched = self.fetch_commit(&**local).await?;
        self.model.lock().check_fetched_commit(fetched, epoch);

        let commit = Commit::at(Offset(number));
        let ack = local.commit_group(&self.group, vec![(self.partition.id, Some(commit))]).await?;
        ack.await?;
        Ok(epoch)
    }

    async fn fetch_commit(&self, storage: &dyn StorageAdapter) -> Result<u64> {
        let commits = storage.group_commits(&self.group).await?;
        Ok(commits.last().map_or(0, |(_, commit)| commit.offset.0))
    }
}
