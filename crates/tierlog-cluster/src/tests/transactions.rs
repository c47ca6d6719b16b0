//! Transactions across logs, in the cases that random faults seldom reach.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::TransactionProtocol::Implicit;
use tierlog_core::{Decision, LogId, NodeId, PartitionId};
use tierlog_engine::simulation::rig::rest;
use tierlog_engine::simulation::transactor::{Producer, numbers};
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
    let mut world = World::new(0, 1);
    world.rig.options.ship_interval = Some(Duration::from_secs(3600));
    for id in 1..=3 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    let partitions = world.any().create("t", 3, &[]).await;
    let mut producer = Producer::start(&**coordinator(&world).await, "id", Implicit).await.unwrap();
    rest(5).await;

    let coordinator = world.any().joined.cluster.coordinator("id").await.unwrap();
    let log = (0..3).map(|log| world.log(log)).find(|log| log.owner == Some(coordinator)).unwrap();
    let lost = [coordinator, log.in_sync[0]];
    let leader_of = |partition: &PartitionId| world.any().joined.cluster.leader(*partition).unwrap().node_id;
    let partition = *partitions.iter().find(|partition| !lost.contains(&leader_of(partition))).unwrap();
    producer.write(&**leader(&world, partition), partition, 1).await.unwrap();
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
}
