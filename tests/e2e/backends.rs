//! The same workload for `tierlog serve` on each back end, from a file with only that back end's keys.

use std::{env, fs};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tierlog_storage::Token;

use crate::harness::*;

const CONFIG: &str = "--config storage.toml --set topics.partitions=2";

fn directory_with(lines: &str) -> TempDir {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("storage.toml"), format!("[storage]\n{lines}")).unwrap();
    directory
}

fn start(lines: &str) -> (Broker, TempDir) {
    let directory = directory_with(lines);
    (Broker::start_in(directory.path(), CONFIG), directory)
}

fn sorted_numbers(lines: &str) -> Vec<usize> {
    let mut numbers = Vec::from_iter(lines.lines().map(|line| line.parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

/// An idempotent Kafka producer writes these numbers, each under one of ten keys.
fn produce(broker: &Broker, numbers: std::ops::Range<usize>, tag: &str) -> Option<String> {
    let arguments = format!("-P -t orders -K : -z lz4 -H tag={tag} -X enable.idempotence=true");
    Some(
        kcat(broker, &arguments)?
            .input(String::from_iter(numbers.map(|it| format!("k{}:{it}\n", it % 10))))
            .ok(),
    )
}

/// What a member of a Kafka group has not read yet.
fn unread(broker: &Broker) -> Vec<usize> {
    sorted_numbers(&kcat(broker, "-G billing -e -X auto.offset.reset=earliest orders").unwrap().ok())
}

/// Kafka clients, a group, lookups and retention. With `persists`, the broker is killed halfway.
fn it_serves(lines: &str, persists: bool) -> Option<(Broker, TempDir)> {
    let (mut broker, directory) = start(lines);
    produce(&broker, 0..200, "old")?;
    assert_eq!(unread(&broker), Vec::from_iter(0..200));
    if persists {
        broker.process.signal(Signal::KILL);
        broker.process.wait();
        broker = Broker::start_in(directory.path(), CONFIG);
    }
    let between_ms = tierlog_storage::now_ms();
    produce(&broker, 200..230, "new")?;
    assert_eq!(unread(&broker), Vec::from_iter(200..230));

    let found = |filter: &str| sorted_numbers(&broker.run(&format!("consume orders {filter}")).ok());
    assert_eq!(found("--key k3"), Vec::from_iter((3..230).step_by(10)));
    assert_eq!(found("--tag new"), Vec::from_iter(200..230));
    let since = kcat(&broker, &format!("-C -t orders -e -o s@{between_ms}"))?.ok();
    assert_eq!(sorted_numbers(&since), Vec::from_iter(200..230));

    broker.run("topic alter orders --set retention.ms=1").ok();
    wait_for("retention", || {
        let topic = broker.run("topic describe orders --json").json();
        let is_empty = |partition: &Value| partition["first"].as_u64().unwrap() == partition["end"];
        topic["partitions"].as_array().unwrap().iter().all(is_empty).then_some(())
    });
    assert_eq!(kcat(&broker, "-C -t orders -e")?.ok(), "");
    Some((broker, directory))
}

fn it_serves_with_no_bucket(name: &str, keys: &str, persists: bool) {
    let lines = format!("storage_type = '{name}'\n{keys}");
    let Some((mut broker, directory)) = it_serves(&lines, persists) else { return };
    broker.run("offload").fails_with(&format!("the {name} back end has no bucket"));
    let refusal = format!("the {name} back end cannot give bucket durability");
    broker.run("topic create t --set durability=bucket").fails_with(&refusal);
    broker.stop();
    serve(directory.path(), &format!("{CONFIG} --set storage.durability=replica")).fails_with(name);
}

fn mysql_keys() -> Option<String> {
    let server = env::var("TIERLOG_TEST_MYSQL").map_err(|_| skip("mysql")).ok()?;
    Some(format!("mysql_addr = '{server}/tierlog-test-{}'", Token::random()))
}

fn it_serves_with_a_bucket(lines: &str) {
    let Some((broker, _directory)) = it_serves(lines, true) else { return };
    broker.run("produce later --key k").input("cold\n").ok();
    broker.run("offload --evict").ok();
    assert_eq!(broker.run("consume later --key k").ok(), "cold\n");
}

fn it_serves_on_s3(name: &str) {
    let Ok(endpoint) = env::var("TIERLOG_TEST_S3_ENDPOINT") else { return skip("s3") };
    let [id, secret] =
        ["ACCESS", "SECRET"].map(|key| env::var(format!("TIERLOG_TEST_S3_{key}_KEY")).unwrap());
    it_serves_with_a_bucket(&format!(
        "storage_type = '{name}'\n[bucket]\nurl = 's3://tierlog-back-ends/{}'\nendpoint = '{endpoint}'\n\
         create = true\naccess_key_id = '{id}'\nsecret_access_key = '{secret}'",
        Token::random()
    ));
}

#[test]
fn on_tiered() {
    it_serves_with_a_bucket("storage_type = 'tiered'");
}

#[test]
fn on_s3() {
    it_serves_on_s3("s3");
}

#[test]
fn on_minio() {
    it_serves_on_s3("minio");
}

#[test]
fn on_memory() {
    it_serves_with_no_bucket("memory", "", false);
}

#[test]
fn on_journal() {
    let behind = Broker::start("");
    it_serves_with_a_bucket(&format!("storage_type = 'journal'\njournal_addr = 'http://{}'", behind.http));
}

#[test]
fn on_mysql() {
    let Some(keys) = mysql_keys() else { return };
    it_serves_with_no_bucket("mysql", &keys, true);
}

#[cfg(feature = "rocksdb")]
#[test]
fn on_rocksdb() {
    let data = TempDir::new().unwrap();
    let keys = format!("rocksdb_data_path = {:?}\nrocksdb_max_open_files = 64", data.path());
    it_serves_with_no_bucket("rocksdb", &keys, true);
}

#[test]
fn two_brokers_on_one_mysql_database_give_each_offset_once() {
    let Some(keys) = mysql_keys() else { return };
    let started = [(); 2].map(|()| start(&format!("storage_type = 'mysql'\n{keys}")));
    let brokers = started.each_ref().map(|(broker, _)| broker);
    // Small batches, so that each broker makes many transactions.
    brokers[0].run("topic create t --partitions 1 --set max.message.bytes=200").ok();
    let producers =
        [0, 1].map(|it| brokers[it].run("produce t").input(numbers(it * 5000..(it + 1) * 5000)).start());
    for mut producer in producers {
        assert!(producer.wait().success(), "{}", producer.stderr());
    }
    let [one, other] = brokers.map(|broker| broker.run("consume t").ok());
    assert!(one == other && sorted_numbers(&one) == Vec::from_iter(0..10_000));
    assert_eq!(brokers[1].run("topic describe t --json").json()["partitions"][0]["end"], 10_000);
}
