//! A broker's stored log in each format version.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use tierlog_core::batch::{BatchBuilder, Codec, Sequence};
use tierlog_core::{
    Append, Bounds, Bytes, Commit, Offset, Result, StorageAdapter, StoredRecord, TopicChange, parts,
};

use super::faulty_disk::{Disk, flip};
use super::rig::{Broker, EVERYTHING, Rig, numbered, rest};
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

#[tokio::test(start_paused = true)]
#[ignore = "it writes the files of a version that is not released yet"]
async fn write_the_present_version() {
    let mut rig = Rig::new(0);
    rig.options.ship_interval = None;
    let broker = rig.start_empty().await;
    let orders = broker.create("orders", &[("retention.bytes", "1GiB")]).await.unwrap();
    for limit in 0..64 {
        let values = vec![("max.message.bytes".into(), Some((100_000 + limit).to_string()))];
        broker
            .change_topic(TopicChange::Configure { topic: "orders".into(), values, reset_others: false })
            .await
            .unwrap();
    }
    broker.fill("deleted", 1, 10).await;
    broker.change_topic(TopicChange::Delete { topic: "deleted".into() }).await.unwrap();
    for _ in 0..17 {
        broker.fill("orders", 1, 10).await;
        broker.fill("plain", 1, 10).await;
        broker.offload(true).await.unwrap();
    }
    broker.fill("plain", 3, 10).await;
    rest(1).await;
    let disk = broker.kill().await;
    flip(&disk.files("commitlog")[0], 250);
    assert_eq!(rig.repair(&disk).await.unwrap().lost.len(), 1);

    rig.options.ship_interval = Some(std::time::Duration::from_secs(1));
    let broker = rig.start(&disk).await.unwrap();
    broker.create("unindexed", &[("index.keys", "false"), ("durability", "bucket")]).await.unwrap();
    broker.fill("unindexed", 2, 10).await;
    let producer = broker.new_producer_id().await.unwrap();
    for (first, codec) in (0..).zip([Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]) {
        let mut builder = BatchBuilder::new(0);
        assert!(builder.push(&numbered(100 + first as u64, 10).with_tag("paid"), usize::MAX));
        let batch = builder.finish_with(codec, Some(Sequence { producer, epoch: 0, first })).unwrap();
        broker.append(&[Append { shard: orders, batch }]).await.places.remove(0).unwrap();
    }
    broker.trim(orders, Offset(2)).await.unwrap();
    let commit = Commit { metadata: "a note".into(), ..Commit::at(Offset(5)) };
    broker.commit_group("billing", vec![(orders, Some(commit))]).await.unwrap().await.unwrap();
    let expected = dump(&broker).await.unwrap();
    broker.close().await.unwrap();
    let process = rig.process(&disk);
    let read_only =
        Engine::read_on(process.options.clone(), ReaderMode::Follow, process.host.clone()).await.unwrap();
    read_only.commit_offset("reader's own", "orders", "0", Offset(3)).await.unwrap();
    read_only.close().await.unwrap();

    let mut files = Stored([("expected.txt".into(), expected.into())].into());
    files.add_tree(disk.path(), "local/");
    files.add_bucket(&rig).await;
    let note = parts::envelope::Kind::new(*b"UPLD")
        .encode(&("archives/0/00000000000000000000-0000000001-0000009999", "an id"));
    files.0.insert("bucket/meta/0/uploads/00000000000000000000-0000000001-0000009999".into(), note);
    files.write_unreleased("");
}

#[test]
fn released_files_are_as_they_were_released() {
    let fingerprints = ["1", "1-cluster"].map(|version| Stored::read(version).fingerprint());
    assert_eq!(fingerprints, [15_878_631_490_304_761_235, 6_056_679_605_396_661_259]);
}
