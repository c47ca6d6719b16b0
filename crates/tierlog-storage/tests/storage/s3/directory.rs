//! A directory as the bucket. A kill keeps the page cache, so the fsyncs are looked for with `strace`.

use std::path::Path;
use std::process::Command;

use tierlog_storage::{Config, open};

use super::place::write;
use crate::support::skip;

/// Set for the copy of this test that is traced.
const TRACED_DIR: &str = "TIERLOG_TEST_TRACED_DIR";

/// Makes an archive of one request, and one of several parts.
async fn archive_and_evict(dir: &Path) {
    let mut config = Config::default();
    config.tiered.data_dir = dir.join("local");
    config.tiered.bucket.url = dir.join("bucket").display().to_string();
    config.tiered.segment_size = 16 << 20;
    let store = open(config).await.unwrap();
    store.create_shard("n", "s").await.unwrap();
    for offsets in [0..10, 10..600] {
        write(&store, offsets).await;
        store.offload(true).await.unwrap();
    }
}

#[tokio::test]
async fn files_and_folders_are_fsynced_before_the_local_copy_goes() {
    if let Some(dir) = std::env::var_os(TRACED_DIR) {
        return archive_and_evict(dir.as_ref()).await;
    }
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    let log = dir.path().join("trace");
    let strace = || {
        let mut strace = Command::new("strace");
        strace
            .args(["-f", "-y", "-e", "trace=/^(f(data)?sync|(un)?link(at)?|rename(at2?)?)$", "-o"])
            .arg(&log);
        strace
    };
    if !strace().arg("true").output().is_ok_and(|ran| ran.status.success()) {
        return skip("strace");
    }
    let program = std::env::current_exe().unwrap();
    let test = std::thread::current().name().unwrap().to_owned();
    let ran = strace().arg(program).args(["--exact", &test]).env(TRACED_DIR, &root).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");

    let trace = std::fs::read_to_string(&log).unwrap();
    let lines = Vec::from_iter(trace.lines());
    // Finds each step after the one before it, and gives the place of the last.
    let in_order = |from: usize, steps: &[(&str, &str)]| {
        steps.iter().fold(from, |from, (call, path)| {
            let found = lines[from..].iter().position(|line| line.contains(call) && line.contains(path));
            from + found.unwrap_or_else(|| panic!("no {call} of {path} after line {from} of\n{trace}"))
        })
    };
    let archives = Vec::from_iter(std::fs::read_dir(root.join("bucket/archives/0")).unwrap());
    assert_eq!(archives.len(), 2);
    for archive in archives {
        let name = archive.unwrap().file_name().into_string().unwrap();
        let staged = format!("archives/0/{name}#");
        let placed = in_order(0, &[("sync(", &staged), ("", &format!("archives/0/{name}\""))]);
        let manifest = [("sync(", "/manifests/"), ("link", "/manifests/"), ("sync(", "/manifests>")];
        let committed = in_order(in_order(placed, &[("sync(", "archives/0>")]), &manifest);
        let above = ["bucket/archives>", "bucket>"].map(|folder| in_order(0, &[("sync(", folder)]));
        let evicted = in_order(0, &[("unlink", &format!("commitlog/{}", &name[..20]))]);
        assert!(above.iter().all(|fsynced| *fsynced < evicted) && committed < evicted, "{trace}");
    }
}
