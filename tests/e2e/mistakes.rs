//! Input that is valid, but was likely meant another way.

use std::fs;

use crate::harness::{Broker, MEMORY, Run, assert_contains, numbers, tierlog};
use crate::terminal::{at_a_terminal, succeeds_at_a_terminal};

/// A broker whose topic `t` has the records 1 to 5, on those days of March 2026. The group `billing` has read one.
fn five_days(arguments: &str) -> Broker {
    let broker = Broker::start(arguments);
    let record = |day| format!("{{\"value\": {day}, \"timestamp\": \"2026-03-0{day}\"}}\n");
    broker.run("produce t --format jsonl").input(String::from_iter((1..=5).map(record))).ok();
    broker.run("consume t --group billing --limit 1").ok();
    broker
}

fn lag(broker: &Broker) -> u64 {
    broker.run("group describe billing --json").json()["lag"].as_u64().unwrap()
}

#[test]
fn a_time_that_is_typed_as_an_offset_moves_no_group() {
    let broker = five_days(MEMORY);
    for (number, meant) in
        [("1772323200000", "@1772323200000"), ("20260301", "2026-03-01"), ("1772323200", "@1772323200000")]
    {
        broker.run(&format!("group reset billing --to {number}")).fails_with(meant);
        broker.run(&format!("consume t --group billing --until {number}")).fails_with(meant);
        broker.run(&format!("consume t --group new --from {number}")).fails_with(meant);
        assert_contains(&broker.run(&format!("consume t --from {number}")).says(), meant);
        assert_contains(&broker.run(&format!("consume t --until {number}")).says(), meant);
    }
    assert_eq!(lag(&broker), 4);

    broker.run("group reset billing --to 2026-03").ok();
    assert_eq!(lag(&broker), 5);
    assert_contains(&broker.run("group reset billing --to 1000000000").says(), "past the end");
    assert_eq!(lag(&broker), 0);
}

#[test]
fn a_doubtful_reset_is_warned_of_and_a_terminal_is_asked() {
    let broker = five_days(MEMORY);
    for (to, warning) in [("9M", "minute"), ("2206-03-01", "in the future"), ("2026", "past the end")] {
        let (moved, shown) = at_a_terminal(broker.run(&format!("group reset billing --to {to}")), "\n");
        assert!(!moved, "{shown}");
        assert_contains(&shown, warning);
        assert_contains(&shown, "4 unread records");
    }
    assert_eq!(lag(&broker), 4);
    assert!(succeeds_at_a_terminal(broker.run("group reset billing --to latest"), "\n"));
    assert!(succeeds_at_a_terminal(broker.run("group reset billing --to 9M --yes"), "\n"));
}

#[test]
fn a_capital_m_is_said_to_be_minutes() {
    let broker = five_days(MEMORY);
    assert_contains(&broker.run("consume t --from 9M").says(), "minute");
    assert_eq!(broker.run("consume t --from 9m").says(), "");
}

#[test]
fn a_misspelt_name_is_said_to_be_new() {
    let broker = five_days(&format!("{MEMORY} --set topics.partitions=3"));
    assert_contains(
        &broker.run("produce orders").input("a").says(),
        "created topic \"orders\" (3 partitions)",
    );
    assert_eq!(broker.run("produce orders").input("a").says(), "wrote 1 record to \"orders\"\n");
    assert_contains(&broker.run("produce ordres").input("a").says(), "did you mean \"orders\"?");
    for command in ["group reset biling --topic t --to earliest", "consume t --group billign"] {
        let said = broker.run(command).says();
        assert_contains(&said, "is new");
        assert_contains(&said, "did you mean");
    }
}

#[test]
fn a_group_that_stops_at_a_time_goes_on_from_there() {
    let broker = five_days(MEMORY);
    assert_eq!(broker.run("consume t --group billing --until 2026-03-03").ok(), "2\n");
    assert_eq!(broker.run("consume t --group billing --until 2026-03-02").ok(), "");
    assert_eq!(broker.run("consume t --group billing --until 2026-03-05").ok(), "3\n4\n");
    assert_eq!(broker.run("consume t --group billing").ok(), "5\n");
}

#[test]
fn options_that_a_group_overrides_or_that_skip_its_records_are_warned_of() {
    let broker = five_days(MEMORY);
    assert_contains(&broker.run("consume t --group billing --from earliest --limit 1").says(), "group reset");
    let (consumed, shown) = at_a_terminal(broker.run("consume t --group billing --contains 5"), "\n");
    assert!(!consumed, "{shown}");
    assert_eq!(lag(&broker), 3);
    assert_eq!(broker.run("consume t --group billing --contains 5").ok(), "5\n");
    assert_eq!(lag(&broker), 0);
}

#[test]
fn produce_warns_of_input_that_it_likely_misreads() {
    let broker = five_days(MEMORY);
    let dump = broker.run("consume t --format jsonl").ok();
    fs::write(broker.directory.join("dump.jsonl"), &dump).unwrap();

    let (written, shown) = at_a_terminal(broker.run("produce copy dump.jsonl"), "\n");
    assert!(!written, "{shown}");
    assert_contains(&broker.run("produce copy").input(&dump).says(), "--format jsonl");
    assert_eq!(broker.run("consume copy").ok(), dump);
    let own_events = broker.run("produce copy").input("{\"key\": 1, \"value\": 2}").says();
    assert!(!own_events.contains("warning"), "{own_events}");

    let seconds = "{\"value\": 1, \"timestamp\": 1772323200}\n".repeat(3);
    let said = broker.run("produce copy --format jsonl").input(seconds).says();
    assert_eq!(said.matches("if it is seconds").count(), 1, "{said}");

    let (created, shown) = at_a_terminal(broker.run("produce dump.jsonl"), "\n\x04");
    assert!(!created, "{shown}");
    broker.run("topic describe dump.jsonl").fails_with("there is no topic");
}

#[test]
fn a_retention_that_would_delete_records_says_how_many_and_asks() {
    let broker = five_days("--set topics.retention=1h");
    broker.run("topic alter t --set retention.ms=forever").ok();
    broker.run("produce t").input(numbers(0..3)).ok();
    for (change, count) in [
        ("--set retention.ms=1M", "about 8 of the 8 records"),
        ("--unset retention.ms", "about 5 of the 8 records"),
        ("--set retention.bytes=0", "about 8 of the 8 records"),
    ] {
        let (altered, shown) = at_a_terminal(broker.run(&format!("topic alter t {change}")), "\n");
        assert!(!altered, "{shown}");
        assert_contains(&shown, count);
    }
    assert_eq!(broker.run("topic describe t --json").json()["settings"]["retention.ms"], "-1");

    let kept_whole = "cleanup.policy=compact --set compaction=false";
    for harmless in ["retention.ms=100y", kept_whole, "retention.ms=1d", "index.keys=false"] {
        let (altered, shown) = at_a_terminal(broker.run(&format!("topic alter t --set {harmless}")), "\n");
        assert!(altered, "{shown}");
    }
    assert!(!succeeds_at_a_terminal(broker.run("topic alter t --set cleanup.policy=delete"), "\n"));
    assert!(succeeds_at_a_terminal(broker.run("topic alter t --set cleanup.policy=delete --yes"), "\n"));

    assert_contains(&broker.run("topic alter t --set retention.ms=1M").says(), "minute");
    assert_eq!(broker.run("topic describe t --json").json()["settings"]["retention.ms"], "60000");
    assert_contains(&broker.run("topic create u --set retention.ms=1M").says(), "minute");
    assert_contains(&broker.run("topic create v --set retention.ms=7").says(), "7d");
}

#[test]
fn replacing_a_user_says_what_rights_change() {
    let directory = tempfile::tempdir().unwrap();
    let add = |rights: &str| {
        tierlog(directory.path(), &format!("user add shop --file users.toml --password-stdin {rights}"))
    };
    assert_contains(&add("--role write --topics orders").input("a").says(), "new file");
    assert_eq!(add("--role write --topics orders").input("b").says(), "replaced user \"shop\"\n");

    let (replaced, shown) = at_a_terminal(add("--role write"), "n\n\x04");
    assert!(!replaced, "{shown}");
    assert_contains(&add("--role write").input("c").says(), "from write on orders* to write on *");
}

#[test]
fn a_repair_without_the_brokers_disk_is_warned_of_and_a_terminal_is_asked() {
    let mut broker = five_days("--set storage.data_dir=disk");
    broker.stop();
    assert_contains(&broker.run("repair").says(), "there is no data directory \"data/local\"");
    let (repaired, shown) = at_a_terminal(broker.run("repair --accept-loss"), "\n");
    assert!(!repaired, "{shown}");
    assert!(!broker.directory.join("data/local").exists());
    assert!(succeeds_at_a_terminal(broker.run("repair --accept-loss --set storage.data_dir=disk"), "\n"));
}
