//! The newest records, headers, several keys and Base64, from a broker and from the bucket alone.

use serde_json::{Value, json};

use crate::harness::{Broker, Run, tierlog, wait_for};

/// Twelve records in two partitions, whose values are their numbers. Number 3 is late, and 10 and 11 have one time.
fn broker_with_records() -> Broker {
    let broker = Broker::start("--set topics.partitions=2");
    let record = |number: u64| {
        let timestamp =
            [(3, 9500), (11, 10_000)].iter().find(|it| it.0 == number).map_or(number * 1000, |it| it.1);
        let headers = json!({"parity": number % 2, "third": number % 3, (format!("only{number}")): null});
        let key = format!("k{}", number % 4);
        let line = json!({"partition": number / 6, "timestamp": timestamp, "key": key, "value": number, "headers": headers});
        format!("{line}\n")
    };
    // Each has an archive of its own.
    for number in 0..12 {
        broker.run("produce t --format jsonl").input(record(number)).ok();
        broker.run("offload --evict").ok();
    }
    broker
}

#[test]
fn filters_give_the_same_from_a_broker_and_from_its_bucket() {
    let broker = broker_with_records();
    for (options, expected) in [
        ("--last 4", "9 3 10 11"),
        ("--last 1", "11"),
        ("--last 0", ""),
        ("--last 2 --partition 0", "3 5"),
        ("--last 2 --contains 1", "10 11"),
        ("--last 2 --key k0 --key k1", "8 9"),
        ("--last 99 --until @2500", "0 1 2"),
        ("--key k0 --key k3 --key none", "0 3 4 7 8 11"),
        ("--key k0 --key-hex 6b31", "0 1 4 5 8 9"),
        ("--header parity=1 --header third=0", "3 9"),
        ("--header only7", "7"),
        ("--header only7=", ""),
        ("--key k1 --key k2 --header parity=0 --limit 2", "2 6"),
    ] {
        let consumed = broker.run(&format!("consume t {options}")).ok();
        let replayed = tierlog(&broker.directory, &format!("replay t {options}")).ok();
        assert_eq!(Vec::from_iter(consumed.lines()).join(" "), expected, "{options}");
        assert_eq!(replayed, consumed, "{options}");
    }

    let following = broker.run("consume t --last 1 --follow").start();
    wait_for("the last record", || (following.stdout() == "11\n").then_some(()));
    broker.run("produce t --format jsonl").input(r#"{"timestamp": 1, "value": "late"}"#).ok();
    wait_for("a late record", || (following.stdout() == "11\nlate\n").then_some(()));
}

#[test]
fn base64_is_always_base64_and_reads_back() {
    let broker = Broker::start("");
    broker.run("produce t").input("text").ok();
    assert_eq!(broker.run("consume t --base64").ok(), "dGV4dA==\n");
    let line = broker.run("consume t --base64 --format jsonl").ok();
    let record: Value = serde_json::from_str(&line).unwrap();
    assert_eq!((record.get("key_base64"), &record["value_base64"]), (Some(&Value::Null), &json!("dGV4dA==")));
    broker.run("produce again --format jsonl").input(line).ok();
    assert_eq!(broker.run("consume again --format jsonl").ok(), broker.run("consume t --format jsonl").ok());
    broker.run("consume t --decode").fails_with("needs --registry");
}
