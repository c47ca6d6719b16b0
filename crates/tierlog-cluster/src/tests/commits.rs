//! Groups' commits while the leader epoch of their partition changes. The partition starts on broker 1.

use tierlog_core::parts::EpochHistory;
use tierlog_core::{Commit, Epoch, LogId, NodeId, Offset, PartitionId};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;
use tierlog_server::cluster::AdminCommand;

use super::world::World;

const PARTITION: PartitionId = PartitionId(0);

async fn with_ten_records(followers: usize, level: &str) -> (World, Epoch) {
    let world = World::of_three(followers).await;
    world.any().create("t", 1, &[("durability", level)]).await;
    world.any().fill("t", 0..10).await;
    let epoch = present(&world).await;
    (world, epoch)
}

async fn present(world: &World) -> Epoch {
    world.any().bounds(PARTITION).await.unwrap().epoch
}

async fn commit(world: &World, group: &str, offset: u64, epoch: Option<Epoch>) {
    let commit = Commit { epoch, ..Commit::at(Offset(offset)) };
    world.any().commit_group(group, vec![(PARTITION, Some(commit))]).await.unwrap().await.unwrap();
}

async fn committed(world: &World, group: &str) -> (u64, Option<Epoch>) {
    let (_, commit) = world.any().group_commits(group).await.unwrap().remove(0);
    (commit.offset.0, commit.epoch)
}

async fn move_to(world: &World, broker: i32) {
    world.command(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(broker) }).await.unwrap();
}

/// A group whose commits are on another log than the partition, so that they outlive its loss.
async fn group_elsewhere(world: &World, prefix: &str) -> String {
    for number in 0.. {
        let group = format!("{prefix}-{number}");
        if world.any().joined.cluster.coordinator(&group).await.unwrap() != NodeId(1) {
            return group;
        }
    }
    unreachable!("some group is on another broker")
}

#[tokio::test(start_paused = true)]
async fn a_stale_epoch_moves_no_commit_after_a_failover_that_lost_nothing() {
    let (mut world, stale) = with_ten_records(1, "replica").await;
    world.wipe(1).await;
    world.any().fill("t", 10..20).await;
    commit(&world, "g", 20, Some(stale)).await;
    assert_eq!(committed(&world, "g").await, (20, Some(present(&world).await)));
}

#[tokio::test(start_paused = true)]
async fn a_stale_epoch_moves_no_commit_after_a_move_or_a_handover() {
    for level in ["async", "replica"] {
        let (mut world, stale) = with_ten_records(1, level).await;
        move_to(&world, 2).await;
        world.any().fill("t", 10..20).await;
        commit(&world, "g", 20, Some(stale)).await;
        assert_eq!(committed(&world, "g").await, (20, Some(present(&world).await)), "{level}");

        world.stop(2).await.unwrap();
        world.start(2).await.unwrap();
        world.settle().await;
        world.any().fill("t", 20..30).await;
        commit(&world, "g", 30, Some(stale)).await;
        assert_eq!(committed(&world, "g").await, (30, Some(present(&world).await)), "{level}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_into_a_lost_tail_moves_back_whenever_it_was_made() {
    let (mut world, lost_in) = with_ten_records(0, "async").await;
    let before = group_elsewhere(&world, "before").await;
    let unlabelled = group_elsewhere(&world, "unlabelled").await;
    rest(5).await;
    world.running[&1].process.link.set(Weather::Down);
    world.broker(1).fill("t", 10..20).await;
    for (group, epoch) in [(&before, Some(lost_in)), (&unlabelled, None)] {
        let commit = Commit { epoch, ..Commit::at(Offset(20)) };
        world.broker(2).commit_group(group, vec![(PARTITION, Some(commit))]).await.unwrap().await.unwrap();
    }
    world.wipe(1).await;
    rest(5).await;
    world.command(AdminCommand::Takeover(LogId(0))).await.unwrap();

    world.any().fill("t", 10..30).await;
    commit(&world, "after", 20, Some(lost_in)).await;
    move_to(&world, 3).await;
    commit(&world, "after a move", 20, Some(lost_in)).await;
    for group in [before.as_str(), unlabelled.as_str(), "after", "after a move"] {
        assert_eq!(committed(&world, group).await, (10, Some(lost_in)), "{group}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_offset_gets_its_own_epoch_and_history_is_handed_over_without_what_expired() {
    let (world, first) = with_ten_records(1, "replica").await;
    move_to(&world, 2).await;
    world.any().fill("t", 10..20).await;
    let second = present(&world).await;
    commit(&world, "g", 10, Some(second)).await;
    assert_eq!(committed(&world, "g").await, (10, Some(first)));

    world.any().trim(PARTITION, Offset(15)).await.unwrap();
    move_to(&world, 3).await;
    let mut left = EpochHistory::default();
    left.record(second, Offset(10));
    assert_eq!(world.any().describe_shard(PARTITION).await.unwrap().epochs, left);
}

#[tokio::test(start_paused = true)]
async fn a_commit_past_the_end_with_no_epoch_stays_where_it_is() {
    let (world, _) = with_ten_records(1, "replica").await;
    commit(&world, "g", 500, None).await;
    move_to(&world, 2).await;
    assert_eq!(committed(&world, "g").await, (500, None));
}
