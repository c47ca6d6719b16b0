//! Taking dead records out of the archives, segments and caches that they share with live ones.

use std::time::Duration;

use tierlog_core::{Offset, Removals, StorageAdapter, TopicChange};

use super::{UNTIL_DELETED, archive, new_rig, traces};
use crate::simulation::entries::{compact, put, shown};
use crate::simulation::rig::{Rig, rest};

const PURGE_AFTER: u64 = 200;

fn purging_rig() -> Rig {
    let mut rig = new_rig();
    rig.options.purge_after = Duration::from_secs(PURGE_AFTER);
    rig
}

#[tokio::test(start_paused = true)]
async fn trimmed_records_go_after_purge_after_however_often_the_broker_restarts() {
    let mut rig = purging_rig();
    let mut broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    archive(&broker, "t", &["a=trimmed b=1 c=2"]).await;
    broker.trim(partition, Offset(1)).await.unwrap();
    for _ in 0..5 {
        let traces = traces(&rig, &broker).await;
        assert!(traces.has("trimmed", "archives") && traces.has("trimmed", "commitlog"));
        rest(PURGE_AFTER / 5).await;
        let disk = broker.kill().await;
        broker = rig.start(&disk).await.unwrap();
    }
    rest(20 + UNTIL_DELETED).await;
    traces(&rig, &broker).await.assert_lacks("trimmed");
    assert_eq!(shown(&*broker, "t").await, "1:b=1 2:c=2");
    assert_eq!(rig.verify().await.unwrap().records, 2);
}

#[tokio::test(start_paused = true)]
async fn a_trimmed_record_leaves_a_segment_that_was_never_sealed() {
    let mut rig = purging_rig();
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    put(&*broker, "t", "a=trimmed b=1").await;
    broker.trim(partition, Offset(1)).await.unwrap();
    rest(PURGE_AFTER + 20 + UNTIL_DELETED).await;
    traces(&rig, &broker).await.assert_lacks("trimmed");
    assert_eq!(shown(&*broker, "t").await, "1:b=1");
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_leaves_the_archive_that_it_shares_once_it_cannot_be_restored() {
    let mut rig = purging_rig();
    let broker = rig.start_empty().await;
    broker.fill("lasting", 5, 1000).await;
    broker.create("t", &[]).await.unwrap();
    archive(&broker, "t", &["a=deleted"]).await;
    assert_eq!(rig.keys("archives/").await.len(), 1);
    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    compact(&*broker).await;
    broker.change_topic(TopicChange::Restore { topic: "t".into() }).await.unwrap();
    assert_eq!(shown(&*broker, "t").await, "0:a=deleted");

    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    rest(PURGE_AFTER - 20).await;
    assert!(traces(&rig, &broker).await.has("deleted", "archives"));
    rest(40 + UNTIL_DELETED).await;
    traces(&rig, &broker).await.assert_lacks("deleted");
    broker.has("lasting", 0..5).await;
}

#[tokio::test(start_paused = true)]
async fn the_cache_loses_the_records_of_an_archive_that_was_dropped_whole() {
    let mut rig = purging_rig();
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    put(&*broker, "t", "a=trimmed").await;
    broker.offload(true).await.unwrap();
    assert_eq!(shown(&*broker, "t").await, "0:a=trimmed");
    broker.trim(partition, Offset(1)).await.unwrap();
    assert!(traces(&rig, &broker).await.has("trimmed", "cache"));
    rest(PURGE_AFTER + 20 + UNTIL_DELETED).await;
    traces(&rig, &broker).await.assert_lacks("trimmed");
}

#[tokio::test(start_paused = true)]
async fn a_request_purges_the_topic_that_it_names_at_once() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    for topic in ["named", "other"] {
        let partition = broker.create(topic, &[]).await.unwrap();
        archive(&broker, topic, &[&format!("a={topic} b=1")]).await;
        broker.trim(partition, Offset(1)).await.unwrap();
    }
    let rewrite = broker.compact(Some("named")).await.unwrap();
    assert_eq!((rewrite.records, rewrite.archives), (0, 1));
    rest(UNTIL_DELETED).await;
    let traces = traces(&rig, &broker).await;
    traces.assert_lacks("named");
    assert!(traces.has("other", "archives"));
}
