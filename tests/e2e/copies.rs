//! What keeps `replay --into` from writing records twice.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Broker, Run, assert_contains, numbers, wait_for};
use crate::terminal::{at_a_terminal, succeeds_at_a_terminal};

const REPLAY: &str = "replay t --bucket data/bucket";

/// A broker whose topic `t` has the records 1 to 5, on those days of June 2025, in the bucket.
fn five_days() -> Broker {
    let broker = Broker::start("--set storage.segment_age=1s");
    let record = |day| format!("{{\"value\": {day}, \"timestamp\": \"2025-06-0{day}\"}}\n");
    broker.run("produce t --format jsonl").input(String::from_iter((1..=5).map(record))).ok();
    broker.run("offload").ok();
    broker
}

fn metrics(broker: &Broker) -> String {
    let mut connection = TcpStream::connect(&broker.http).unwrap();
    write!(connection, "GET /metrics HTTP/1.0\r\nHost: {}\r\n\r\n", broker.http).unwrap();
    let mut answer = String::new();
    connection.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_topic_is_not_copied_into_itself() {
    let broker = five_days();
    for options in ["", "--yes", "--include-trimmed", "--from 2025-06-03", "--key absent"] {
        broker.run(&format!("{REPLAY} --into t {options}")).fails_with("into itself");
    }
    assert_eq!(broker.run("consume t").ok(), numbers(1..6));

    let other = Broker::start("");
    broker.run(&format!("{REPLAY} --into t --server {}", other.http)).ok();
    assert_eq!(other.run("consume t").ok(), numbers(1..6));
}

#[test]
fn expired_records_can_be_put_back_into_their_topic_once() {
    let broker = five_days();
    broker.run("topic alter t --set retention.ms=1").ok();
    wait_for("the archive to be marked for deletion", || {
        (broker.tiers()["bucket"]["archives"] == 0).then_some(())
    });
    broker.run("topic alter t --unset retention.ms").ok();
    broker.run("produce t").input("0\n").ok();
    broker.await_upload();

    broker.run(&format!("{REPLAY} --include-trimmed --into t")).fails_with("into itself");
    for _ in 0..2 {
        broker.run(&format!("{REPLAY} --include-trimmed --until 2025-07-01 --into t")).ok();
        assert_eq!(broker.run("consume t").ok(), numbers(0..6));
        broker.await_upload();
    }
}

#[test]
fn a_range_resumes_however_it_is_spelt() {
    let broker = five_days();
    for range in [
        "--from 2025-06-01",
        "--from 2025-06-01T00:00Z",
        "--from 2025-06-01T02:00+02:00 --until LATEST",
        "--from @1748736000000",
        "--from 2025-06",
    ] {
        let said = broker.run(&format!("{REPLAY} --into dated {range}")).says();
        assert!(!said.contains("warning"), "{said}");
        assert_eq!(broker.run("consume dated").ok(), numbers(1..6), "{range}");
    }
    for range in ["", "--from earliest", "--from 0 --until latest"] {
        broker.run(&format!("{REPLAY} --into whole {range}")).ok();
        assert_eq!(broker.run("consume whole").ok(), numbers(1..6), "{range}");
    }
}

#[test]
fn a_second_copy_of_the_same_records_is_warned_of_and_a_terminal_is_asked() {
    let broker = five_days();
    let copy = |range: &str| broker.run(&format!("{REPLAY} --into copy {range}"));
    assert_contains(&copy("--until 2025-06-03").says(), "created topic \"copy\" (1 partition)");
    let next_days = copy("--from 2025-06-03").says();
    assert!(!next_days.contains("warning"), "{next_days}");

    let (copied, shown) = at_a_terminal(copy("--until 2025-06-02"), "\n");
    assert!(!copied, "{shown}");
    assert_contains(&shown, "[y/N]");
    assert_eq!(broker.run("consume copy").ok(), numbers(1..6));

    assert_contains(&copy("--until 2025-06-02").says(), "warning: \"copy\" already has 2 records");
    assert!(succeeds_at_a_terminal(copy("--from 2025-06-05 --yes"), "\n"));
    assert_eq!(broker.run("consume copy").ok(), numbers(1..6) + "1\n5\n");
}

#[test]
fn a_finished_copy_leaves_no_lag() {
    let broker = five_days();
    broker.run(&format!("{REPLAY} --into copy")).ok();
    let group = broker.run("group list --json").json()[0]["name"].as_str().unwrap().to_owned();
    let described = broker.run(&format!("group describe {group} --json")).json();
    assert_eq!(described["offsets"][0]["offset"], 5, "Kafka's tools take the lag from the offset");
    assert_eq!(described["lag"], 0);
    let metrics = metrics(&broker);
    let lag = metrics.lines().find(|line| line.starts_with("tierlog_group_lag_records{")).unwrap();
    assert!(lag.ends_with(" 0"), "{lag}");
}

#[test]
fn a_resume_point_gets_no_lag_from_other_writers() {
    let broker = five_days();
    broker.run(&format!("{REPLAY} --into copy")).ok();
    broker.run("produce copy").input("later\n").ok();
    assert_eq!(broker.run("group list --json").json()[0]["lag"], 0);
    let metrics = metrics(&broker);
    let lag = metrics.lines().find(|line| line.starts_with("tierlog_group_lag_records{")).unwrap();
    assert!(lag.ends_with(" 0"), "{lag}");
}

#[test]
fn a_copy_with_no_bucket_is_told_the_brokers() {
    let broker = Broker::start("--set bucket.url=elsewhere");
    broker.run("produce t").input("a\n").ok();
    broker.run("replay t --into copy").fails_with("the broker's bucket is \"elsewhere\"");

    let with_default_bucket = five_days();
    let said = with_default_bucket.run(&format!("replay t --into copy --server {}", broker.http)).says();
    assert_contains(&said, "the broker's bucket is \"elsewhere\"");
    let said = with_default_bucket.run("replay t --into copy").says();
    assert!(!said.contains("warning"), "{said}");
}
