//! What compaction keeps, and what it costs.

use std::time::Duration;

use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{ErrorKind, LogId, Offset, ProducerId, ReadLimit, Record, StorageAdapter};
use tokio::time::sleep;

use super::{UNTIL_DELETED, archive, create_compacted, new_rig, traces};
use crate::ReaderMode;
use crate::simulation::entries::{compact, erase, put, records, shown, text};
use crate::simulation::rig::{EVERYTHING, rest};
use crate::simulation::transactor::{append, batch_of};

#[tokio::test(start_paused = true)]
async fn each_partition_keeps_the_last_record_of_each_key_however_many_passes_that_takes() {
    for keys_per_pass in [1, 2, 1000] {
        let mut rig = new_rig();
        rig.options.compaction_keys = keys_per_pass;
        let broker = rig.start_empty().await;
        create_compacted(&broker, "t", &[]).await;
        create_compacted(&broker, "other", &[]).await;
        put(&*broker, "other", "b=1 c=2").await;
        archive(&broker, "t", &["a=1 b=2 c=3 a=4", "d=5 b", "c=6 e=7 c=8"]).await;
        assert_eq!(compact(&*broker).await.records, 4);
        assert_eq!(shown(&*broker, "t").await, "3:a=4 4:d=5 5:b 7:e=7 8:c=8");
        assert_eq!(shown(&*broker, "other").await, "0:b=1 1:c=2");
    }
}

#[tokio::test(start_paused = true)]
async fn reads_give_the_compacted_form_while_the_disk_has_the_old_one() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[]).await;
    put(&*broker, "t", "a=old b=1 a=new").await;
    compact(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "1:b=1 2:a=new");
    rest(UNTIL_DELETED).await;

    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    put(&*broker, "t", "c=2").await;
    let traces = traces(&rig, &broker).await;
    assert!(traces.has("old", "commitlog") && !traces.has("old", "bucket"));
    assert_eq!(shown(&*broker, "t").await, "1:b=1 2:a=new 3:c=2");
    assert_eq!(text(&broker.read_by_key("t", "0", b"a", Offset(0), EVERYTHING).await.unwrap()), "2:a=new");
    assert_eq!(broker.get_offset_by_timestamp("t", "0", 0).await, Ok(Some(Offset(1))));
}

#[tokio::test(start_paused = true)]
async fn a_record_with_no_key_is_refused_and_those_that_were_stored_are_kept() {
    let broker = new_rig().start_empty().await;
    create_compacted(&broker, "t", &[("compaction", "false"), ("delete.retention.ms", "0")]).await;
    let keyless = [Record::new("1"), Record::new("2"), Record::default()];
    broker.batch_write("t", "0", &keyless).await.unwrap();
    broker.set("t", "compaction", "true").await;

    let mixed = [records("a=3"), vec![Record::new("4")]].concat();
    assert_eq!(broker.batch_write("t", "0", &mixed).await.unwrap_err().kind(), ErrorKind::InvalidBatch);
    // An empty key is a key.
    put(&*broker, "t", "=5 =6 a").await;
    compact(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "0:=1 1:=2 2: 4:=6");
}

#[tokio::test(start_paused = true)]
async fn offsets_and_sequences_carry_on_after_the_last_batch_is_removed() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    let partition = create_compacted(&broker, "t", &[("delete.retention.ms", "0")]).await;
    let batch = |entries, first| {
        batch_of(&records(entries), Codec::None, Sequence { producer: ProducerId(7), epoch: 0, first })
    };
    append(&*broker, partition, batch("a=1 b=2", 0)).await.unwrap();
    append(&*broker, partition, batch("a b", 2)).await.unwrap();
    compact(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "");
    rest(UNTIL_DELETED).await;

    broker.kill().await;
    let restored = rig.start_empty().await;
    assert_eq!(append(&*restored, partition, batch("a b", 2)).await, Ok(Offset(2)));
    let stale = append(&*restored, partition, batch("c=3", 3)).await;
    assert_eq!(stale.unwrap_err().kind(), ErrorKind::OutOfOrderSequence);
    assert_eq!(append(&*restored, partition, batch("c=3", 4)).await, Ok(Offset(4)));
    assert_eq!(shown(&*restored, "t").await, "4:c=3");
}

#[tokio::test(start_paused = true)]
async fn an_old_tombstones_grace_runs_from_its_first_compaction_and_survives_rewrites() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[("delete.retention.ms", "200000")]).await;
    archive(&broker, "t", &["a=1", "a b=2 c=3"]).await;
    rest(400).await;
    let slow_reader = rig.read(ReaderMode::Snapshot).await.unwrap();
    let first = slow_reader.read_by_key("t", "0", b"a", Offset(0), ReadLimit::records(1)).await;
    assert_eq!(text(&first.unwrap()), "0:a=1");

    compact(&*broker).await;
    rest(80).await;
    put(&*broker, "t", "b=4").await;
    compact(&*broker).await;
    erase(&*broker, "t", "c").await;
    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    rest(100).await;
    assert_eq!(shown(&*broker, "t").await, "1:a 4:b=4");
    assert!(text(&slow_reader.records("t", Offset(1)).await.unwrap()).starts_with("1:a"));

    rest(50).await;
    assert_eq!(shown(&*broker, "t").await, "4:b=4");
}

#[tokio::test(start_paused = true)]
async fn a_tombstones_grace_does_not_run_while_the_disk_still_serves_its_value() {
    let broker = new_rig().start_empty().await;
    create_compacted(&broker, "t", &[("delete.retention.ms", "60000")]).await;
    archive(&broker, "t", &["a=1 a"]).await;
    let link = &broker.process.link;
    *link.one_way_ms.lock() = 10..11;
    broker.set("t", "min.cleanable.dirty.ratio", "0").await;
    let log = broker.reader(LogId(0)).unwrap().log().clone();
    while log.manifest().contents.pending_deletions.is_empty() {
        sleep(Duration::from_millis(1)).await;
    }

    // The archive is rewritten, and the manifest that says so much is clean takes long to land.
    link.hold("meta/0/manifests");
    rest(100).await;
    assert_eq!(shown(&*broker, "t").await, "0:a=1 1:a");
    link.release();
    rest(50).await;
    assert_eq!(shown(&*broker, "t").await, "1:a");
    rest(50).await;
    assert_eq!(shown(&*broker, "t").await, "");
}

#[tokio::test(start_paused = true)]
async fn a_pass_rewrites_no_archive_that_it_leaves_unchanged() {
    for is_indexed in ["true", "false"] {
        let mut rig = new_rig();
        let broker = rig.start_empty().await;
        create_compacted(&broker, "t", &[("index.keys", is_indexed)]).await;
        archive(&broker, "t", &["a=1 b=2", "c=3 d=4", "e=5"]).await;
        assert_eq!(compact(&*broker).await.archives, 0);
        archive(&broker, "t", &["c=6 f=7"]).await;
        let mut before = rig.keys("archives/").await;

        let rewrite = compact(&*broker).await;
        assert_eq!((rewrite.records, rewrite.archives), (1, 1));
        rest(UNTIL_DELETED).await;
        let mut after = rig.keys("archives/").await;
        assert_ne!(before.remove(1), after.remove(1));
        assert_eq!(before, after);
        assert_eq!(shown(&*broker, "t").await, "0:a=1 1:b=2 3:d=4 4:e=5 5:c=6 6:f=7");
    }
}

#[tokio::test(start_paused = true)]
async fn a_merge_keeps_the_records_of_archives_that_stand_out_of_their_order() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("plain", &[]).await.unwrap();
    create_compacted(&broker, "t", &[]).await;
    archive(&broker, "plain", &["a=0"]).await;
    archive(&broker, "t", &["a=1"]).await;
    // These join the plain topic's archive, and so come to stand before the one with offset 0.
    broker.set("t", "compaction", "false").await;
    archive(&broker, "t", &["b=2"; 7]).await;
    rest(15).await;
    assert_eq!(broker.tiers().await.bucket.archives, 2);

    broker.set("t", "compaction", "true").await;
    compact(&*broker).await;
    archive(&broker, "t", &["c=3", "d=4", "e=5", "f=6", "g=7", "h=8"]).await;
    rest(15).await;
    assert_eq!(broker.tiers().await.bucket.archives, 2);
    assert_eq!(shown(&*broker, "t").await, "0:a=1 7:b=2 8:c=3 9:d=4 10:e=5 11:f=6 12:g=7 13:h=8");
}

#[tokio::test(start_paused = true)]
async fn the_index_finds_the_superseded_record_among_many_clean_ones() {
    let mut rig = new_rig();
    rig.options.compress = false;
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[]).await;
    for _ in 0..5 {
        broker.fill("t", 9, 100_000).await;
        compact(&*broker).await;
    }
    put(&*broker, "t", "20=new").await;
    let before = broker.tiers().await.bucket.requests.downloaded_bytes;
    assert_eq!(compact(&*broker).await.records, 1);
    assert!(broker.tiers().await.bucket.requests.downloaded_bytes - before < 2_000_000);
    assert_eq!(text(&broker.read_by_key("t", "0", b"20", Offset(0), EVERYTHING).await.unwrap()), "45:20=new");
}

#[tokio::test(start_paused = true)]
async fn a_changelogs_archives_index_and_manifest_stay_bounded() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    let settings = [("min.cleanable.dirty.ratio", "0.5"), ("delete.retention.ms", "20000")];
    create_compacted(&broker, "t", &settings).await;
    let mut sizes = Vec::new();
    for round in 0..150 {
        // Some keys are written for ever, and the others once and then deleted.
        let lasting = (0..10).map(|key| format!("lasting{key}={round}"));
        let passing = (0..10).map(|key| format!("passing{}.{key}=1 passing{round}.{key}", round + 1));
        archive(&broker, "t", &[&Vec::from_iter(lasting.chain(passing)).join(" ")]).await;
        rest(5).await;
        let bucket = broker.tiers().await.bucket;
        sizes.push([bucket.archives, bucket.stored_bytes, bucket.index_bytes, bucket.metadata_bytes]);
    }
    let peak = |rounds: &[[u64; 4]], measure: usize| rounds.iter().map(|sizes| sizes[measure]).max().unwrap();
    for measure in [0, 1, 3] {
        let early = peak(&sizes[..50], measure);
        assert!(peak(&sizes[100..], measure) <= early * 3 / 2, "measure {measure} grows: {sizes:?}");
    }
    // Up to 11 runs wait at each level, with the postings that were live when they were made. So the index grows and
    // shrinks by turns, and stays a small part of what it would be with every posting.
    let every_posting = sizes[0][2] * sizes.len() as u64;
    assert!(peak(&sizes, 2) < every_posting / 6, "the index grows: {sizes:?}");
}
