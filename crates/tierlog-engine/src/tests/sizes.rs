//! What each partition takes in the bucket, and the rows that add up to all of it.

use std::time::Duration;

use tierlog_core::{Offset, Record, StorageAdapter, TopicChange};
use tokio::time::Instant;

use super::faulty_bucket::Weather;
use super::rig::{Broker, Rig, rest};

/// A topic's bytes in archives, before and after compression.
#[derive(Debug, PartialEq, Eq)]
struct Sizes {
    plain: u64,
    stored: u64,
}

async fn sizes(broker: &Broker, topic: &str) -> Sizes {
    let partition = broker.create(topic, &[]).await.unwrap();
    let details = broker.describe_shard(partition).await.unwrap();
    Sizes { plain: details.archived_bytes, stored: details.stored_bytes }
}

/// Archives 3 MB that compress very well beside 2 MB that do not compress, several blocks of each.
async fn archive_both(rig: &mut Rig, broker: &Broker) {
    for (topic, count) in [("repetitive", 6), ("random", 4)] {
        broker.create(topic, &[]).await.unwrap();
        for _ in 0..count {
            let mut value = vec![b'a'; 500_000];
            if topic == "random" {
                rig.random.fill(&mut value);
            }
            broker.write(topic, "0", Record::new(value).with_key("k")).await.unwrap();
        }
    }
    broker.offload(true).await.unwrap();
}

fn large_segments_rig() -> Rig {
    let mut rig = Rig::new(0);
    rig.options.segment_size = 8 << 20;
    rig
}

async fn size_under(rig: &Rig, prefix: &str) -> u64 {
    let mut size = 0;
    for key in rig.keys(prefix).await {
        size += rig.get(&key).await.len() as u64;
    }
    size
}

#[tokio::test(start_paused = true)]
async fn each_partition_has_its_own_compressed_size_at_no_cost_for_asking_again() {
    let mut rig = large_segments_rig();
    let broker = rig.start_empty().await;
    archive_both(&mut rig, &broker).await;
    broker.kill().await;

    let restored = rig.start_empty().await;
    let Sizes { plain, stored } = sizes(&restored, "repetitive").await;
    assert!(plain > 3_000_000 && stored < 10_000, "{plain} as {stored}");
    let Sizes { plain, stored } = sizes(&restored, "random").await;
    assert_eq!(stored, plain + 2 * 13, "two blocks, each with the header of a piece");
    let requests = restored.tiers().await.bucket.requests;
    sizes(&restored, "random").await;
    assert_eq!(restored.tiers().await.bucket.requests, requests);
}

#[tokio::test(start_paused = true)]
async fn the_rows_add_up_to_what_the_bucket_holds() {
    let mut rig = large_segments_rig();
    let broker = rig.start_empty().await;
    archive_both(&mut rig, &broker).await;
    let deleted = sizes(&broker, "repetitive").await.stored;
    broker.change_topic(TopicChange::Delete { topic: "repetitive".into() }).await.unwrap();
    broker.trim(broker.create("random", &[]).await.unwrap(), Offset(2)).await.unwrap();
    broker.fill("recent", 1, 100_000).await;
    rest(60).await;

    let live = sizes(&broker, "random").await.stored;
    let bucket = broker.tiers().await.bucket;
    assert!(!bucket.shares_are_estimated);
    assert_eq!(live / 1000, 1000);
    assert_eq!(bucket.dead_bytes / 1000, 1000);
    assert_eq!(bucket.deleted_topic_bytes, deleted);
    assert!(bucket.directory_bytes < 1000);
    let parts = live + bucket.dead_bytes + bucket.deleted_topic_bytes + bucket.directory_bytes;
    assert_eq!(parts, size_under(&rig, "archives/").await);
    assert_eq!(bucket.index_bytes, size_under(&rig, "index/").await);
    assert_eq!(bucket.metadata_bytes, size_under(&rig, "meta/0/manifests").await);
    assert_eq!(bucket.tail_bytes / 1000, size_under(&rig, "tail/").await / 1000);
}

#[tokio::test(start_paused = true)]
async fn sizes_stay_exact_when_archives_are_folded_into_pages() {
    let mut rig = large_segments_rig();
    rig.options.delete_grace = Duration::from_secs(30);
    let broker = rig.start_empty().await;
    archive_both(&mut rig, &broker).await;
    let before = sizes(&broker, "random").await;
    broker.create("other", &[("retention.ms", "7d")]).await.unwrap();
    for _ in 0..128 {
        broker.fill("other", 1, 100).await;
        broker.offload(true).await.unwrap();
        assert_eq!(sizes(&broker, "random").await, before);
    }
    rest(200).await;
    broker.kill().await;

    let restored = rig.start_empty().await;
    assert_eq!(sizes(&restored, "random").await, before);
    let pages = size_under(&rig, "meta/0/pages").await;
    let manifests = size_under(&rig, "meta/0/manifests").await;
    assert!(pages > 0);
    assert_eq!(restored.tiers().await.bucket.metadata_bytes, pages + manifests);
}

#[tokio::test(start_paused = true)]
async fn an_outage_gives_an_estimate_and_delays_only_the_first_call() {
    let mut rig = large_segments_rig();
    let broker = rig.start_empty().await;
    archive_both(&mut rig, &broker).await;
    broker.process.link.set(Weather::Down);
    let began = Instant::now();
    for _ in 0..10 {
        assert!(sizes(&broker, "repetitive").await.stored > 1_000_000);
    }
    assert!(began.elapsed() < Duration::from_secs(2));
    assert!(broker.tiers().await.bucket.shares_are_estimated);

    broker.process.link.set(Weather::Calm);
    rest(30).await;
    assert!(sizes(&broker, "repetitive").await.stored < 10_000);
    assert!(!broker.tiers().await.bucket.shares_are_estimated);
}
