//! Retention under a wall clock that is wrong for a while.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Offset, StorageAdapter, TopicChange};

use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, rest};
use super::short_timers_rig;

const YEAR_MS: i64 = 365 * 24 * 3600 * 1000;

/// Starts a broker whose clock is wrong from the start.
async fn start_with_clock_error(rig: &mut Rig, disk: &Arc<Disk>, error_ms: i64) -> Broker {
    let process = rig.process(disk);
    process.host.set_clock_error_ms(error_ms);
    let engine = process.open().await.unwrap();
    Broker { engine, process }
}

#[tokio::test(start_paused = true)]
async fn a_record_from_the_future_goes_with_those_after_it_however_often_the_broker_restarts() {
    for is_archived in [false, true] {
        let mut rig = Rig::new(0);
        rig.options.offload = is_archived;
        let mut broker = start_with_clock_error(&mut rig, &Disk::new(), YEAR_MS).await;
        broker.create("t", &[("retention.ms", "1h")]).await.unwrap();
        broker.fill("t", 1, 100).await;
        broker.process.host.set_clock_error_ms(0);
        broker.fill("t", 5000, 100).await;
        if is_archived {
            broker.offload(true).await.unwrap();
        }
        for _ in 0..2 {
            rest(1700).await;
            let disk = broker.kill().await;
            broker = rig.start(&disk).await.unwrap();
        }
        rest(60).await;
        broker.has("t", 0..5001).await;
        broker.fill("t", 1, 100).await;
        rest(200).await;
        broker.has("t", 5001..5002).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_last_record_from_the_future_goes_once_it_has_been_there_for_the_retention() {
    let mut rig = Rig::new(0);
    let broker = start_with_clock_error(&mut rig, &Disk::new(), YEAR_MS).await;
    broker.create("t", &[("retention.ms", "1h")]).await.unwrap();
    broker.fill("t", 1, 100).await;
    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    rest(3590).await;
    broker.has("t", 0..1).await;
    rest(30).await;
    broker.has("t", 1..1).await;
}

#[tokio::test(start_paused = true)]
async fn a_young_record_between_two_wrong_clocks_stays() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.create("t", &[("retention.ms", "1h")]).await.unwrap();
    for error_ms in [YEAR_MS, 0, -YEAR_MS] {
        broker.process.host.set_clock_error_ms(error_ms);
        broker.fill("t", 1, 100).await;
    }
    broker.process.host.set_clock_error_ms(0);
    rest(3500).await;
    broker.has("t", 0..3).await;
    rest(200).await;
    broker.has("t", 3..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_behind_expires_nothing_early() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.create("t", &[("retention.ms", "1h")]).await.unwrap();
    broker.fill("t", 3, 100).await;
    let disk = broker.kill().await;
    let broker = start_with_clock_error(&mut rig, &disk, -YEAR_MS).await;
    broker.fill("t", 3, 100).await;
    rest(3500).await;
    broker.has("t", 0..6).await;
    rest(200).await;
    broker.has("t", 6..6).await;
}

#[tokio::test(start_paused = true)]
async fn a_jump_ahead_deletes_nothing_unless_it_lasts() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.create("t", &[("retention.ms", "7d")]).await.unwrap();
    for topic in ["trimmed", "deleted", "t"] {
        broker.fill(topic, 1, 100).await;
        broker.offload(true).await.unwrap();
    }
    broker.trim(broker.create("trimmed", &[]).await.unwrap(), Offset(1)).await.unwrap();
    broker.change_topic(TopicChange::Delete { topic: "deleted".into() }).await.unwrap();
    rest(60).await;

    broker.process.host.set_clock_error_ms(YEAR_MS);
    rest(3000).await;
    assert!(broker.status().await.problems.concat().contains("the clock has jumped ahead"));
    broker.process.host.set_clock_error_ms(0);
    rest(3000).await;
    assert_eq!(broker.status().await.problems, [""; 0]);
    broker.has("t", 0..1).await;
    assert_eq!(rig.keys("archives/").await.len(), 3);
    broker.change_topic(TopicChange::Restore { topic: "deleted".into() }).await.unwrap();

    broker.process.host.set_clock_error_ms(YEAR_MS);
    rest(3700).await;
    broker.has("t", 1..1).await;
    assert_eq!(broker.status().await.problems, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_was_condemned_in_the_future_is_deleted_after_its_grace() {
    let mut rig = short_timers_rig();
    rig.options.delete_grace = Duration::from_secs(600);
    let broker = start_with_clock_error(&mut rig, &Disk::new(), YEAR_MS).await;
    broker.fill("t", 1, 100).await;
    broker.offload(true).await.unwrap();
    broker.trim(broker.create("t", &[]).await.unwrap(), Offset(1)).await.unwrap();
    rest(60).await;

    let disk = broker.kill().await;
    let _broker = rig.start(&disk).await.unwrap();
    rest(500).await;
    assert_eq!(rig.keys("archives/").await.len(), 1);
    rest(200).await;
    assert_eq!(rig.keys("archives/").await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_segment_from_the_future_does_not_keep_later_ones_on_the_disk() {
    let mut rig = Rig::new(0);
    rig.options.local_age = Duration::from_secs(60);
    let broker = rig.start_empty().await;
    for error_ms in [YEAR_MS, 0] {
        broker.process.host.set_clock_error_ms(error_ms);
        broker.fill("t", 1, 100).await;
        broker.process.host.set_clock_error_ms(0);
        broker.offload(false).await.unwrap();
    }
    rest(120).await;
    assert_eq!(broker.tiers().await.disk.segments, 0);
}
