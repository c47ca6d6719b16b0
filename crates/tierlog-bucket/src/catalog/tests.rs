use std::time::Duration;

use tierlog_core::{ErrorKind, Format, NewShards, Result, TopicChange, TopicSettings, err, limits};

use super::CatalogLog;
use crate::tree::tests::leader;

const LARGEST: u32 = limits::TOPIC_PARTITIONS as u32;

fn create(topic: &str, partitions: u32) -> TopicChange {
    let partitions = NewShards::UpTo(partitions);
    TopicChange::Create { topic: topic.into(), shards: partitions, settings: TopicSettings::default() }
}

async fn change(catalog: &CatalogLog, change: TopicChange) -> Result<()> {
    tokio::time::advance(Duration::from_secs(1)).await;
    catalog.change(change, |_| Ok(())).await.map(drop)
}

fn restorable(catalog: &CatalogLog) -> Vec<String> {
    catalog.read().deleted().iter().map(|deleted| deleted.topic.name.clone()).collect()
}

/// A catalog at the limit on partitions, with ten of the largest topics. They are named `0` to `9`,
/// and the first three are deleted.
async fn full_catalog() -> CatalogLog {
    let store = leader().await.store;
    // Only in format 1 is the limit checked again when an entry is replayed.
    crate::cluster::initialize(&store, Format::V1).await.unwrap();
    let catalog = CatalogLog::load(&store).await.unwrap();
    for topic in 0..10 {
        change(&catalog, create(&topic.to_string(), LARGEST)).await.unwrap();
    }
    for topic in 0..3 {
        change(&catalog, TopicChange::Delete { topic: topic.to_string() }).await.unwrap();
    }
    catalog
}

#[tokio::test(start_paused = true)]
async fn deleted_topics_are_purged_for_new_partitions_oldest_first_and_only_as_needed() {
    let catalog = full_catalog().await;
    change(&catalog, create("new", 1)).await.unwrap();
    assert_eq!(restorable(&catalog), ["1", "2"]);
    let grow = TopicChange::Grow { topic: "new".into(), shards: NewShards::UpTo(LARGEST) };
    change(&catalog, grow).await.unwrap();
    assert_eq!(restorable(&catalog), ["1", "2"]);
    change(&catalog, create("newer", 1)).await.unwrap();
    change(&catalog, TopicChange::Restore { topic: "2".into() }).await.unwrap();

    // With no deleted topic left to purge, the limit holds.
    let refusal = change(&catalog, create("too-many", LARGEST)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::LimitReached);
    // Entries are replayed by format 1's rule, under which deleted topics count.
    let replayed = CatalogLog::replay(&catalog.store).await.unwrap();
    assert!(*replayed.read() == *catalog.read());
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_refused_purges_no_deleted_topic() {
    let catalog = full_catalog().await;
    let refusal = catalog.change(create("new", 1), |_| Err(err!(InvalidSetting, "no"))).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidSetting);
    assert_eq!(change(&catalog, create("9", 1)).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(restorable(&catalog), ["0", "1", "2"]);
}
