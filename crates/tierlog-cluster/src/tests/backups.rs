//! Backups of a running cluster: in the simulation, and one case at a time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Barrier, Barriers, Durability, ErrorKind, Result, Token, async_trait, closed};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::{Rig, rest};
use tierlog_engine::simulation::transactor::TRANSACTION_TIMEOUT;
use tierlog_server::cluster::AdminCommand;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::clients::Clients;
use super::transactors::Transactors;
use super::world::{World, offsets, plain};

/// Each barrier goes to whichever broker is up.
struct AnyBroker {
    clients: Arc<Clients>,
    random: Mutex<fastrand::Rng>,
}

#[async_trait]
impl Barriers for AnyBroker {
    async fn barrier(&self, cluster: Token) -> Result<Barrier> {
        let mut random = self.random.lock().fork();
        let broker = self.clients.pick_broker(&mut random, 2).await;
        broker.life.survives(broker.barriers().unwrap().barrier(cluster)).await.unwrap_or(Err(closed()))
    }
}

fn any_broker(clients: &Arc<Clients>, random: &mut fastrand::Rng) -> Option<Arc<dyn Barriers>> {
    Some(Arc::new(AnyBroker { clients: clients.clone(), random: Mutex::new(random.fork()) }))
}

/// Brings a backup up to date again and again, and gives one of its restore points. Some runs die half way.
pub async fn take_while_running(mut source: Rig, clients: Arc<Clients>) -> Rig {
    let mut backup = source.on_empty_bucket();
    let mut restore_points = Vec::new();
    while clients.is_running() || restore_points.is_empty() {
        sleep(Duration::from_millis(source.random.u64(..8000))).await;
        let brokers = any_broker(&clients, &mut source.random);
        let run = source.backup_process(&backup, brokers);
        if source.random.u8(..4) == 0 {
            run.process.life.die_after(source.random.u64(..200));
        }
        match run.run().await {
            Some(Ok(_)) => restore_points.push(backup.fork()),
            Some(Err(error)) => assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}"),
            None => rest(1).await,
        }
    }
    restore_points.swap_remove(source.random.usize(..restore_points.len()))
}

/// Verifies a backup, and starts a cluster on it as the manual says: with new disks, a new etcd, and an election forced
/// in each log that waits.
pub async fn restore(mut backup: Rig) -> World {
    let report = backup.verify().await.unwrap();
    assert!(report.is_sound(), "a backup: {report:?}");
    let mut world = World::new(0, 1);
    world.rig = backup;
    for id in 1..=3 {
        world.launch(id, id);
    }
    let began = Instant::now();
    while world.brokers.lock().len() < 3 || !world.is_settled() {
        rest(1).await;
        if began.elapsed() > Duration::from_mins(5) {
            world.give_up("a restore").await;
        }
        if world.brokers.lock().len() == 3 {
            world.force_failovers().await;
        }
    }
    rest(TRANSACTION_TIMEOUT.as_secs() + 5).await;
    world
}

#[tokio::test(start_paused = true)]
async fn transactions_are_whole_although_the_logs_upload_apart() {
    let mut world = World::new(0, 1);
    world.rig.options.ship_interval = Some(Duration::from_secs(20));
    for id in 1..=3 {
        world.start(id).await.unwrap();
        // One log's chunks take far longer than another's.
        *world.running[&id].process.link.one_way_ms.lock() = 1..[2, 50, 200][id as usize - 1];
    }
    world.settle().await;
    let clients = Clients::new(world.brokers.clone());
    let mut tasks = JoinSet::new();
    let broker = world.any();
    let transactors =
        Transactors::start(&broker, Durability::Replica, &clients, &mut tasks, &mut world.rig.random).await;

    let mut backup = world.rig.on_empty_bucket();
    let mut restore_points = Vec::new();
    for _ in 0..8 {
        rest(3).await;
        let brokers = any_broker(&clients, &mut world.rig.random);
        world.rig.back_up(&backup, brokers).await.unwrap();
        restore_points.push(backup.fork());
    }
    clients.stop();
    tasks.join_all().await;
    for restore_point in restore_points {
        transactors.check_are_whole_in(&**restore(restore_point).await.any()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_moves_during_a_run_is_whole() {
    let mut world = World::of_three(1).await;
    let clients = Clients::new(world.brokers.clone());
    world.any().create("t", 1, &[]).await;
    let mut backup = world.rig.on_empty_bucket();
    for round in 0..20 {
        world.any().fill("t", round..round + 1).await;
        let brokers = any_broker(&clients, &mut world.rig.random);
        let run = world.rig.backup_process(&backup, brokers);
        let to = tierlog_core::NodeId(round as i32 % 2 + 2);
        let moving = async {
            sleep(Duration::from_millis(round * 50)).await;
            world.command(AdminCommand::Move { topic: "t".into(), partition: 0, to }).await
        };
        let (backed_up, moved) = tokio::join!(run.run(), moving);
        backed_up.unwrap().unwrap();
        moved.unwrap();
        assert_eq!(offsets(&**restore(backup.fork()).await.any(), "t").await, 0..round + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_is_cut_off_fails_the_run_and_pauses_no_other() {
    let mut world = World::of_three(1).await;
    let clients = Clients::new(world.brokers.clone());
    let partitions = world.any().create("t", 3, &[]).await;
    world.running[&3].process.link.set(Weather::Down);
    world.any().append(&[plain(partitions[2])]).await.durable.await.unwrap();

    let backup = world.rig.on_empty_bucket();
    let brokers = any_broker(&clients, &mut world.rig.random);
    let run = world.rig.backup_process(&backup, brokers);
    let write = async {
        loop {
            let append = [plain(partitions[0])];
            timeout(Duration::from_millis(1), world.broker(1).append(&append)).await.expect("it is paused");
            sleep(Duration::from_millis(300)).await;
        }
    };
    tokio::select! {
        outcome = run.run() => assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Unavailable),
        () = write => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_ends_by_itself_if_its_broker_dies() {
    let mut world = World::of_three(1).await;
    let partitions = world.any().create("t", 3, &[]).await;
    let cluster = world.any().info().cluster_id;
    let broker = world.broker(1);
    let asking = world.broker(3);
    let append = [plain(partitions[0])];
    let find_it_paused = async {
        while timeout(Duration::from_millis(1), broker.append(&append)).await.is_ok() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        outcome = asking.barriers().unwrap().barrier(cluster) => panic!("no write waited: {outcome:?}"),
        () = find_it_paused => world.kill(3).await,
    }
    let appended = timeout(Duration::from_millis(501), broker.append(&append)).await.unwrap();
    assert!(appended.places[0].is_ok());
}
