//! Partitions and logs that are sent elsewhere.

use std::time::Duration;

use tierlog_core::{NodeId, Offset, PartitionId, TopicChange};
use tierlog_engine::ReaderMode;
use tierlog_engine::simulation::rig::{EVERYTHING, numbered, rest};
use tierlog_server::cluster::AdminCommand;

use super::world::{World, offsets, sent};

async fn move_to(world: &World, broker: i32) {
    world.command(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(broker) }).await.unwrap();
}

/// Ten records on each of brokers 1, 2, 1 and 3.
async fn after_three_moves(mut world: World) -> World {
    for id in 1..=3 {
        world.start(id).await.unwrap();
    }
    world.any().create("t", 1, &[]).await;
    for (broker, first) in [(1, 0), (2, 10), (1, 20), (3, 30)] {
        move_to(&world, broker).await;
        world.any().fill("t", first..first + 10).await;
        rest(100).await;
    }
    world
}

#[tokio::test(start_paused = true)]
async fn offsets_lookups_producers_and_epochs_carry_on() {
    let mut world = after_three_moves(World::new(0, 1)).await;
    let read_only = world.rig.read(ReaderMode::Follow).await.unwrap();
    let batch = [sent(PartitionId(0), 7, 0, &numbered(40, 100))];
    world.any().append(&batch).await.durable.await.unwrap();
    let epoch_before = world.any().bounds(PartitionId(0)).await.unwrap().epoch;
    let archives_before = world.rig.keys("archives/").await;
    move_to(&world, 2).await;
    assert_eq!(world.any().append(&batch).await.places[0].as_ref().unwrap().base_offset, Offset(40));
    world.any().fill("t", 41..42).await;
    let broker = world.broker(2);
    let archives = world.rig.keys("archives/").await;
    assert!(
        archives_before.iter().all(|key| archives.contains(key))
            && archives.len() == archives_before.len() + 1
    );
    let details = broker.describe_shard(PartitionId(0)).await.unwrap();
    assert!(details.bounds.epoch > epoch_before && details.bytes > 4200);
    assert_eq!(
        broker.joined.cluster.leader(PartitionId(0)).map(|leader| (leader.node_id, leader.epoch)),
        Some((NodeId(2), details.bounds.epoch))
    );
    assert_eq!(details.epochs.end_of(epoch_before, details.bounds.end), Offset(41));

    rest(5).await;
    let snapshot = world.rig.read(ReaderMode::Snapshot).await.unwrap();
    for storage in [&*broker.joined.local, &**world.broker(3), &snapshot.engine, &read_only.engine] {
        assert_eq!(offsets(storage, "t").await, 0..42);
        for number in [0, 15, 29, 30, 41] {
            let found = storage
                .read_by_key("t", "0", number.to_string().as_bytes(), Offset(0), EVERYTHING)
                .await
                .unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|stored| stored.offset)), [Offset(number)]);
            assert_eq!(
                storage.get_offset_by_timestamp("t", "0", number as i64).await,
                Ok(Some(Offset(number)))
            );
        }
    }
    let report = world.rig.verify().await.unwrap();
    assert!(report.is_sound());
    assert_eq!(report.records, 42);
    world.rig.remove(&archives_before[0]).await;
    assert_eq!(world.rig.verify().await.unwrap().lost[0].offsets, Offset(0)..Offset(10));
}

#[tokio::test(start_paused = true)]
async fn retention_reaches_what_was_left_in_earlier_logs() {
    for (setting, value, first) in [("retention.ms", "250000", 20), ("retention.bytes", "4300", 10)] {
        let mut world = World::new(0, 0);
        world.rig.options.delete_grace = Duration::from_secs(60);
        let mut world = after_three_moves(world).await;
        let configure = async |value: &str| {
            let values = vec![(setting.to_owned(), Some(value.to_owned()))];
            world
                .any()
                .change_topic(TopicChange::Configure { topic: "t".into(), values, reset_others: false })
                .await
                .unwrap();
        };
        configure(value).await;
        rest(10).await;
        configure("-1").await;
        assert_eq!(offsets(&**world.any(), "t").await, first..40);
        assert_eq!(
            offsets(&world.rig.read(ReaderMode::SnapshotWithTrimmed).await.unwrap().engine, "t").await,
            0..40
        );
        rest(240).await;
        assert_eq!(world.rig.keys("archives/").await.len() as u64, 3 - first / 10);
        assert_eq!(offsets(&**world.any(), "t").await, first..40);
        assert!(world.rig.verify().await.unwrap().is_sound());
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_is_finished_or_never_begun_wherever_its_leader_dies() {
    for steps in (0..60).step_by(2) {
        let mut world = World::of_three(1).await;
        world.any().create("t", 1, &[]).await;
        world.any().fill("t", 0..3).await;
        world.running[&1].process.life.die_after(steps);
        // The move fails if its leader dies in time.
        let _ = world
            .broker(2)
            .joined
            .cluster
            .execute(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(3) })
            .await;
        world.wipe(1).await;
        world.settle().await;
        rest(11).await;
        world.any().fill("t", 3..4).await;
        assert_eq!(offsets(&**world.any(), "t").await, 0..4, "after {steps} steps");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_broker_takes_its_share_and_a_drained_one_can_be_deleted() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 12, &[]).await;
    world.any().fill("t", 0..5).await;
    world.any().commit_offset("g", "t", "0", Offset(3)).await.unwrap();
    let shares = |world: &World| {
        let logs = world.any().joined.cluster.status().logs;
        [1, 2, 3, 4].map(|id| {
            logs.iter().filter(|log| log.owner == Some(NodeId(id))).map(|log| log.partitions).sum::<u64>()
        })
    };
    assert_eq!(shares(&world), [4, 4, 4, 0]);
    world.start(4).await.unwrap();
    world.command(AdminCommand::Rebalance).await.unwrap();
    assert_eq!(shares(&world), [3, 3, 3, 3]);

    world.command(AdminCommand::Drain(NodeId(1))).await.unwrap();
    let refusal = world
        .command(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(1) })
        .await
        .unwrap_err();
    assert!(refusal.to_string().starts_with("broker 1 is drained"));
    rest(5).await;
    assert_eq!(world.disks[&1].files("commitlog"), [""; 0].map(std::path::PathBuf::from));
    world.wipe(1).await;
    world.command(AdminCommand::Rebalance).await.unwrap();
    assert_eq!(shares(&world), [0, 4, 4, 4]);
    assert_eq!(offsets(&**world.any(), "t").await, 0..5);
    assert_eq!(world.any().get_offset_by_group("g").await.unwrap()[0].offset, Offset(3));
}

/// Otherwise a fetch session that leaves the partition out would never be told to look for its new leader.
#[tokio::test(start_paused = true)]
async fn a_watcher_on_the_old_leader_hears_of_a_move() {
    let world = World::of_three(1).await;
    let partition = world.any().create("t", 1, &[]).await[0];
    move_to(&world, 1).await;
    rest(5).await;
    let old = world.broker(1).joined.local.clone();
    let mut watcher = old.watcher().unwrap();
    watcher.watch(partition);
    move_to(&world, 2).await;
    assert_eq!(watcher.take_changed(), [partition].into());
    assert_eq!(old.bounds(partition).await.unwrap_err().kind(), tierlog_core::ErrorKind::NotOwner);
}
