//! A partition that has a retention and keeps moving, and the check that its records go in the end, and never early.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Appended, NodeId, Offset, PartitionId};
use tierlog_engine::simulation::rig::{numbered, rest};
use tierlog_server::cluster::AdminCommand;
use tokio::time::Instant;

use super::clients::Clients;
use super::world::{TestBroker, World, configure, sent};

const AGE: Duration = Duration::from_secs(20);
const BYTES: usize = 3000;
/// Enough small archives for a merge.
const ARCHIVES: usize = 9;

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Age,
    Size,
}

/// A record, which is a batch of its own.
struct Sent {
    first_tried: Instant,
    batch_bytes: usize,
}

pub struct Expiry {
    clients: Arc<Clients>,
    limit: Limit,
    topic: &'static str,
    partition: PartitionId,
    /// By offset. The last may not have been acknowledged yet.
    sent: Mutex<Vec<Sent>>,
}

impl Expiry {
    pub async fn create(clients: Arc<Clients>, broker: &TestBroker, limit: Limit) -> Arc<Self> {
        let topic = match limit {
            Limit::Age => "aged",
            Limit::Size => "sized",
        };
        let partition = broker.create(topic, 1, &[]).await[0];
        Arc::new(Self { clients, limit, topic, partition, sent: Mutex::default() })
    }

    /// Writes, moves the partition, and at some point sets its retention.
    pub async fn run(self: Arc<Self>, mut random: fastrand::Rng) {
        let mut has_retention = false;
        while self.clients.is_running() {
            match random.u8(..20) {
                0 => self.move_away_and_back(&mut random).await,
                1 => self.move_to(random.i32(1..=3), &mut random).await,
                2..5 if !has_retention => {
                    let broker = self.clients.pick_broker(&mut random, 100).await;
                    let changed = broker.life.survives(broker.change_topic(self.retention(BYTES))).await;
                    has_retention = matches!(changed, Some(Ok(_)));
                }
                _ => self.write(&mut random).await,
            }
        }
    }

    pub async fn watch(self: Arc<Self>, mut random: fastrand::Rng) {
        while self.clients.is_running() {
            let broker = self.clients.pick_broker(&mut random, 1000).await;
            if let Some(Ok(bounds)) = broker.life.survives(broker.bounds(self.partition)).await {
                self.check_not_early(bounds.first);
            }
        }
    }

    /// Makes archives that span two assignments to one log merge, with the retention off so that they live to.
    pub async fn merge_across_assignments(&self, broker: &TestBroker, random: &mut fastrand::Rng) {
        broker.change_topic(configure(self.topic, self.setting(), "-1")).await.unwrap();
        self.write(random).await;
        self.move_away_and_back(random).await;
        for _ in 0..ARCHIVES {
            self.write(random).await;
            broker.offload(false).await.unwrap();
        }
        rest(25).await;
    }

    /// Gets the partition's leader a segment of which only the first part is archived, with the retention on.
    pub async fn archive_half_a_segment(&self, world: &mut World, random: &mut fastrand::Rng) {
        let leader = world.any().joined.cluster.leader(self.partition).unwrap().node_id.0;
        let broker = world.broker(leader);
        let log = broker.log_of(self.partition);
        broker.change_topic(configure(self.topic, self.setting(), "-1")).await.unwrap();
        // The limit falls within these, and they would go if the first part of the next segment counted twice.
        for _ in 0..20 {
            self.write_after(2, random).await;
        }
        broker.offload(false).await.unwrap();
        for _ in 0..10 {
            self.write_after(2, random).await;
        }
        // A follower ends its segment when it loses the connection, and the leader does not.
        let middle = broker.joined.state.leadership(log).unwrap().log().end();
        world.network.reset(leader);
        world.settle().await;
        for _ in 0..2 {
            self.write_after(2, random).await;
        }

        let second_part: &str = format!("archives/{log}/{:020}", middle.0).leak();
        refuse(world, Some(second_part));
        world.stop(leader).await.unwrap();
        rest(2).await;
        world.launch(leader, leader);
        refuse(world, Some(second_part));
        world.settle().await;
        world.any().change_topic(self.retention(BYTES)).await.unwrap();
        rest(12).await;
        self.check_not_early(world.any().bounds(self.partition).await.unwrap().first);
        refuse(world, None);
    }

    /// On a cluster that has healed, and with nothing being written.
    pub async fn check_all_expires(&self, broker: &TestBroker) {
        self.check_not_early(broker.bounds(self.partition).await.unwrap().first);
        // Archived records go a block at a time, so only a limit of no bytes says exactly what must be left.
        broker.change_topic(self.retention(0)).await.unwrap();
        let end = Offset(self.sent.lock().len() as u64);
        let began = Instant::now();
        while let first = broker.bounds(self.partition).await.unwrap().first
            && first < end
        {
            assert!(began.elapsed() < 3 * AGE, "offsets {first} to {end} of {:?} do not expire", self.topic);
            rest(1).await;
        }
        if let Limit::Age = self.limit {
            self.check_not_early(end);
        }
    }

    fn check_not_early(&self, first: Offset) {
        let sent = self.sent.lock();
        let (expired, kept) = sent.split_at(first.0 as usize);
        let Some(newest_expired) = expired.last() else { return };
        match self.limit {
            Limit::Age => {
                let age = newest_expired.first_tried.elapsed();
                assert!(age >= AGE, "the record before offset {first} has expired after {age:?}");
            }
            Limit::Size => {
                let bytes: usize = kept.iter().map(|record| record.batch_bytes).sum();
                assert!(bytes >= BYTES, "retention has left only {bytes} bytes, from offset {first}");
            }
        }
    }

    fn setting(&self) -> &'static str {
        match self.limit {
            Limit::Age => "retention.ms",
            Limit::Size => "retention.bytes",
        }
    }

    fn retention(&self, bytes: usize) -> tierlog_core::TopicChange {
        let value = match self.limit {
            Limit::Age => AGE.as_millis().to_string(),
            Limit::Size => bytes.to_string(),
        };
        configure(self.topic, self.setting(), &value)
    }

    async fn write(&self, random: &mut fastrand::Rng) {
        self.write_after(300, random).await;
    }

    /// Keeps at one record until it is acknowledged.
    async fn write_after(&self, pause_ms: u64, random: &mut fastrand::Rng) {
        let offset = self.sent.lock().len();
        let batches = [sent(self.partition, 0, offset as i32, &numbered(offset as u64, 100))];
        let batch_bytes = batches[0].batch.batch().bytes().len();
        self.sent.lock().push(Sent { first_tried: Instant::now(), batch_bytes });
        loop {
            let broker = self.clients.pick_broker(random, pause_ms).await;
            let write = async {
                let Appended { mut places, durable } = broker.append(&batches).await;
                durable.await.and(places.remove(0))
            };
            if let Some(Ok(placed)) = broker.life.survives(write).await {
                return assert_eq!(placed.base_offset, Offset(offset as u64));
            }
        }
    }

    /// With no write between, so that two assignments to one log have offsets that touch.
    async fn move_away_and_back(&self, random: &mut fastrand::Rng) {
        let broker = self.clients.pick_broker(random, 100).await;
        let Some(leader) = broker.joined.cluster.leader(self.partition) else { return };
        let first_broker = leader.node_id.0;
        self.move_to(first_broker % 3 + 1, random).await;
        self.move_to(first_broker, random).await;
    }

    async fn move_to(&self, id: i32, random: &mut fastrand::Rng) {
        let broker = self.clients.pick_broker(random, 100).await;
        let command = AdminCommand::Move { topic: self.topic.into(), partition: 0, to: NodeId(id) };
        // Faults may make the move fail.
        let _ = broker.life.survives(broker.joined.cluster.execute(command)).await;
    }
}

/// Makes the bucket refuse every broker the keys that start with this.
fn refuse(world: &World, keys: Option<&'static str>) {
    for running in world.running.values() {
        *running.process.link.refused.lock() = keys;
    }
}
