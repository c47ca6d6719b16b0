//! What it costs to find cold records, counted in requests and bytes.

use serde_json::json;

use crate::harness::*;

/// What a command prints, and the requests and downloaded bytes that it costs the broker.
fn cost(broker: &Broker, command: &str) -> (String, u64, u64) {
    let before = broker.tiers();
    let printed = broker.run(command).ok();
    let after = broker.tiers();
    let [gets, bytes] = ["get", "downloaded_bytes"].map(|name| {
        let [after, before] = [&after, &before].map(|it| it["bucket"]["requests"][name].as_u64().unwrap());
        after - before
    });
    (printed, gets, bytes)
}

/// `count` segments of a thousand records that do not compress.
fn write_segments(broker: &Broker, topic: &str, count: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    for segment in 0..count {
        let line = |it: usize| {
            let filler = String::from_iter((0..100).map(|_| random.alphanumeric()));
            let headers = json!({"filler": filler});
            format!(
                "{}\n",
                json!({"key": it, "value": it, "timestamp": it, "tag": "all", "headers": headers})
            )
        };
        let lines = String::from_iter((segment * 1000..(segment + 1) * 1000).map(line));
        broker.run(&format!("produce {topic} --format jsonl")).input(lines).ok();
        broker.run("offload").ok();
    }
}

#[test]
fn a_key_or_a_time_is_found_straight_after_a_restore_without_reading_the_topic() {
    let broker = Broker::start("--set topics.partitions=4");
    write_segments(&broker, "t", 26);
    wait_for("the runs to be merged", || (broker.tiers()["bucket"]["index_runs"] == 4).then_some(()));
    let broker = broker.replace("");
    let stored = broker.tiers()["bucket"]["stored_bytes"].as_u64().unwrap();
    for (filter, expected) in [
        ("--key 12345", numbers(12345..12346)),
        ("--key absent", String::new()),
        ("--tag absent", String::new()),
        ("--from @20500 --until @20503", numbers(20500..20503)),
        ("--tag all --from @700 --until @705", numbers(700..705)),
    ] {
        broker.run("offload --evict").ok();
        let (printed, gets, bytes) = cost(&broker, &format!("consume t --order time {filter}"));
        assert_eq!(printed, expected);
        assert!(gets <= 20 && bytes < stored / 8, "{filter}: {gets} GETs, {bytes} of {stored} bytes");
    }
    assert!(broker.run("consume t --tag all --order time").ok() == numbers(0..26_000));
}

#[test]
fn a_topic_that_opts_out_has_no_index_and_is_still_searched() {
    let broker = Broker::start("");
    broker.run("topic create t --set index.keys=false").ok();
    write_segments(&broker, "t", 2);
    broker.run("offload --evict").ok();
    assert_eq!(broker.tiers()["bucket"]["index_bytes"], 0);
    assert_eq!(broker.run("consume t --key 1500").ok(), "1500\n");
}

#[test]
fn a_whole_topic_of_many_partitions_is_downloaded_once_in_large_ranges() {
    let broker = Broker::start("--set topics.partitions=100");
    write_segments(&broker, "t", 5);
    let stored = broker.tiers()["bucket"]["stored_bytes"].as_u64().unwrap();
    for order in ["offset", "time"] {
        broker.run("offload --evict").ok();
        let (printed, gets, bytes) = cost(&broker, &format!("consume t --order {order}"));
        assert_eq!(printed.lines().count(), 5000);
        // There are 500 blocks.
        assert!(gets <= 100 && bytes <= stored, "{order}: {gets} GETs, {bytes} of {stored} bytes");
    }
}
