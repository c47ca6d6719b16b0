//! How many chunks the writes that wait for the bucket cause, on the paused clock.

use std::num::NonZeroU32;
use std::time::Duration;

use futures_util::future::join_all;
use tierlog_core::{Record, StorageAdapter};
use tokio::time::{Instant, sleep};

use super::rig::{Broker, Rig, rest};

async fn broker_with(commit_budget: Option<u32>) -> Broker {
    let mut rig = Rig::new(0);
    rig.options.commit_budget = commit_budget.and_then(NonZeroU32::new);
    let broker = rig.start_empty().await;
    broker.create("t", &[("durability", "bucket")]).await.unwrap();
    broker
}

/// Writes a record every 5 ms for ten seconds. Gives the PUTs that it took, and the longest wait.
async fn steady_load(broker: &Broker) -> (u64, Duration) {
    let before = broker.tiers().await.bucket.requests.put;
    let write = async |number: u64| {
        sleep(Duration::from_millis(5 * number)).await;
        let began = Instant::now();
        broker.write("t", "0", Record::new("steady")).await.unwrap();
        began.elapsed()
    };
    let longest = join_all((0..2000).map(write)).await.into_iter().max().unwrap();
    (broker.tiers().await.bucket.requests.put - before, longest)
}

/// The average time of writes that each wait for the one before.
async fn lone_writes(broker: &Broker, count: u32) -> Duration {
    let began = Instant::now();
    for _ in 0..count {
        broker.write("t", "0", Record::new("lone")).await.unwrap();
    }
    began.elapsed() / count
}

#[tokio::test(start_paused = true)]
async fn a_steady_load_is_held_to_the_budget() {
    let (puts, longest) = steady_load(&broker_with(Some(10)).await).await;
    assert!((100..=115).contains(&puts), "{puts}");
    assert!(longest < Duration::from_millis(150), "{longest:?}");
}

/// As Kafka's producers do, it has five requests in flight.
#[tokio::test(start_paused = true)]
async fn so_is_a_producer_that_waits_whenever_its_requests_are_all_in_flight() {
    let broker = broker_with(Some(10)).await;
    let before = broker.tiers().await.bucket.requests.put;
    let began = Instant::now();
    let write = async |number: u64| {
        while began.elapsed() < Duration::from_secs(10) {
            sleep(Duration::from_millis(number)).await;
            broker.write("t", "0", Record::new("pipelined")).await.unwrap();
        }
    };
    join_all((0..5).map(write)).await;
    let puts = broker.tiers().await.bucket.requests.put - before;
    assert!((100..=115).contains(&puts), "{puts}");
}

/// Split over two chunks, each request would take two commit intervals, and not one round trip.
#[tokio::test(start_paused = true)]
async fn the_requests_of_such_a_producer_come_to_share_one_chunk() {
    let broker = broker_with(None).await;
    *broker.process.link.one_way_ms.lock() = 16..17;
    let write = async |number: u64| {
        sleep(Duration::from_millis(7 * number)).await;
        lone_writes(&broker, 100).await
    };
    let slowest = join_all((0..5).map(write)).await.into_iter().max().unwrap();
    assert!(slowest < Duration::from_millis(38), "{slowest:?}");
}

#[tokio::test(start_paused = true)]
async fn without_a_budget_there_is_a_chunk_in_each_commit_interval() {
    let (puts, _) = steady_load(&broker_with(None).await).await;
    assert!((380..=405).contains(&puts), "{puts}");
}

#[tokio::test(start_paused = true)]
async fn a_lone_writer_is_held_back_only_once_its_allowance_is_spent_and_rest_brings_that_back() {
    let broker = broker_with(Some(10)).await;
    let quick = Duration::from_millis(35);
    assert!(lone_writes(&broker, 600).await < quick);
    lone_writes(&broker, 400).await;
    assert!(lone_writes(&broker, 100).await >= Duration::from_millis(99));
    rest(60).await;
    assert!(lone_writes(&broker, 500).await < quick);
}
