//! A program raises a bucket that the first release wrote.

use std::process::Command;

use tempfile::TempDir;
use tierlog_storage::{Config, Format, Offset, ReadLimit, Record, StorageType, open};

const RELEASED_BUCKET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/1/bucket");

#[tokio::test]
async fn a_released_bucket_keeps_its_format_and_its_records_until_and_after_it_is_raised() {
    let directory = TempDir::new().unwrap();
    let bucket = directory.path().join("bucket");
    assert!(Command::new("cp").args(["-R", RELEASED_BUCKET]).arg(&bucket).status().unwrap().success());
    let open_on = async |disk: &str| {
        let mut config = Config::new(StorageType::Tiered);
        config.tiered.data_dir = directory.path().join(disk);
        config.tiered.bucket.url = bucket.display().to_string();
        config.tiered.segment_size = 1 << 20;
        open(config).await.unwrap()
    };

    let store = open_on("first").await;
    store.write("orders", "0", Record::new("before")).await.unwrap();
    store.close().await.unwrap();

    let store = open_on("second").await;
    let upgrade = store.upgrades().unwrap().upgrade().await.unwrap();
    assert_eq!((upgrade.from, upgrade.to), (Format(1), Format::NEWEST));
    store.write("orders", "0", Record::new("after")).await.unwrap();
    let records = store.read_by_offset("orders", "0", Offset(2), ReadLimit::default()).await.unwrap();
    assert_eq!(records.last().unwrap().record.value, Some("after".into()));
    store.close().await.unwrap();

    let store = open_on("third").await;
    assert_eq!(store.status().await.tiers.unwrap().bucket.format, Format::NEWEST);
    assert_eq!(store.read_by_offset("orders", "0", Offset(2), ReadLimit::default()).await.unwrap(), records);
}

#[tokio::test]
async fn a_back_end_without_a_bucket_has_nothing_to_raise() {
    assert!(open(Config::new(StorageType::Memory)).await.unwrap().upgrades().is_none());
}
