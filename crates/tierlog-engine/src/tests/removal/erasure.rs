//! Erasing keys: what reads show, and where the bytes are.

use std::time::Duration;

use tierlog_bucket::layout::{Layout, Object, ObjectKind};
use tierlog_core::batch::{Codec, Sequence, Term};
use tierlog_core::{Bytes, ErrorKind, LogId, Offset, ProducerId, Record, Removals, StorageAdapter, limits};

use super::{UNTIL_DELETED, archive, create_compacted, new_rig, traces};
use crate::ReaderMode;
use crate::simulation::entries::{erase, keys, put, records, shown, text, wait_for_erasures};
use crate::simulation::rig::{Broker, EVERYTHING, rest};
use crate::simulation::traces::{Traces, marked};
use crate::simulation::transactor::{append, batch_of};

async fn by_key(broker: &Broker, key: &[u8]) -> String {
    text(&broker.read_by_key("t", "0", key, Offset(0), EVERYTHING).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_bytes_and_postings_leave_archives_chunks_segments_and_caches() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    let follower = rig.read(ReaderMode::Follow).await.unwrap();
    let partition = broker.create("t", &[]).await.unwrap();
    let key = marked("key");
    // The padding has the block compressed.
    let padding = "x".repeat(2000);
    put(&*broker, "t", &format!("{key}=cold b={padding}")).await;
    broker.offload(true).await.unwrap();
    let sequence = Sequence { producer: ProducerId(7), epoch: 0, first: 0 };
    let batch = batch_of(&records(&format!("{key}=zipped c=kept")), Codec::Gzip, sequence);
    append(&*broker, partition, batch).await.unwrap();
    broker.offload(false).await.unwrap();
    put(&*broker, "t", &format!("{key}=hot")).await;
    rest(3).await;
    assert_eq!(shown(&*broker, "t").await, shown(&*follower, "t").await);
    rest(1).await;
    let disks = [&*broker.process.disk, &*follower.process.disk];
    let before = Traces::of(&rig, &disks).await;
    for (name, place) in [
        ("cold", "bucket/archives"),
        ("cold", "disk 0/cache"),
        ("cold", "disk 1/reader/cache"),
        ("zipped", "bucket/archives"),
        ("zipped", "disk 0/commitlog"),
        ("hot", "bucket/tail"),
        ("hot", "disk 1/reader/commitlog"),
    ] {
        assert!(before.has(name, place), "the search does not find {name} in {place}");
    }
    assert_eq!(rig.postings_of(key.as_bytes(), 1).await, 2);

    erase(&*broker, "t", &key).await;
    assert_eq!(broker.tiers().await.pending_erasures, 1);
    wait_for_erasures(&*broker).await;
    let after = Traces::of(&rig, &disks).await;
    ["key", "cold", "zipped", "hot"].into_iter().for_each(|name| after.assert_lacks(name));
    assert!(after.has("kept", "bucket/archives"));
    assert_eq!(rig.postings_of(key.as_bytes(), 1).await, 0);
    assert_eq!(by_key(&broker, b"c").await, "3:c=kept");
    assert_eq!(broker.tiers().await.pending_erasures, 0);
}

#[tokio::test(start_paused = true)]
async fn no_read_shows_the_records_from_the_answer_on_and_the_key_may_be_written_again() {
    let mut rig = new_rig();
    rig.options.delete_grace = Duration::from_secs(100);
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    broker.create("other", &[]).await.unwrap();
    put(&*broker, "other", "a=0").await;
    archive(&broker, "t", &["a=1 b=2", "a=3 c=4"]).await;
    broker.trim(partition, Offset(2)).await.unwrap();
    broker.write("t", "0", Record::new("5").with_key("a").with_tag("red").at(i64::MAX / 2)).await.unwrap();
    let follower = rig.read(ReaderMode::Follow).await.unwrap();

    broker.process.link.hold("archives/");
    erase(&*broker, "t", "a").await;
    let at_the_answer = rig.objects.fork();
    assert_eq!(shown(&*broker, "t").await, "3:c=4");
    put(&*broker, "t", "a=6").await;
    rest(5).await;
    for is_rewritten in [false, true] {
        assert_eq!(broker.erasures().await.unwrap()[0].is_rewritten, is_rewritten);
        let snapshot = rig.read(ReaderMode::Snapshot).await.unwrap();
        for reader in [&broker, &follower, &snapshot] {
            assert_eq!(shown(&**reader, "t").await, "3:c=4 5:a=6");
            assert_eq!(text(&reader.records("t", Offset(2)).await.unwrap()), "3:c=4 5:a=6");
            assert_eq!(by_key(reader, b"a").await, "5:a=6");
            assert_eq!(text(&reader.read_by_tag("t", "0", b"red", Offset(0), EVERYTHING).await.unwrap()), "");
            assert_eq!(reader.get_offset_by_timestamp("t", "0", i64::MAX / 2).await, Ok(None));
            assert_eq!(shown(&**reader, "other").await, "0:a=0");
        }
        let with_trimmed = rig.read(ReaderMode::SnapshotWithTrimmed).await.unwrap();
        assert_eq!(shown(&*with_trimmed, "t").await, "1:b=2 3:c=4 5:a=6");
        broker.process.link.release();
        rest(50).await;
    }
    wait_for_erasures(&*broker).await;
    assert_eq!(by_key(&broker, b"a").await, "5:a=6");

    let mut copy = rig.on(at_the_answer);
    assert_eq!(shown(&*copy.read(ReaderMode::Snapshot).await.unwrap(), "t").await, "3:c=4");
    assert_eq!(shown(&*copy.start_empty().await, "t").await, "3:c=4");
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_comes_back_never_shows_the_records_and_drops_them() {
    for is_forgotten in [false, true] {
        let mut rig = new_rig();
        let first = rig.start_empty().await;
        first.create("t", &[("durability", "bucket")]).await.unwrap();
        archive(&first, "t", &["a=archived b=1"]).await;
        put(&*first, "t", "a=recent c=2").await;
        let old_disk = first.kill().await;
        let second = rig.start_empty().await;
        erase(&*second, "t", "a").await;
        if is_forgotten {
            wait_for_erasures(&*second).await;
        }
        second.kill().await;
        assert!(Traces::of(&rig, &[&old_disk]).await.has("archived", "commitlog"));

        let back = rig.start(&old_disk).await.unwrap();
        assert_eq!(shown(&*back, "t").await, "1:b=1 3:c=2");
        assert_eq!(by_key(&back, b"a").await, "");
        rest(2 * UNTIL_DELETED).await;
        let traces = traces(&rig, &back).await;
        traces.assert_lacks("archived");
        traces.assert_lacks("recent");
    }
}

#[tokio::test(start_paused = true)]
async fn the_most_keys_fit_in_the_smallest_segments() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[]).await.unwrap();
    let some = Vec::from_iter((0..100).map(|number| format!("{}=erased", number * 1000)));
    archive(&broker, "t", &[&some.join(" "), "100000=kept"]).await;
    let keys = Vec::from_iter((0..=limits::ERASURE_KEYS).map(|number| Bytes::from(number.to_string())));
    for refused in [&keys[..], &[]] {
        assert_eq!(broker.erase("t", refused).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }

    broker.erase("t", &keys[..100_000]).await.unwrap();
    broker.kill().await;
    let restored = rig.start_empty().await;
    assert_eq!(Vec::from_iter(restored.erasures().await.unwrap().iter().map(|it| it.keys)), [100_000]);
    assert_eq!(shown(&*restored, "t").await, "100:100000=kept");
    wait_for_erasures(&*restored).await;
    traces(&rig, &restored).await.assert_lacks("erased");
}

#[tokio::test(start_paused = true)]
async fn a_key_with_the_same_term_keeps_its_records_and_postings() {
    // XXH3 multiplies by zero after these first eight bytes.
    let colliding =
        |byte| Bytes::from([*b"\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe", [byte; 8], [0; 8], [0; 8]].concat());
    let [erased, kept] = [8, 9].map(colliding);
    assert_eq!(Term::key(&erased), Term::key(&kept));
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[]).await;
    for keys in [&[&kept, &erased][..], &[&erased]] {
        let records = Vec::from_iter(keys.iter().map(|key| Record::new("value").with_key((*key).clone())));
        broker.batch_write("t", "0", &records).await.unwrap();
        broker.offload(true).await.unwrap();
    }
    let offsets = async |key: &[u8]| {
        let found = broker.read_by_key("t", "0", key, Offset(0), EVERYTHING).await.unwrap();
        Vec::from_iter(found.iter().map(|stored| stored.offset.0))
    };
    broker.compact(None).await.unwrap();
    assert_eq!((offsets(&kept).await, offsets(&erased).await), (vec![0], vec![2]));
    broker.erase("t", std::slice::from_ref(&erased)).await.unwrap();
    assert_eq!((offsets(&kept).await, offsets(&erased).await), (vec![0], vec![]));
    wait_for_erasures(&*broker).await;
    assert_eq!((offsets(&kept).await, offsets(&erased).await), (vec![0], vec![]));
    assert_eq!(rig.postings_of(&kept, 1).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_other_keys_of_a_block_keep_their_postings_when_there_are_too_many_to_hold() {
    let broker = new_rig().start_empty().await;
    broker.create("t", &[]).await.unwrap();
    let entries = Vec::from_iter((0..200).map(|number| format!("a=1 {number}=2")));
    archive(&broker, "t", &[&entries.join(" ")]).await;
    erase(&*broker, "t", "a").await;
    wait_for_erasures(&*broker).await;
    for number in 0..200 {
        assert_eq!(
            by_key(&broker, number.to_string().as_bytes()).await,
            format!("{}:{number}=2", 2 * number + 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_no_index_has_are_erased_too() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[("index.keys", "false")]).await.unwrap();
    archive(&broker, "t", &["a=unindexed b=1"]).await;
    broker.set("t", "index.keys", "true").await;
    archive(&broker, "t", &["a=indexed c=2"]).await;
    assert_eq!(broker.measure_erasure("t", &keys("a")).await.unwrap().records, 2);
    erase(&*broker, "t", "a").await;
    wait_for_erasures(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "1:b=1 3:c=2");
    let traces = traces(&rig, &broker).await;
    traces.assert_lacks("unindexed");
    traces.assert_lacks("indexed");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_counts_the_records_and_the_archives_and_changes_nothing() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[]).await.unwrap();
    archive(&broker, "t", &["a=1 b=2 a=3", "c=4", "b=5 a"]).await;
    let archives = rig.keys("archives/").await;
    let size = async |index: usize| rig.get(&archives[index]).await.len() as u64;
    let measure = async |erased| {
        let rewrite = broker.measure_erasure("t", &keys(erased)).await.unwrap();
        (rewrite.records, rewrite.archives, rewrite.rewritten_bytes)
    };
    assert_eq!(measure("a a").await, (3, 2, size(0).await + size(2).await));
    assert_eq!(measure("c z").await, (1, 1, size(1).await));
    assert_eq!(measure("z").await, (0, 0, 0));
    put(&*broker, "t", "a=6 d=7").await;
    assert!(matches!(measure("a").await, (4, 3, _)));
    assert_eq!(broker.erasures().await.unwrap(), []);
    assert_eq!(rig.keys("archives/").await, archives);

    erase(&*broker, "t", "a").await;
    assert!(matches!(measure("a b").await, (2, 2, _)));
    wait_for_erasures(&*broker).await;
    assert!(rig.keys("archives/").await.contains(&archives[1]));
}

#[tokio::test(start_paused = true)]
async fn an_erasure_under_a_clock_that_was_ahead_ends_on_a_busy_log() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[]).await.unwrap();
    create_compacted(&broker, "busy", &[]).await;
    archive(&broker, "t", &["a=secret b=1"]).await;
    broker.process.host.set_clock_error_ms(limits::PRODUCER_IDLE_MS / 2);
    erase(&*broker, "t", "a").await;
    while !broker.erasures().await.unwrap()[0].is_rewritten {
        rest(1).await;
    }
    broker.process.host.set_clock_error_ms(0);

    // Some object is always waiting for its deletion.
    for _ in 0..20 {
        put(&*broker, "busy", "k=1 k=2").await;
        broker.compact(Some("busy")).await.unwrap();
        rest(3).await;
    }
    assert_eq!(broker.erasures().await.unwrap(), []);
    traces(&rig, &broker).await.assert_lacks("secret");
}

#[tokio::test(start_paused = true)]
async fn an_erasure_waits_for_an_orphan_that_lands_after_its_rewrite() {
    let mut rig = new_rig();
    let first = rig.start_empty().await;
    first.create("t", &[]).await.unwrap();
    archive(&first, "t", &["a=secret b=1"]).await;
    let listed = rig.keys("archives/").await.remove(0);
    let bytes = rig.get(&listed).await;
    let broker = rig.start(&first.kill().await).await.unwrap();
    erase(&*broker, "t", "a").await;
    while !broker.erasures().await.unwrap()[0].is_rewritten {
        rest(1).await;
    }

    // Another of the first leader's attempts at that archive.
    let object = Object::parse(ObjectKind::Archive, listed.rsplit('/').next().unwrap()).unwrap();
    rig.put(&Layout(LogId(0)).key(Object { number: 99, ..object }), bytes).await;
    wait_for_erasures(&*broker).await;
    traces(&rig, &broker).await.assert_lacks("secret");
}
