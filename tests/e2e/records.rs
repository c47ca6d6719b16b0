//! `produce` and `consume`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn jsonl_survives_the_round_trip() {
    let broker = Broker::start("--set topics.partitions=2");
    let headers =
        json!([{"key": "h", "value": "1"}, {"key": "tag", "value": "t"}, {"key": "h", "value": null}]);
    let records = [
        json!({"partition": 0, "offset": 0, "timestamp": 5, "key": "", "value": null, "tag": null, "headers": []}),
        json!({"partition": 1, "offset": 0, "timestamp": 1, "key": null, "value": "é\n\"", "tag": "t", "headers": headers}),
        json!({"partition": 1, "offset": 1, "timestamp": 0, "key_base64": "/w==", "value_base64": "AP8=", "tag": null, "headers": []}),
    ];
    broker
        .run("produce a --format jsonl")
        .input(records.iter().map(|it| format!("{it}\n")).collect::<String>())
        .ok();
    let printed = broker.run("consume a --format jsonl").ok();
    assert!(printed.lines().map(|line| line.parse::<Value>().unwrap()).eq(records));
    broker.run("produce b --format jsonl").input(&printed).ok();
    assert_eq!(broker.run("consume b --format jsonl").ok(), printed);
}

#[test]
fn many_requests_worth_of_lines_keep_their_order() {
    let broker = Broker::start("");
    let text: String = (0..12_000).map(|number| format!("{number:01000}\n")).collect();
    std::fs::write(broker.directory.join("in.txt"), &text).unwrap();
    broker.run("topic create small-batches --set max.message.bytes=20000").ok();
    for topic in ["t", "small-batches"] {
        broker.run(&format!("produce {topic} in.txt")).ok();
        assert!(broker.run(&format!("consume {topic}")).ok() == text);
    }
}

#[test]
fn filters_combine_and_late_records_count() {
    let broker = Broker::start("--set topics.partitions=2");
    let odd = "a/b %2F?&#+";
    let records = [
        json!({"partition": 0, "value": "one", "key": odd, "timestamp": "2026-03-01T12:00"}),
        json!({"partition": 0, "value": "four", "tag": odd, "timestamp": "2026-03-03"}),
        json!({"partition": 0, "value": "three", "key": odd, "tag": odd, "timestamp": "2026-03-02T23:59"}),
        json!({"partition": 1, "value": "two", "timestamp": "2026-03-02"}),
        json!({"partition": 1, "value": "five"}),
    ];
    broker.run("produce t --format jsonl").input(records.map(|it| it.to_string()).join("\n")).ok();
    for (arguments, expected) in [
        ("--key ODD", "one three"),
        ("--tag ODD --until 2026-03-03", "three"),
        ("--from 2026-03-02 --until 2026-03-03", "three two"),
        ("--from 2026-03-02T02:00+02:00 --order time --limit 3", "two four three"),
        ("--from 1 --until 2", "four five"),
        ("--partition 1 --contains iv", "five"),
        ("--from 1h", "five"),
        ("--from latest", ""),
    ] {
        let printed =
            broker.run("consume t").args(arguments.split(' ').map(|word| word.replace("ODD", odd))).ok();
        assert_eq!(printed.lines().collect::<Vec<_>>().join(" "), expected, "{arguments}");
    }
    broker.run("consume t --partition 2").fails_with("there is no partition 2");
    broker.run("produce t --partition 2").fails_with("there is no partition 2");
    broker.run("consume t --from 2026-03-02 --until 2026-03-02").fails_with("--until must be after --from");
}

#[test]
fn keys_go_where_javas_producer_puts_them() {
    let broker = Broker::start("--set topics.partitions=5");
    let Some(mut kcat) = kcat(&broker, "-P -t java -K : -X partitioner=murmur2") else { return };
    kcat.input((0..50).map(|key| format!("k{key}:{key}\n")).collect::<String>()).ok();
    let lines: String = (0..50)
        .map(|key| format!("{}\n", json!({"key": format!("k{key}"), "value": key, "partition": 9})))
        .collect();
    broker.run("produce ours --format jsonl").input(lines).ok();
    assert_eq!(broker.run("consume ours").ok(), broker.run("consume java").ok());
}

#[test]
fn a_line_is_followed_as_soon_as_it_is_typed_even_in_a_new_partition() {
    let broker = Broker::start("");
    broker.run("produce t --tag wanted").input("old\n").ok();
    let mut consumer = broker.run("consume t --follow --tag wanted --group g --limit 3").start();
    let mut producer = broker.run("produce t --tag wanted").stdin(Stdio::piped()).start();
    wait_for("the old line", || (consumer.stdout() == "old\n").then_some(()));
    broker.run("produce t").input("unwanted\n").ok();
    producer.child.stdin.as_mut().unwrap().write_all(b"a\n").unwrap();
    wait_for("the typed line", || (consumer.stdout() == "old\na\n").then_some(()));

    broker.run("topic alter t --partitions 2").ok();
    broker.run("produce t --tag wanted --partition 1").input("new\nbeyond\n").ok();
    assert!(consumer.wait().success());
    assert_eq!(consumer.stdout(), "old\na\nnew\n");
    assert_eq!(broker.run("consume t --group g").ok(), "beyond\n");
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unseen() {
    let broker = Broker::start("");
    broker.run("produce t").input(numbers(0..100_000)).ok();
    let mut consumer =
        broker.run("consume t --group g").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(consumer.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "0");
    let ended = consumer.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    assert_eq!(broker.run("consume t --group g --limit 1").ok(), "0\n");
}

#[test]
fn produce_waits_out_a_full_broker_and_doubles_nothing() {
    let broker = Broker::start(&format!("{MEMORY} --set storage.memory_size=3MiB"));
    let text: String = (0..2000).map(|number| format!("{number:01000}\n")).collect();
    broker.run("produce ballast").input(&text).ok();
    let mut producer = broker.run("produce t").input(&text).start();
    wait_for("the refusal", || producer.stderr().contains("trying again").then_some(()));
    broker.run("topic delete ballast").ok();
    assert!(producer.wait().success() && broker.run("consume t").ok() == text);
}
