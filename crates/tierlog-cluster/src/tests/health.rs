//! What any broker says of the whole cluster. Partition 0 of the first topic is on log 0, which broker 1 leads.

use tierlog_core::{LogId, NodeId, PartitionId};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;
use tierlog_server::cluster::{AdminCommand, BrokerState, Health};

use super::failover::with_unuploaded_records;
use super::world::World;
use crate::metadata::{Registration, broker_key, to_json};

async fn health(world: &World, id: i32) -> Health {
    world.broker(id).joined.cluster.survey().await.health.unwrap()
}

fn states(health: &Health) -> Vec<BrokerState> {
    health.brokers.iter().map(|broker| broker.state).collect()
}

fn replicas(world: &World, id: i32) -> Vec<i32> {
    world.broker(id).joined.cluster.replicas(PartitionId(0)).iter().map(|id| id.0).collect()
}

#[tokio::test(start_paused = true)]
async fn a_sound_cluster_has_no_problem_and_no_doubt() {
    let world = World::of_three(1).await;
    let health = health(&world, 2).await;
    assert_eq!(states(&health), [BrokerState::Up; 3]);
    assert_eq!([health.problems, health.warnings, health.doubts].concat(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_follower_stays_a_replica_unless_a_spare_takes_its_place() {
    for (followers, before, after) in [(2, vec![1, 2, 3], vec![1, 3, 2]), (1, vec![1, 2], vec![1, 3])] {
        let mut world = World::of_three(followers).await;
        world.any().create("t", 1, &[]).await;
        assert_eq!(replicas(&world, 3), before);
        world.kill(2).await;
        rest(10).await;
        assert_eq!(replicas(&world, 3), after);
        assert_eq!(world.broker(3).joined.cluster.leader(PartitionId(0)).unwrap().in_sync, [NodeId(3)]);
    }
}

#[tokio::test(start_paused = true)]
async fn unshipped_bytes_still_count_once_the_lease_has_lapsed_and_until_they_are_uploaded() {
    let world = with_unuploaded_records(1, "async").await;
    let unshipped = async || world.broker(1).status().await.tiers.unwrap().unshipped_bytes;
    let written = unshipped().await;
    assert!(written > 1000);
    world.set_etcd(Weather::Down);
    // While the log is closing, and after.
    for seconds in [10, 60] {
        rest(seconds).await;
        assert_eq!(unshipped().await, written);
        assert_eq!(health(&world, 1).await.totals.unshipped_bytes, written);
        let elsewhere = health(&world, 2).await;
        assert_eq!(elsewhere.doubts, ["broker 2 cannot see the cluster without etcd"]);
        assert_eq!(elsewhere.problems.len(), 1, "{:?}", elsewhere.problems);
    }
    assert!(world.broker(1).status().await.tiers.unwrap().unshipped_age_ms >= 70_000);

    world.set_etcd(Weather::Calm);
    world.set_bucket(Weather::Calm);
    world.settle().await;
    rest(5).await;
    assert_eq!(unshipped().await, 0);
    assert_eq!(health(&world, 2).await.doubts, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn another_brokers_outage_is_one_line_with_its_unshipped_bytes() {
    let world = with_unuploaded_records(1, "replica").await;
    rest(120).await;
    let health = health(&world, 3).await;
    assert_eq!(health.totals.unshipped_bytes, world.broker(1).status().await.tiers.unwrap().unshipped_bytes);
    assert!(health.totals.unshipped_bytes > 1000 && health.totals.unshipped_age_ms >= 120_000);
    assert_eq!(health.problems.len(), 1, "{:?}", health.problems);
    assert!(health.problems[0].starts_with("broker 1: waiting for the bucket: "), "{:?}", health.problems);
}

#[tokio::test(start_paused = true)]
async fn a_dead_broker_is_listed_with_its_time_by_every_broker_until_it_is_drained() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 1, &[]).await;
    let killed_ms = world.broker(2).joined.host.now_ms();
    world.kill(1).await;
    rest(60).await;
    // Broker 3 does not remember it after this, and hears of it from broker 2.
    world.stop(3).await.unwrap();
    world.start(3).await.unwrap();
    world.settle().await;
    rest(5).await;
    for id in [2, 3] {
        let health = health(&world, id).await;
        assert_eq!(states(&health), [BrokerState::Down, BrokerState::Up, BrokerState::Up]);
        let since_ms = health.brokers[0].down_since_ms.unwrap();
        assert!((killed_ms..killed_ms + 5000).contains(&since_ms));
        let since = health.brokers[0].down_since().unwrap();
        let line = format!("broker 1 is down, since {since}; its log 0, with 1 partition, moved to broker 2");
        assert_eq!(health.problems, [line]);
    }
    world.command(AdminCommand::Drain(NodeId(1))).await.unwrap();
    rest(1).await;
    for id in [2, 3] {
        assert_eq!(states(&health(&world, id).await), [BrokerState::Up; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_nobody_serves_is_a_doubt_and_its_failover_a_possible_loss() {
    let mut world = with_unuploaded_records(0, "async").await;
    world.wipe(1).await;
    rest(10).await;
    assert_eq!(health(&world, 2).await.doubts, ["no broker serves log 0"]);
    assert_eq!(replicas(&world, 2), [1]);
    assert!(
        world.broker(2).joined.cluster.outage(PartitionId(0)).unwrap().starts_with("log 0 is not served")
    );

    world.command(AdminCommand::Takeover(LogId(0))).await.unwrap();
    rest(1).await;
    assert_eq!(health(&world, 3).await.doubts, [""; 0]);
    assert_eq!(world.log(0).lossy_epoch, Some(world.log(0).epoch));
    assert_eq!(world.broker(2).joined.cluster.outage(PartitionId(0)), None);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_does_not_answer_or_is_too_old_to_is_a_doubt() {
    let world = World::of_three(0).await;
    world.network.cut(1, 3);
    rest(10).await;
    let cut_off = health(&world, 3).await;
    assert_eq!(states(&cut_off), [BrokerState::Silent, BrokerState::Up, BrokerState::Up]);
    assert_eq!(cut_off.doubts, ["there is no report from broker 1"]);

    let present = world.broker(3).joined.state.view().broker(NodeId(2)).unwrap().clone();
    let released = to_json(&Registration { protocol: 1..=1, ..present });
    world.etcd.with(|state| state.put(broker_key(NodeId(2)), released));
    rest(3).await;
    let mixed = health(&world, 3).await;
    assert_eq!(mixed.brokers[1].state, BrokerState::Unknown);
    assert_eq!(mixed.doubts, ["there is no report from brokers 1, 2"]);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_a_broker_has_not_read_of_is_a_doubt_once_its_leader_dies() {
    let mut world = World::of_three(0).await;
    world.running[&3].process.link.set(Weather::Down);
    world.start(4).await.unwrap();
    rest(5).await;
    world.broker(1).create("t", 4, &[("durability", "async")]).await;
    rest(5).await;
    assert_eq!(world.broker(3).joined.engine.catalog_log().placement().logs().len(), 3);
    assert_eq!(health(&world, 3).await.doubts, [""; 0]);
    world.kill(4).await;
    rest(10).await;
    assert_eq!(health(&world, 3).await.doubts, ["no broker serves log 3"]);
}
