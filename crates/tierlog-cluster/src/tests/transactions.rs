//! Transactions across logs, in the cases that random faults seldom reach.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::TransactionProtocol::{Explicit, Implicit};
use tierlog_core::{
    Commit, Decision, Durability, LogId, NodeId, Offset, PartitionId, StorageAdapter, TransactionState,
};
use tierlog_engine::ReaderMode;
use tierlog_engine::simulation::rig::{each_seed, rest};
use tierlog_engine::simulation::transactor::{Producer, TRANSACTION_TIMEOUT, Transactor, numbers};
use tierlog_server::cluster::AdminCommand;

use super::world::{TestBroker, World};

async fn seen(world: &World, partition: PartitionId) -> Vec<u64> {
    numbers(&**world.any(), partition, "id").await.unwrap()
}

async fn coordinator(world: &World) -> Arc<TestBroker> {
    world.broker(world.any().joined.cluster.coordinator("id").await.unwrap().0)
}

fn leader(world: &World, partition: PartitionId) -> Arc<TestBroker> {
    world.broker(world.any().joined.cluster.leader(partition).unwrap().node_id.0)
}

/// Three brokers that upload only what a write's level asks for.
async fn uploading_on_demand(seed: u64, level: Durability) -> World {
    let mut world = World::new(seed, 1);
    world.rig.options.durability = level;
    world.rig.options.ship_interval = Some(Duration::from_secs(3600));
    for id in 1..=3 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    world
}

async fn lose_all_but_the_bucket(world: &mut World) {
    for id in 1..=3 {
        world.wipe(id).await;
    }
    world.etcd.with(|state| state.lose_everything());
    for id in 1..=3 {
        world.launch(id, id);
    }
    world.settle().await;
}

/// A group whose coordinator is none of these.
async fn group_elsewhere(world: &World, brokers: &[NodeId]) -> String {
    let mut group = String::from("g");
    while brokers.contains(&world.any().joined.cluster.coordinator(&group).await.unwrap()) {
        group.push('g');
    }
    group
}

/// Sends an offset with the producer's transaction, and gives the commit that it stands for.
async fn send_offset(
    world: &World,
    producer: &Producer,
    group: &str,
    partition: PartitionId,
) -> (PartitionId, Commit) {
    let broker = world.broker(world.any().joined.cluster.coordinator(group).await.unwrap().0);
    let commit = Commit::at(Offset(0));
    let commits = vec![(partition, Some(commit.clone()))];
    let sent = broker.transactions().unwrap().commit_group_in(&producer.identity, Implicit, group, commits);
    sent.await.unwrap().await.unwrap();
    (partition, commit)
}

#[test]
fn transactions_at_bucket_are_whole_whenever_all_but_the_bucket_is_lost() {
    each_seed(0..6, async |seed| {
        let mut world = uploading_on_demand(seed, Durability::Bucket).await;
        let mut random = world.rig.random.fork();
        let partitions = world.any().create("t", 3, &[]).await;
        let partitions = Vec::from_iter(partitions.into_iter().map(|id| (id, Durability::Bucket)));
        let mut transactor = Transactor::new("id", [Implicit, Explicit][seed as usize % 2], partitions);
        coordinator(&world).await;
        for _ in 0..5 {
            // A step fails at a broker that does not lead its log, and is taken again at another.
            for _ in 0..random.u8(20..50) {
                transactor.step(&**world.broker(random.i32(1..=3)), &mut random).await;
            }
            lose_all_but_the_bucket(&mut world).await;
        }
        rest(TRANSACTION_TIMEOUT.as_secs() + 5).await;
        assert!(transactor.model.has_committed());
        transactor.check(&**world.any()).await;
    });
}

#[tokio::test(start_paused = true)]
async fn at_bucket_a_coordinator_on_a_new_disk_knows_what_other_logs_have_of_a_transaction() {
    let mut world = uploading_on_demand(0, Durability::Bucket).await;
    let partitions = world.any().create("t", 3, &[]).await;
    let mut producer = Producer::start(&**coordinator(&world).await, "id", Implicit).await.unwrap();
    let own = world.any().joined.cluster.coordinator("id").await.unwrap();
    let group = group_elsewhere(&world, &[own]).await;
    // Until etcd has heard of a log's transactions, all that they write waits for the bucket.
    rest(5).await;

    let commit = send_offset(&world, &producer, &group, partitions[0]).await;
    lose_all_but_the_bucket(&mut world).await;
    for &partition in &partitions {
        producer.write(&**leader(&world, partition), partition, 1).await.unwrap();
    }
    producer.end(&**coordinator(&world).await, Decision::Commit).await.unwrap();
    assert_eq!(world.any().group_commits(&group).await.unwrap(), [commit]);

    // This one has nothing else to tell its coordinator the level.
    send_offset(&world, &producer, &group, partitions[0]).await;
    producer.end(&**coordinator(&world).await, Decision::Commit).await.unwrap();
    lose_all_but_the_bucket(&mut world).await;
    rest(2).await;
    let transaction = world.any().transactions().unwrap().describe("id").await.unwrap();
    assert_eq!(transaction.state, TransactionState::Complete(Decision::Commit));
}

#[tokio::test(start_paused = true)]
async fn the_marker_for_a_groups_offsets_meets_their_topics_level() {
    let mut world = uploading_on_demand(0, Durability::Replica).await;
    let input = world.any().create("input", 1, &[("durability", "bucket")]).await[0];
    let output = world.any().create("output", 1, &[]).await[0];
    let mut producer = Producer::start(&**coordinator(&world).await, "id", Implicit).await.unwrap();
    let own = world.any().joined.cluster.coordinator("id").await.unwrap();
    let group = group_elsewhere(&world, &[own]).await;
    rest(5).await;

    producer.write(&**leader(&world, output), output, 1).await.unwrap();
    let commit = send_offset(&world, &producer, &group, input).await;
    producer.end(&**coordinator(&world).await, Decision::Commit).await.unwrap();
    let in_bucket = world.rig.read(ReaderMode::Snapshot).await.unwrap();
    assert_eq!(in_bucket.group_commits(&group).await.unwrap(), [commit]);
}

#[tokio::test(start_paused = true)]
async fn a_move_carries_open_and_aborted_transactions() {
    for (decision, expected) in [(Decision::Commit, vec![2, 3]), (Decision::Abort, vec![])] {
        let world = World::of_three(1).await;
        let broker = coordinator(&world).await;
        let partition = broker.create("t", 1, &[]).await[0];
        let mut producer = Producer::start(&**broker, "id", Implicit).await.unwrap();
        producer.write(&**leader(&world, partition), partition, 1).await.unwrap();
        producer.end(&**broker, Decision::Abort).await.unwrap();
        for number in [2, 3] {
            producer.write(&**leader(&world, partition), partition, number).await.unwrap();
            let to = NodeId(broker.joined.cluster.leader(partition).unwrap().node_id.0 % 3 + 1);
            world.command(AdminCommand::Move { topic: "t".into(), partition: 0, to }).await.unwrap();
            assert_eq!(seen(&world, partition).await, [0; 0]);
        }
        producer.end(&**broker, decision).await.unwrap();
        rest(1).await;
        assert_eq!(seen(&world, partition).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_a_forced_takeover_leaves_hanging_can_be_aborted() {
    let mut world = uploading_on_demand(0, Durability::Replica).await;
    let partitions = world.any().create("t", 3, &[]).await;
    let mut producer = Producer::start(&**coordinator(&world).await, "id", Implicit).await.unwrap();
    rest(5).await;

    let coordinator = world.any().joined.cluster.coordinator("id").await.unwrap();
    let log = (0..3).map(|log| world.log(log)).find(|log| log.owner == Some(coordinator)).unwrap();
    let lost = [coordinator, log.in_sync[0]];
    let leader_of = |partition: &PartitionId| world.any().joined.cluster.leader(*partition).unwrap().node_id;
    let partition = *partitions.iter().find(|partition| !lost.contains(&leader_of(partition))).unwrap();
    producer.write(&**leader(&world, partition), partition, 1).await.unwrap();
    let group = group_elsewhere(&world, &lost).await;
    send_offset(&world, &producer, &group, partition).await;
    assert_eq!(world.any().transactions().unwrap().hanging_commits(&partitions).await.unwrap(), []);
    for NodeId(id) in lost {
        world.wipe(id).await;
    }
    for NodeId(id) in lost {
        world.launch(id, id);
    }
    rest(60).await;
    for log in (0..3).filter(|log| !world.log(*log).serving) {
        world.command(AdminCommand::Takeover(LogId(log as u16))).await.unwrap();
    }
    rest(60).await;

    let broker = world.any();
    let transactions = broker.transactions().unwrap();
    assert!(transactions.list().await.unwrap().iter().all(|(_, it)| !it.state.is_open()));
    let hanging = transactions.open_in(partition).await.unwrap().remove(0);
    transactions.abort_in(partition, hanging.key).await.unwrap();
    assert_eq!((broker.bounds(partition).await.unwrap().end.0, seen(&world, partition).await), (2, vec![]));

    assert_eq!(transactions.hanging_commits(&[]).await.unwrap(), []);
    assert_eq!(transactions.hanging_commits(&partitions).await.unwrap(), [(group.clone(), hanging.key)]);
    transactions.abort_commits(&group, hanging.key).await.unwrap();
    let survivor = world.broker(broker.joined.cluster.coordinator(&group).await.unwrap().0);
    assert_eq!(survivor.transactions().unwrap().unstable_commits(&group).await.unwrap(), []);
    assert_eq!(broker.group_commits(&group).await.unwrap(), []);
}
