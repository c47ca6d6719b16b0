//! Moves and handovers that lose the bucket. Topic "t" begins on log 0, which broker 1 leads and broker 2 follows.

use std::time::Duration;

use tierlog_core::{ErrorKind, NodeId, Offset, PartitionId, Result};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::{numbered, rest};
use tierlog_server::cluster::AdminCommand;
use tokio::time::{Instant, sleep};

use super::world::{World, offsets, sent};

async fn with_three_records(followers: usize, level: &str) -> World {
    let world = World::of_three(followers).await;
    world.any().create("t", 1, &[("durability", level)]).await;
    world.any().fill("t", 0..3).await;
    world
}

/// Broker 2 takes the command, and keeps the bucket.
async fn move_to_broker_3(world: &World) -> Result<Vec<String>> {
    let command = AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(3) };
    let broker = world.broker(2);
    let carried_out = tokio::time::timeout(Duration::from_mins(1), broker.joined.cluster.execute(command));
    carried_out.await.expect("the move neither finishes nor fails")
}

async fn cut_from_the_bucket(world: &World, broker: i32, after: Duration) {
    sleep(after).await;
    world.running[&broker].process.link.set(Weather::Down);
}

fn leader(world: &World) -> Option<NodeId> {
    world.broker(2).joined.cluster.leader(PartitionId(0)).map(|leader| leader.node_id)
}

#[tokio::test(start_paused = true)]
async fn a_move_from_or_to_a_broker_without_the_bucket_fails_and_no_write_waits() {
    for (broker, weather) in
        [(1, Weather::Down), (1, Weather::Frozen), (3, Weather::Down), (3, Weather::Frozen)]
    {
        let world = with_three_records(1, "replica").await;
        world.running[&broker].process.link.set(weather);
        let write = async {
            for offset in 3..23 {
                let began = Instant::now();
                world.broker(2).fill("t", offset..offset + 1).await;
                assert!(began.elapsed() < Duration::from_millis(100));
                sleep(Duration::from_millis(500)).await;
            }
        };
        let (moved, ()) = tokio::join!(move_to_broker_3(&world), write);
        let refusal = moved.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unavailable);
        assert!(refusal.to_string().contains(&format!("broker {broker} cannot")), "{refusal}");

        world.mend();
        rest(30).await;
        assert_eq!(leader(&world), Some(NodeId(1)), "a move that has failed was made later");
        move_to_broker_3(&world).await.unwrap();
        assert_eq!(offsets(&**world.any(), "t").await, 0..23);
    }
}

#[tokio::test(start_paused = true)]
async fn writes_go_on_at_whichever_step_of_a_move_the_old_leader_loses_the_bucket() {
    let mut leaders = Vec::new();
    for millis in (0..600).step_by(25) {
        let world = with_three_records(1, "replica").await;
        let cut = cut_from_the_bucket(&world, 1, Duration::from_millis(millis));
        let (moved, ()) = tokio::join!(move_to_broker_3(&world), cut);
        world.broker(2).fill("t", 3..5).await;

        world.mend();
        rest(15).await;
        let expected = if moved.is_ok() { NodeId(3) } else { NodeId(1) };
        assert_eq!(leader(&world), Some(expected), "after {millis} ms: {moved:?}");
        assert_eq!(offsets(&**world.broker(1), "t").await, 0..5, "after {millis} ms");
        leaders.push(expected);
    }
    leaders.dedup();
    assert_eq!(leaders, [NodeId(1), NodeId(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_move_is_given_up_if_the_new_leader_loses_the_bucket_while_the_old_one_archives() {
    let world = with_three_records(1, "replica").await;
    let refused = world.running[&1].process.link.refused.clone();
    *refused.lock() = Some("archives/");
    let cut = async {
        cut_from_the_bucket(&world, 3, Duration::from_secs(1)).await;
        *refused.lock() = None;
    };
    let (moved, ()) = tokio::join!(move_to_broker_3(&world), cut);
    assert!(moved.unwrap_err().to_string().contains("broker 3 cannot"));
    world.broker(2).fill("t", 3..5).await;
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_was_opened_again_keeps_its_producers_and_its_epoch_and_outlives_its_leader() {
    let mut world = with_three_records(1, "replica").await;
    let batch = [sent(PartitionId(0), 7, 0, &numbered(3, 100))];
    world.broker(2).append(&batch).await.durable.await.unwrap();
    let before = world.broker(2).bounds(PartitionId(0)).await;
    *world.running[&1].process.link.refused.lock() = Some("archives/");
    move_to_broker_3(&world).await.unwrap_err();
    assert_eq!(world.broker(2).bounds(PartitionId(0)).await, before);
    assert_eq!(world.broker(2).append(&batch).await.places[0].as_ref().unwrap().base_offset, Offset(3));
    world.broker(2).fill("t", 4..6).await;

    world.wipe(1).await;
    rest(5).await;
    assert_eq!(leader(&world), Some(NodeId(2)));
    move_to_broker_3(&world).await.unwrap();
    assert_eq!(offsets(&**world.any(), "t").await, 0..6);
    assert!(world.rig.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn once_a_new_leader_has_finished_a_move_no_disk_that_had_given_it_up_counts() {
    let mut world = with_three_records(0, "sync").await;
    *world.running[&1].process.link.refused.lock() = Some("archives/");
    // The bucket gets the frame that closes the partition, and not the one that opens it again.
    let cut = cut_from_the_bucket(&world, 1, Duration::from_secs(3));
    let (moved, ()) = tokio::join!(move_to_broker_3(&world), cut);
    moved.unwrap_err();
    world.broker(1).fill("t", 3..6).await;
    world.kill(1).await;

    // Broker 2 wins an unclean election, and dies as its catalog entry lands.
    world.running[&3].process.link.set(Weather::Down);
    let life = world.running[&2].process.life.clone();
    let entries = world.rig.keys("meta/catalog/").await.len();
    while world.rig.keys("meta/catalog/").await.len() == entries {
        sleep(Duration::from_millis(1)).await;
    }
    life.end();
    world.kill(2).await;
    world.start(1).await.unwrap();
    world.mend();
    world.start(2).await.unwrap();
    world.settle().await;

    rest(15).await;
    assert_eq!(leader(&world), Some(NodeId(3)));
    assert_eq!(offsets(&**world.any(), "t").await, 0..3);
    assert_eq!(world.broker(1).status().await.tiers.unwrap().disk.set_aside.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn writes_go_on_at_whichever_step_of_a_drain_the_leader_loses_the_bucket() {
    let mut leaders = Vec::new();
    for millis in (0..400).step_by(20) {
        let world = with_three_records(0, "async").await;
        // A broker that has just started is given nothing.
        rest(3).await;
        let broker = world.broker(2);
        let drain =
            tokio::spawn(async move { broker.joined.cluster.execute(AdminCommand::Drain(NodeId(1))).await });
        let cut = cut_from_the_bucket(&world, 1, Duration::from_millis(millis));
        let write = async {
            for offset in 3..103 {
                world.broker(2).fill("t", offset..offset + 1).await;
                sleep(Duration::from_millis(3)).await;
            }
        };
        tokio::join!(cut, write);
        rest(10).await;
        world.broker(2).fill("t", 103..104).await;
        leaders.push(leader(&world).unwrap());

        world.mend();
        drain.await.unwrap().unwrap();
        assert_eq!(offsets(&**world.any(), "t").await, 0..104, "after {millis} ms");
    }
    assert!(leaders[0] == NodeId(1) && leaders.last() != Some(&NodeId(1)), "{leaders:?}");
}

#[tokio::test(start_paused = true)]
async fn a_log_goes_on_being_served_whenever_the_broker_that_gets_it_back_loses_the_bucket() {
    for millis in (1900..3100).step_by(100) {
        let mut world = with_three_records(0, "async").await;
        world.stop(1).await.unwrap();
        world.start(1).await.unwrap();
        cut_from_the_bucket(&world, 1, Duration::from_millis(millis)).await;
        rest(15).await;
        world.broker(2).fill("t", 3..4).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rebalance_gives_nothing_to_a_broker_without_the_bucket() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 12, &[]).await;
    world.start(4).await.unwrap();
    world.settle().await;
    world.running[&4].process.link.set(Weather::Down);
    let refusal = world.command(AdminCommand::Rebalance).await.unwrap_err();
    assert!(refusal.to_string().contains("broker 4 cannot"), "{refusal}");
    for partition in 0..12 {
        world.any().write("t", &partition.to_string(), numbered(0, 100)).await.unwrap();
    }
}
