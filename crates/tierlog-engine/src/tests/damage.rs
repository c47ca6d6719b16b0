//! Bytes that change or go missing: restored from a copy or else reported, and skipped only after a repair.

use std::sync::Arc;

use tierlog_core::{Error, ErrorKind, Offset, StorageAdapter};

use super::faulty_disk::{Disk, flip};
use super::rig::{EVERYTHING, Rig, rest};
use crate::{Offsets, ReaderMode, Report};

/// A place in the frame of the fourth record, if each has 1,000 bytes.
const IN_FOURTH_RECORD: usize = 4000;

fn spans(offsets: &[Offsets]) -> Vec<(&str, u64, u64)> {
    offsets.iter().map(|run| (&*run.topic, run.offsets.start.0, run.offsets.end.0)).collect()
}

#[track_caller]
fn assert_damage_names(error: &Error, name: &str) {
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(name), "{error:?} lacks {name}");
}

async fn flip_object(rig: &Rig, key: &str, at: usize) {
    let mut bytes = rig.get(key).await;
    bytes[at] ^= 1;
    rig.put(key, bytes).await;
}

/// The disk of a broker that has fsynced ten records, and was then closed or killed.
async fn stopped_disk(rig: &mut Rig, is_closed: bool) -> Arc<Disk> {
    let broker = rig.start_empty().await;
    broker.fill("t", 10, 1000).await;
    rest(2).await;
    if is_closed {
        broker.close().await.unwrap();
    }
    broker.kill().await
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_missing_segment_is_taken_from_the_tail() {
    for is_closed in [false, true] {
        for flipped_byte in [Some(3), Some(IN_FOURTH_RECORD), None] {
            let mut rig = Rig::new(0);
            let disk = stopped_disk(&mut rig, is_closed).await;
            let segment = disk.files("commitlog").remove(0);
            match flipped_byte {
                Some(at) => flip(&segment, at),
                None => std::fs::remove_file(&segment).unwrap(),
            }
            let broker = rig.start(&disk).await.unwrap();
            broker.offload(true).await.unwrap();
            broker.has("t", 0..10).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bit_that_flips_under_a_running_broker_never_reaches_an_archive() {
    for is_archived in [false, true] {
        let mut rig = Rig::new(0);
        let broker = rig.start_empty().await;
        broker.fill("t", 10, 1000).await;
        rest(60).await;
        if is_archived {
            broker.offload(false).await.unwrap();
        }
        flip(&broker.process.disk.files("commitlog")[0], IN_FOURTH_RECORD);
        broker.offload(false).await.unwrap();
        broker.has("t", 0..10).await;
        assert!(broker.tiers().await.damage_found > 0);
        assert!(rig.verify().await.unwrap().is_sound());
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_segment_is_not_set_aside_while_it_has_the_only_sound_copy_of_another_record() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.create("t", &[("durability", "bucket")]).await.unwrap();
    broker.fill("t", 10, 1000).await;
    rest(60).await;
    flip(&broker.process.disk.files("commitlog")[0], IN_FOURTH_RECORD);
    flip_object(&rig, &rig.chunks().await[7], 150).await;
    assert_damage_names(&broker.records("t", Offset(0)).await.unwrap_err(), "tierlog repair");

    let disk = broker.kill().await;
    assert_eq!(rig.repair(&disk).await.unwrap().lost, []);
    rig.start(&disk).await.unwrap().has("t", 0..10).await;
}

#[tokio::test(start_paused = true)]
async fn a_queue_whose_fsync_failed_is_not_archived_from() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 10, 1000).await;
    broker.process.disk.state.lock().loses_next_queue = true;
    broker.offload(true).await.unwrap();
    assert!(!broker.process.disk.state.lock().loses_next_queue);
    broker.has("t", 0..10).await;
}

#[tokio::test(start_paused = true)]
async fn damage_with_no_copy_is_refused_until_a_repair_gives_it_up() {
    for (is_closed, offload) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = Rig::new(0);
        rig.options.offload = offload;
        rig.options.ship_interval = None;
        let disk = stopped_disk(&mut rig, is_closed).await;
        flip(&disk.files("commitlog")[0], IN_FOURTH_RECORD);
        let error = match rig.start(&disk).await {
            Err(error) => error,
            Ok(broker) => {
                let error = broker.records("t", Offset(0)).await.unwrap_err();
                broker.kill().await;
                error
            }
        };
        assert_damage_names(&error, "commitlog/00000000000000000000");
        let mut salvaged = 0;
        let count = |_, _| {
            salvaged += 1;
            Ok(())
        };
        let damaged_places = crate::salvage(disk.path(), count).unwrap();
        assert_eq!(damaged_places.len(), 1);
        assert_eq!(salvaged, 9);

        assert_eq!(spans(&rig.assess(&disk).await.unwrap().lost), [("t", 3, 4)]);
        assert_eq!(spans(&rig.repair(&disk).await.unwrap().lost), [("t", 3, 4)]);
        rig.options.offload = true;
        let broker = rig.start(&disk).await.unwrap();
        broker.fill("t", 1, 1000).await;
        // The first round reads from the disk, and the second from the bucket.
        for _ in 0..2 {
            assert_eq!(broker.offsets("t").await, [0, 1, 2, 4, 5, 6, 7, 8, 9, 10]);
            broker.offload(true).await.unwrap();
        }
        let report = rig.verify().await.unwrap();
        assert!(report.is_sound() && spans(&report.given_up) == [("t", 3, 4)], "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_chunk_is_named_wherever_it_is_cut_short() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 10).await;
    rest(2).await;
    broker.kill().await;
    let chunk = rig.keys("tail/").await.pop().unwrap();
    let whole = rig.get(&chunk).await;
    for length in 0..whole.len() {
        rig.put(&chunk, whole[..length].to_vec()).await;
        assert_damage_names(&rig.read(ReaderMode::Snapshot).await.map(drop).unwrap_err(), &chunk);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_chunk_is_told_from_a_crash_and_the_later_ones_are_kept() {
    for is_removed in [false, true] {
        let mut rig = Rig::new(0);
        let broker = rig.start_empty().await;
        broker.create("t", &[("durability", "bucket")]).await.unwrap();
        broker.fill("t", 5, 100).await;
        let disk = broker.kill().await;
        let chunk = rig.keys("tail/").await.remove(2);
        if is_removed {
            rig.remove(&chunk).await
        } else {
            flip_object(&rig, &chunk, 150).await
        }
        let Report { findings, lost, .. } = rig.verify().await.unwrap();
        assert!(findings.len() == 1 && spans(&lost) == [("t", 2, 3)], "{findings:?} {lost:?}");

        let mut with_its_disk = rig.on(rig.objects.fork());
        with_its_disk.start(&disk).await.unwrap().has("t", 0..5).await;
        assert_damage_names(&rig.start(&Disk::new()).await.map(drop).unwrap_err(), "tierlog repair");
        // That start has left its claim.
        assert_eq!(spans(&rig.assess(&Disk::new()).await.unwrap().lost), [("t", 2, 3)]);
        assert_eq!(spans(&rig.repair(&Disk::new()).await.unwrap().lost), [("t", 2, 3)]);
        assert_eq!(rig.start_empty().await.offsets("t").await, [0, 1, 3, 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_archive_is_named_with_its_offsets_and_repaired_as_far_as_can_be() {
    for (is_removed, evict) in [(false, true), (true, true), (false, false), (true, false)] {
        let mut rig = Rig::new(0);
        rig.options.segment_size = 4 << 20;
        rig.options.compress = false;
        let broker = rig.start_empty().await;
        for _ in 0..2 {
            broker.fill("t", 30, 100_000).await;
            broker.offload(evict).await.unwrap();
        }
        let archive = rig.keys("archives/").await.remove(0);
        if is_removed {
            rig.remove(&archive).await
        } else {
            flip_object(&rig, &archive, 1_500_000).await
        }
        if evict {
            assert_damage_names(&broker.records("t", Offset(0)).await.unwrap_err(), &archive);
        }
        let disk = broker.kill().await;
        let lost = if is_removed { 0..30 } else { 10..20 };
        let report = rig.verify().await.unwrap();
        assert!(report.findings[0].problem.contains(&archive));
        assert_eq!(spans(&report.findings[0].holds), [("t", 0, 30)]);
        assert_eq!(spans(&report.lost), [("t", lost.start, lost.end)]);

        // Unless the segments were evicted, the disk has a copy of everything.
        let lost_ranges = if evict { 1 } else { 0 };
        assert_eq!(rig.repair(&disk).await.unwrap().lost.len(), lost_ranges);
        let kept = (0..60).filter(|offset| !evict || !lost.contains(offset));
        assert_eq!(rig.start_empty().await.offsets("t").await, kept.collect::<Vec<_>>());
        assert!(rig.verify().await.unwrap().is_sound());
    }
}

#[tokio::test(start_paused = true)]
async fn lookups_scan_once_a_damaged_run_is_given_up() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 10, 10).await;
    broker.offload(true).await.unwrap();
    let run = rig.keys("index/").await.remove(0);
    flip_object(&rig, &run, 60).await;
    assert_damage_names(&broker.read_by_key("t", "0", b"7", Offset(0), EVERYTHING).await.unwrap_err(), &run);
    assert!(rig.verify().await.unwrap().findings[0].problem.contains(&run));
    for problems in [1, 0] {
        assert_eq!(broker.status().await.problems.len(), problems);
        rest(601).await;
    }

    let disk = broker.kill().await;
    assert_eq!(rig.repair(&disk).await.unwrap().lost, []);
    for disk in [disk, Disk::new()] {
        let broker = rig.start(&disk).await.unwrap();
        assert_eq!(broker.read_by_key("t", "0", b"7", Offset(0), EVERYTHING).await.unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_metadata_gives_a_clear_error_or_does_no_harm_and_nothing_is_deleted() {
    /// Returns the new bytes, or `None` to remove the file or the object.
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 3] =
        [|bytes| Some(bytes.iter().map(|byte| !byte).collect()), |_| Some(vec![]), |_| None];
    let names = ["identity", "checkpoint", "synced", "meta/0/manifests", "meta/catalog/", "meta/cluster"];
    for (name, harm) in names.into_iter().flat_map(|name| harms.map(|harm| (name, harm))) {
        let mut rig = Rig::new(0);
        rig.options.delete_grace = std::time::Duration::from_secs(1);
        let broker = rig.start_empty().await;
        broker.fill("t", 5, 10).await;
        broker.offload(true).await.unwrap();
        broker.fill("t", 5, 10).await;
        rest(2).await;
        let disk = broker.kill().await;
        let path = disk.path().join(name);
        match rig.keys(name).await.pop() {
            Some(key) => match harm(rig.get(&key).await) {
                Some(bytes) => rig.put(&key, bytes).await,
                None => rig.remove(&key).await,
            },
            None => match harm(std::fs::read(&path).unwrap()) {
                Some(bytes) => std::fs::write(&path, bytes).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            },
        }

        let before = rig.keys("").await;
        match rig.start(&disk).await {
            Ok(broker) if matches!(name, "checkpoint" | "synced") => broker.has("t", 0..10).await,
            started => {
                let error = started.map(drop).expect_err(name);
                assert!(error.to_string().contains(name), "{error} lacks {name}");
                let after = rig.keys("").await;
                assert!(before.iter().all(|key| after.contains(key)));
                assert!(disk.files("commitlog").len() + disk.files("spare").len() > 0);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_given_up_at_the_end_are_not_used_again() {
    let mut rig = Rig::new(0);
    rig.options.ship_interval = None;
    let disk = stopped_disk(&mut rig, true).await;
    flip(&disk.files("commitlog")[0], 11_000);
    assert_eq!(spans(&rig.repair(&disk).await.unwrap().lost), [("t", 9, 10)]);
    for disk in [disk, Disk::new()] {
        let broker = rig.on(rig.objects.fork()).start(&disk).await.unwrap();
        broker.fill("t", 1, 1000).await;
        assert_eq!(broker.offsets("t").await[8..], [8, 10]);
    }
}
