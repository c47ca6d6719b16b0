//! Commits and leader epochs across restarts and lost tails, and the history that they need.

use std::time::Duration;

use tierlog_core::parts::EpochHistory;
use tierlog_core::{Commit, Epoch, Offset, PartitionId, StorageAdapter};

use crate::simulation::faulty_disk::flip;
use crate::simulation::rig::{Broker, Rig, numbered, rest};

const PARTITION: PartitionId = PartitionId(0);

async fn commit(broker: &Broker, group: &str, offset: u64, epoch: u32) {
    let commit = Commit { epoch: Some(Epoch(epoch)), ..Commit::at(Offset(offset)) };
    broker.commit_group(group, vec![(PARTITION, Some(commit))]).await.unwrap().await.unwrap();
}

/// The offset and the epoch of a group's commit.
async fn committed(broker: &Broker, group: &str) -> (u64, Option<u32>) {
    let (_, commit) = broker.group_commits(group).await.unwrap().remove(0);
    (commit.offset.0, commit.epoch.map(|epoch| epoch.0))
}

async fn restart(rig: &mut Rig, broker: Broker) -> Broker {
    broker.close().await.unwrap();
    rig.start(&broker.kill().await).await.unwrap()
}

/// A rig whose brokers upload only when they are told to offload.
fn rig_without_tail_uploads(seed: u64) -> Rig {
    let mut rig = Rig::new(seed);
    rig.options.ship_interval = None;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_stale_epoch_moves_no_commit_after_a_clean_stop() {
    let mut rig = Rig::new(0);
    let mut broker = rig.start_empty().await;
    broker.fill("t", 10, 10).await;
    commit(&broker, "g", 10, 1).await;
    for (end, epoch) in [(100, 2), (190, 3)] {
        broker = restart(&mut rig, broker).await;
        broker.fill("t", 90, 10).await;
        commit(&broker, "g", end, 1).await;
        assert_eq!(committed(&broker, "g").await, (end, Some(epoch)));
    }
    broker.offload(true).await.unwrap();
    broker.kill().await;
    assert_eq!(committed(&rig.start_empty().await, "g").await, (190, Some(3)));
}

#[tokio::test(start_paused = true)]
async fn a_stale_epoch_moves_no_commit_in_a_topic_that_outlives_the_crash() {
    for (level, keeps_its_disk) in [("sync", true), ("bucket", false)] {
        let mut rig = Rig::new(0);
        let broker = rig.start_empty().await;
        broker.create("t", &[("durability", level)]).await.unwrap();
        broker.fill("t", 10, 10).await;
        let disk = broker.kill().await;
        let broker = if keeps_its_disk { rig.start(&disk).await.unwrap() } else { rig.start_empty().await };
        broker.fill("t", 10, 10).await;
        commit(&broker, "g", 20, 1).await;
        assert_eq!(committed(&broker, "g").await, (20, Some(2)), "{level}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_by_a_reader_of_a_lost_tail_moves_back_to_the_loss() {
    for level in ["async", "sync"] {
        let mut rig = rig_without_tail_uploads(0);
        let broker = rig.start_empty().await;
        broker.create("t", &[("durability", level)]).await.unwrap();
        broker.fill("t", 5, 10).await;
        broker.offload(false).await.unwrap();
        broker.fill("t", 5, 10).await;
        broker.kill().await;

        let broker = rig.start_empty().await;
        commit(&broker, "while shorter", 10, 1).await;
        broker.fill("t", 20, 10).await;
        commit(&broker, "once longer", 10, 1).await;
        let broker = restart(&mut rig, broker).await;
        commit(&broker, "after a clean stop", 10, 1).await;
        for group in ["while shorter", "once longer", "after a clean stop"] {
            assert_eq!(committed(&broker, group).await, (5, Some(1)), "{group} at {level}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_clean_stop_does_not_make_the_next_crash_look_clean() {
    let mut losses = 0;
    for seed in 0..8 {
        let mut rig = rig_without_tail_uploads(seed);
        rig.options.flush_interval = Duration::from_hours(1);
        let broker = rig.start_empty().await;
        broker.fill("t", 5, 10).await;
        let broker = restart(&mut rig, broker).await;
        broker.fill("t", 20, 10_000).await;
        let disk = broker.kill().await;
        disk.lose_power(&mut rig.random);

        let broker = rig.start(&disk).await.unwrap();
        let kept = broker.bounds(PARTITION).await.unwrap().end.0;
        if kept < 25 {
            losses += 1;
        }
        broker.fill("t", 30, 10).await;
        commit(&broker, "g", 25, 2).await;
        let (offset, _) = committed(&broker, "g").await;
        assert_eq!(offset, kept, "seed {seed}");
    }
    assert!(losses > 0, "no power cut lost anything");
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_not_clean_after_a_first_write_that_failed_partway() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 1, 100).await;
    broker.offload(false).await.unwrap();
    rest(1).await;
    broker.process.disk.state.lock().fails_next_write = true;
    broker.write("t", "0", numbered(1, 100)).await.unwrap_err();
    flip(&broker.process.disk.path().join("spare/commitlog"), 100);
    broker.close().await.unwrap();

    let disk = broker.kill().await;
    assert!(disk.path().join("synced").exists());
    rig.start(&disk).await.unwrap().has("t", 0..1).await;
}

#[tokio::test(start_paused = true)]
async fn a_stop_is_not_clean_if_its_checkpoint_was_not_saved() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 3, 100).await;
    rest(5).await;
    broker.process.disk.state.lock().full_for = Some("");
    broker.close().await.unwrap();
    assert!(broker.kill().await.path().join("synced").exists());
}

#[tokio::test(start_paused = true)]
async fn a_commit_reads_back_with_the_epoch_of_the_record_before_it() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 10, 10).await;
    let broker = restart(&mut rig, broker).await;
    broker.fill("t", 10, 10).await;
    for (offset, epoch) in [(0, None), (1, Some(1)), (10, Some(1)), (11, Some(2)), (20, Some(2))] {
        commit(&broker, "g", offset, 2).await;
        assert_eq!(committed(&broker, "g").await, (offset, epoch));
        let (_, stored) = broker.stored_commits("g").await.unwrap().remove(0);
        assert_eq!(stored.epoch, epoch.map(Epoch), "an earlier release gives out what is stored");

        // An earlier release stored the present epoch.
        let unchecked = Commit { epoch: Some(Epoch(2)), ..Commit::at(Offset(offset)) };
        let leader = broker.leaders().unwrap().remove(0);
        leader.writer().commit_group("old", vec![(PARTITION, Some(unchecked))]).await.unwrap().await.unwrap();
        assert_eq!(committed(&broker, "old").await, (offset, epoch));
    }
}

#[tokio::test(start_paused = true)]
async fn epoch_history_goes_with_its_records() {
    let mut rig = Rig::new(0);
    let mut broker = rig.start_empty().await;
    for _ in 0..6 {
        broker.fill("t", 10, 10).await;
        broker = restart(&mut rig, broker).await;
    }
    commit(&broker, "g", 60, 6).await;
    let mut last_only = EpochHistory::default();
    last_only.record(Epoch(6), Offset(50));
    broker.trim(PARTITION, Offset(60)).await.unwrap();
    assert_eq!(broker.describe_shard(PARTITION).await.unwrap().epochs, last_only);

    broker.offload(true).await.unwrap();
    broker.kill().await;
    let restored = rig.start_empty().await;
    assert_eq!(restored.describe_shard(PARTITION).await.unwrap().epochs, last_only);
    assert_eq!(committed(&restored, "g").await, (60, Some(6)));
}
