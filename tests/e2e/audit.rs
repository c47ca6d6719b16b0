//! `verify`, `repair` and `salvage`.

use std::fs;

use tempfile::TempDir;

use crate::harness::*;

#[test]
fn a_lost_archive_is_named_and_then_given_up_and_the_rest_is_kept() {
    let directory = TempDir::new().unwrap();
    let mut broker = Broker::start_in(directory.path(), "--set storage.flush_interval=1h");
    let run = |arguments| tierlog(directory.path(), arguments);
    broker.run("produce t").input(numbers(0..10)).ok();
    broker.run("offload --evict").ok();
    broker.run("produce t").input(numbers(10..12)).ok();
    broker.process.child.kill().unwrap();
    broker.process.wait();
    assert!(run("verify").ok().ends_with("Nothing is wrong.\n"));
    assert_eq!(run("salvage data/local --topic t").ok().lines().count(), 2);

    let archive =
        fs::read_dir(directory.path().join("data/bucket/archives/0")).unwrap().next().unwrap().unwrap();
    fs::remove_file(archive.path()).unwrap();
    for command in ["verify", "repair"] {
        let mut process = run(command).start();
        assert_eq!(process.wait().code(), Some(1));
        let report = process.stdout();
        assert!(report.contains(archive.file_name().to_str().unwrap()), "{report}");
        assert!(report.contains("t, partition 0: offsets 0 to 9"), "{report}");
    }
    run("repair --accept-loss --set storage.segment_size=1MiB").ok();
    assert!(run("verify").ok().starts_with("Given up by an earlier repair"));
    assert_eq!(Broker::start_in(directory.path(), "").run("consume t").ok(), numbers(10..12));
}
