//! `topic`, `group`, `status` and `completions`.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_topic_is_created_altered_deleted_and_restored() {
    let broker = Broker::start("");
    broker.run("topic create orders --partitions 2 --set retention.ms=1h --set index.keys=false").ok();
    broker.run("topic create orders").fails_with("already exists");
    broker.run("topic alter orders --set retension.ms=1").fails_with("did you mean retention.ms?");
    broker.run("topic alter orders --partitions 3 --set retention.ms=7d --unset index.keys").ok();
    broker.run("produce orders --partition 2").input("a\nb\n").ok();

    let described = broker.run("topic describe orders --json").json();
    assert_eq!(
        (&described["settings"], &described["partitions"][2]["end"]),
        (&json!({"retention.ms": "604800000"}), &json!(2))
    );
    let described = broker.run("topic describe orders").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(described.contains("retention.ms 604800000 topic"), "{described}");
    assert_eq!(
        broker.run("topic list").ok(),
        "TOPIC   PARTITIONS  RECORDS  SIZE\norders  3           2        77 B\n"
    );
    let status = broker.run("status").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(status.starts_with("Storage tiered, ready Topics 1, with 3 partitions Log"), "{status}");

    for command in ["topic describe", "topic delete", "consume"] {
        broker.run(&format!("{command} ordres")).fails_with("did you mean \"orders\"?");
    }
    broker.run("topic delete orders").ok();
    assert_eq!(broker.run("topic list --json").json(), json!([]));
    broker.run("topic restore orders").ok();
    assert_eq!(broker.run("consume orders").ok(), "a\nb\n");
}

#[test]
fn a_group_resumes_and_is_rewound_to_a_date() {
    let broker = Broker::start("");
    let days: String = (1..=5)
        .map(|day| format!("{}\n", json!({"value": day, "timestamp": format!("2026-03-0{day}")})))
        .collect();
    broker.run("produce t --format jsonl").input(days).ok();
    assert_eq!(broker.run("consume t --group a/b%20 --limit 3").ok(), numbers(1..4));
    assert_eq!(
        broker.run("group list").ok(),
        "GROUP   STATE  MEMBERS  LAG  TOPICS\na/b%20  Empty  0        2    t\n"
    );

    let moved = broker.run("group reset a/b%20 --to 2026-03-02 --dry-run").ok();
    assert_eq!(moved, "TOPIC  PARTITION  FROM  TO\nt      0          3     1\n");
    assert_eq!(broker.run("consume t --group a/b%20").ok(), numbers(4..6));
    assert_eq!(broker.run("consume t --group a/b%20").ok(), "");
    broker.run("group reset a/b%20 --to 2026-03-02").ok();
    assert_eq!(broker.run("group describe a/b%20 --json").json()["lag"], 4);
    assert_eq!(broker.run("consume t --group a/b%20").ok(), numbers(2..6));

    broker.run("group delete a/b%20").ok();
    broker.run("group describe a/b%20").fails_with("no group");
}

#[test]
fn a_broker_that_is_not_there_is_named() {
    let mut broker = Broker::start(MEMORY);
    broker.run("offload").fails_with("the memory back end has no bucket");
    broker.stop();
    broker.run("status").fails_with(&broker.http);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = tierlog(&std::env::temp_dir(), &format!("completions {shell}")).ok();
        assert!(script.contains("password-stdin"), "{shell}");
    }
}
