//! Random lives of a log, checked against the model. `TIERLOG_SEEDS=from..until` picks the seeds.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::batch::{BatchBuilder, Codec, Sequence, Term};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Durability, Epoch, Error, ErrorKind, Format, LogId, Offset,
    ProducerId, Record, Remedy, StorageAdapter, TopicChange, Upgrades, batch, limits,
};
use tokio::time::{Instant, sleep};

use super::faulty_bucket::{Weather, size_of_data};
use super::faulty_disk::Disk;
use super::model::{Blow, Facts, KEPT_BYTES, KEPT_FOR, Partition, Written, eventually};
use super::rig::{Broker, Rig, each_seed, rest};
use crate::ReaderMode;

#[test]
fn nothing_that_was_promised_is_lost() {
    each_seed(0..200, World::run);
}

/// Keys from 8 on have one hash: XXH3 multiplies by zero after these first eight bytes.
fn key(number: u8) -> Vec<u8> {
    if number < 8 {
        vec![number]
    } else {
        [*b"\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe", [number; 8], [0; 8], [0; 8]].concat()
    }
}

#[test]
fn the_keys_collide() {
    assert_eq!(Term::key(&key(8)), Term::key(&key(9)));
}

/// An acknowledgement that has arrived.
struct Promise {
    epoch: Epoch,
    partition: usize,
    facts: Facts,
    level: Durability,
    last: Option<Record>,
}

struct World {
    rig: Rig,
    partitions: Vec<Partition>,
    promises: Arc<Mutex<Vec<Promise>>>,
    /// Whether tail shipping and offloading come and go. The disk is then never lost.
    is_local: bool,
    /// Whether the present broker has met no fault.
    is_calm: bool,
    old_disks: Vec<Arc<Disk>>,
    /// Counts records, commits and sequences.
    count: u64,
}

impl World {
    async fn run(seed: u64) {
        let mut rig = Rig::new(seed);
        let random = &mut rig.random;
        let options = &mut rig.options;
        options.segment_age = Duration::from_secs([1, 10, 3600][random.usize(..3)]);
        options.delete_grace = Duration::from_secs([120, 3600][random.usize(..2)]);
        options.local_size = [0, 100_000, u64::MAX][random.usize(..3)];
        options.cache_memory_size = [1 << 20, 64 << 20][random.usize(..2)];
        if seed % 3 == 1 {
            options.new_bucket_format = Format::V1;
        }
        let is_local = random.u8(..5) == 0;
        let (partitions, promises, old_disks, count) = Default::default();
        let mut world = Self { rig, partitions, promises, is_local, is_calm: true, old_disks, count };

        let mut broker = world.start(Disk::new()).await;
        world.create_topics(&broker).await;
        let follower =
            if seed.is_multiple_of(4) { world.rig.read(ReaderMode::Follow).await.ok() } else { None };
        for _ in 0..world.rig.random.u8(2..6) {
            world.live(&broker).await;
            broker = world.replace(broker).await;
        }
        world.end(broker, follower).await;
    }

    async fn create_topics(&mut self, broker: &Broker) {
        let highest = if self.is_local { Durability::Sync } else { Durability::Bucket };
        let age = KEPT_FOR.as_millis().to_string();
        let size = KEPT_BYTES.to_string();
        let topics = [
            (
                "plain",
                Durability::Async,
                ("index.keys", if self.rig.random.u8(..8) == 0 { "false" } else { "true" }),
            ),
            ("synced", Durability::Sync, ("index.keys", "true")),
            (
                "safest",
                if self.rig.random.u8(..4) == 0 { Durability::Async } else { highest },
                ("index.keys", "true"),
            ),
            ("aged", Durability::Async, ("retention.ms", &age)),
            ("sized", Durability::Sync, ("retention.bytes", &size)),
        ];
        for (topic, level, setting) in topics {
            let partition =
                eventually(async || broker.create(topic, &[("durability", level.name()), setting]).await)
                    .await;
            self.partitions.push(Partition::new(topic, partition, level));
        }
    }

    /// Starts a broker, after some that die while they start.
    async fn start(&mut self, disk: Arc<Disk>) -> Broker {
        if self.is_local {
            self.rig.options.offload = self.rig.random.bool();
            self.rig.options.ship_interval = self.rig.random.bool().then_some(Duration::from_secs(1));
        }
        loop {
            let process = self.rig.process(&disk);
            self.is_calm = self.rig.random.u8(..4) > 0;
            process.link.set(if self.is_calm { Weather::Calm } else { Weather::Stormy });
            if self.rig.random.u8(..4) == 0 {
                process.life.die_after(self.rig.random.u64(..50));
            }
            match process.life.survives(process.open()).await {
                Some(Ok(engine)) => {
                    process.life.die_after(u64::MAX);
                    return Broker { engine, process };
                }
                // A dead process's claim landed late.
                Some(Err(error)) => assert_eq!(error.kind(), ErrorKind::Fenced, "{error}"),
                None => {}
            }
            process.kill().await;
        }
    }

    /// Uses a broker until it dies, or for a while.
    async fn live(&mut self, broker: &Broker) {
        let life = broker.process.life.clone();
        let steps = self.rig.random.u8(10..80);
        let doom = self.rig.random.u8(..100);
        for step in 0..steps {
            if step == doom {
                life.die_after(self.rig.random.u64(..60));
            }
            if life.survives(self.step(broker)).await.is_none() {
                break;
            }
            self.collect_promises(broker.info().epoch);
        }
    }

    async fn step(&mut self, broker: &Broker) {
        let index = self.rig.random.usize(..self.partitions.len());
        let action = self.rig.random.u8(..104);
        match action {
            0..45 => self.write(broker, index).await,
            45..52 => self.commit(broker, index).await,
            52..55 => self.trim(broker, index).await,
            55..70 => sleep(Duration::from_millis(self.rig.random.u64(..300))).await,
            70..80 => self.wait(broker).await,
            80..85 => self.offload(broker).await,
            85..91 if broker.status().await.ready => self.read(broker, index).await,
            85..91 => {}
            91..93 => self.pass_through_a_topic(broker).await,
            93..95 => self.read_the_bucket(broker, index).await,
            95 => self.write_under_a_wrong_clock(broker).await,
            96 => self.fill_the_bucket(broker).await,
            97 | 98 => drop(broker.upgrade().await.map_err(expect_refusal)),
            _ => self.disturb(broker),
        }
    }

    fn batch(&mut self) -> (Vec<Record>, batch::CheckedBatch) {
        let count = self.rig.random.u8(1..5);
        let random = &mut self.rig.random;
        let record = |_| {
            self.count += 1;
            let size = if random.u8(..40) == 0 { random.usize(..150_000) } else { random.usize(..2000) };
            let value = [self.count.to_le_bytes().to_vec(), vec![random.u8(..); size]].concat();
            let time = self.count as i64 * 10 + random.i64(0..200);
            Record::new(value).with_key(key(random.u8(..11))).with_tag(key(random.u8(7..10))).at(time)
        };
        let records: Vec<_> = (0..count).map(record).collect();
        let mut builder = BatchBuilder::new(0);
        records.iter().for_each(|record| assert!(builder.push(record, usize::MAX)));
        let sequence = Sequence { producer: ProducerId(self.count as i64), epoch: 0, first: 0 };
        (records, builder.finish_with(Codec::None, Some(sequence)).unwrap())
    }

    async fn write(&mut self, broker: &Broker, index: usize) {
        let (records, batch) = self.batch();
        let partition = &mut self.partitions[index];
        let at = Instant::now();
        let append = Append { shard: partition.partition, batch: batch.clone() };
        let Appended { mut places, durable } = broker.append(&[append]).await;
        let Ok(placed) = places.remove(0).map_err(expect_refusal) else { return };
        assert_eq!(placed.base_offset.0, partition.records.len() as u64);
        let mut size = batch.batch().bytes().len();
        let last = records.last().cloned();
        partition.records.extend(records.into_iter().map(|record| Written {
            record,
            at,
            batch_bytes: std::mem::take(&mut size),
        }));
        partition.written.end = partition.records.len() as u64;
        partition.last_batch = Some((placed.base_offset, batch));
        let facts = Facts { end: partition.written.end, ..Facts::default() };
        self.await_ack(broker, index, facts, last, durable);
    }

    async fn commit(&mut self, broker: &Broker, index: usize) {
        self.count += 1;
        let partition = &mut self.partitions[index];
        partition.asked.commit = self.count;
        let commit = Commit { metadata: self.count.to_string(), ..Commit::at(Offset(0)) };
        let commits = vec![(partition.partition, Some(commit))];
        let Ok(ack) = broker.commit_group(partition.topic, commits).await.map_err(expect_refusal) else {
            return;
        };
        partition.written.commit = self.count;
        self.await_ack(broker, index, Facts { commit: self.count, ..Facts::default() }, None, ack);
    }

    async fn trim(&mut self, broker: &Broker, index: usize) {
        let partition = &mut self.partitions[index];
        let first = self.rig.random.u64(..=broker.bounds(partition.partition).await.unwrap().end.0);
        partition.asked.first = partition.asked.first.max(first);
        if broker.trim(partition.partition, Offset(first)).await.map_err(expect_refusal).is_ok() {
            partition.written.first = partition.written.first.max(first);
            partition.promise(
                Facts { first, ..Facts::default() },
                Blow::outlived_at(partition.level.max(Durability::Sync)),
            );
        }
    }

    fn await_ack(&self, broker: &Broker, partition: usize, facts: Facts, last: Option<Record>, ack: Ack) {
        let promise = Promise {
            epoch: broker.info().epoch,
            partition,
            facts,
            level: self.partitions[partition].level,
            last,
        };
        let promises = self.promises.clone();
        let life = broker.process.life.clone();
        tokio::spawn(async move {
            if let Some(Ok(())) = life.survives(ack.into_future()).await {
                promises.lock().push(promise);
            }
        });
    }

    /// What an earlier leader acknowledges late, at `bucket`, must be in its successor's log.
    fn collect_promises(&mut self, epoch: Epoch) {
        for promise in std::mem::take(&mut *self.promises.lock()) {
            let partition = &mut self.partitions[promise.partition];
            if promise.epoch == epoch {
                partition.promise(promise.facts, Blow::outlived_at(promise.level));
            } else if promise.level == Durability::Bucket && promise.last.is_some() {
                let kept =
                    partition.records.get(promise.facts.end as usize - 1).map(|written| &written.record);
                assert!(kept == promise.last.as_ref(), "a fenced leader acknowledged a record that is lost");
            }
        }
    }

    fn promise_all(&mut self, blows: &[Blow]) {
        self.partitions.iter_mut().for_each(|partition| partition.promise(partition.written, blows));
    }

    /// With no fault, time alone syncs and ships.
    async fn wait(&mut self, broker: &Broker) {
        let seconds = [2, 2, 10, 70][self.rig.random.usize(..4)];
        rest(seconds).await;
        if self.is_calm && !broker.process.life.is_over() {
            self.promise_all(&Blow::ALL[..if self.rig.options.shipping().is_some() { 3 } else { 2 }]);
        }
    }

    async fn offload(&mut self, broker: &Broker) {
        if self.rig.options.offload
            && broker.offload(self.rig.random.bool()).await.map_err(expect_refusal).is_ok()
        {
            self.promise_all(&Blow::ALL);
        }
    }

    /// A record that a reader has seen has met its level.
    async fn read(&mut self, broker: &Broker, index: usize) {
        self.recover(broker, Weather::Stormy);
        let like = self.batch().0.remove(0).at(self.rig.random.i64(0..self.count as i64 * 10));
        let partition = &mut self.partitions[index];
        let Some(seen) = broker.process.life.survives(partition.check_records(broker)).await else { return };
        partition.promise(Facts { first: 0, ..seen }, Blow::outlived_at(partition.level));
        partition.check_lookups(broker, &like).await;
    }

    async fn read_the_bucket(&mut self, broker: &Broker, index: usize) {
        self.collect_promises(broker.info().epoch);
        let reader = self.rig.read(ReaderMode::Snapshot).await.unwrap();
        let partition = &self.partitions[index];
        let seen = partition.check_records(&reader).await;
        assert!(
            seen.end >= partition.promised[Blow::DiskLost as usize].end,
            "a reader misses promised records"
        );
    }

    async fn pass_through_a_topic(&mut self, broker: &Broker) {
        let work = async {
            broker.create("passing", &[]).await?;
            broker.write("passing", "0", Record::new(vec![7; 5000]).with_key("k")).await?;
            broker.change_topic(TopicChange::Delete { topic: "passing".into() }).await
        };
        // A request whose answer was lost may have deleted it.
        _ = work.await.map_err(|error| (error.remedy() == Remedy::Retry).then(|| expect_refusal(error)));
    }

    /// The clock jumps ahead, by far more than any retention or grace here, and comes back.
    async fn write_under_a_wrong_clock(&mut self, broker: &Broker) {
        // Any longer, and idempotent producers would be forgotten.
        broker.process.host.set_clock_error_ms(limits::PRODUCER_IDLE_MS / 2);
        for index in 0..self.partitions.len() {
            self.write(broker, index).await;
        }
        rest(self.rig.random.u64(..40)).await;
        broker.process.host.set_clock_error_ms(0);
    }

    /// Leaves little or no room, until the next recovery, and gives retention the time to act.
    async fn fill_the_bucket(&mut self, broker: &Broker) {
        self.is_calm = false;
        let room = [0, 20_000][self.rig.random.usize(..2)];
        let capacity = size_of_data(&self.rig.objects).await + room;
        *broker.process.link.capacity.lock() = Some(capacity);
        for index in 0..self.partitions.len() {
            self.write(broker, index).await;
        }
        rest([30, 100, 300][self.rig.random.usize(..3)]).await;
    }

    fn disturb(&mut self, broker: &Broker) {
        let process = &broker.process;
        let fault = self.rig.random.u8(..10);
        self.is_calm = false;
        match fault {
            0..3 => process.link.set(Weather::Stormy),
            3..5 => process.link.set(Weather::Down),
            5 => {
                process.disk.state.lock().full_for =
                    Some(["", "commitlog", "consumequeue", "index"][self.rig.random.usize(..4)])
            }
            6 => process.disk.state.lock().fails_next_sync = true,
            _ => self.recover(broker, Weather::Calm),
        }
    }

    fn recover(&self, broker: &Broker, weather: Weather) {
        broker.process.link.set(if self.is_calm { Weather::Calm } else { weather });
        *broker.process.link.capacity.lock() = None;
        let mut disk = broker.process.disk.state.lock();
        disk.full_for = None;
        disk.fails_next_sync = false;
    }

    /// Ends a broker in some way, starts the next, and checks what that has.
    async fn replace(&mut self, old: Broker) -> Broker {
        let epoch = old.info().epoch;
        let ending = self.rig.random.u8(..if self.is_local { 6 } else { 10 });
        self.recover(&old, Weather::Stormy);
        if ending == 0 && matches!(old.process.life.survives(old.close()).await, Some(Ok(()))) {
            self.promise_all(&Blow::ALL[..if self.rig.options.shipping().is_some() { 3 } else { 2 }]);
        }
        let (blow, disk, zombie) = match ending {
            0..3 => (Blow::Killed, old.kill().await, None),
            3..6 => {
                let disk = old.kill().await;
                disk.lose_power(&mut self.rig.random);
                (Blow::PowerLost, disk, None)
            }
            6..8 => {
                let next = self.old_disks.pop().filter(|_| self.rig.random.bool()).unwrap_or_else(Disk::new);
                self.old_disks.push(old.kill().await);
                (Blow::DiskLost, next, None)
            }
            _ => {
                old.process.link.set(if self.rig.random.bool() { Weather::Frozen } else { Weather::Calm });
                (Blow::DiskLost, self.old_disks.pop().unwrap_or_else(Disk::new), Some(old))
            }
        };
        self.collect_promises(epoch);
        let new = self.start(disk).await;
        if let Some(zombie) = &zombie {
            self.haunt(zombie).await;
        }
        for partition in &mut self.partitions {
            partition.check_after(&new, blow).await;
        }
        self.resend(&new).await;
        if let Some(zombie) = zombie {
            zombie.process.link.set(Weather::Calm);
            if let Some(why) = zombie.process.life.survives(zombie.stopped()).await {
                assert_eq!(why.kind(), ErrorKind::Fenced);
            }
            self.old_disks.push(zombie.kill().await);
        }
        self.collect_promises(new.info().epoch);
        new
    }

    /// Goes on using a leader that has been replaced.
    async fn haunt(&mut self, zombie: &Broker) {
        for index in 0..self.partitions.len() {
            let (records, batch) = self.batch();
            let appended = zombie.append(&[Append { shard: self.partitions[index].partition, batch }]).await;
            if let Ok(placed) = &appended.places[0] {
                let facts = Facts { end: placed.base_offset.0 + records.len() as u64, ..Facts::default() };
                self.await_ack(zombie, index, facts, records.last().cloned(), appended.durable);
            }
        }
    }

    /// A producer that sends a batch again gets its first place, if the log still has it.
    async fn resend(&mut self, broker: &Broker) {
        for partition in &mut self.partitions {
            let kept = partition.last_batch.take().filter(|(base, _)| base.0 < partition.written.end);
            if let Some((base, batch)) = kept {
                let appended = broker.append(&[Append { shard: partition.partition, batch }]).await;
                assert_eq!(appended.places[0].as_ref().unwrap().base_offset, base);
            }
        }
    }

    /// Everything is in the bucket in the end, and nothing else is.
    async fn end(mut self, broker: Broker, follower: Option<Broker>) {
        self.rig.options.offload = true;
        self.rig.options.delete_grace = Duration::from_secs(30);
        let disk = broker.kill().await;
        rest(30).await;
        let last = self.rig.start(&disk).await.unwrap();
        last.offload(true).await.unwrap();
        rest(200).await;
        self.promise_all(&Blow::ALL);
        let aged = self.partitions.iter().find(|partition| partition.topic == "aged").unwrap();
        let Bounds { first, end, .. } = last.bounds(aged.partition).await.unwrap();
        assert_eq!(first, end, "retention has stopped");
        let report = self.rig.verify().await.unwrap();
        assert!(report.is_sound(), "{report:?}");
        let contents = last.log(LogId(0)).unwrap().manifest().contents.clone();
        let stored = [self.rig.keys("archives/").await, self.rig.keys("index/").await].concat().len() as u64;
        let condemned =
            contents.condemned.iter().filter(|it| it.object.kind != tierlog_bucket::layout::ObjectKind::Page);
        assert!(
            stored <= contents.archives.totals().archives + (contents.runs.len() + condemned.count()) as u64,
            "orphans"
        );

        last.kill().await;
        let restored = self.rig.start_empty().await;
        let like = self.batch().0.remove(0).at(self.count as i64 * 5);
        for partition in &mut self.partitions {
            partition.check_after(&restored, Blow::DiskLost).await;
            partition.check_lookups(&restored, &like).await;
            if let Some(follower) = &follower {
                assert_eq!(partition.check_records(follower).await.end, partition.written.end);
                partition.check_lookups(follower, &like).await;
            }
        }
    }
}

/// Faults may refuse a call, but only in these ways.
fn expect_refusal(error: Error) {
    use ErrorKind::*;
    assert!(matches!(error.kind(), Unavailable | Full | SyncFailed), "{error:?}");
}
