//! One tierlog as the mirror of another. `tests/mirror` has Apache Kafka as the source.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Broker, Run, assert_contains, numbers, wait_for};

fn mirror(target: &Broker, command: &str, source: &Broker) -> Command {
    target.run(&format!("mirror {command} --from {}", source.kafka[0]))
}

fn first_partition(target: &Broker) -> Value {
    target.run("mirror status --json").json()[0]["partitions"][0].clone()
}

fn records(broker: &Broker, topic: &str) -> String {
    broker.run(&format!("consume {topic} --partition 0 --format json")).ok()
}

fn commit(broker: &Broker, group: &str) -> Value {
    broker.run(&format!("group describe {group} --json")).json()["offsets"][0]["offset"].take()
}

#[test]
fn a_standby_has_the_same_offsets_and_takes_over() {
    let [source, target] = ["", ""].map(Broker::start);
    source.run("topic create orders --partitions 1 --set retention.ms=1d --set max.message.bytes=2MiB").ok();
    source.run("produce orders --key k").input(numbers(0..10)).ok();
    source.run("topic trim orders --before 4").ok();
    source.run("consume orders --group billing --limit 2").ok();

    let mut running = mirror(&target, "run --topics orders", &source).start();
    wait_for("the first records", || (first_partition(&target)["end"] == 10).then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    target.run("produce orders").input("own").fails_with("mirrored");

    source.run("topic alter orders --partitions 2").ok();
    source.run("produce orders --partition 0").input(numbers(10..20)).ok();
    mirror(&target, "run --topics orders --until-caught-up", &source).ok();
    let settings = target.run("topic describe orders --json").json()["settings"].take();
    assert_eq!(settings, json!({"max.message.bytes": "2097152", "mirror": "true", "retention.ms": "-1"}));
    assert_eq!(first_partition(&target)["lag_records"], 0);
    assert_eq!(commit(&target, "billing"), 6);

    let target = target.replace("");
    source.run("produce orders --partition 0").input("last").ok();
    source.run("consume orders --group billing --limit 1").ok();
    assert_eq!(mirror(&target, "promote --topics orders", &source).ok(), "Promoted \"orders\".\n");
    assert_eq!(records(&target, "orders"), records(&source, "orders"));
    assert_eq!(target.run("consume orders --key k").ok(), numbers(4..10));
    assert_eq!(commit(&target, "billing"), commit(&source, "billing"));
    target.run("produce orders --partition 1").input("own").ok();
    assert_eq!(target.run("mirror status").ok(), "No topic is mirrored.\n");
}

#[test]
fn a_partition_that_cannot_go_on_says_why_and_the_others_do() {
    let [source, target] = ["", ""].map(Broker::start);
    let fill = |topic: &str| source.run(&format!("produce {topic} --partition 0")).input(numbers(0..5)).ok();
    for topic in ["expired", "fine", "remade", "taken"] {
        source.run(&format!("topic create {topic} --partitions 1")).ok();
        fill(topic);
    }
    target.run("produce taken").input("own").ok();
    let run = |options: &str| mirror(&target, &format!("run --until-caught-up {options}"), &source);
    run("--topics .*").fails_with("the topic \"taken\" is refused: it has records of its own");

    source.run("topic delete remade --yes").ok();
    source.run("topic create remade --partitions 1").ok();
    for topic in ["expired", "expired", "fine", "remade", "remade"] {
        fill(topic);
    }
    source.run("topic trim expired --before 10").ok();
    run("--topics expired|fine|remade").fails_with("offsets 5 to 9 expired");
    assert_contains(
        &target.run("mirror status").ok(),
        "stopped: the source's topic was deleted and made again",
    );
    assert_eq!(records(&target, "fine"), records(&source, "fine"));
    mirror(&target, "promote --topics remade", &source).fails_with("nothing was promoted");

    run("--topics expired --skip-expired").ok();
    assert_eq!(target.run("consume expired").ok(), numbers(0..5).repeat(2));
    assert_eq!(target.run("consume expired --from 10").ok(), numbers(0..5));
    assert_contains(&target.run("mirror promote --topics remade --force").ok(), "is missing offsets 5 to 9");
}

#[test]
fn an_idle_partition_is_copied_again_when_the_target_has_lost_it() {
    let [source, target] = ["", ""].map(Broker::start);
    source.run("produce orders").input(numbers(0..5)).ok();
    let running = mirror(&target, "run --topics orders", &source).start();
    let has_all = || (first_partition(&target)["end"] == 5).then_some(());
    wait_for("the records", has_all);

    running.signal(Signal::STOP);
    target.run("topic delete orders --yes").ok();
    target.run("topic create orders --set mirror=true").ok();
    running.signal(Signal::CONT);
    wait_for("the records again", has_all);
}
