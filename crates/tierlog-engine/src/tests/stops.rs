//! Acknowledging a write when its chunk lands, and the stop by which a new leader ends that.

use std::time::Duration;

use tierlog_core::batch::BatchBuilder;
use tierlog_core::{Ack, Append, ErrorKind, Format, StorageAdapter, Upgrades};
use tokio::time::{Instant, sleep};

use super::faulty_bucket::Weather;
use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, numbered, rest};
use crate::{Engine, ReaderMode};

const FOURTH_CHUNK: &str = "tail/0/0000000001-n00000000000000000003";

/// A leader that has acknowledged three records of `t` at `bucket`, each in a chunk of its own.
async fn leader_of_three(rig: &mut Rig) -> Broker {
    let leader = rig.start_empty().await;
    leader.create("t", &[("durability", "bucket")]).await.unwrap();
    leader.fill("t", 3, 10).await;
    leader
}

/// Appends a record that no other leader will have, and does not wait.
async fn append_stray(leader: &Broker) -> Ack {
    let partition = leader.create("t", &[]).await.unwrap();
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(&numbered(1000, 10), usize::MAX));
    leader.append(&[Append { shard: partition, batch: builder.finish().unwrap() }]).await.durable
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_one_request_unless_the_bucket_is_a_directory() {
    for (is_remote, gets) in [(true, 0), (false, 2)] {
        let mut rig = Rig::new(0);
        rig.options.bucket.store_is_remote = is_remote;
        let leader = leader_of_three(&mut rig).await;
        rest(3).await;
        let before = leader.tiers().await.bucket.requests;
        leader.fill("t", 1, 10).await;
        let after = leader.tiers().await.bucket.requests;
        assert_eq!((after.put - before.put, after.get - before.get), (1, gets));
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_meets_a_stop_is_fenced() {
    let mut rig = Rig::new(0);
    let old = leader_of_three(&mut rig).await;
    rest(2).await;
    let new = rig.start_empty().await;
    assert_eq!(rig.stops().await, [FOURTH_CHUNK]);
    assert_eq!(append_stray(&old).await.await.unwrap_err().kind(), ErrorKind::Fenced);
    new.has("t", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_chunk_that_lands_beyond_a_stop_is_neither_acknowledged_nor_read() {
    let mut rig = Rig::new(0);
    let old = leader_of_three(&mut rig).await;
    rest(2).await;
    let new = rig.start_empty().await;
    // It may not tidy the old leader's chunks away.
    *new.process.link.refused.lock() = Some("tail/0/0000000001");
    *old.process.link.refused.lock() = Some(FOURTH_CHUNK);
    let stopped = append_stray(&old).await;
    sleep(Duration::from_millis(1)).await;
    let beyond = append_stray(&old).await;
    assert!(beyond.await.is_err() && stopped.await.is_err());
    assert_eq!(rig.chunks().await.len(), 4, "the last has landed");

    new.fill("t", 2, 10).await;
    rig.read(ReaderMode::Snapshot).await.unwrap().has("t", 0..5).await;
    new.kill().await;
    rig.start_empty().await.has("t", 0..5).await;
    assert!(rig.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn a_stop_outlives_every_chunk_and_fences_a_leader_that_wakes_long_after() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(10);
    let old = leader_of_three(&mut rig).await;
    rest(2).await;
    old.process.link.set(Weather::Down);
    let stray = append_stray(&old).await;
    for _ in 0..2 {
        let new = rig.start_empty().await;
        new.fill("t", 1, 10).await;
        new.offload(true).await.unwrap();
        rest(120).await;
        new.kill().await;
    }
    assert_eq!(rig.chunks().await, [""; 0]);
    assert_eq!(rig.stops().await.len(), 2);

    old.process.link.set(Weather::Calm);
    assert_eq!(stray.await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(rig.chunks().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_archive_does_not_take_a_fenced_leader_past_its_stop() {
    let mut rig = Rig::new(0);
    let old = leader_of_three(&mut rig).await;
    rest(2).await;
    // Its archive is uploaded before the failover, and its manifest lands after it.
    *old.process.link.refused.lock() = Some("tail/");
    let stray = append_stray(&old).await;
    old.process.link.hold("meta/0/manifests");
    let fail_over = async {
        rest(1).await;
        let new = rig.start_empty().await;
        old.process.link.release();
        new
    };
    let (offloaded, new) = tokio::join!(old.offload(false), fail_over);
    assert_eq!(offloaded.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(stray.await.unwrap_err().kind(), ErrorKind::Fenced);
    new.has("t", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_catches_up_with_a_busy_one_and_has_all_that_it_acknowledged() {
    for seed in 0..20 {
        let mut rig = Rig::new(seed);
        rig.options.commit_interval = Duration::ZERO;
        let old = leader_of_three(&mut rig).await;
        let keep_writing = async {
            let mut acknowledged = 3;
            while old.write("t", "0", numbered(acknowledged, 10)).await.is_ok() {
                acknowledged += 1;
            }
            acknowledged
        };
        let began = Instant::now();
        let (acknowledged, new) = tokio::join!(keep_writing, rig.start_empty());
        assert!(
            began.elapsed() < Duration::from_secs(2),
            "seed {seed}: {:?} on the paused clock",
            began.elapsed()
        );
        assert!(new.offsets("t").await.starts_with(&Vec::from_iter(0..acknowledged)), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_chunk_gets_no_stop_so_that_it_can_be_put_back() {
    let mut rig = Rig::new(0);
    let old = leader_of_three(&mut rig).await;
    old.fill("t", 2, 10).await;
    rest(2).await;
    let chunk = rig.get(FOURTH_CHUNK).await;
    rig.remove(FOURTH_CHUNK).await;
    let refusal = rig.start(&Disk::new()).await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains("has lost the tail chunk"), "{refusal}");
    assert_eq!(rig.stops().await, ["tail/0/0000000001-n00000000000000000005"]);
    assert_eq!(append_stray(&old).await.await.unwrap_err().kind(), ErrorKind::Fenced);

    rig.put(FOURTH_CHUNK, chunk).await;
    rig.start_empty().await.has("t", 0..5).await;
}

#[tokio::test(start_paused = true)]
async fn archives_stand_in_for_chunks_that_the_bucket_refuses() {
    let mut rig = Rig::new(0);
    let old = leader_of_three(&mut rig).await;
    *old.process.link.refused.lock() = Some("tail/");
    old.set("t", "durability", "async").await;
    for _ in 0..3 {
        old.fill("t", 2, 10).await;
        rest(2).await;
        old.fill("t", 2, 10).await;
        old.offload(false).await.unwrap();
    }
    *old.process.link.refused.lock() = None;
    old.set("t", "durability", "bucket").await;
    old.fill("t", 2, 10).await;
    rest(20).await;

    let new = rig.start_empty().await;
    new.has("t", 0..17).await;
    assert_eq!(append_stray(&old).await.await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test(start_paused = true)]
async fn a_leader_numbers_its_chunks_from_the_raise_on() {
    let mut rig = Rig::new(0);
    rig.options.new_bucket_format = Format::V1;
    let old = leader_of_three(&mut rig).await;
    let read_only = rig.read(ReaderMode::Follow).await.unwrap();
    old.upgrade().await.unwrap();
    old.fill("t", 2, 10).await;
    let numbered = Vec::from_iter(rig.chunks().await.iter().map(|key| key.contains("-n")));
    assert_eq!(numbered, [false, false, false, true, true]);
    rest(2).await;

    let new = rig.start_empty().await;
    assert_eq!(append_stray(&old).await.await.unwrap_err().kind(), ErrorKind::Fenced);
    new.fill("t", 1, 10).await;
    rest(2).await;
    read_only.has("t", 0..6).await;
    new.kill().await;
    rig.start_empty().await.has("t", 0..6).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_chunks_went_to_another_bucket_stops_and_its_disk_uploads_them_again() {
    let mut rig = Rig::new(0);
    let leader = leader_of_three(&mut rig).await;
    rest(2).await;
    let mut right = rig.on(rig.objects.fork());
    rig.remove("meta/0/epochs/0000000001").await;
    leader.fill("t", 1, 10).await;
    let began = Instant::now();
    assert!(leader.stopped().await.to_string().contains("lacks this broker's claim"));
    assert!(began.elapsed() < Duration::from_secs(2), "on the paused clock");

    right.start(&leader.kill().await).await.unwrap().kill().await;
    right.start_empty().await.has("t", 0..4).await;
}

#[tokio::test(start_paused = true)]
async fn a_close_does_not_count_chunks_that_went_to_another_bucket() {
    let mut rig = Rig::new(0);
    let leader = leader_of_three(&mut rig).await;
    rig.remove("meta/0/epochs/0000000001").await;
    assert!(leader.close().await.unwrap_err().to_string().contains("lacks this broker's claim"));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_check_its_claim_soon_acknowledges_nothing() {
    let mut rig = Rig::new(0);
    let leader = leader_of_three(&mut rig).await;
    // Whether it is a claim cannot be told.
    rig.put("meta/0/epochs/0000000002", b"a proxy's page".to_vec()).await;
    leader.fill("t", 1, 10).await;
    rest(4).await;
    assert_eq!(append_stray(&leader).await.await.unwrap_err().kind(), ErrorKind::Unavailable);
    rig.remove("meta/0/epochs/0000000002").await;
    rest(20).await;
    leader.write("t", "0", numbered(5, 10)).await.unwrap();
}

/// How far such a chunk went is not known, so no disk can be shown to have all of it.
#[tokio::test(start_paused = true)]
async fn a_last_chunk_whose_head_is_damaged_needs_a_repair_which_loses_nothing_that_the_disk_has() {
    let mut rig = Rig::new(0);
    let leader = leader_of_three(&mut rig).await;
    leader.fill("t", 1, 10).await;
    let disk = leader.kill().await;
    let mut chunk = rig.get(FOURTH_CHUNK).await;
    chunk[40] ^= 1;
    rig.put(FOURTH_CHUNK, chunk).await;
    let refusal = rig.start(&disk).await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains(FOURTH_CHUNK), "{refusal}");
    assert_eq!(rig.repair(&disk).await.unwrap().lost, []);
    rig.start_empty().await.has("t", 0..4).await;
}

/// The old leader may still acknowledge the chunks between the lost one and the stop.
#[tokio::test(start_paused = true)]
async fn after_a_lost_chunk_a_disk_must_reach_the_stop() {
    let mut rig = Rig::new(0);
    let leader = leader_of_three(&mut rig).await;
    leader.fill("t", 1, 10).await;
    rest(2).await;
    leader.fill("t", 1, 10).await;
    let disk = leader.kill().await;
    // The last frame was never fsynced, and is torn.
    let segment = disk.files("commitlog").remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    let last_written = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    bytes[last_written] = 0;
    std::fs::write(&segment, bytes).unwrap();

    rig.remove(FOURTH_CHUNK).await;
    let refusal = rig.start(&disk).await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains("has lost the tail chunk"), "{refusal}");
}

/// A store may delete chunks in any order, so the ones that are left can look like a whole, shorter tail.
#[tokio::test(start_paused = true)]
async fn a_reader_misses_nothing_when_a_later_chunk_is_deleted_before_an_earlier_one() {
    for pause_ms in (0..200).step_by(10) {
        let mut rig = Rig::new(0);
        let leader = leader_of_three(&mut rig).await;
        leader.process.link.hold("tail/0/0000000001-n00000000000000000000");
        let process = rig.process(&Disk::new());
        let open = Engine::read_on(process.options.clone(), ReaderMode::Snapshot, process.host.clone());
        let archive_meanwhile = async {
            sleep(Duration::from_millis(pause_ms)).await;
            process.link.set(Weather::Frozen);
            let _ = tokio::time::timeout(Duration::from_secs(2), leader.offload(false)).await;
            process.link.set(Weather::Calm);
        };
        let (engine, ()) = tokio::join!(open, archive_meanwhile);
        assert_eq!(rig.chunks().await.len(), 1);
        Broker { engine: engine.unwrap(), process }.has("t", 0..3).await;
    }
}
