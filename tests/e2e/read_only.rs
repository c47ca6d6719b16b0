//! `serve --read-only`, beside the broker that writes.

use std::env;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use tierlog_storage::Token;

use crate::harness::*;
use crate::replay::files_under;

const READER: &str = "--read-only --set storage.data_dir=data/reader";

#[track_caller]
fn await_records(reader: &Broker, topic: &str, expected: &str) {
    let read = || reader.run(&format!("consume {topic}")).start().wait_for_stdout();
    wait_for("the reader to catch up", || (read() == expected).then_some(()));
}

#[test]
fn it_follows_the_bucket_through_seals_trims_and_a_change_of_leader() {
    let leader = Broker::start("");
    leader.run("produce t --key early").input(numbers(0..10)).ok();
    leader.await_upload();
    let reader = Broker::start_in(&leader.directory, READER);
    assert_eq!(reader.run("consume t").ok(), numbers(0..10));
    let consumer = reader.run("consume t --follow").start();

    leader.run("produce t").input(numbers(10..20)).ok();
    await_records(&reader, "t", &numbers(0..20));

    // It sleeps through several segments, whose chunks are gone when it wakes.
    reader.process.signal(Signal::STOP);
    leader.run("produce t").input(numbers(20..300_000)).ok();
    leader.run("produce new").input("a\n").ok();
    leader.run("offload --evict").ok();
    reader.process.signal(Signal::CONT);
    await_records(&reader, "new", "a\n");

    let leader = leader.replace("");
    leader.run("produce t --key late").input(numbers(300_000..300_005)).ok();
    wait_for("the consumer", || consumer.stdout().ends_with("300004\n").then_some(()));
    assert!(consumer.stdout() == numbers(0..300_005));
    assert_eq!(reader.run("consume t --key early").ok(), numbers(0..10));
    assert_eq!(reader.run("consume t --key late").ok(), numbers(300_000..300_005));

    leader.run("topic delete new").ok();
    leader.run("topic alter t --set retention.ms=1").ok();
    await_records(&reader, "t", "");
    reader.run("consume new").fails_with("there is no topic");
}

#[test]
fn its_groups_are_its_own_and_outlive_it_and_it_changes_nothing() {
    let mut leader = Broker::start("");
    leader.run("produce t").input(numbers(0..10)).ok();
    assert_eq!(leader.run("consume t --group g --limit 7").ok(), numbers(0..7));
    leader.stop();
    let bucket = leader.directory.join("data/bucket");
    let before = files_under(&bucket);

    let mut reader = Broker::start_in(&leader.directory, READER);
    for change in ["produce t", "topic create u", "topic delete t", "offload"] {
        reader.run(change).input("a\n").fails_with("read-only");
    }
    assert_eq!(reader.run("consume t --group g --limit 3").ok(), numbers(0..3));
    reader.stop();

    let mut reader = Broker::start_in(&leader.directory, READER);
    let Some(mut member) = kcat(&reader, "-G g -e t") else { return };
    assert_eq!(member.ok(), numbers(3..10));
    assert_eq!(reader.run("group describe g --json").json()["lag"], 0);
    reader.stop();
    assert!(files_under(&bucket) == before);
}

/// A field of `/proc/<process>/status`.
#[cfg(target_os = "linux")]
fn process_status(process: &str, field: &str) -> String {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

/// The same command on one core, so that its number of threads is the same on every machine.
#[cfg(target_os = "linux")]
fn on_one_core(command: &Command) -> Command {
    let cores = process_status("self", "Cpus_allowed_list:");
    let mut pinned = Command::new("taskset");
    pinned.args(["--cpu-list", cores.split([',', '-']).next().unwrap()]);
    pinned.arg(command.get_program()).args(command.get_args());
    pinned.current_dir(command.get_current_dir().unwrap()).env_clear();
    pinned.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    pinned.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    pinned
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "a benchmark of memory, which needs taskset"]
fn its_heap_stays_level_through_bursts_of_chunks_of_many_sizes() {
    const SEGMENTS: &str = "--set storage.segment_size=64MiB";
    const BURSTS: usize = 5;
    const CHUNKS: usize = 32;
    /// It levels off at about 13 MiB. If each thread that reads a file keeps its own buffers, each burst adds 8 MiB.
    const MOST_GROWTH_KIB: u64 = 28 << 10;

    let leader = Broker::start(&format!("{SEGMENTS} --set storage.durability=bucket"));
    leader.run("topic create t").ok();
    let command = serve(&leader.directory, &format!("{READER} {SEGMENTS} --set log.format=json"));
    // What is free goes back to the system at once, so the heap does not depend on when it is looked at.
    let mut reader = on_one_core(&command).env("MIMALLOC_PURGE_DELAY", "0").start();
    let address = reader.logged("listening")["http"].as_str().unwrap().to_owned();
    reader.logged("ready");
    let heap_kib = || {
        let heap = process_status(&reader.child.id().to_string(), "RssAnon:");
        heap.trim_end_matches(" kB").parse::<u64>().unwrap()
    };

    let before = heap_kib();
    for burst in 1..=BURSTS {
        reader.signal(Signal::STOP);
        for chunk in 1..=CHUNKS {
            leader.run("produce t").input("x".repeat(16_000 * chunk)).ok();
        }
        reader.signal(Signal::CONT);
        let last = format!("consume t --from {} --server http://{address}", burst * CHUNKS - 1);
        let has_last = || !leader.run(&last).start().wait_for_stdout().is_empty();
        wait_for("the reader to catch up", || has_last().then_some(()));
    }
    let growth = heap_kib().saturating_sub(before);
    println!("the heap grew by {growth} KiB");
    assert!(growth < MOST_GROWTH_KIB);
}

/// The variables of keys that have only the reader's policy from `deploy/`, from the test store's AssumeRole.
fn reader_keys(endpoint: &str, login: &str, prefix: &str) -> [(&'static str, String); 3] {
    let policy = include_str!("../../deploy/aws/reader-policy.json")
        .replace("example-logs/main", &format!("tierlog-readers/{prefix}"))
        .replace("example-logs", "tierlog-readers");
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:sts",
        "--user",
        login,
    ]);
    curl.args(["--data", "Action=AssumeRole&Version=2011-06-15", "--data-urlencode"]);
    let answer = curl.arg(format!("Policy={policy}")).arg(format!("{endpoint}/")).ok();
    [
        ("AWS_ACCESS_KEY_ID", "<AccessKeyId>"),
        ("AWS_SECRET_ACCESS_KEY", "<SecretAccessKey>"),
        ("AWS_SESSION_TOKEN", "<SessionToken>"),
    ]
    .map(|(name, tag)| (name, answer.split_once(tag).unwrap().1.split_once('<').unwrap().0.to_owned()))
}

#[test]
fn keys_that_cannot_write_do_for_it_and_for_replay() {
    let Ok(endpoint) = env::var("TIERLOG_TEST_S3_ENDPOINT") else { return skip("s3") };
    let [id, secret] =
        ["ACCESS", "SECRET"].map(|key| env::var(format!("TIERLOG_TEST_S3_{key}_KEY")).unwrap());
    let directory = TempDir::new().unwrap();
    let prefix = Token::random().to_string();
    let bucket = format!("--set bucket.url=s3://tierlog-readers/{prefix} --set bucket.endpoint={endpoint}");
    let keys = reader_keys(&endpoint, &format!("{id}:{secret}"), &prefix);
    let full_keys = format!("--set bucket.access_key_id={id} --set bucket.secret_access_key={secret}");

    let mut leader =
        Broker::start_in(directory.path(), &format!("{bucket} {full_keys} --set bucket.create=true"));
    leader.run("produce t --key cold").input(numbers(0..10)).ok();
    leader.run("offload").ok();
    let mut reader = serve(directory.path(), &format!("{READER} {bucket} --set log.format=json"))
        .envs(keys.clone())
        .start();
    let address = reader.logged("listening")["http"].take();
    reader.logged("ready");
    leader.run("produce t").input(numbers(10..20)).ok();
    let follow = format!("consume t --follow --limit 20 --server http://{}", address.as_str().unwrap());
    assert_eq!(leader.run(&follow).ok(), numbers(0..20));
    leader.stop();
    let replay = |filter| leader.run(&format!("replay t {bucket} {filter}")).envs(keys.clone()).ok();
    assert_eq!((replay(""), replay("--key cold")), (numbers(0..20), numbers(0..10)));
    serve(directory.path(), &bucket).envs(keys).fails_with("403 AccessDenied");
}
