//! `replay`, from the bucket alone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const REPLAY: &str = "replay t --bucket data/bucket";

/// Each record's time is its number, and no two partitions take turns evenly.
fn write(broker: &Broker, numbers: std::ops::Range<usize>) {
    let record = |it: usize| {
        let headers = json!([{"key": "h", "value": "1"}, {"key": "h", "value": it}]);
        json!({"key": format!("k{}", it % 7), "value": it, "timestamp": it, "headers": headers})
    };
    broker
        .run("produce t --format jsonl")
        .input(String::from_iter(numbers.map(|it| format!("{}\n", record(it)))))
        .ok();
}

/// A topic's records, by partition and offset.
fn contents(broker: &Broker, topic: &str) -> Vec<Value> {
    let printed = broker.run(&format!("consume {topic} --format jsonl")).ok();
    let mut records: Vec<Value> = printed.lines().map(|line| line.parse().unwrap()).collect();
    records.sort_by_key(|it| (it["partition"].as_u64(), it["offset"].as_u64()));
    records
}

pub fn files_under(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = |path: PathBuf| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => files_under(&path),
    };
    entries.flat_map(files).collect()
}

#[test]
fn it_reads_archives_and_the_tail_beside_a_broker_or_with_none_and_leaves_no_trace() {
    let mut broker = Broker::start("--set topics.partitions=3");
    write(&broker, 0..500);
    broker.run("offload").ok();
    write(&broker, 500..600);
    broker.await_upload();
    let check = |broker: &Broker| {
        let replay = |filter: &str| broker.run(&format!("{REPLAY} --order time {filter}")).ok();
        assert_eq!(replay(""), numbers(0..600));
        assert_eq!(replay("--from @490 --until @510"), numbers(490..510));
        assert_eq!(replay("--key k0 --from @480 --limit 5"), "483\n490\n497\n504\n511\n");
        assert_eq!(replay("--key absent"), "");
    };
    check(&broker);
    broker.process.signal(Signal::KILL);
    broker.process.wait();
    let before = files_under(&broker.directory);
    check(&broker);
    assert!(files_under(&broker.directory) == before);

    broker.run("replay tt --bucket data/bucket").fails_with("did you mean \"t\"?");
    broker.run("replay t --bucket data/buckt").fails_with("data/buckt");
    assert!(!broker.directory.join("data/buckt").exists());
    let error = broker.run(&format!("{REPLAY} --into copy")).fails_with("cannot reach a broker");
    assert!(!error.contains("start over"), "{error}");
}

#[test]
fn a_copy_goes_on_without_duplicates_after_it_or_its_target_is_killed() {
    let mut broker = Broker::start("--set topics.partitions=3");
    write(&broker, 0..3000);
    broker.run("offload").ok();
    let copied = |broker: &Broker| broker.run("consume copy").start().wait_for_stdout().lines().count();
    for kills_target in [false, true, false] {
        let before = copied(&broker);
        let mut copy = broker.run(&format!("{REPLAY} --into copy --rate 100")).start();
        wait_for("more records", || (copied(&broker) > before).then_some(()));
        if kills_target {
            broker.process.signal(Signal::KILL);
            broker.process.wait();
            broker.process =
                Broker::start_in(&broker.directory, &format!("--set http.listen={}", broker.http)).process;
        }
        copy.signal(Signal::KILL);
        assert!(!copy.wait().success());
    }
    broker.run(&format!("{REPLAY} --into copy")).ok();
    assert!(contents(&broker, "copy") == contents(&broker, "t"));

    write(&broker, 3000..3010);
    let broker = broker.replace("");
    broker.run(&format!("{REPLAY} --into copy")).ok();
    assert!(contents(&broker, "copy") == contents(&broker, "t"));
}

#[test]
fn a_copy_into_another_count_of_partitions_goes_by_key() {
    let broker = Broker::start("--set topics.partitions=3");
    write(&broker, 0..200);
    broker.run("offload").ok();
    broker.run("topic create copy --partitions 5").ok();
    broker.run(&format!("{REPLAY} --into copy --order time")).ok();
    broker.run("topic delete t").ok();
    broker.run("topic create t --partitions 5").ok();
    write(&broker, 0..200);
    assert_eq!(contents(&broker, "copy"), contents(&broker, "t"));
}

#[test]
fn an_expired_range_is_said_to_be_so_and_has_a_second_chance() {
    let broker = Broker::start("--set storage.segment_age=1s");
    write(&broker, 0..100);
    broker.run("offload --evict").ok();
    broker.run("topic alter t --set retention.ms=1").ok();
    wait_for("the archive to be marked for deletion", || {
        (broker.tiers()["bucket"]["archives"] == 0).then_some(())
    });
    broker.run("topic alter t --unset retention.ms").ok();
    write(&broker, 100..110);
    broker.await_upload();

    for range in ["--until @50", "--from 10 --until 20"] {
        broker.run(&format!("{REPLAY} {range}")).fails_with("that range has expired");
    }
    let mut partly = broker.run(&format!("{REPLAY} --from @50")).start();
    assert_eq!(partly.wait_for_stdout(), numbers(100..110));
    assert!(partly.stderr().contains("the start of that range has expired"));

    let trimmed = |filter: &str| broker.run(&format!("{REPLAY} --include-trimmed {filter}")).ok();
    assert_eq!(trimmed(""), numbers(0..110));
    assert_eq!(trimmed("--from @10 --until @20"), numbers(10..20));
    assert_eq!(trimmed("--key k0 --from @90"), "91\n98\n105\n");
}
