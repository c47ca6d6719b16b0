//! A bucket that has room only for manifests.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Offset, StorageAdapter};

use super::faulty_bucket::size_of_data;
use super::rig::{Broker, Rig, rest};
use super::short_timers_rig;
use crate::ReaderMode;

async fn leave_room(rig: &Rig, broker: &Broker, bytes: u64) {
    let capacity = size_of_data(&rig.objects).await + bytes;
    *broker.process.link.capacity.lock() = Some(capacity);
}

async fn assert_has_caught_up(rig: &mut Rig, broker: &Broker) {
    assert_eq!(broker.tiers().await.unarchived_bytes, 0);
    assert_eq!(broker.status().await.problems, [""; 0]);
    assert!(rig.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn retention_makes_room_and_the_bucket_restores_after_each_request() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    broker.fill("lasting", 1, 100).await;
    for _ in 0..4 {
        broker.fill("brief", 10, 1000).await;
        broker.offload(true).await.unwrap();
    }
    leave_room(&rig, &broker, 0).await;
    broker.fill("lasting", 5, 1000).await;
    broker.fill("brief", 5, 1000).await;
    rest(30).await;

    let snapshots = Arc::new(Mutex::new(Vec::new()));
    let taken = snapshots.clone();
    *broker.process.link.watcher.lock() = Some(Box::new(move |objects| taken.lock().push(objects.fork())));
    broker.set("brief", "retention.ms", "1000").await;
    rest(120).await;
    *broker.process.link.watcher.lock() = None;
    assert_has_caught_up(&mut rig, &broker).await;
    assert!(size_of_data(&rig.objects).await < 10_000);
    broker.has("lasting", 0..6).await;

    let snapshots = std::mem::take(&mut *snapshots.lock());
    let mut last_checked_keys = Vec::new();
    for objects in snapshots {
        let mut snapshot = rig.on(objects);
        let keys = snapshot.keys("").await;
        // A refused request changes nothing.
        if keys == last_checked_keys {
            continue;
        }
        last_checked_keys = keys;
        assert!(snapshot.verify().await.unwrap().is_sound());
        let restored = snapshot.start_empty().await;
        assert_eq!(restored.offsets("lasting").await[0], 0);
        // However many of these are left, this checks each one.
        restored.offsets("brief").await;
        restored.kill().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_trim_that_was_never_uploaded_holds_for_a_read_only_broker_and_a_new_leader() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    broker.fill("t", 30, 100_000).await;
    broker.offload(true).await.unwrap();
    let read_only = rig.read(ReaderMode::Follow).await.unwrap();
    *broker.process.link.capacity.lock() = Some(0);
    broker.fill("t", 1, 100).await;
    broker.trim(broker.create("t", &[]).await.unwrap(), Offset(20)).await.unwrap();
    rest(120).await;
    assert_eq!(rig.keys("archives/").await.len(), 1);
    read_only.has("t", 20..30).await;

    let mut elsewhere = rig.on(rig.objects.fork());
    elsewhere.start_empty().await.has("t", 20..30).await;
    let disk = broker.kill().await;
    disk.lose_power(&mut rig.random);
    rig.start(&disk).await.unwrap().has("t", 20..31).await;
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_that_has_no_room_keeps_no_dead_archive() {
    let mut rig = short_timers_rig();
    rig.options.segment_size = 8 << 20;
    let broker = rig.start_empty().await;
    for topic in ["rewritten", "dropped"] {
        broker.fill(topic, 50, 100_000).await;
        broker.offload(true).await.unwrap();
    }
    leave_room(&rig, &broker, 100_000).await;
    for (topic, first) in [("rewritten", 35), ("dropped", 50)] {
        broker.trim(broker.create(topic, &[]).await.unwrap(), Offset(first)).await.unwrap();
    }
    rest(120).await;
    assert_has_caught_up(&mut rig, &broker).await;
    assert_eq!(size_of_data(&rig.objects).await / 1_000_000, 2);
}

#[tokio::test(start_paused = true)]
async fn tail_chunks_that_fill_it_go_once_their_records_have_been_dead_for_the_grace() {
    let mut rig = short_timers_rig();
    rig.options.segment_age = Duration::from_secs(30);
    rig.options.delete_grace = Duration::from_secs(300);
    let broker = rig.start_empty().await;
    broker.fill("t", 8, 100_000).await;
    rest(5).await;
    leave_room(&rig, &broker, 0).await;
    broker.fill("t", 30, 100_000).await;
    broker.set("t", "retention.ms", "1000").await;
    rest(290).await;
    rig.read(ReaderMode::SnapshotWithTrimmed).await.unwrap().has("t", 0..8).await;

    rest(500).await;
    assert_has_caught_up(&mut rig, &broker).await;
    assert_eq!(size_of_data(&rig.objects).await, 0);
    broker.kill().await;
    rig.start_empty().await.has("t", 38..38).await;
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_fails_half_way_leaves_no_archive_behind() {
    let mut rig = short_timers_rig();
    rig.options.delete_grace = Duration::from_secs(3600);
    let broker = rig.start_empty().await;
    *broker.process.link.refused.lock() = Some("index/");
    broker.fill("t", 1, 100).await;
    rest(120).await;
    assert!(rig.keys("archives/").await.len() <= 1);
}
