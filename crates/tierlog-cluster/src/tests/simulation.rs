//! Random lives of a cluster. `TIERLOG_SEEDS=from..until` picks the seeds, and `TIERLOG_TRACE=1` shows the log.
//!
//! Faults overlap freely, but for those that destroy something. After one of those the cluster is left to heal
//! before the next, so nothing that was acknowledged may ever be lost. `history` checks that, `churn` that changes to
//! topics bind every broker, and `expiry` that retention is neither early nor stuck.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{ErrorKind, Format, NodeId};
use tierlog_engine::ReaderMode;
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::{each_seed, rest};
use tierlog_server::cluster::Order;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::churn::Churn;
use super::clients::Clients;
use super::expiry::{Expiry, Limit};
use super::history::{History, PRODUCERS};
use super::world::{World, plain};
use crate::record::member_key;

const BROKERS: std::ops::RangeInclusive<i32> = 1..=3;
/// A topic that is moved only to see the move fail.
const PARKED: &str = "parked";

#[test]
fn nothing_acknowledged_is_lost_doubled_or_reordered() {
    each_seed(0..24, Run::whole);
}

/// What a run has besides topics at `replica` and `bucket`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Third {
    Nothing,
    /// Leaders are waited for however long it takes, and no disk is lost.
    Synced,
    /// It is not checked, as leaders are soon given up.
    Loose,
}

struct Run {
    world: World,
    third: Third,
    clients: Arc<Clients>,
    histories: Vec<Arc<History>>,
    churn: Arc<Churn>,
    expiries: Vec<Arc<Expiry>>,
    orders: JoinSet<()>,
    is_harmed: bool,
}

impl Run {
    async fn whole(seed: u64) {
        let mut world = World::new(seed, [1, 1, 2, 0][seed as usize % 4]);
        let third = [Third::Nothing, Third::Synced, Third::Loose][seed as usize % 3];
        let random = &mut world.rig.random;
        let options = &mut world.rig.options;
        options.segment_age = Duration::from_secs([5, 3600][random.usize(..2)]);
        options.local_size = [0, u64::MAX][random.usize(..2)];
        options.ship_interval = Some(Duration::from_secs([1, 20][random.usize(..2)]));
        if seed % 5 < 2 {
            options.new_bucket_format = Format::V1;
        }
        world.options.takeover_after = Duration::from_secs(if third == Third::Synced { 100_000 } else { 2 });
        let clients = Clients::new(world.ups.clone());
        let mut run = Self {
            world,
            third,
            churn: Churn::new(clients.clone()),
            clients,
            histories: Vec::new(),
            expiries: Vec::new(),
            orders: JoinSet::new(),
            is_harmed: false,
        };
        run.heal().await;
        let mut clients = run.start_clients().await;
        for _ in 0..run.world.rig.random.u8(5..25) {
            let pause = [10, 100, 1000, 6000][run.world.rig.random.usize(..4)];
            sleep(Duration::from_millis(run.world.rig.random.u64(..pause))).await;
            run.strike().await;
            assert!(clients.try_join_next().is_none(), "a client has failed");
        }
        run.heal().await;
        run.clients.stop();
        if tokio::time::timeout(Duration::from_mins(3), clients.join_all()).await.is_err() {
            run.world.give_up("a client").await;
        }
        run.finish_orders().await;
        run.end().await;
    }

    async fn start_clients(&mut self) -> JoinSet<()> {
        let up = self.world.any();
        let mut clients = JoinSet::new();
        let random = &mut self.world.rig.random;
        let synced = (self.third == Third::Synced).then_some(("sync", 2));
        for (level, partitions) in [("replica", 3), ("bucket", 1)].into_iter().chain(synced) {
            up.create(level, partitions, &[("durability", level)]).await;
            for partition in up.topic(level).await.unwrap().shards() {
                let history = History::new(level, partition.clone(), self.clients.clone());
                (0..PRODUCERS)
                    .for_each(|producer| _ = clients.spawn(history.clone().produce(producer, random.fork())));
                clients.spawn(history.clone().consume(random.fork()));
                clients.spawn(history.clone().commit(random.fork()));
                self.histories.push(history);
            }
        }
        if self.third == Third::Loose {
            up.create("loose", 2, &[("durability", "async")]).await;
        }
        up.create(PARKED, 1, &[]).await;
        for limit in [Limit::Age, Limit::Size] {
            let expiry = Expiry::create(self.clients.clone(), &up, limit).await;
            clients.spawn(expiry.clone().run(random.fork()));
            clients.spawn(expiry.clone().watch(random.fork()));
            self.expiries.push(expiry);
        }
        clients.spawn(self.churn.clone().administer(random.fork()));
        for _ in BROKERS {
            clients.spawn(self.churn.clone().use_the_topic(random.fork()));
        }
        clients
    }

    async fn strike(&mut self) {
        let world = &mut self.world;
        let [id, other] = [(); 2].map(|()| world.rig.random.i32(BROKERS));
        let fault = world.rig.random.u8(..123);
        let weather = [Weather::Stormy, Weather::Down, Weather::Frozen][world.rig.random.usize(..3)];
        tracing::info!("fault {fault} on broker {id}, with {other} and {weather:?}");
        let Some(running) = world.running.get(&id).filter(|running| !running.process.life.is_over()) else {
            world.kill(id).await;
            return world.launch(id, id);
        };
        let up = world.ups.lock().get(&id).cloned();
        match fault {
            0..10 => world.kill(id).await,
            10..16 => {
                world.kill(id).await;
                world.launch(id, id);
            }
            16..24 => running.process.life.die_after(world.rig.random.u64(..80)),
            24..29 if up.is_some() => drop(world.stop(id).await),
            29..37 => world.wires.cut(id, other),
            37..42 => world.wires.reset(id),
            42..48 => *running.etcd.weather.lock() = weather,
            48..51 => {
                self.churn.excuse_a_lease();
                world.etcd.with(|state| state.expire(&member_key(NodeId(id))));
            }
            51..57 => running.process.link.set(weather),
            57..61 => {
                BROKERS.filter(|other| *other != id).for_each(|other| world.wires.cut(id, other));
                *running.etcd.weather.lock() = Weather::Down;
            }
            61..69 => world.mend(),
            69..86 => up.into_iter().for_each(|up| self.order(up, fault, other)),
            86..95 if self.third != Third::Synced && !self.is_harmed => {
                self.is_harmed = true;
                world.wipe(id).await;
            }
            95..98 => self.cut_the_power(id).await,
            98 => {
                self.heal().await;
                self.world.etcd.with(|state| state.lose_everything());
                self.is_harmed = true;
            }
            100..108 => {
                running.process.link.set(weather);
                if fault % 2 == 0 {
                    world.wires.cut(id, other);
                }
                rest(4).await;
            }
            108..111 => self.move_without_the_bucket(fault == 108).await,
            111..115 if up.is_some() => {
                // A failover, and then a handback.
                world.kill(id).await;
                rest(6).await;
                world.launch(id, id);
            }
            115..123 => up.into_iter().for_each(|up| self.order(up, fault, other)),
            _ => self.heal().await,
        }
    }

    /// It goes on beside the faults that follow.
    fn order(&mut self, up: Arc<super::world::Up>, fault: u8, to: i32) {
        let history = self.histories[self.world.rig.random.usize(..self.histories.len())].clone();
        let work = async move {
            let topic = history.topic.to_owned();
            let partition = history.partition.partition;
            let order = async {
                match fault {
                    69..72 => up.offload(true).await,
                    72 => up.joined.cluster.carry_out(Order::Rebalance).await.map(drop),
                    115.. => up.upgrades().unwrap().upgrade().await.map(drop),
                    _ => up
                        .joined
                        .cluster
                        .carry_out(Order::Move { topic, partition, to: NodeId(to) })
                        .await
                        .map(drop),
                }
            };
            if let Some(Err(error)) = up.life.survives(order).await {
                assert_ne!(error.kind(), ErrorKind::Damaged, "{error}");
            }
        };
        self.orders.spawn(work);
    }

    async fn finish_orders(&mut self) {
        std::mem::take(&mut self.orders).join_all().await;
    }

    /// The move must fail, and leave the partition open.
    async fn move_without_the_bucket(&mut self, cuts_the_new_leader: bool) {
        self.heal().await;
        self.finish_orders().await;
        rest(11).await;
        self.heal().await;
        let world = &self.world;
        let partition = world.any().topic(PARKED).await.unwrap().shard(0).unwrap().id;
        let from = world.any().joined.cluster.leader(partition).unwrap().node_id.0;
        let to = from % 3 + 1;
        let third = to % 3 + 1;
        world.running[if cuts_the_new_leader { &to } else { &from }].process.link.set(Weather::Down);

        let up = world.up(third);
        let order =
            up.joined.cluster.carry_out(Order::Move { topic: PARKED.into(), partition: 0, to: NodeId(to) });
        let moved = tokio::time::timeout(Duration::from_mins(3), order).await.expect("a move does not end");
        assert!(moved.is_err(), "a move was made without the bucket");
        let placed = up.append(&[plain(partition)]).await.places.remove(0);
        assert!(placed.is_ok(), "a move that failed has left its partition closed: {placed:?}");
        world.mend();
    }

    /// `replica` outlives this only if a follower stays up. The broker may be back before it is missed.
    async fn cut_the_power(&mut self, id: i32) {
        self.heal().await;
        sleep(Duration::from_millis(self.world.rig.random.u64(..2000))).await;
        self.world.kill(id).await;
        self.world.disks[&id].lose_power(&mut self.world.rig.random);
        self.heal().await;
    }

    /// An operator steps in only if a disk was lost.
    async fn heal(&mut self) {
        self.world.mend();
        for id in BROKERS {
            if self.world.running.get(&id).is_none_or(|running| running.process.life.is_over()) {
                self.world.kill(id).await;
                self.world.launch(id, id);
            }
            self.world.running[&id].process.life.die_after(u64::MAX);
        }
        for waited in 0.. {
            rest(1).await;
            if self.world.is_settled()
                && self.world.ups.lock().values().all(|up| up.joined.node.session().is_ok())
            {
                break;
            } else if waited > 300 {
                self.world.give_up("healing").await;
            } else if self.is_harmed && waited > 45 && self.world.ups.lock().len() == 3 {
                for log in self.world.any().joined.cluster.status().logs {
                    if log.waiting.is_some_and(|why| why.starts_with("no broker")) {
                        _ = self.world.order(Order::Takeover(log.log)).await;
                    }
                }
            }
        }
        self.is_harmed = false;
    }

    /// All of it is there through any broker, and then in the bucket alone.
    async fn end(mut self) {
        rest(15).await;
        self.heal().await;
        for (history, id) in self.histories.iter().zip(BROKERS.cycle()) {
            history.check(&**self.world.up(id)).await;
        }
        let mut random = self.world.rig.random.fork();
        for expiry in &self.expiries {
            // Random faults seldom get to these.
            match random.u8(..6) {
                0 => expiry.merge_across_stays(&self.world.any(), &mut random).await,
                1 if self.world.options.followers > 0 => {
                    expiry.archive_half_a_segment(&mut self.world, &mut random).await;
                }
                _ => {}
            }
            expiry.check_all_expires(&self.world.any()).await;
        }
        for id in BROKERS {
            self.world.stop(id).await.unwrap();
        }
        let report = self.world.rig.verify().await.unwrap();
        assert!(report.is_sound(), "{report:?}");
        let reader = self.world.rig.read(ReaderMode::Snapshot).await.unwrap();
        for history in &self.histories {
            history.check(&reader.engine).await;
        }
    }
}
