//! `verify` and `repair` where records have been removed.

use tierlog_core::{Decision, Offset, StorageAdapter, TransactionProtocol};

use super::{UNTIL_DELETED, archive, create_compacted, new_rig, traces};
use crate::Report;
use crate::simulation::entries::{compact, erase, put, shown, wait_for_erasures};
use crate::simulation::rig::rest;
use crate::simulation::transactor::Producer;

fn lost(report: &Report) -> Vec<(&str, u64, u64)> {
    Vec::from_iter(report.lost.iter().map(|it| (&*it.topic, it.offsets.start.0, it.offsets.end.0)))
}

#[tokio::test(start_paused = true)]
async fn verify_counts_only_the_records_that_are_left_and_names_a_lost_block() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    let partition = create_compacted(&broker, "t", &[("durability", "bucket")]).await;
    archive(&broker, "t", &["a=1 b=2 c=3", "b=4 b=5", "b=6 d=7 e=8"]).await;
    broker.trim(partition, Offset(1)).await.unwrap();
    compact(&*broker).await;
    erase(&*broker, "t", "d").await;
    wait_for_erasures(&*broker).await;
    let mut producer = Producer::start(&*broker, "id", TransactionProtocol::Explicit).await.unwrap();
    producer.write(&*broker, partition, 9).await.unwrap();
    producer.end(&*broker, Decision::Commit).await.unwrap();
    assert_eq!(shown(&*broker, "t").await, "2:c=3 5:b=6 7:e=8 8:id=9");
    for _ in ["in the tail", "in an archive"] {
        let report = rig.verify().await.unwrap();
        assert!(report.is_sound() && report.records == 4, "{report:?}");
        broker.offload(true).await.unwrap();
    }

    let archives = rig.keys("archives/").await;
    rig.remove(&archives[2]).await;
    let report = rig.verify().await.unwrap();
    assert_eq!((lost(&report), report.records), (vec![("t", 5, 8)], 2));
}

#[tokio::test(start_paused = true)]
async fn a_repair_does_not_bring_removed_records_back_from_the_disk() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[("delete.retention.ms", "0")]).await;
    archive(&broker, "t", &["a=1 b=2", "a c=3"]).await;
    compact(&*broker).await;
    rest(UNTIL_DELETED).await;
    put(&*broker, "t", "d=4").await;
    broker.offload(false).await.unwrap();
    let disk = broker.kill().await;
    let archives = rig.keys("archives/").await;
    rig.remove(&archives[0]).await;
    rig.remove(&archives[2]).await;

    assert_eq!(lost(&rig.assess(&disk).await.unwrap()), [("t", 0, 2)]);
    assert_eq!(lost(&rig.repair(&disk).await.unwrap()), [("t", 0, 2)]);
    let broker = rig.start(&disk).await.unwrap();
    assert_eq!(shown(&*broker, "t").await, "3:c=3 4:d=4");
    put(&*broker, "t", "c=5").await;
    compact(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "4:d=4 5:c=5");
}

#[tokio::test(start_paused = true)]
async fn an_erasure_outlasts_the_repair_of_a_lost_index_run() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    broker.create("t", &[]).await.unwrap();
    archive(&broker, "t", &["a=secret b=1"]).await;
    rig.remove(&rig.keys("index/").await[0]).await;
    erase(&*broker, "t", "a").await;
    rest(UNTIL_DELETED).await;
    assert!(!broker.status().await.problems.is_empty());
    let disk = broker.kill().await;

    assert_eq!(lost(&rig.repair(&disk).await.unwrap()), []);
    let broker = rig.start(&disk).await.unwrap();
    assert_eq!(shown(&*broker, "t").await, "1:b=1");
    wait_for_erasures(&*broker).await;
    traces(&rig, &broker).await.assert_lacks("secret");
}
