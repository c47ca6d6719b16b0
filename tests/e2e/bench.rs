//! `tierlog bench`.

use std::fs;

use tempfile::TempDir;

use crate::harness::*;

#[test]
fn it_measures_in_places_of_its_own_and_removes_them() {
    let directory = TempDir::new().unwrap();
    let figures =
        tierlog(directory.path(), "bench --size 2MiB --json --set storage.segment_size=4MiB").json();
    let figures = figures.as_array().unwrap();
    for word in ["Write", "Hot", "Cold"] {
        let named = figures.iter().find(|figure| figure["name"].as_str().unwrap().contains(word));
        assert!(named.is_some_and(|figure| figure["value"].as_f64() > Some(0.0)), "no {word} in {figures:?}");
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    tierlog(directory.path(), "bench --set bucket.offload=false").fails_with("no cold reads");
}
