//! When compaction starts by itself.

use super::{archive, create_compacted, new_rig};
use crate::simulation::entries::{compact, put, shown};
use crate::simulation::rig::rest;

#[tokio::test(start_paused = true)]
async fn it_starts_once_the_dirty_ratio_is_passed() {
    let broker = new_rig().start_empty().await;
    create_compacted(&broker, "t", &[("min.cleanable.dirty.ratio", "0.5")]).await;
    broker.fill("t", 10, 1000).await;
    archive(&broker, "t", &["a=1 a=2"]).await;
    rest(15).await;
    assert!(!shown(&*broker, "t").await.contains("10:a=1"));
    assert_eq!(broker.tiers().await.compaction_backlog_bytes, 0);

    broker.fill("t", 8, 1000).await;
    archive(&broker, "t", &["a=3"]).await;
    rest(60).await;
    assert!(shown(&*broker, "t").await.contains("11:a=2"));
    assert!(broker.tiers().await.compaction_backlog_bytes > 8000);

    broker.fill("t", 4, 1000).await;
    archive(&broker, "t", &["b=4"]).await;
    rest(15).await;
    assert!(!shown(&*broker, "t").await.contains("11:a=2"));
}

#[tokio::test(start_paused = true)]
async fn a_record_stays_for_the_min_lag() {
    let broker = new_rig().start_empty().await;
    create_compacted(
        &broker,
        "t",
        &[("min.compaction.lag.ms", "100000"), ("min.cleanable.dirty.ratio", "0")],
    )
    .await;
    archive(&broker, "t", &["a=1 a=2"]).await;
    rest(90).await;
    archive(&broker, "t", &["b=3 b=4"]).await;
    compact(&*broker).await;
    assert_eq!(shown(&*broker, "t").await, "0:a=1 1:a=2 2:b=3 3:b=4");
    rest(30).await;
    assert_eq!(shown(&*broker, "t").await, "1:a=2 2:b=3 3:b=4");
    rest(90).await;
    assert_eq!(shown(&*broker, "t").await, "1:a=2 3:b=4");
}

#[tokio::test(start_paused = true)]
async fn the_max_lag_holds_on_an_idle_topic_whose_segment_is_open() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    create_compacted(&broker, "t", &[("max.compaction.lag.ms", "100000")]).await;
    put(&*broker, "t", "a=1 a=2").await;
    rest(90).await;
    assert_eq!(rig.keys("archives/").await, [""; 0]);
    rest(25).await;
    assert_eq!(shown(&*broker, "t").await, "1:a=2");

    put(&*broker, "t", "a=3").await;
    rest(60).await;
    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    rest(55).await;
    assert_eq!(shown(&*broker, "t").await, "2:a=3");
}

#[tokio::test(start_paused = true)]
async fn a_tombstone_goes_by_itself_after_delete_retention() {
    let broker = new_rig().start_empty().await;
    create_compacted(&broker, "t", &[("delete.retention.ms", "100000")]).await;
    put(&*broker, "t", "a=1 b=2 a").await;
    compact(&*broker).await;
    rest(95).await;
    assert_eq!(shown(&*broker, "t").await, "1:b=2 2:a");
    rest(20).await;
    assert_eq!(shown(&*broker, "t").await, "1:b=2");
}

#[tokio::test(start_paused = true)]
async fn only_compact_with_delete_expires() {
    let broker = new_rig().start_empty().await;
    for (topic, policy) in [("both", "compact,delete"), ("lasting", "compact")] {
        let settings =
            [("cleanup.policy", policy), ("retention.ms", "100000"), ("min.cleanable.dirty.ratio", "0")];
        create_compacted(&broker, topic, &settings).await;
        put(&*broker, topic, "old=1").await;
    }
    // Enough archives for a merge, which must not make the old record as young as the new ones.
    for round in 0..28 {
        archive(&broker, "both", &[&format!("busy={round}")]).await;
        rest(5).await;
        assert!(round > 16 || shown(&*broker, "both").await.starts_with("0:old=1"));
    }
    rest(15).await;
    assert_eq!(shown(&*broker, "both").await, "28:busy=27");
    assert_eq!(shown(&*broker, "lasting").await, "0:old=1");
}
