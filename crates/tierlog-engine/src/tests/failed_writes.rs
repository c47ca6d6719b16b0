//! A segment whose first write has failed, so that it is active and empty.

use std::time::Duration;

use tierlog_core::StorageAdapter;
use tokio::time::Instant;

use super::rig::{Broker, numbered, rest};
use super::short_timers_rig;

async fn fail_the_first_write_to_a_segment(broker: &Broker) {
    broker.fill("t", 1, 100).await;
    broker.offload(false).await.unwrap();
    rest(1).await;
    broker.process.disk.state.lock().fails_next_write = true;
    broker.write("t", "0", numbered(1, 100)).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_stop_does_not_wait_for_the_empty_segment() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    fail_the_first_write_to_a_segment(&broker).await;
    let began = Instant::now();
    broker.close().await.unwrap();
    assert!(began.elapsed() < Duration::from_secs(1), "{:?}", began.elapsed());

    let disk = broker.kill().await;
    let broker = rig.start(&disk).await.unwrap();
    broker.fill("t", 1, 100).await;
    broker.has("t", 0..2).await;
}

#[tokio::test(start_paused = true)]
async fn the_segment_is_sealed_by_age_once_it_has_a_record() {
    let mut rig = short_timers_rig();
    let broker = rig.start_empty().await;
    fail_the_first_write_to_a_segment(&broker).await;
    rest(25).await;
    broker.fill("t", 1, 100).await;
    rest(25).await;
    assert_eq!(broker.tiers().await.unarchived_bytes, 0);
}
