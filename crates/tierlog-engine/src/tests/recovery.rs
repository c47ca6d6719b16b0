//! A disk that fills, fails or loses power, and one that does not belong to the bucket.

use std::time::Duration;

use tierlog_core::{ErrorKind, Offset, Remedy, StorageAdapter};

use super::faulty_bucket::Weather;
use super::faulty_disk::{Disk, flip};
use super::rig::{EVERYTHING, Rig, numbered, rest};

/// A rig whose brokers upload no records.
fn local_rig() -> Rig {
    let mut rig = Rig::new(0);
    rig.options.offload = false;
    rig
}

#[tokio::test(start_paused = true)]
async fn writes_wait_out_a_full_disk() {
    for file in ["commitlog", "consumequeue", "index"] {
        let broker = local_rig().start_empty().await;
        broker.fill("t", 1, 100_000).await;
        broker.process.disk.state.lock().full_for = Some(file);
        let mut written = 1;
        let error = loop {
            match broker.write("t", "0", numbered(written, 100_000)).await {
                Ok(_) => written += 1,
                Err(error) => break error,
            }
        };
        assert_eq!((error.kind(), error.remedy()), (ErrorKind::Full, Remedy::Retry));
        assert!(broker.tiers().await.disk.full);
        broker.has("t", 0..written).await;

        broker.process.disk.state.lock().full_for = None;
        rest(1).await;
        broker.fill("t", 20, 100_000).await;
        broker.has("t", 0..written + 20).await;
        assert_eq!(broker.status().await.problems, [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_after_a_failed_fsync() {
    let mut rig = local_rig();
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[("durability", "sync")]).await.unwrap();
    broker.fill("t", 2, 10).await;
    broker.process.disk.state.lock().fails_next_fsync = true;
    for _ in 0..2 {
        assert_eq!(broker.write("t", "0", numbered(2, 10)).await.unwrap_err().kind(), ErrorKind::SyncFailed);
        rest(5).await;
    }
    assert_eq!(broker.bounds(partition).await.unwrap().end, Offset(2));
    assert!(broker.tiers().await.sync_failed);
    assert!(!broker.status().await.ready);

    let disk = broker.kill().await;
    let restarted = rig.start(&disk).await.unwrap();
    restarted.fill("t", 1, 10).await;
    restarted.has("t", 0..4).await;
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_torn_frame_never_comes_back() {
    let mut rig = local_rig();
    rig.options.flush_interval = Duration::from_hours(1);
    let broker = rig.start_empty().await;
    broker.create("synced", &[("durability", "sync")]).await.unwrap();
    broker.create("t", &[]).await.unwrap();
    broker.fill("synced", 1, 10).await;
    broker.fill("t", 10, 1000).await;
    let disk = broker.kill().await;
    flip(&disk.files("commitlog")[0], 4000);

    let restarted = rig.start(&disk).await.unwrap();
    restarted.has("t", 0..3).await;
    restarted.fill("t", 2, 1000).await;
    let disk = restarted.kill().await;
    rig.start(&disk).await.unwrap().has("t", 0..5).await;
}

#[tokio::test(start_paused = true)]
async fn it_starts_unaided_after_a_crash_at_any_step_of_a_roll_and_of_recovery() {
    for step in 0.. {
        let mut rig = Rig::new(step);
        let broker = rig.start_empty().await;
        broker.create("t", &[("durability", "sync")]).await.unwrap();
        broker.fill("t", 2, 400_000).await;
        let life = broker.process.life.clone();
        let mut acknowledged = 2;
        life.die_after(step);
        while acknowledged < 5 {
            let write = broker.write("t", "0", numbered(acknowledged, 400_000));
            let Some(Ok(_)) = life.survives(write).await else { break };
            acknowledged += 1;
        }
        let survived_every_step = life.survives(rest(1)).await.is_some();
        let disk = broker.kill().await;
        disk.lose_power(&mut rig.random);
        let recovering = rig.process(&disk);
        recovering.life.die_after(step % 40);
        drop(recovering.life.survives(recovering.open()).await);
        recovering.kill().await.lose_power(&mut rig.random);

        rest(1).await;
        let restarted = rig.start(&disk).await.unwrap();
        let offsets = restarted.offsets("t").await;
        assert!(offsets.len() as u64 >= acknowledged, "step {step}");
        let by_key = restarted.read_by_key("t", "0", b"1", Offset(0), EVERYTHING).await.unwrap();
        assert_eq!(by_key.iter().map(|stored| stored.offset.0).collect::<Vec<_>>(), [1]);
        restarted.kill().await;

        // The queues and the index must be rebuilt from the commit log.
        for path in [disk.files("consumequeue"), disk.files("index")].concat() {
            std::fs::remove_file(path).unwrap();
        }
        assert_eq!(rig.start(&disk).await.unwrap().offsets("t").await, offsets);
        if survived_every_step {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_is_refused_by_a_bucket_that_is_not_its_own() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 1, 10).await;
    let mut old_copy = rig.on(rig.objects.fork());
    let disk = broker.kill().await;
    // This start leaves a claim that the old copy lacks.
    rig.start(&disk).await.unwrap().kill().await;
    let mut empty = rig.on(Default::default());
    let mut foreign = rig.on(Default::default());
    foreign.start_empty().await;

    for (bucket, cause) in
        [(&mut old_copy, "behind"), (&mut empty, "is empty"), (&mut foreign, "another cluster's")]
    {
        let before = bucket.keys("").await;
        let error = bucket.start(&disk).await.map(drop).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
        assert_eq!(bucket.keys("").await, before);
    }
    rig.start(&disk).await.unwrap().has("t", 0..1).await;
}

#[tokio::test(start_paused = true)]
async fn a_start_waits_for_the_bucket_and_says_so() {
    let process = Rig::new(0).process(&Disk::new());
    process.link.set(Weather::Down);
    let end_outage = async {
        rest(60).await;
        assert!(process.options.problems.list()[0].contains("waiting for the bucket"));
        process.link.set(Weather::Calm);
    };
    let (engine, ()) = tokio::join!(process.open(), end_outage);
    assert_eq!(engine.unwrap().status().await.problems, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn records_that_never_left_the_disk_are_not_forgotten_silently() {
    let mut rig = local_rig();
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 10).await;
    assert_eq!(
        broker.create("b", &[("durability", "bucket")]).await.unwrap_err().kind(),
        ErrorKind::InvalidSetting
    );
    let disk = broker.kill().await;
    rig.options.offload = true;
    let error = rig.start(&Disk::new()).await.map(drop).unwrap_err();
    assert!(error.to_string().contains("bucket.offload = false"), "{error}");

    assert!(!rig.verify().await.unwrap().is_sound());
    assert!(!rig.assess(&Disk::new()).await.unwrap().is_sound());
    assert!(rig.assess(&disk).await.unwrap().is_sound());
    let mut given_up = rig.on(rig.objects.fork());
    assert_eq!(given_up.repair(&Disk::new()).await.unwrap().findings.len(), 1);
    given_up.start_empty().await.has("t", 0..0).await;

    let offloading = rig.start(&disk).await.unwrap();
    rest(5).await;
    assert_eq!(offloading.tiers().await.unarchived_bytes, 0);
    offloading.kill().await;
    rig.start_empty().await.has("t", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn closing_says_what_did_not_reach_the_bucket() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 10).await;
    broker.process.link.set(Weather::Down);
    assert!(broker.close().await.unwrap_err().to_string().contains("did not reach the bucket"));
    let disk = broker.kill().await;
    assert_eq!(rig.start(&disk).await.unwrap().close().await, Ok(()));
    rig.start_empty().await.has("t", 0..3).await;
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_of_the_running_disk_catches_up_with_the_bucket() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 10).await;
    rest(1).await;
    let disk = &broker.process.disk;
    let snapshot = Disk::new();
    std::fs::create_dir(snapshot.path().join("commitlog")).unwrap();
    for path in [disk.files(""), disk.files("commitlog")].concat() {
        std::fs::copy(&path, snapshot.path().join(path.strip_prefix(disk.path()).unwrap())).unwrap();
    }
    broker.fill("t", 3, 10).await;
    broker.offload(false).await.unwrap();
    broker.kill().await;
    rig.start(&snapshot).await.unwrap().has("t", 0..6).await;
}

#[tokio::test(start_paused = true)]
async fn a_broker_whose_settings_do_not_fit_a_topic_fences_nobody() {
    let mut rig = Rig::new(0);
    let leader = rig.start_empty().await;
    leader.create("t", &[("durability", "bucket")]).await.unwrap();

    rig.options.ship_interval = None;
    let refusal = rig.start(&Disk::new()).await.err().unwrap();
    assert!(refusal.to_string().contains("bucket durability is not possible"), "{refusal}");
    leader.fill("t", 1, 10).await;
    leader.has("t", 0..1).await;
}
