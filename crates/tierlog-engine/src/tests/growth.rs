//! What deleted topics and partitions leave behind must neither pile up nor use up a limit.

use std::time::Duration;

use tierlog_bucket::{CatalogLog, Store};
use tierlog_core::{
    Commit, LogId, NewShards, Offset, PartitionId, StorageAdapter, TopicChange, TopicSettings, limits,
};
use tokio::time::{Instant, sleep_until};

use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, numbered, rest};

async fn create(broker: &Broker, topic: &str, partitions: u32) -> Vec<PartitionId> {
    let partitions = NewShards::UpTo(partitions);
    let change =
        TopicChange::Create { topic: topic.into(), shards: partitions, settings: TopicSettings::default() };
    broker.change_topic(change).await.unwrap().shards().map(|partition| partition.id).collect()
}

#[tokio::test(start_paused = true)]
async fn a_deleted_partition_is_forgotten_at_once_and_after_a_restart() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    let partitions = create(&broker, "t", 2).await;
    for partition in ["0", "1"] {
        broker.write("t", partition, numbered(0, 10)).await.unwrap();
    }
    broker.change_topic(TopicChange::DeleteShard { topic: "t".into(), shard: "1".into() }).await.unwrap();
    let remembered = |broker: &Broker| {
        let reader = broker.reader(LogId(0)).unwrap();
        Vec::from_iter(reader.log().lock().state().partitions.keys().copied())
    };
    rest(2).await;
    assert_eq!(remembered(&broker), partitions[..1]);

    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    rest(2).await;
    assert_eq!(remembered(&broker), partitions[..1]);
}

#[tokio::test(start_paused = true)]
async fn commits_in_the_oldest_deleted_topics_are_dropped_to_make_room() {
    /// Each topic's commits take a quarter of the room, or a little more.
    const PARTITIONS: usize = limits::GROUP_OFFSETS_BYTES / limits::COMMIT_METADATA_BYTES / 4;
    let mut rig = Rig::new(0);
    rig.options.segment_size = 128 << 20;
    let broker = rig.start_empty().await;
    let commit = Commit { metadata: "m".repeat(limits::COMMIT_METADATA_BYTES), ..Commit::at(Offset(0)) };
    for topic in ["a", "b", "c", "d"] {
        let partitions = create(&broker, topic, PARTITIONS as u32).await;
        let commits = partitions.into_iter().map(|partition| (partition, Some(commit.clone()))).collect();
        broker.commit_group(topic, commits).await.unwrap().await.unwrap();
        broker.change_topic(TopicChange::Delete { topic: topic.into() }).await.unwrap();
        rest(30).await;
    }
    for (topic, kept) in [("b", 0), ("c", PARTITIONS), ("d", PARTITIONS)] {
        broker.change_topic(TopicChange::Restore { topic: topic.into() }).await.unwrap();
        assert_eq!(broker.group_commits(topic).await.unwrap().len(), kept, "{topic}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_another_broker_has_just_restored_keeps_its_commits() {
    /// Their commits take a little over three quarters of the room.
    const PARTITIONS: usize = limits::GROUP_OFFSETS_BYTES / limits::COMMIT_METADATA_BYTES / 4 * 3;
    let mut rig = Rig::new(0);
    rig.options.segment_size = 128 << 20;
    let broker = rig.start_empty().await;
    let started = Instant::now();
    let commit = Commit { metadata: "m".repeat(limits::COMMIT_METADATA_BYTES), ..Commit::at(Offset(0)) };
    let partitions = create(&broker, "t", PARTITIONS as u32).await;
    let commits = partitions.into_iter().map(|partition| (partition, Some(commit.clone()))).collect();
    broker.commit_group("g", commits).await.unwrap().await.unwrap();
    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();

    // By then the leader has polled the catalog once. It has yet to poll it again, or to look for commits to drop.
    sleep_until(started + Duration::from_secs(15)).await;
    let other = rig.process(&Disk::new());
    let store = Store::connect(&other.options.bucket, other.host, true).unwrap();
    let catalog = CatalogLog::load(&store).await.unwrap();
    catalog.change(TopicChange::Restore { topic: "t".into() }, |_| Ok(())).await.unwrap();
    rest(30).await;
    assert_eq!(broker.group_commits("g").await.unwrap().len(), PARTITIONS);
}
