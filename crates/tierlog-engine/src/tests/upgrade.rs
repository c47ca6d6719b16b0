//! Upgrading a bucket from format 1.

use tierlog_core::{ErrorKind, Format, StorageAdapter, TopicChange, Upgrades};

use super::faulty_disk::Disk;
use super::formats::{dump, unpack};
use super::rig::{Broker, Rig, rest};
use crate::ReaderMode;
use crate::simulation::stored::Stored;

/// Where the envelope of a file or an object has its format version.
const VERSION_BYTE: usize = 12;

async fn format_of(broker: &Broker) -> Format {
    broker.status().await.tiers.unwrap().bucket.format
}

/// The versions in the envelopes of the objects under a prefix, in order of key.
async fn versions(rig: &Rig, prefix: &str) -> Vec<u8> {
    let mut versions = Vec::new();
    for key in rig.keys(prefix).await {
        versions.push(rig.get(&key).await[VERSION_BYTE]);
    }
    versions
}

fn configure(name: &str, value: impl ToString) -> TopicChange {
    let values = vec![(name.to_owned(), Some(value.to_string()))];
    TopicChange::Configure { topic: "orders".into(), values, reset_others: false }
}

/// Makes enough changes for a snapshot of the catalog, and has a manifest and a checkpoint written.
async fn write_every_kind(broker: &Broker, topic: &str) {
    for round in 0..64 {
        broker.change_topic(configure("segment.jitter.ms", round)).await.unwrap();
    }
    broker.fill(topic, 3, 10).await;
    broker.offload(false).await.unwrap();
    rest(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_bucket_is_in_the_newest_format_from_its_first_object() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    assert_eq!(format_of(&broker).await, Format::NEWEST);
    assert_eq!(rig.get("meta/cluster").await[VERSION_BYTE], 2);
    let upgrade = broker.upgrade().await.unwrap();
    assert_eq!((upgrade.from, upgrade.to), (Format::NEWEST, Format::NEWEST));
    assert_eq!(rig.keys("meta/catalog/").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_released_bucket_and_disk_get_nothing_of_format_2_until_the_upgrade() {
    let (mut rig, disk) = unpack(&Stored::read("1")).await;
    let checkpoint_version = || std::fs::read(disk.path().join("checkpoint")).unwrap()[VERSION_BYTE];
    let broker = rig.start(&disk).await.unwrap();
    write_every_kind(&broker, "before").await;
    assert_eq!(broker.check_upgrade().await.unwrap().from, Format::V1);
    assert!(versions(&rig, "").await.iter().all(|version| *version == 1));
    assert_eq!(checkpoint_version(), 1);

    broker.upgrade().await.unwrap();
    assert_eq!(versions(&rig, "meta/catalog/").await.last(), Some(&2));
    broker.change_topic(configure("remote.copy.lag.ms", 5)).await.unwrap();
    write_every_kind(&broker, "after").await;
    for prefix in ["meta/catalog-snapshots/", "meta/0/manifests/"] {
        assert_eq!(versions(&rig, prefix).await.last(), Some(&2), "{prefix}");
    }
    assert_eq!(checkpoint_version(), 2);

    broker.offload(true).await.unwrap();
    let expected = dump(&broker).await.unwrap();
    assert!(expected.contains(r#"("remote.copy.lag.ms", "5")"#));
    broker.close().await.unwrap();
    broker.kill().await;
    assert!(rig.verify().await.unwrap().is_sound());
    for disk in [disk, Disk::new()] {
        let broker = rig.start(&disk).await.unwrap();
        assert_eq!(format_of(&broker).await, Format::V2);
        assert_eq!(dump(&broker).await.unwrap(), expected);
        broker.kill().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_dies_at_any_step_of_the_upgrade_leaves_one_format_or_the_other() {
    let files = Stored::read("1");
    let mut found = Vec::new();
    for steps in 0.. {
        let (mut rig, disk) = unpack(&files).await;
        let broker = rig.start(&disk).await.unwrap();
        let expected = dump(&broker).await.unwrap();
        broker.process.life.die_after(steps);
        let was_answered = broker.process.life.survives(broker.upgrade()).await.is_some();
        let disk = broker.kill().await;
        rest(60).await;

        let broker = rig.start(&disk).await.unwrap();
        found.push(format_of(&broker).await);
        assert_eq!(broker.upgrade().await.unwrap().to, Format::V2);
        assert_eq!(dump(&broker).await.unwrap(), expected);
        if was_answered {
            break;
        }
    }
    assert_eq!((found.first(), found.last()), (Some(&Format::V1), Some(&Format::V2)));
}

#[tokio::test(start_paused = true)]
async fn a_read_only_broker_follows_the_upgrade_and_neither_it_nor_a_fenced_one_makes_it() {
    let mut rig = Rig::new(0);
    rig.options.new_bucket_format = Format::V1;
    let fenced = rig.start_empty().await;
    let broker = rig.start_empty().await;
    let read_only = rig.read(ReaderMode::Follow).await.unwrap();
    assert_eq!(fenced.upgrade().await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(read_only.upgrade().await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(versions(&rig, "").await.iter().all(|version| *version == 1));

    broker.upgrade().await.unwrap();
    broker.fill("t", 10, 10).await;
    broker.offload(true).await.unwrap();
    rest(30).await;
    assert_eq!(format_of(&read_only).await, Format::V2);
    read_only.has("t", 0..10).await;
}
