//! Retention, and getting space back.

use std::time::Duration;

use tierlog_core::{ErrorKind, LogId, Offset, StorageAdapter, TopicChange};

use super::faulty_disk::Disk;
use super::rig::{EVERYTHING, Rig, rest};
use super::short_timers_rig;
use crate::ReaderMode;

#[tokio::test(start_paused = true)]
async fn expired_records_leave_both_tiers_and_the_rest_is_not_rewritten() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    broker.create("brief", &[("retention.ms", "30s")]).await.unwrap();
    broker.fill("lasting", 1, 1000).await;
    // Their timestamps are in 1970, but retention goes by the broker's clock.
    broker.fill("brief", 30, 100_000).await;
    rest(25).await;
    broker.has("brief", 0..30).await;
    let archives = rig.keys("archives/").await;

    rest(95).await;
    broker.has("brief", 30..30).await;
    let left = rig.keys("archives/").await;
    let tiers = broker.tiers().await;
    assert!(left.len() == 1 && archives.contains(&left[0]), "{left:?}");
    assert_eq!(tiers.bucket.index_runs, 1);
    assert_eq!(rig.keys("index/").await.len(), 1);
    assert_eq!(tiers.bucket.condemned_bytes, 0);
    broker.kill().await;
    let restored = rig.start_empty().await;
    restored.fill("brief", 1, 10).await;
    restored.has("brief", 30..31).await;
    restored.has("lasting", 0..1).await;
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_bytes_spans_both_tiers() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[("retention.bytes", "1500000")]).await.unwrap();
    broker.fill("t", 30, 100_000).await;
    broker.offload(true).await.unwrap();
    broker.fill("t", 5, 100_000).await;
    rest(120).await;
    // A segment holds ten of these records, which are archived as one block and expire together.
    broker.has("t", 20..35).await;
    assert_eq!(rig.keys("archives/").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_archive_is_rewritten_once_over_half_is_dead() {
    let mut rig = short_timers_rig();
    rig.options.segment_size = 8 << 20;
    let broker = rig.start_empty().await;
    broker.fill("t", 50, 100_000).await;
    broker.offload(true).await.unwrap();
    let partition = broker.create("t", &[]).await.unwrap();
    for (first, megabytes) in [(25, 5), (35, 2)] {
        broker.trim(partition, Offset(first)).await.unwrap();
        rest(60).await;
        assert_eq!(broker.tiers().await.bucket.stored_bytes / 1_000_000, megabytes);
        assert_eq!(rig.keys("archives/").await.len(), 1);
        broker.has("t", first..50).await;
    }
    assert_eq!(broker.read_by_key("t", "0", b"40", Offset(35), EVERYTHING).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn small_archives_and_runs_are_merged_in_the_root_and_in_pages() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(30);
    let broker = rig.start_empty().await;
    for _ in 0..128 {
        broker.fill("t", 1, 100).await;
        broker.offload(true).await.unwrap();
    }
    rest(120).await;
    // Each node of the tree may be left with some that are too few, or too unlike each other, to merge.
    let archives = rig.keys("archives/").await.len();
    let runs = rig.keys("index/").await.len();
    assert!(archives <= 40 && runs <= 24, "{archives} archives and {runs} index runs");
    assert!(broker.reader(LogId(0)).unwrap().log().snapshot().archives().children[0].height > 0);
    broker.has("t", 0..128).await;
    let report = rig.verify().await.unwrap();
    assert!(report.is_sound(), "{report:?}");
    assert_eq!(report.records, 128);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_can_be_restored_until_the_grace_is_over() {
    let mut rig = short_timers_rig();
    rig.options.delete_grace = Duration::from_secs(600);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 10).await;
    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    rest(500).await;
    broker.kill().await;
    let broker = rig.start_empty().await;
    broker.change_topic(TopicChange::Restore { topic: "t".into() }).await.unwrap();
    broker.has("t", 0..5).await;

    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    rest(1400).await;
    let restored = broker.change_topic(TopicChange::Restore { topic: "t".into() }).await;
    assert_eq!(restored.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!([rig.keys("archives/").await, rig.keys("index/").await].concat(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn records_trimmed_by_mistake_can_be_replayed_within_the_grace() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    for _ in 0..40 {
        broker.fill("t", 1, 100).await;
        broker.offload(true).await.unwrap();
    }
    broker.fill("t", 2, 100).await;
    broker.set("t", "retention.ms", "1").await;
    rest(10).await;
    broker.set("t", "retention.ms", "-1").await;
    broker.fill("t", 1, 100).await;
    for hours in [0, 23] {
        rest(60 + hours * 3600).await;
        rig.read(ReaderMode::Snapshot).await.unwrap().has("t", 42..43).await;
        let read_only = rig.read(ReaderMode::SnapshotWithTrimmed).await.unwrap();
        read_only.has("t", 0..43).await;
        assert_eq!(read_only.read_by_key("t", "0", b"7", Offset(0), EVERYTHING).await.unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_bucket_converges_on_the_manifest_after_failed_deletes_and_kills() {
    let mut rig = short_timers_rig();
    let mut broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    for (round, refused) in (1..).zip(["archives/", "index/", "tail/", "meta/0/manifests"]) {
        broker.fill("t", 2, 100).await;
        rest(2).await;
        broker.offload(true).await.unwrap();
        broker.fill("t", 1, 100).await;
        broker.trim(partition, Offset(3 * round - 1)).await.unwrap();
        rest(2).await;
        *broker.process.link.refused.lock() = Some(refused);
        rest(45).await;
        let disk = broker.kill().await;
        broker = rig.start(&disk).await.unwrap();
    }
    rest(120).await;
    assert_eq!(rig.chunks().await, [""; 0]);
    for (prefix, count) in [("archives/", 1), ("index/", 1), ("meta/0/manifests", 1)] {
        assert_eq!(rig.keys(prefix).await.len(), count, "{prefix}");
    }
    broker.has("t", 11..12).await;
}

#[tokio::test(start_paused = true)]
async fn with_offloading_off_only_dead_segments_go() {
    let mut rig = short_timers_rig();
    rig.options.offload = false;
    rig.options.local_size = 0;
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    broker.commit_offset("g", "t", "0", Offset(0)).await.unwrap();
    broker.fill("t", 40, 100_000).await;
    broker.trim(partition, Offset(25)).await.unwrap();
    rest(60).await;
    assert_eq!(broker.tiers().await.disk.segments, 2);
    broker.has("t", 25..40).await;

    rig.options.offload = true;
    let disk = broker.kill().await;
    let offloading = rig.start(&disk).await.unwrap();
    offloading.offload(true).await.unwrap();
    offloading.kill().await;
    let restored = rig.start_empty().await;
    restored.has("t", 25..40).await;
    assert_eq!(restored.groups().await.unwrap(), ["g"]);
}

#[tokio::test(start_paused = true)]
async fn a_write_under_a_clock_that_is_behind_expires_no_earlier_record() {
    let mut rig = Rig::new(0);
    rig.options.offload = false;
    rest(7200).await;
    let mut disk = Disk::new();
    let right = rig.began;
    let behind = tokio::time::Instant::now();
    for began in [right, behind] {
        rig.began = began;
        let broker = rig.start(&disk).await.unwrap();
        broker.create("t", &[("retention.ms", "1h")]).await.unwrap();
        broker.fill("t", 3, 10).await;
        disk = broker.kill().await;
    }
    rig.began = right;
    let broker = rig.start(&disk).await.unwrap();
    rest(60).await;
    broker.has("t", 0..6).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_landed_unknown_to_the_leader_gets_its_whole_grace() {
    let mut rig = short_timers_rig();
    rig.options.delete_grace = Duration::from_secs(600);
    let broker = rig.start_empty().await;
    broker.fill("t", 1, 10).await;
    let mut elsewhere = rig.on(rig.objects.fork());
    elsewhere.start_empty().await.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    rest(700).await;
    broker.fill("t", 1, 10).await;
    let entry = elsewhere.keys("meta/catalog/").await.pop().unwrap();
    rig.put(&entry, elsewhere.get(&entry).await).await;

    rest(500).await;
    assert_eq!(broker.topic("t").await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    broker.change_topic(TopicChange::Restore { topic: "t".into() }).await.unwrap();
    broker.has("t", 0..2).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_archive_keeps_no_other_from_being_dropped() {
    let mut rig = short_timers_rig();
    rig.options.segment_size = 8 << 20;
    let broker = rig.start_empty().await;
    broker.fill("damaged", 50, 100_000).await;
    broker.offload(true).await.unwrap();
    let damaged = rig.keys("archives/").await;
    let mut bytes = rig.get(&damaged[0]).await;
    *bytes.last_mut().unwrap() ^= 1;
    rig.put(&damaged[0], bytes).await;
    broker.fill("sound", 1, 100).await;
    broker.offload(true).await.unwrap();

    for (topic, first) in [("damaged", 45), ("sound", 1)] {
        broker.trim(broker.create(topic, &[]).await.unwrap(), Offset(first)).await.unwrap();
    }
    rest(120).await;
    assert_eq!(rig.keys("archives/").await, damaged);
    assert!(broker.status().await.problems.concat().contains("its trailer is damaged"));
}

#[tokio::test(start_paused = true)]
async fn a_damaged_page_keeps_no_archive_outside_it_from_being_dropped() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(30);
    let broker = rig.start_empty().await;
    for _ in 0..33 {
        broker.fill("old", 1, 100).await;
        broker.offload(true).await.unwrap();
    }
    let partition = broker.create("new", &[("retention.ms", "7d")]).await.unwrap();
    broker.fill("new", 1, 100).await;
    broker.offload(true).await.unwrap();
    let newest = rig.keys("archives/").await.pop().unwrap();
    let page = rig.keys("meta/0/pages").await.pop().unwrap();
    let mut bytes = rig.get(&page).await;
    bytes[40] ^= 1;
    rig.put(&page, bytes).await;

    broker.trim(partition, Offset(1)).await.unwrap();
    rest(120).await;
    assert!(!rig.keys("archives/").await.contains(&newest));
    assert!(broker.status().await.problems.iter().any(|problem| problem.starts_with("rewriting archives")));
}
