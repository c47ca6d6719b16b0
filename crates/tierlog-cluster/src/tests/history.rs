//! Clients that keep at it through any broker, what they were told, and the check that all of it stayed true.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{
    Appended, Bounds, Commit, Epoch, ErrorKind, Offset, ReadLimit, Record, Result, Shard, StorageAdapter,
    Want,
};
use tierlog_engine::simulation::rig::EVERYTHING;

use super::clients::Clients;
use super::world::sent;
use crate::Joined;

pub const PRODUCERS: i64 = 2;

/// A record's producer and sequence.
type Mark = (i64, i32);

fn record((producer, sequence): Mark) -> Record {
    let value = format!("{producer} {sequence} {}", "x".repeat(if sequence % 16 == 7 { 20_000 } else { 10 }));
    Record::new(value).with_key(format!("{producer}-{}", sequence % 5)).at(i64::from(sequence))
}

fn mark(record: &Record) -> Mark {
    let mut words = str::from_utf8(record.value.as_ref().unwrap()).unwrap().split(' ');
    (words.next().unwrap().parse().unwrap(), words.next().unwrap().parse().unwrap())
}

/// One partition, and a group of its own.
pub struct History {
    pub topic: &'static str,
    pub partition: Shard,
    clients: Arc<Clients>,
    /// What has been acknowledged at each offset, or read there.
    told: Mutex<BTreeMap<Offset, Mark>>,
    highest_epoch: Mutex<Epoch>,
    /// The last commit that was acknowledged, and the epoch of the log that took it.
    committed: Mutex<(u64, Epoch)>,
}

impl History {
    pub fn new(topic: &'static str, partition: Shard, clients: Arc<Clients>) -> Arc<Self> {
        let (told, highest_epoch, committed) = Default::default();
        Arc::new(Self { topic, partition, clients, told, highest_epoch, committed })
    }

    fn group(&self) -> String {
        self.partition.id.to_string()
    }

    fn tell(&self, offset: Offset, mark: Mark) {
        let before = *self.told.lock().entry(offset).or_insert(mark);
        assert_eq!(before, mark, "offset {offset} of partition {} has had two values", self.partition.id);
    }

    pub async fn produce(self: Arc<Self>, producer: i64, mut random: fastrand::Rng) {
        let mut next = 0;
        while self.clients.go_on() {
            let sequences = next..next + random.i32(1..=5);
            let batches = Vec::from_iter(
                sequences.clone().map(|it| sent(self.partition.id, producer, it, &record((producer, it)))),
            );
            let places = loop {
                let up = self.clients.broker(&mut random, 1500).await;
                let write = async {
                    let Appended { places, durable } = up.append(&batches).await;
                    durable.await.and(places.into_iter().collect::<Result<Vec<_>>>())
                };
                match up.life.survives(write).await {
                    Some(Ok(places)) => break places,
                    Some(Err(error)) => assert!(
                        error.kind() != ErrorKind::OutOfOrderSequence && error.kind() != ErrorKind::Damaged,
                        "{error}"
                    ),
                    None => {}
                }
            };
            sequences
                .clone()
                .zip(places)
                .for_each(|(it, placed)| self.tell(placed.base_offset, (producer, it)));
            next = sequences.end;
        }
    }

    /// Mostly waits at the end, as that is where a record could be shown too early.
    pub async fn consume(self: Arc<Self>, mut random: fastrand::Rng) {
        let mut next = Offset(0);
        while self.clients.go_on() {
            let up = self.clients.broker(&mut random, 300).await;
            let from = if random.u8(..8) == 0 { Offset(random.u64(..=next.0)) } else { next };
            let epoch =
                up.joined.cluster.leader(self.partition.id).map(|leader| leader.epoch).unwrap_or_default();
            let highest = epoch.max(*self.highest_epoch.lock());
            *self.highest_epoch.lock() = highest;
            let read = async {
                _ = tokio::time::timeout(
                    Duration::from_secs(2),
                    up.wait_for_records(&[Want::new(self.partition.id, from, 0)]),
                )
                .await;
                up.read_by_offset(self.topic, &self.partition.name, from, ReadLimit::records(20)).await
            };
            match up.life.survives(read).await {
                Some(Ok(records)) => {
                    records.iter().for_each(|stored| self.tell(stored.offset, mark(&stored.record)));
                    next = next.max(from + records.len() as u64);
                }
                Some(Err(error)) => assert_ne!(error.kind(), ErrorKind::Damaged, "{error}"),
                None => {}
            }
        }
    }

    /// As a Kafka client does, it speaks to the coordinator itself.
    pub async fn commit(self: Arc<Self>, mut random: fastrand::Rng) {
        let group = self.group();
        let mut count = 0;
        while self.clients.go_on() {
            let up = self.clients.broker(&mut random, 800).await;
            let (last, last_epoch) = *self.committed.lock();
            count += 1;
            let commit = async {
                let Joined { local, cluster, node, .. } = &up.joined;
                cluster.coordinator(&group).await?;
                let epoch = node.lead(node.engine.log_of_group(&group).unwrap())?.owned.epoch();
                let found = local.group_commits(&group).await?.pop().map_or(0, |(_, commit)| commit.offset.0);
                assert!(found >= last || epoch < last_epoch, "the commit of group {group} has gone back");
                local
                    .commit_group(&group, vec![(self.partition.id, Some(Commit::at(Offset(count))))])
                    .await?
                    .await?;
                Result::<_>::Ok(epoch)
            };
            if let Some(Ok(epoch)) = up.life.survives(commit).await {
                *self.committed.lock() = (count, epoch);
            }
        }
    }

    /// Checks that nothing was lost, doubled or reordered, and that lookups give what a scan does.
    pub async fn check(&self, storage: &dyn StorageAdapter) {
        let topic = self.topic;
        let name = &*self.partition.name;
        let id = self.partition.id;
        let mut marks = Vec::new();
        let Bounds { end, epoch, .. } = storage.bounds(id).await.unwrap();
        while let next = Offset(marks.len() as u64)
            && next < end
        {
            marks.extend(
                storage
                    .read_by_offset(topic, name, next, EVERYTHING)
                    .await
                    .unwrap()
                    .iter()
                    .map(|it| mark(&it.record)),
            );
        }
        let told = BTreeMap::from_iter((0..).map(Offset).zip(marks.iter().copied()));
        assert_eq!(*self.told.lock(), told, "partition {id}");
        for producer in 0..PRODUCERS {
            let own = marks.iter().filter(|mark| mark.0 == producer);
            assert!(own.zip(0..).all(|(mark, sequence)| mark.1 == sequence), "partition {id}: {marks:?}");
        }
        assert!(epoch >= *self.highest_epoch.lock(), "the leader epoch of partition {id} has fallen");

        let scan = |wanted: &dyn Fn(&Mark) -> bool| {
            Vec::from_iter(told.iter().filter(|it| wanted(it.1)).map(|it| *it.0))
        };
        let by_key = storage.read_by_key(topic, name, b"1-2", Offset(0), EVERYTHING).await.unwrap();
        assert_eq!(
            Vec::from_iter(by_key.iter().map(|it| it.offset)),
            scan(&|mark| mark.0 == 1 && mark.1 % 5 == 2)
        );
        let time = marks.len() as i32 / 3;
        let by_time = storage.get_offset_by_timestamp(topic, name, time.into()).await.unwrap();
        assert_eq!(by_time, scan(&|mark| mark.1 >= time).first().copied());
        let commit = storage.group_commits(&self.group()).await.unwrap().pop().map_or(0, |it| it.1.offset.0);
        assert!(commit >= self.committed.lock().0, "the commit of group {id} is lost");
    }
}
