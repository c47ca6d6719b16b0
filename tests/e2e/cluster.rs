//! Clusters on a real etcd, with a directory as the bucket. `tests/cluster` has the faults.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// An etcd and its URL, if one is installed.
pub fn etcd(directory: &Path, scheme: &str, arguments: &str) -> Option<(Process, String)> {
    Command::new("etcd").arg("--version").output().map_err(|_| skip("etcd")).ok()?;
    let clients = format!("{scheme}://{}", free_address());
    let peers = format!("http://{}", free_address());
    let arguments = format!(
        "--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls {peers} \
         --initial-advertise-peer-urls {peers} --initial-cluster default={peers} {arguments}"
    );
    Some((Command::new("etcd").args(arguments.split_whitespace()).current_dir(directory).start(), clients))
}

pub fn as_broker(id: usize, arguments: &str) -> String {
    format!("--set cluster.node_id={id} --set storage.data_dir=data/{id} --set cluster.lease=20s {arguments}")
}

fn each(list: &Value, field: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn commands_and_clients_work_through_any_broker() {
    let directory = TempDir::new().unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "http", "") else { return };
    let mut standalone = Broker::start_in(directory.path(), "--set storage.data_dir=data/1");
    standalone.run("produce old").input(numbers(0..5)).ok();
    standalone.run("cluster status").fails_with("cluster.etcd is not set");
    standalone.stop();

    let common = format!("--set cluster.etcd={url} --set cluster.followers=1");
    let [mut one, two, three] =
        [1, 2, 3].map(|id| Broker::start_in(directory.path(), &as_broker(id, &common)));
    two.run("topic create t --partitions 3").ok();
    let brokers = || each(&three.run("topic describe t --json").json()["partitions"], "broker");
    assert_eq!(brokers(), [2, 3, 1]);
    for (partition, broker) in [&one, &two, &three].into_iter().enumerate() {
        broker
            .run(&format!("produce t --partition {partition} --key k{partition}"))
            .input(numbers(0..10))
            .ok();
    }
    assert_eq!(three.run("consume old").ok(), numbers(0..5));
    assert_eq!(one.run("consume t --key k1").ok(), numbers(0..10));
    assert_eq!(two.run("consume t --group g --limit 12").ok().lines().count(), 12);
    assert_eq!(three.run("group describe g --json").json()["lag"], 18);
    if let Some(mut consumer) = kcat(&one, "-G g -X auto.offset.reset=earliest -e t") {
        assert_eq!(consumer.ok().lines().count(), 18);
    }

    one.run("cluster move t --partition 0 --to 7").fails_with("broker 7 is not running");
    one.run("cluster takeover 0").fails_with("--accept-loss");
    one.run("cluster move t --partition 0 --to 3").ok();
    one.run("produce t --partition 0").input(numbers(10..20)).ok();
    assert_eq!(
        (brokers(), two.run("consume t --partition 0").ok()),
        (vec![3.into(), 3.into(), 1.into()], numbers(0..20))
    );
    assert!(two.run("cluster drain 1").ok().ends_with("can be stopped and deleted\n"));
    one.stop();
    two.run("cluster rebalance").ok();
    assert_eq!(each(&three.run("cluster status --json").json()["brokers"], "node_id"), [2, 3]);
    assert_eq!(three.run("consume t").ok().lines().count(), 40);

    two.run("offload").ok();
    assert_eq!(tierlog(directory.path(), "replay t --partition 0").ok(), numbers(0..20));
    tierlog(directory.path(), "verify").ok();
    let refused =
        |arguments: &str, words| serve(directory.path(), &as_broker(4, arguments)).fails_with(words);
    refused(&format!("{common} --set cluster.node_id=2"), "has cluster.node_id 2 already");
    refused(&format!("{common} --set bucket.url=elsewhere"), "etcd has the cluster");
    refused(
        &format!("{common} --set cluster.listen=0.0.0.0:0"),
        "set cluster.secret, or auth.allow_anonymous",
    );
    refused("", "is a cluster's; set cluster.etcd");
}

#[test]
fn a_broker_without_the_bucket_takes_nothing_by_old_rules_and_is_given_no_partition() {
    let directory = TempDir::new().unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "http", "") else { return };
    let common = format!("--set cluster.etcd={url} --set cluster.followers=1");
    let one = Broker::start_in(directory.path(), &as_broker(1, &format!("{common} --set bucket.url=bucket")));
    // Broker 2 reaches the bucket's folders through links, so that it alone can lose them.
    let mount = directory.path().join("mount");
    fs::create_dir(&mount).unwrap();
    for folder in ["meta", "tail", "archives", "index"] {
        let shared = directory.path().join("bucket").join(folder);
        fs::create_dir_all(&shared).unwrap();
        std::os::unix::fs::symlink(shared, mount.join(folder)).unwrap();
    }
    let two = Broker::start_in(directory.path(), &as_broker(2, &format!("{common} --set bucket.url=mount")));
    for topic in ["deleted", "grown", "kept"] {
        one.run(&format!("topic create {topic} --partitions 2 --set durability=async")).ok();
    }
    let brokers = |topic: &str| {
        each(&one.run(&format!("topic describe {topic} --json")).json()["partitions"], "broker")
    };
    assert_eq!(brokers("kept"), [1, 2]);
    fs::rename(mount.join("meta"), mount.join("unmounted")).unwrap();
    fs::write(mount.join("meta"), "").unwrap();

    one.run("topic delete deleted --yes").ok();
    one.run("topic create deleted --partitions 2").ok();
    two.run("produce kept --partition 1").input(numbers(0..3)).ok();
    two.run("topic describe deleted").fails_with("cannot read the change from the bucket");
    one.run("topic alter grown --partitions 4").ok();
    assert_eq!(brokers("grown"), [1.into(), 2.into(), 1.into(), Value::Null]);
    if let Some(mut metadata) = kcat(&one, "-L -J -t grown") {
        assert_eq!(each(&metadata.json()["topics"][0]["partitions"], "leader"), [1, 2, 1, -1]);
    }
    if let Some(mut metadata) = kcat(&two, "-L -J -t grown") {
        assert_eq!(each(&metadata.json()["topics"][0]["partitions"], "leader"), [1, 2, -1, -1]);
    }
    if let Some(mut producer) = kcat(&two, "-P -t deleted -p 1 -X message.timeout.ms=1500") {
        assert!(!producer.input("lost\n").start().wait().success());
    }

    one.run("cluster move kept --partition 0 --to 2").fails_with("broker 2 cannot");
    one.run("cluster move kept --partition 1 --to 1").fails_with("broker 2 cannot");
    one.run("produce kept --partition 0").input(numbers(0..3)).ok();
    one.run("produce kept --partition 1").input(numbers(3..6)).ok();
}

#[test]
fn brokers_and_etcd_can_demand_tls_and_a_login() {
    let directory = TempDir::new().unwrap();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(directory.path().join("cert.pem"), issued.cert.pem()).unwrap();
    fs::write(directory.path().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    let Some((_etcd, url)) = etcd(directory.path(), "https", "--cert-file cert.pem --key-file key.pem")
    else {
        return;
    };
    let etcdctl = |arguments: &str| {
        let mut command = Command::new("etcdctl");
        command
            .args(["--cacert", "cert.pem", "--endpoints", &url])
            .args(arguments.split(' '))
            .current_dir(&directory);
        command.start().wait().success().then_some(())
    };
    wait_for("etcd", || etcdctl("user add root:root"));
    let grants = [
        "role add brokers",
        "role grant-permission brokers --prefix readwrite /tierlog/",
        "user grant-role ada brokers",
    ];
    ["user add ada:s3cret"].iter().chain(&grants).chain(&["auth enable"]).for_each(|it| etcdctl(it).unwrap());

    let common = format!(
        "--set cluster.etcd=https://{},{url} --set cluster.etcd_ca_file=cert.pem --set cluster.etcd_user=ada \
         --set cluster.etcd_password=s3cret --set tls.cert=cert.pem --set tls.key=key.pem --set cluster.ca_file=cert.pem \
         --set cluster.secret=0123456789abcdef --set cluster.followers=1",
        free_address()
    );
    let brokers = [1, 2].map(|id| Broker::start_in(directory.path(), &as_broker(id, &common)));
    let run = |index: usize, arguments| {
        tierlog(
            directory.path(),
            &format!("{arguments} --ca-file cert.pem --server https://{}", brokers[index].http),
        )
    };
    run(1, "produce t").input("a").ok();
    assert_eq!([0, 1].map(|index| run(index, "consume t").ok()), ["a\n"; 2]);
    let in_sync = || each(&run(0, "cluster status --json").json()["logs"], "in_sync");
    wait_for("the followers", || (in_sync() == [Value::from([2]), Value::from([1])]).then_some(()));

    let refused = |setting, words| {
        serve(directory.path(), &as_broker(3, &format!("{common} --set {setting}"))).fails_with(words)
    };
    assert!(!refused("cluster.etcd_password=hunter2", "authentication failed").contains("hunter2"));
    refused("cluster.name=other", "permission denied");
    refused("cluster.secret=fedcba9876543210", "cluster.secret differs");
    refused("cluster.ca_file=", "TLS failed");
}
