//! Random runs of a cluster. `TIERLOG_SEEDS=from..until` picks the seeds, and `TIERLOG_TRACE=1` shows the log.
//!
//! Faults overlap freely, except those that destroy data: the cluster is left to heal between two of those, so
//! nothing that was acknowledged may ever be lost. `workload` checks that, `churn` checks that every broker obeys
//! changes to topics, `expiry` checks that retention is neither early nor stuck, `transactors` that transactions are
//! atomic, `changelogs` that compaction, erasure and purging remove what they should and no more, `acls` that no
//! broker goes by old ACLs, `mirrors` that a copy is its source's, offset for offset, and `backups` that a backup
//! which was taken meanwhile restores.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Durability, ErrorKind, Format, NodeId};
use tierlog_engine::ReaderMode;
use tierlog_engine::simulation::acls::AclAdmin;
use tierlog_engine::simulation::changelog;
use tierlog_engine::simulation::copies::Restore;
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::mirror::{self, Mirror};
use tierlog_engine::simulation::rig::{Rig, each_seed, rest};
use tierlog_engine::simulation::transactor::TRANSACTION_TIMEOUT;
use tierlog_server::cluster::AdminCommand;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::changelogs::Changelogs;
use super::churn::Churn;
use super::clients::Clients;
use super::expiry::{Expiry, Limit};
use super::transactors::{self, Transactors};
use super::workload::Workload;
use super::world::{TestBroker, World, plain};
use super::{acls, backups, mirrors};
use crate::metadata::broker_key;

const BROKERS: RangeInclusive<i32> = 1..=3;
/// A topic that is moved only to see the move fail.
const UNMOVED: &str = "parked";

#[test]
fn nothing_acknowledged_is_lost_doubled_or_reordered() {
    each_seed(0..24, Simulation::run);
}

/// The topic that a run has besides those at `replica` and `bucket`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ExtraTopic {
    None,
    /// The cluster waits for a dead leader however long it takes, and no disk is lost.
    Sync,
    /// Its records are not checked, since a failover comes soon and may lose them.
    Async,
}

/// One step of a run, which strikes one broker unless it says otherwise.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Restart,
    /// It dies within its next few disk operations or bucket requests.
    DieSoon,
    ShutDown,
    /// It stays down long enough for a failover, and then takes its logs back as their preferred leader.
    FailOverAndReturn,
    CutLink,
    ResetConnections,
    /// It reaches neither the other brokers nor etcd.
    Isolate,
    DisturbEtcd,
    ExpireLease,
    DisturbBucket,
    /// No other fault follows for four seconds.
    DisturbBucketAndWait {
        cuts_link: bool,
    },
    WipeDisk,
    LosePower,
    /// etcd loses all its data.
    WipeEtcd,
    MoveWithoutBucket {
        strikes_new_leader: bool,
    },
    Run(Command),
    /// Every link in the cluster works again.
    MendLinks,
    Heal,
}

/// What an operator asks of a broker.
#[derive(Clone, Copy, Debug)]
enum Command {
    Offload,
    Rebalance,
    Move,
    Upgrade,
}

impl Fault {
    fn pick(random: &mut fastrand::Rng) -> Self {
        match random.u8(..123) {
            0..10 => Self::Kill,
            10..16 => Self::Restart,
            16..24 => Self::DieSoon,
            24..29 => Self::ShutDown,
            29..37 => Self::CutLink,
            37..42 => Self::ResetConnections,
            42..48 => Self::DisturbEtcd,
            48..51 => Self::ExpireLease,
            51..57 => Self::DisturbBucket,
            57..61 => Self::Isolate,
            61..69 => Self::MendLinks,
            69..72 => Self::Run(Command::Offload),
            72 => Self::Run(Command::Rebalance),
            73..86 => Self::Run(Command::Move),
            86..95 => Self::WipeDisk,
            95..98 => Self::LosePower,
            98 => Self::WipeEtcd,
            99 => Self::Heal,
            roll @ 100..108 => Self::DisturbBucketAndWait { cuts_link: roll.is_multiple_of(2) },
            108 => Self::MoveWithoutBucket { strikes_new_leader: true },
            109..111 => Self::MoveWithoutBucket { strikes_new_leader: false },
            111..115 => Self::FailOverAndReturn,
            115.. => Self::Run(Command::Upgrade),
        }
    }
}

struct Simulation {
    world: World,
    extra_topic: ExtraTopic,
    clients: Arc<Clients>,
    workloads: Vec<Arc<Workload>>,
    churn: Arc<Churn>,
    expiries: Vec<Arc<Expiry>>,
    transactors: Option<Transactors>,
    changelogs: Option<Changelogs>,
    commands: JoinSet<()>,
    /// Whether a disk or etcd has been wiped since the cluster last healed.
    has_wiped: bool,
}

impl Simulation {
    async fn run(seed: u64) {
        let mut simulation = Self::new(seed);
        simulation.heal().await;
        let mut clients = simulation.start_clients().await;
        let random = simulation.world.rig.random.fork();
        let acl_admin =
            tokio::spawn(acls::administer(simulation.clients.clone(), simulation.churn.clone(), random));
        let mirror =
            tokio::spawn(mirrors::copy(simulation.clients.clone(), simulation.world.rig.random.fork()));
        let backup = tokio::spawn(backups::take_while_running(
            simulation.world.rig.beside(),
            simulation.clients.clone(),
        ));
        for _ in 0..simulation.world.rig.random.u8(5..25) {
            let random = &mut simulation.world.rig.random;
            let max_pause_ms = [10, 100, 1000, 6000][random.usize(..4)];
            sleep(Duration::from_millis(random.u64(..max_pause_ms))).await;
            simulation.inject_fault().await;
            assert!(clients.try_join_next().is_none(), "a client has failed");
        }
        simulation.heal().await;
        simulation.clients.stop();
        if timeout(Duration::from_mins(3), clients.join_all()).await.is_err() {
            simulation.world.give_up("a client").await;
        }
        simulation.wait_for_commands().await;
        simulation.finish(&acl_admin.await.unwrap(), mirror.await.unwrap(), backup.await.unwrap()).await;
    }

    fn new(seed: u64) -> Self {
        let followers = [1, 1, 2, 0][seed as usize % 4];
        let extra_topic = [ExtraTopic::None, ExtraTopic::Sync, ExtraTopic::Async][seed as usize % 3];
        let mut world = World::new(seed, followers);
        let random = &mut world.rig.random;
        let options = &mut world.rig.options;
        options.segment_age = Duration::from_secs([5, 3600][random.usize(..2)]);
        options.local_size = [0, u64::MAX][random.usize(..2)];
        options.ship_interval = Some(Duration::from_secs([1, 20][random.usize(..2)]));
        options.delete_grace = Duration::from_mins(1);
        options.compaction_keys = [2, 1000][random.usize(..2)];
        options.purge_after = Duration::from_secs([20, 100_000][random.usize(..2)]);
        options.cache_disk_size = [0, 1 << 20][random.usize(..2)];
        if seed % 5 < 2 {
            options.new_bucket_format = Format::V1;
        }
        let failover_seconds = if extra_topic == ExtraTopic::Sync { 100_000 } else { 2 };
        world.options.takeover_after = Duration::from_secs(failover_seconds);
        let clients = Clients::new(world.brokers.clone());
        Self {
            world,
            extra_topic,
            churn: Churn::new(clients.clone()),
            clients,
            workloads: Vec::new(),
            expiries: Vec::new(),
            transactors: None,
            changelogs: None,
            commands: JoinSet::new(),
            has_wiped: false,
        }
    }

    async fn start_clients(&mut self) -> JoinSet<()> {
        let broker = self.world.any();
        let mut tasks = JoinSet::new();
        let random = &mut self.world.rig.random;

        let mut checked_topics = vec![(Durability::Replica, 3), (Durability::Bucket, 1)];
        if self.extra_topic == ExtraTopic::Sync {
            checked_topics.push((Durability::Sync, 2));
        }
        for (level, partitions) in checked_topics {
            let topic = level.name();
            broker.create(topic, partitions, &[("durability", level.name())]).await;
            for partition in broker.topic(topic).await.unwrap().shards() {
                let workload = Workload::new(topic, partition.clone(), level, self.clients.clone());
                workload.spawn(&mut tasks, random);
                self.workloads.push(workload);
            }
        }
        if self.extra_topic == ExtraTopic::Async {
            broker.create("loose", 2, &[("durability", "async")]).await;
        }
        broker.create(UNMOVED, 1, &[]).await;
        let level =
            if self.extra_topic == ExtraTopic::Async { Durability::Async } else { Durability::Replica };
        self.transactors = Some(Transactors::start(&broker, level, &self.clients, &mut tasks, random).await);

        for limit in [Limit::Age, Limit::Size] {
            let expiry = Expiry::create(self.clients.clone(), &broker, limit).await;
            tasks.spawn(expiry.clone().run(random.fork()));
            tasks.spawn(expiry.clone().watch(random.fork()));
            self.expiries.push(expiry);
        }
        tasks.spawn(self.churn.clone().administer(random.fork()));
        for _ in BROKERS {
            tasks.spawn(self.churn.clone().use_the_topic(random.fork()));
        }
        self.changelogs = Some(Changelogs::start(&mut self.world, &self.clients, &mut tasks).await);
        tasks
    }

    /// Strikes a random broker with a random fault. If that broker is down, starts it instead.
    async fn inject_fault(&mut self) {
        let world = &mut self.world;
        let id = world.rig.random.i32(BROKERS);
        let other = world.rig.random.i32(BROKERS);
        let fault = Fault::pick(&mut world.rig.random);
        let weather = [Weather::Stormy, Weather::Down, Weather::Frozen][world.rig.random.usize(..3)];
        tracing::info!("{fault:?} on broker {id}, with {other} and {weather:?}");
        let Some(running) = world.running.get(&id).filter(|running| !running.process.life.is_over()) else {
            return self.restart(id).await;
        };
        // This is `None` while the broker is still starting.
        let started = world.brokers.lock().get(&id).cloned();
        match fault {
            Fault::Kill => world.kill(id).await,
            Fault::Restart => self.restart(id).await,
            Fault::DieSoon => running.process.life.die_after(world.rig.random.u64(..80)),
            Fault::ShutDown if started.is_some() => {
                // Earlier faults may make the shutdown fail.
                let _ = world.stop(id).await;
            }
            Fault::FailOverAndReturn if started.is_some() => {
                world.kill(id).await;
                rest(6).await;
                world.launch(id, id);
            }
            Fault::CutLink => world.network.cut(id, other),
            Fault::ResetConnections => world.network.reset(id),
            Fault::Isolate => {
                for peer in BROKERS.filter(|peer| *peer != id) {
                    world.network.cut(id, peer);
                }
                *running.etcd.weather.lock() = Weather::Down;
            }
            Fault::DisturbEtcd => *running.etcd.weather.lock() = weather,
            Fault::ExpireLease => {
                self.churn.excuse_a_lease();
                world.etcd.with(|state| state.expire(&broker_key(NodeId(id))));
            }
            Fault::DisturbBucket => running.process.link.set(weather),
            Fault::DisturbBucketAndWait { cuts_link } => {
                running.process.link.set(weather);
                if cuts_link {
                    world.network.cut(id, other);
                }
                rest(4).await;
            }
            Fault::WipeDisk if self.extra_topic != ExtraTopic::Sync && !self.has_wiped => {
                self.has_wiped = true;
                world.wipe(id).await;
            }
            Fault::LosePower => self.lose_power(id).await,
            Fault::WipeEtcd => {
                self.heal().await;
                self.world.etcd.with(|state| state.lose_everything());
                self.has_wiped = true;
            }
            Fault::MoveWithoutBucket { strikes_new_leader } => {
                self.move_without_bucket(strikes_new_leader).await
            }
            Fault::Run(command) => {
                if let Some(broker) = started {
                    self.spawn_command(broker, command, NodeId(other));
                }
            }
            Fault::MendLinks => world.mend(),
            // A fault whose condition above does not hold heals the cluster instead.
            Fault::Heal | Fault::ShutDown | Fault::FailOverAndReturn | Fault::WipeDisk => self.heal().await,
        }
    }

    async fn restart(&mut self, id: i32) {
        self.world.kill(id).await;
        self.world.launch(id, id);
    }

    /// The command runs while further faults strike. A move takes a random partition to the broker `to`.
    fn spawn_command(&mut self, broker: Arc<TestBroker>, command: Command, to: NodeId) {
        let plain = self.workloads.iter().map(|workload| (workload.topic, workload.partition.partition));
        let transactional = (0..transactors::PARTITIONS).map(|partition| (transactors::TOPIC, partition));
        let changelogs = changelog::TOPICS.map(|(topic, _)| (topic, 0));
        let all = Vec::from_iter(plain.chain(transactional).chain(changelogs).chain([(mirror::TOPIC, 0); 2]));
        let (topic, partition) = self.world.rig.random.choice(all).unwrap();
        let topic = topic.to_owned();
        self.commands.spawn(async move {
            let cluster = &broker.joined.cluster;
            let work = async {
                match command {
                    Command::Offload => broker.offload(true).await,
                    Command::Rebalance => cluster.execute(AdminCommand::Rebalance).await.map(drop),
                    Command::Move => {
                        cluster.execute(AdminCommand::Move { topic, partition, to }).await.map(drop)
                    }
                    Command::Upgrade => broker.upgrades().unwrap().upgrade().await.map(drop),
                }
            };
            if let Some(Err(error)) = broker.life.survives(work).await {
                assert_ne!(error.kind(), ErrorKind::Damaged, "{error}");
            }
        });
    }

    async fn wait_for_commands(&mut self) {
        std::mem::take(&mut self.commands).join_all().await;
    }

    /// Moves a partition while its old or its new leader has no bucket. That must fail, and leave the partition open.
    async fn move_without_bucket(&mut self, strikes_new_leader: bool) {
        self.heal().await;
        self.wait_for_commands().await;
        rest(11).await;
        self.heal().await;
        let world = &self.world;
        let partition = world.any().topic(UNMOVED).await.unwrap().shard(0).unwrap().id;
        let from = world.any().joined.cluster.leader(partition).unwrap().node_id.0;
        let to = from % 3 + 1;
        let struck = if strikes_new_leader { to } else { from };
        world.running[&struck].process.link.set(Weather::Down);

        let bystander = world.broker(to % 3 + 1);
        let command = AdminCommand::Move { topic: UNMOVED.into(), partition: 0, to: NodeId(to) };
        let moving = bystander.joined.cluster.execute(command);
        let moved = timeout(Duration::from_mins(3), moving).await.expect("a move does not end");
        assert!(moved.is_err(), "a move was made without the bucket");
        let placed = bystander.append(&[plain(partition)]).await.places.remove(0);
        assert!(placed.is_ok(), "a move that failed has left its partition closed: {placed:?}");
        world.mend();
    }

    /// A record at `replica` survives this only if a follower stays up, so the cluster heals before and after.
    /// The broker may be back before the others notice that it was gone.
    async fn lose_power(&mut self, id: i32) {
        self.heal().await;
        sleep(Duration::from_millis(self.world.rig.random.u64(..2000))).await;
        self.world.kill(id).await;
        self.world.disks[&id].lose_power(&mut self.world.rig.random);
        self.heal().await;
    }

    /// Ends every fault, and waits for the cluster to settle. An operator steps in only after a wipe.
    async fn heal(&mut self) {
        self.world.mend();
        for id in BROKERS {
            if self.world.running.get(&id).is_none_or(|running| running.process.life.is_over()) {
                self.restart(id).await;
            }
            self.world.running[&id].process.life.die_after(u64::MAX);
        }
        for waited_seconds in 0.. {
            rest(1).await;
            if self.is_healthy() {
                break;
            } else if waited_seconds > 300 {
                self.world.give_up("healing").await;
            } else if self.has_wiped && waited_seconds > 45 && self.world.brokers.lock().len() == 3 {
                self.world.force_failovers().await;
            }
        }
        self.has_wiped = false;
    }

    fn is_healthy(&self) -> bool {
        self.world.is_settled()
            && self.world.brokers.lock().values().all(|broker| broker.joined.state.check_lease().is_ok())
    }

    /// Checks that everything can be read through the brokers, and then from the bucket alone.
    async fn finish(mut self, acl_admin: &AclAdmin, mut mirror: Mirror, backup: Rig) {
        rest(TRANSACTION_TIMEOUT.as_secs() + 5).await;
        self.heal().await;
        assert!(BROKERS.into_iter().all(|id| acl_admin.check(&**self.world.broker(id))));
        mirror.check(&**self.world.any()).await;
        mirror.promote(&**self.world.any()).await;
        let transactors = self.transactors.take().unwrap();
        transactors.check(&**self.world.any()).await;
        for (workload, id) in self.workloads.iter().zip(BROKERS.cycle()) {
            workload.check(&**self.world.broker(id)).await;
        }
        let changelogs = self.changelogs.take().unwrap().settle(&mut self.world).await;
        let mut random = self.world.rig.random.fork();
        for expiry in &self.expiries {
            // Random faults seldom lead to these two cases.
            match random.u8(..6) {
                0 => expiry.merge_across_assignments(&self.world.any(), &mut random).await,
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
        let read_only = self.world.rig.read(ReaderMode::Snapshot).await.unwrap();
        for workload in &self.workloads {
            workload.check(&read_only.engine).await;
        }
        transactors.check(&read_only.engine).await;
        assert!(acl_admin.check(&read_only.engine));
        mirror.check(&read_only.engine).await;
        for changelog in &changelogs {
            changelog.check(&read_only.engine).await;
        }
        self.world.rig.check_copies(Restore::AsReader).await;
        transactors.check_are_whole_in(&**backups::restore(backup).await.any()).await;
    }
}
