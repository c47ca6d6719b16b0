//! The `rocksdb` back end.

use std::fs;

use tempfile::TempDir;
use tierlog_storage::{ErrorKind, conformance};

use crate::support::*;
use crate::tables;

fn directory() -> Configured<TempDir> {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("not yet/données");
    let lines = format!("storage_type = 'rocksdb'\nrocksdb_data_path = '{}'\n", path.display());
    Configured { lines, _backing: directory }
}

#[tokio::test]
async fn rocksdb_conforms() {
    assert_eq!(conformance::run(directory).await, []);
}

#[tokio::test]
async fn it_keeps_a_log_in_tables() {
    let a = directory();
    let b = directory();
    let c = directory();
    let store = open_with(&a.lines).await.unwrap();
    tables::what_it_cannot_do_is_refused_by_name(&store).await;
    tables::long_indexes_answer_as_a_scan_does(&store).await;
    tables::retention_trims_by_age_and_by_size(&b.lines).await;
    tables::many_shards_outlast_a_restart(&c.lines).await;
    store.close().await.unwrap();
}

#[tokio::test]
async fn rocksdb_is_given_the_limit_on_open_files() {
    let Configured { lines, _backing: directory } = directory();
    open_with(&format!("{lines}rocksdb_max_open_files = 37")).await.unwrap().close().await.unwrap();
    let log = fs::read_to_string(directory.path().join("not yet/données/LOG")).unwrap();
    assert!(log.contains("Options.max_open_files: 37"));
}

#[tokio::test]
async fn a_directory_that_cannot_be_used_is_named() {
    let Configured { lines, _backing: directory } = directory();
    let store = open_with(&lines).await.unwrap();
    let held = refusal(&lines, ErrorKind::Config).await;
    assert!(held.contains("données") && held.contains("in use"), "{held}");
    drop(store);
    until(async || open_with(&lines).await.is_ok()).await;

    let [file, foreign] = ["file", "foreign"].map(|name| directory.path().join(name));
    fs::write(&file, "").unwrap();
    ::rocksdb::DB::open_default(&foreign).unwrap().put("theirs", "").unwrap();
    for (path, words) in [(file, "file"), (foreign, "not tierlog's")] {
        let message =
            refusal(&format!("storage_type = 'rocksdb'\nrocksdb_data_path = {path:?}"), ErrorKind::Config)
                .await;
        assert!(message.contains(words), "{message}");
    }
}
