//! Compaction, erasure and purging of a partition whose records are in several logs.

use std::time::Duration;

use tierlog_core::{Durability, NodeId, Offset, PartitionId, TopicChange};
use tierlog_engine::ReaderMode;
use tierlog_engine::simulation::changelog::{self, Changelog};
use tierlog_engine::simulation::copies::Restore;
use tierlog_engine::simulation::entries::{compact, erase, keys, put, shown, text, wait_for_erasures};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::{EVERYTHING, rest};
use tierlog_engine::simulation::traces::Traces;
use tierlog_server::cluster::AdminCommand;

use super::world::World;

/// Three brokers with a follower for each log and a cache on each disk, which delete objects after ten seconds.
async fn start() -> World {
    let mut world = World::new(0, 1);
    world.rig.options.delete_grace = Duration::from_secs(10);
    world.rig.options.cache_disk_size = 1 << 20;
    world.options.takeover_after = Duration::from_secs(2);
    for id in 1..=3 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    world
}

async fn move_to(world: &World, topic: &str, broker: i32) {
    world
        .command(AdminCommand::Move { topic: topic.into(), partition: 0, to: NodeId(broker) })
        .await
        .unwrap();
}

/// Writes the first batch to `t` on broker 1, the second on broker 2, and so on.
async fn spread(world: &World, settings: &[(&str, &str)], batches: &[&str]) -> PartitionId {
    let partition = world.any().create("t", 1, settings).await[0];
    for (broker, entries) in (1..=3).cycle().zip(batches) {
        move_to(world, "t", broker).await;
        put(&**world.any(), "t", entries).await;
    }
    partition
}

#[tokio::test(start_paused = true)]
async fn an_erased_key_leaves_every_log_follower_and_cache_after_moves() {
    let mut world = start().await;
    spread(&world, &[], &["a=first b=1", "a=second c=2", "a=third d=3"]).await;
    let follower = world.rig.read(ReaderMode::Follow).await.unwrap();
    let broker = world.broker(1);
    rest(2).await;
    assert_eq!(shown(&**broker, "t").await, shown(&*follower, "t").await);
    let before = world.traces().await;
    assert!(before.has("first", "disk 2/cache") && before.has("third", "bucket/tail"));
    assert!(
        before.has("third", "disk 2/") && (before.has("third", "disk 0/") || before.has("third", "disk 1/"))
    );
    assert_eq!(world.rig.postings_of(b"a", 3).await, 2);
    assert_eq!(broker.removals().unwrap().measure_erasure("t", &keys("a")).await.unwrap().records, 3);

    erase(&**broker, "t", "a").await;
    let left = "1:b=1 3:c=2 5:d=3";
    assert_eq!(shown(&**broker, "t").await, left);
    assert_eq!(text(&broker.read_by_key("t", "0", b"a", Offset(0), EVERYTHING).await.unwrap()), "");
    for mode in [ReaderMode::Snapshot, ReaderMode::SnapshotWithTrimmed] {
        assert_eq!(shown(&*world.rig.read(mode).await.unwrap(), "t").await, left);
    }
    rest(3).await;
    assert_eq!(shown(&*follower, "t").await, left);

    wait_for_erasures(&**broker).await;
    let disks = Vec::from_iter(world.disks.values().chain([&follower.process.disk]).map(|disk| &**disk));
    let after = Traces::of(&world.rig, &disks).await;
    ["first", "second", "third"].into_iter().for_each(|value| after.assert_lacks(value));
    assert_eq!(world.rig.postings_of(b"a", 3).await, 0);
    assert_eq!(shown(&**broker, "t").await, left);
    assert_eq!(world.rig.verify().await.unwrap().records, 3);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_was_down_during_an_erasure_never_shows_the_records_and_drops_them() {
    let mut world = start().await;
    spread(&world, &[], &["a=secret b=1"]).await;
    world.kill(1).await;
    world.settle().await;
    erase(&**world.any(), "t", "a").await;
    wait_for_erasures(&**world.any()).await;
    assert!(world.traces().await.has("secret", "disk 0/"));

    world.start(1).await.unwrap();
    world.settle().await;
    assert_eq!(world.log(0).owner, Some(NodeId(1)));
    assert_eq!(shown(&**world.broker(1), "t").await, "1:b=1");
    rest(10).await;
    world.traces().await.assert_lacks("secret");
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_has_lost_a_log_drops_what_it_had_cached_of_it() {
    let world = start().await;
    spread(&world, &[], &["a=secret b=1"]).await;
    world.broker(1).offload(true).await.unwrap();
    assert_eq!(shown(&**world.broker(1), "t").await, "0:a=secret 1:b=1");
    rest(1).await;
    assert!(world.traces().await.has("secret", "disk 0/cache"));

    *world.running[&1].etcd.weather.lock() = Weather::Down;
    let other = world.broker(2);
    world.until(|| other.joined.cluster.status().logs[0].owner.is_some_and(|id| id != NodeId(1))).await;
    rest(5).await;
    erase(&**other, "t", "a").await;
    rest(60).await;
    world.traces().await.assert_lacks("secret");
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_waits_for_the_earlier_log_that_has_its_value() {
    let world = start().await;
    let settings = [("cleanup.policy", "compact"), ("compaction", "true"), ("delete.retention.ms", "0")];
    spread(&world, &settings, &["a=1 b=2"]).await;
    move_to(&world, "t", 2).await;
    *world.running[&1].process.link.refused.lock() = Some("archives/");
    put(&**world.any(), "t", "a c=3 c=4").await;
    world.broker(2).offload(false).await.unwrap();
    rest(100).await;
    assert_eq!(shown(&**world.any(), "t").await, "0:a=1 1:b=2 2:a 4:c=4");

    *world.running[&1].process.link.refused.lock() = None;
    rest(100).await;
    assert_eq!(shown(&**world.any(), "t").await, "1:b=2 4:c=4");
}

#[tokio::test(start_paused = true)]
async fn trimmed_records_and_a_deleted_topic_are_purged_from_earlier_logs() {
    let world = start().await;
    let broker = world.any();
    broker.create("doomed", 1, &[]).await;
    move_to(&world, "doomed", 1).await;
    put(&**broker, "doomed", "a=deleted").await;
    let partition = spread(&world, &[], &["a=trimmed b=1", "c=2"]).await;
    assert_eq!(shown(&**broker, "t").await, "0:a=trimmed 1:b=1 2:c=2");
    broker.trim(partition, Offset(1)).await.unwrap();
    broker.change_topic(TopicChange::Delete { topic: "doomed".into() }).await.unwrap();
    rest(20).await;
    compact(&**broker).await;
    rest(30).await;
    let traces = world.traces().await;
    traces.assert_lacks("trimmed");
    traces.assert_lacks("deleted");
    assert_eq!(shown(&**broker, "t").await, "1:b=1 2:c=2");
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_bucket_after_any_request_of_a_removal_restores() {
    let mut world = start().await;
    let broker = world.any();
    let mut random = world.rig.random.fork();
    let mut changelogs = Changelog::create_all(&**broker, Durability::Replica).await;
    changelogs.truncate(1);
    for to in [1, 2, 1] {
        move_to(&world, changelogs[0].topic, to).await;
        for _ in 0..4 {
            changelogs[0].write(&**broker, &mut random).await.unwrap();
        }
    }
    world.rig.start_copying(&changelogs, usize::MAX);
    changelogs[0].erase(&**broker, &mut random).await.unwrap();
    changelogs[0].trim(&**broker, &mut random).await.unwrap();
    assert!(changelog::settle(&mut changelogs, &**broker).await);
    wait_for_erasures(&**broker).await;
    assert!(world.rig.check_copies(Restore::AsReader).await > 50);
}
