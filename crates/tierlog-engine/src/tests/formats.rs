//! A broker's stored log in format 1, and what the tests of every format share.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use tierlog_core::{Bounds, Bytes, Commit, Result, StorageAdapter, StoredRecord, TopicChange};

use super::faulty_disk::Disk;
use super::rig::{Broker, EVERYTHING, Rig};
use crate::simulation::stored::{Stored, frame_kinds};
use crate::{Engine, ReaderMode};

/// A bucket and a disk that hold the files.
pub async fn unpack(files: &Stored) -> (Rig, Arc<Disk>) {
    let rig = Rig::new(1);
    files.fill_bucket(&rig).await;
    (rig, files.disk("local/"))
}

/// Everything that a user can see of a log, as text.
pub async fn dump(broker: &Broker) -> Result<String> {
    let mut text = String::new();
    let shown = |bytes: &Option<Bytes>| bytes.as_ref().map(|it| it.escape_ascii().to_string());
    for topic in broker.topics().await? {
        writeln!(text, "topic {} {:?}", topic.name, topic.settings.iter().collect::<Vec<_>>()).unwrap();
        let details = broker.describe_shard(topic.shard(0)?.id).await?;
        let Bounds { first, end, .. } = details.bounds;
        writeln!(text, "offsets {first}..{end}, producers {}", details.producers.len()).unwrap();
        for StoredRecord { offset, record, .. } in broker.records(&topic.name, first).await? {
            let time = record.timestamp_ms.unwrap_or_default();
            let key = record.key.clone().unwrap_or_default();
            let by_key = broker.read_by_key(&topic.name, "0", &key, first, EVERYTHING).await?.len();
            let by_time = broker.get_offset_by_timestamp(&topic.name, "0", time).await?.map(|found| found.0);
            let fields = [&record.key, &record.tag().cloned(), &record.value].map(shown);
            writeln!(text, "{offset} at {time} {fields:?}, by key {by_key}, by time {by_time:?}").unwrap();
        }
    }
    for group in broker.groups().await? {
        for (partition, Commit { offset, metadata, .. }) in broker.group_commits(&group).await? {
            // The stored `expected.txt` says shard.
            writeln!(text, "group {group}: shard {partition} at {offset}, {metadata:?}").unwrap();
        }
    }
    Ok(text)
}

#[tokio::test(start_paused = true)]
async fn version_1_is_read_whole() {
    let files = Stored::read("1");
    let expected = String::from_utf8(files.0["expected.txt"].clone()).unwrap();
    for has_its_disk in [true, false] {
        let (mut rig, disk) = unpack(&files).await;
        assert!(rig.verify().await.unwrap().is_sound());
        assert_eq!(dump(&rig.read(ReaderMode::Snapshot).await.unwrap()).await.unwrap(), expected);
        let process = rig.process(&disk);
        let engine =
            Engine::read_on(process.options.clone(), ReaderMode::Follow, process.host.clone()).await.unwrap();
        assert_eq!(engine.get_offset_by_group("reader's own").await.unwrap().len(), 1);
        engine.close().await.unwrap();

        let disk = if has_its_disk { disk } else { Disk::new() };
        let broker = rig.start(&disk).await.unwrap();
        // The first round reads from where the files put the records, and the second from archives.
        for _ in 0..2 {
            assert_eq!(dump(&broker).await.unwrap(), expected);
            broker.offload(true).await.unwrap();
        }
        broker.change_topic(TopicChange::Restore { topic: "deleted".into() }).await.unwrap();
        broker.has("deleted", 0..1).await;
        assert_eq!(broker.tiers().await.damage_found, 0);
    }
}

#[test]
fn version_1_has_every_kind_of_file_object_and_frame() {
    let files = Stored::read("1");
    let kinds: BTreeSet<_> = files
        .0
        .values()
        .filter_map(|bytes| str::from_utf8(bytes.strip_prefix(b"TIERLOG\0")?.get(..4)?).ok())
        .collect();
    assert_eq!(
        Vec::from_iter(kinds).join(" "),
        "ARCH CATE CATS CKPT CLAM CLUS DISK GRPS INDX IRUN MANI PAGE QUEU SEGM SYNC TAIL UPLD"
    );
    assert_eq!(frame_kinds("1", "local"), [1, 2, 3, 4, 5]);
    assert!([6, 7].iter().all(|kind| frame_kinds("1-cluster", "broker-1").contains(kind)));
}

#[test]
fn released_files_are_as_they_were_released() {
    let fingerprints = ["1", "1-cluster"].map(|version| Stored::read(version).fingerprint());
    assert_eq!(fingerprints, [15_878_631_490_304_761_235, 6_056_679_605_396_661_259]);
    let fingerprints = ["2", "2-cluster", "2-raised"].map(|version| Stored::read(version).fingerprint());
    assert_eq!(
        fingerprints,
        [8_849_122_015_285_246_348, 7_074_162_009_348_847_281, 3_420_736_872_441_262_966]
    );
}
