//! A leader that comes back on its own disk. Partition 0 is on log 0, which broker 1 leads and broker 2 follows.

use std::time::Duration;

use tierlog_core::{Commit, NodeId, Offset, PartitionId, TopicChange};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;

use super::failover::with_unuploaded_records;
use super::world::{LEASE, World, offsets};

async fn assert_nothing_lost(world: &World, records: u64) {
    world.settle().await;
    assert_eq!(offsets(&**world.any(), "t").await, 0..records);
    assert_eq!(world.log(0).may_have_lost, None);
}

/// The leader has lost records with its power, and its follower has lost its lease.
async fn after_a_power_cut() -> World {
    let mut world = World::new(0, 1);
    world.rig.options.flush_interval = Duration::from_hours(1);
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    world.any().create("t", 1, &[]).await;
    world.any().fill("t", 0..1).await;
    // This fsyncs the segment, so that it has its name.
    world.any().trim(PartitionId(0), Offset(0)).await.unwrap();
    world.running[&1].process.link.set(Weather::Down);
    world.any().fill("t", 1..200).await;
    world.set_etcd(Weather::Down);
    world.kill(1).await;
    let segment = std::fs::File::options().write(true).open(&world.disks[&1].files("commitlog")[0]).unwrap();
    segment.set_len(4096).unwrap();
    rest(2 * LEASE.as_secs()).await;
    world
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_a_follower_that_has_no_lease_yet() {
    for etcd_forgets in [false, true] {
        let mut world = after_a_power_cut().await;
        if etcd_forgets {
            world.etcd.with(|state| state.lose_everything());
        }
        world.launch(1, 1);
        rest(30).await;
        world.set_etcd(Weather::Calm);
        assert_nothing_lost(&world, 200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_says_what_it_may_have_lost_if_the_follower_stays_away() {
    let mut world = after_a_power_cut().await;
    world.launch(1, 1);
    rest(70).await;
    assert!(world.log(0).may_have_lost.unwrap().contains("\"t\" partition 0 from offset"));
}

#[tokio::test(start_paused = true)]
async fn at_sync_it_needs_no_follower() {
    let mut world = with_unuploaded_records(1, "sync").await;
    world.network.cut(1, 2);
    world.broker(1).fill("t", 10..12).await;
    world.kill(1).await;
    world.launch(1, 1);
    rest(90).await;
    world.network.mend();
    assert_nothing_lost(&world, 12).await;
}

#[tokio::test(start_paused = true)]
async fn at_sync_it_keeps_the_log_however_long_that_takes_to_open() {
    let mut world = with_unuploaded_records(0, "sync").await;
    world.kill(1).await;
    rest(55).await;
    world.launch(1, 1);
    world
        .until(|| {
            world.broker(2).joined.cluster.status().logs[0].waiting.iter().any(|why| why.contains("opening"))
        })
        .await;
    world.running[&1].process.link.set(Weather::Down);
    rest(120).await;
    world.set_bucket(Weather::Calm);
    assert_nothing_lost(&world, 10).await;
}

#[tokio::test(start_paused = true)]
async fn it_is_waited_for_until_what_it_took_at_a_lower_level_is_uploaded() {
    let mut world = with_unuploaded_records(0, "sync").await;
    rest(1).await;
    let values = vec![("durability".into(), Some("bucket".into()))];
    world
        .broker(2)
        .change_topic(TopicChange::Configure { topic: "t".into(), values, reset_others: false })
        .await
        .unwrap();
    world.kill(1).await;
    rest(30).await;
    world.start(1).await.unwrap();
    assert_nothing_lost(&world, 10).await;
    world.wipe(1).await;
    rest(1).await;
    assert!(world.log(0).serving);
}

#[tokio::test(start_paused = true)]
async fn it_is_waited_for_though_etcd_is_back_from_a_snapshot_that_names_another() {
    let mut world = World::of_three(0).await;
    world.any().create("t", 1, &[("durability", "sync")]).await;
    let snapshot = world.etcd.with(|state| state.keys.clone());
    world.stop(1).await.unwrap();
    let NodeId(leader) = world.log(0).owner.unwrap();
    world.running[&leader].process.link.set(Weather::Down);
    world.broker(leader).fill("t", 0..10).await;
    for id in 2..=3 {
        world.kill(id).await;
    }
    world.etcd.with(|state| state.restore(snapshot));
    world.launch(1, 1);
    rest(30).await;
    for id in 2..=3 {
        world.launch(id, id);
    }
    assert_nothing_lost(&world, 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_into_records_that_every_replica_lost_with_its_power_moves_back() {
    let mut world = World::new(0, 1);
    world.rig.options.flush_interval = Duration::from_hours(1);
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    let partition = world.any().create("t", 1, &[]).await[0];
    world.any().fill("t", 0..1).await;
    world.any().trim(partition, Offset(0)).await.unwrap();
    world.set_bucket(Weather::Down);
    world.any().fill("t", 1..200).await;
    let lost_in = world.any().bounds(partition).await.unwrap().epoch;
    world.set_etcd(Weather::Down);
    // The follower had fsynced nothing.
    world.wipe(2).await;
    world.kill(1).await;
    let segment = std::fs::File::options().write(true).open(&world.disks[&1].files("commitlog")[0]).unwrap();
    segment.set_len(4096).unwrap();
    rest(2 * LEASE.as_secs()).await;
    for id in 1..=2 {
        world.launch(id, id);
    }
    world.settle().await;

    let broker = world.any();
    let kept = broker.bounds(partition).await.unwrap().end;
    assert!(kept < Offset(150) && world.log(0).may_have_lost.is_none());
    broker.fill("t", kept.0..200).await;
    let late = Commit { epoch: Some(lost_in), ..Commit::at(Offset(150)) };
    broker.commit_group("g", vec![(partition, Some(late))]).await.unwrap().await.unwrap();
    let (_, commit) = broker.group_commits("g").await.unwrap().remove(0);
    assert_eq!(commit.offset, kept);
}
