//! Tail uploads, archiving, eviction and failover.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tierlog_core::batch::{BatchBuilder, Codec, Sequence};
use tierlog_core::{Append, Commit, ErrorKind, Offset, Record, StorageAdapter, StoredRecord, Want, batch};

use super::faulty_bucket::Weather;
use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, numbered, rest};
use crate::ReaderMode;

#[tokio::test(start_paused = true)]
async fn an_idle_broker_writes_nothing_to_the_bucket() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    rest(60).await;
    let before = broker.tiers().await.bucket.requests;
    rest(3 * 3600).await;
    let after = broker.tiers().await.bucket.requests;
    assert_eq!(after.put, before.put);
    assert_eq!(after.delete, before.delete);
    assert_eq!(after.list, before.list);
}

#[tokio::test(start_paused = true)]
async fn five_records_outlive_the_disk() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 10).await;
    rest(2).await;
    broker.kill().await;
    let restored = rig.start_empty().await;
    restored.fill("t", 1, 10).await;
    restored.has("t", 0..6).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_reads_little_of_a_long_tail_before_it_takes_writes() {
    let mut rig = Rig::new(0);
    rig.options.segment_size = 8 << 20;
    let broker = rig.start_empty().await;
    broker.create("t", &[("durability", "bucket")]).await.unwrap();
    broker.fill("t", 1100, 10).await;
    broker.kill().await;
    assert_eq!(rig.keys("tail/").await.len(), 1100);

    let restored = rig.start_empty().await;
    assert!(restored.tiers().await.bucket.requests.get < 300);
    restored.fill("t", 1, 10).await;
    restored.has("t", 0..1101).await;
    rest(60).await;
    assert_eq!(rig.chunks().await.len(), 1);
    assert_eq!(rig.keys("meta/0/manifests").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_unarchived_is_dropped_while_the_bucket_is_down() {
    let mut rig = Rig::new(0);
    rig.options.local_size = 0;
    rig.options.local_age = Duration::from_secs(1);
    let broker = rig.start_empty().await;
    broker.create("t", &[]).await.unwrap();
    broker.process.link.set(Weather::Down);
    broker.fill("t", 50, 100_000).await;
    rest(600).await;
    broker.has("t", 0..50).await;
    let status = broker.status().await;
    assert!(
        status.ready && status.problems.iter().any(|problem| problem.starts_with("archiving")),
        "{status:?}"
    );
    assert!(status.tiers.unwrap().unshipped_age_ms >= 600_000);

    broker.process.link.set(Weather::Calm);
    rest(30).await;
    let status = broker.status().await;
    let tiers = broker.tiers().await;
    assert_eq!(status.problems, [""; 0]);
    assert_eq!(tiers.disk.segments, 1);
    assert_eq!(tiers.unshipped_bytes, 0);
    broker.has("t", 0..50).await;
}

#[tokio::test(start_paused = true)]
async fn a_segment_whose_manifest_never_landed_is_archived_after_a_restart() {
    let mut rig = Rig::new(0);
    rig.options.ship_interval = None;
    rig.options.delete_grace = Duration::from_secs(10);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 10).await;
    *broker.process.link.refused.lock() = Some("meta/0/manifests");
    assert_eq!(broker.offload(true).await.unwrap_err().kind(), ErrorKind::Unavailable);
    let orphan = rig.keys("archives/").await.remove(0);

    let disk = broker.kill().await;
    let restarted = rig.start(&disk).await.unwrap();
    rest(60).await;
    restarted.kill().await;
    rig.start_empty().await.has("t", 0..5).await;
    assert!(!rig.keys("archives/").await.contains(&orphan));
}

#[tokio::test(start_paused = true)]
async fn a_copy_of_the_bucket_after_any_request_restores() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(5);
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[("durability", "bucket")]).await.unwrap();
    let copies = Arc::new(Mutex::new(Vec::new()));
    let promised = Arc::new(Mutex::new(0..0));
    let taken = copies.clone();
    let so_far = promised.clone();
    let copy = move |objects: &object_store::memory::InMemory| {
        taken.lock().push((objects.fork(), so_far.lock().clone()))
    };
    *broker.process.link.watcher.lock() = Some(Box::new(copy));
    for round in 1..=20 {
        broker.fill("t", 2, 100).await;
        promised.lock().end = 2 * round;
        broker.offload(false).await.unwrap();
        if round % 10 == 0 {
            promised.lock().start = round + 4;
            broker.trim(partition, Offset(round + 4)).await.unwrap();
            rest(30).await;
        }
    }
    let disk = broker.kill().await;
    assert!(disk.files("commitlog").len() < 20);
    assert!(rig.keys("archives/").await.len() < 10);

    let copies = std::mem::take(&mut *copies.lock());
    for (objects, promised) in copies {
        let mut copy = rig.on(objects);
        assert!(copy.verify().await.unwrap().is_sound());
        let offsets = copy.start_empty().await.offsets("t").await;
        assert!(promised.into_iter().all(|offset| offsets.contains(&offset)));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn a_parked_reader_and_a_failed_upload_keep_no_evicted_file() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 100_000).await;
    let engine = Arc::new(broker.engine);
    let mut parked = engine.clone().subscribe("t", "0", Offset(0)).await.unwrap();
    parked.next().await.unwrap().unwrap();
    *broker.process.link.refused.lock() = Some("archives/");
    engine.offload(true).await.unwrap_err();
    *broker.process.link.refused.lock() = None;
    engine.offload(true).await.unwrap();
    rest(10).await;

    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let path = broker.process.disk.path().to_str().unwrap();
    assert_eq!(maps.lines().find(|line| line.contains(path) && line.ends_with("(deleted)")), None);
    assert_eq!(parked.next().await.unwrap().unwrap().offset, Offset(1));
}

#[tokio::test(start_paused = true)]
async fn cold_readers_that_hang_up_keep_to_the_cache_and_delay_no_write() {
    let mut rig = Rig::new(0);
    rig.options.segment_size = 8 << 20;
    rig.options.cache_memory_size = 4 << 20;
    let broker = Arc::new(rig.start_empty().await);
    let partition = broker.create("t", &[]).await.unwrap();
    broker.fill("t", 200, 100_000).await;
    broker.offload(true).await.unwrap();
    broker.fill("hot", 1, 10).await;

    broker.process.link.set(Weather::Frozen);
    let read = |number: u64| {
        let broker = broker.clone();
        let offset = Offset(number * 37 % 200);
        tokio::spawn(async move {
            broker.fetch(&[Want::new(partition, offset, 1)], 1).await.remove(0).unwrap().batches.len()
        })
    };
    let mut readers: Vec<_> = (0..100).map(read).collect();
    rest(1).await;
    readers.drain(..50).for_each(|reader| reader.abort());
    let began = tokio::time::Instant::now();
    broker.fill("hot", 100, 10).await;
    broker.has("hot", 0..101).await;
    assert_eq!(began.elapsed(), Duration::ZERO, "no time passes unless something waits");

    broker.process.link.set(Weather::Calm);
    for reader in readers {
        assert_eq!(reader.await.unwrap(), 1);
        assert!(broker.tiers().await.cache.memory_bytes <= 4 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_leader_is_fenced_and_deletes_nothing() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(5);
    let old = rig.start_empty().await;
    let partition = old.create("t", &[("durability", "bucket")]).await.unwrap();
    old.fill("t", 3, 10).await;
    old.offload(false).await.unwrap();
    old.process.link.set(Weather::Frozen);
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(&Record::new("in flight"), usize::MAX));
    let in_flight = old.append(&[Append { shard: partition, batch: builder.finish().unwrap() }]).await;

    let new = rig.start_empty().await;
    new.fill("t", 3, 10).await;
    new.offload(true).await.unwrap();
    let before = rig.keys("").await;
    assert_eq!(old.bounds(partition).await.unwrap().end, Offset(3));
    old.process.link.set(Weather::Calm);
    assert_eq!(in_flight.durable.await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(old.stopped().await.kind(), ErrorKind::Fenced);
    let after = rig.keys("").await;
    assert!(before.iter().all(|key| after.contains(key)));

    // A broker starts on the old disk. The unacknowledged record must be set aside, neither served nor deleted.
    new.kill().await;
    let disk = old.kill().await;
    let returned = rig.start(&disk).await.unwrap();
    returned.has("t", 0..6).await;
    let aside = returned.tiers().await.disk.set_aside.remove(0);
    let mut values = Vec::new();
    let found = |_, stored: StoredRecord| {
        values.extend(stored.record.value);
        Ok(())
    };
    assert_eq!(crate::salvage(aside.as_ref(), found), Ok(vec![]));
    assert_eq!(values, ["in flight"]);
}

#[tokio::test(start_paused = true)]
async fn five_batches_whose_answers_were_lost_keep_their_first_offsets() {
    for loses_the_disk in [false, true] {
        let mut rig = Rig::new(0);
        let broker = rig.start_empty().await;
        let partition = broker.create("t", &[]).await.unwrap();
        let producer = broker.new_producer_id().await.unwrap();
        let append = |first| {
            let mut builder = BatchBuilder::new(0);
            assert!(builder.push(&numbered(first as u64, 10), usize::MAX));
            let sequence = Sequence { producer, epoch: 0, first };
            Append { shard: partition, batch: builder.finish_with(Codec::None, Some(sequence)).unwrap() }
        };
        let batches: Vec<_> = (0..6).map(append).collect();
        drop(broker.append(&batches[..5]).await);
        rest(2).await;

        let disk = broker.kill().await;
        let disk = if loses_the_disk { Disk::new() } else { disk };
        let next = rig.start(&disk).await.unwrap();
        let places =
            next.append(&batches).await.places.into_iter().map(|placed| placed.unwrap().base_offset.0);
        assert_eq!(places.collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5]);
        next.has("t", 0..6).await;
        assert_ne!(next.new_producer_id().await, Ok(producer));

        // After a restart, a batch that skips a sequence number is refused once, so that it cannot overtake an earlier
        // batch. If it is sent again, the gap is accepted.
        let mut broker = next;
        for (refused, accepted, offset) in [(7, 6, 6), (9, 9, 7)] {
            let disk = broker.kill().await;
            broker = rig.start(&disk).await.unwrap();
            let put = async |first| broker.append(&[append(first)]).await.places.remove(0);
            assert_eq!(put(refused).await.unwrap_err().kind(), ErrorKind::Unavailable);
            assert_eq!(put(accepted).await.unwrap().base_offset, Offset(offset));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_past_a_lost_tail_is_clamped() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 10).await;
    let partition = broker.create("t", &[]).await.unwrap();
    let epoch = broker.info().epoch;
    rest(2).await;
    broker.fill("t", 2, 10).await;
    broker.kill().await;

    let next = rig.start_empty().await;
    next.fill("t", 4, 10).await;
    let commit = Commit { epoch: Some(epoch), ..Commit::at(Offset(5)) };
    next.commit_group("g", vec![(partition, Some(commit))]).await.unwrap().await.unwrap();
    let (_, clamped) = next.group_commits("g").await.unwrap().remove(0);
    assert_eq!(clamped.offset, Offset(3));
}

#[tokio::test(start_paused = true)]
async fn every_record_arrives_by_tiny_fetches_after_a_restart() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    for evict in [true, false] {
        broker.fill("t", 10, 1000).await;
        broker.offload(evict).await.unwrap();
    }
    broker.fill("t", 10, 1000).await;
    let disk = broker.kill().await;
    let restarted = rig.start(&disk).await.unwrap();
    let partition = restarted.create("t", &[]).await.unwrap();
    let mut offset = Offset(0);
    while offset < Offset(30) {
        let batches = restarted.fetch(&[Want::new(partition, offset, 1)], 1).await.remove(0).unwrap().batches;
        assert_eq!(batch::Batch::first_of(&batches[0]).unwrap().base_offset(), offset);
        offset = offset + 1;
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_reads_on_when_its_chunks_are_archived() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 10).await;
    rest(2).await;
    let reader = rig.read(ReaderMode::Snapshot).await.unwrap();
    broker.fill("t", 5, 10).await;
    broker.offload(true).await.unwrap();
    assert!(reader.offsets("t").await.starts_with(&[0, 1, 2, 3, 4]));
    assert_eq!(reader.tiers().await.bucket.requests.put, 0);
}

#[tokio::test(start_paused = true)]
async fn a_read_only_broker_never_serves_what_a_fenced_leader_archived() {
    let mut rig = Rig::new(0);
    rig.options.ship_interval = None;
    let old = rig.start_empty().await;
    old.fill("t", 2, 10).await;
    old.offload(false).await.unwrap();
    let read_only = rig.read(ReaderMode::Follow).await.unwrap();
    let process = rig.process(&Disk::new());
    *process.link.refused.lock() = Some("meta/0/manifests");
    let meanwhile = async {
        rest(1).await;
        old.fill("t", 3, 1000).await;
        assert_eq!(old.offload(false).await.unwrap_err().kind(), ErrorKind::Fenced);
        rest(5).await;
        *process.link.refused.lock() = None;
    };
    let (engine, ()) = tokio::join!(process.open(), meanwhile);
    let new = Broker { engine: engine.unwrap(), process };
    read_only.has("t", 0..2).await;
    new.fill("t", 1, 10).await;
    new.offload(false).await.unwrap();
    rest(5).await;
    read_only.has("t", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_record_that_no_segment_takes_is_refused_with_its_neighbours() {
    let broker = Rig::new(0).start_empty().await;
    broker.create("t", &[("max.message.bytes", "2MiB")]).await.unwrap();
    let records = [1_500_000, 700_000].map(|size| numbered(0, size));
    assert_eq!(broker.batch_write("t", "0", &records).await.unwrap_err().kind(), ErrorKind::TooLarge);
    broker.has("t", 0..0).await;
}
