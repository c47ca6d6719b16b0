//! `tierlog backup`, and restoring from one as the manual says.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use crate::cluster::{as_broker, etcd};
use crate::harness::*;

#[test]
fn a_running_broker_is_backed_up_and_restored() {
    let mut broker = Broker::start("--set bucket.ship_interval=1h");
    broker.run("produce t").input(numbers(0..10)).ok();
    broker.run("offload").ok();
    assert_contains(&broker.run("backup --to backup").ok(), "and deleted 0. The backup has ");
    broker.run("produce t").input(numbers(10..20)).ok();
    broker.run("consume t --group g --limit 15").ok();
    assert!(broker.run("backup --to backup --json").json()["copied_objects"].as_u64() < Some(3));
    broker.run("verify --bucket backup").ok();
    broker.run("backup --bucket backup --to data/bucket").fails_with("that tierlog backup did not write");
    broker.run("backup --bucket nowhere --to backup").fails_with("cannot use \"nowhere\"");
    broker.run("backup --to backup --to-set kafka.listen=x").fails_with("only bucket.* settings");

    broker.run("produce t").input(numbers(20..30)).ok();
    broker.run("backup --bucket backup --to restored").ok();
    broker.stop();
    let restored =
        Broker::start_in(&broker.directory, "--set bucket.url=restored --set storage.data_dir=new");
    assert_eq!(restored.run("consume t --group g").ok(), numbers(15..20));
    broker.run("backup --to restored").fails_with("a broker has run on");

    broker.run("backup --to backup").env("TIERLOG_SERVER", "no url").fails_with("or --stopped if none runs");
    let by_settings = format!("backup --to backup --set http.listen={}", broker.http);
    assert_contains(&tierlog(&broker.directory, &by_settings).says(), "since no broker helped");
    assert_eq!(broker.run("replay t --bucket backup").ok(), numbers(0..30));
}

#[test]
fn a_broker_moves_to_another_bucket_with_its_disk() {
    let mut broker = Broker::start("");
    broker.run("produce t").input(numbers(0..10)).ok();
    broker.run("backup --to new").ok();
    broker.run("produce t").input(numbers(10..20)).ok();
    broker.stop();
    let half_written = "new/meta/cluster#1";
    let files =
        [half_written, "new/meta/NOTES.txt", "new/archives/0/invoice#12"].map(|it| broker.directory.join(it));
    fs::create_dir_all(broker.directory.join("new/archives/0")).unwrap();
    files.iter().for_each(|file| fs::write(file, "text").unwrap());
    assert_eq!(broker.run("backup --to new --stopped").says(), "");
    assert_eq!(files.map(|file| file.exists()), [false, true, true]);
    let moved = Broker::start_in(&broker.directory, "--set bucket.url=new");
    moved.run("produce t").input(numbers(20..30)).ok();
    assert_eq!(moved.run("consume t").ok(), numbers(0..30));
}

#[test]
fn a_cluster_is_backed_up_under_load_and_restored() {
    let directory = TempDir::new().unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "http", "") else { return };
    let live = format!("--set cluster.etcd={url}");
    let brokers = [1, 2].map(|id| Broker::start_in(directory.path(), &as_broker(id, &live)));
    let [one, two] = &brokers;
    one.run("topic create t --partitions 2").ok();
    one.run("produce t --partition 0").input(numbers(0..10)).ok();
    one.run("cluster move t --partition 0 --to 2").ok();
    one.run("cluster move t --partition 1 --to 1").ok();

    // Partition 1 gets each number after partition 0 has it, so at any one moment it has the same or one less.
    one.run("produce t --partition 1").input(numbers(0..10)).ok();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (10..1000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                for partition in 0..2 {
                    one.run(&format!("produce t --partition {partition}"))
                        .input(numbers(number..number + 1))
                        .ok();
                }
            }
        });
        for _ in 0..3 {
            two.run("backup --to backup").ok();
        }
        is_done.store(true, Ordering::Relaxed);
    });
    let mut refused = two.run("backup --to backup");
    refused.env("TIERLOG_SERVER", "no url").fails_with("the backup needs a broker");
    drop(brokers);

    tierlog(directory.path(), "backup --bucket backup --to restored").ok();
    let restored = format!("{live} --set cluster.name=restored --set bucket.url=restored");
    let [three, _four] = [3, 4].map(|id| Broker::listening_in(directory.path(), &as_broker(id, &restored)));
    let read = |partition| {
        let mut consumer = three.run(&format!("consume t --partition {partition}")).start();
        consumer.wait().success().then(|| consumer.stdout())
    };
    for log in 0..2 {
        let take_over = || three.run(&format!("cluster takeover {log} --accept-loss")).start().wait();
        let is_served = || {
            let mut status = three.run("cluster status --json").start();
            status.wait();
            serde_json::from_str::<serde_json::Value>(&status.stdout())
                .is_ok_and(|it| it["logs"][log]["serving"] == true)
        };
        wait_for("the log to be served", || (is_served() || take_over().success()).then_some(()));
    }
    let [first, second] = [0, 1].map(|partition| wait_for("a read", || read(partition)));
    let count = second.lines().count();
    assert!(count >= 10 && second == numbers(0..count), "{second}");
    assert!(first == second || first == numbers(0..count + 1), "{first}");
}
