//! The stored logs under `tests/formats/`. Once a version is released its files never change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tierlog_core::{Bytes, Format};
use tierlog_local::frame::Frame;

use super::faulty_disk::Disk;
use super::rig::Rig;

const LAST_RELEASED: Format = Format::V2;

/// Files by their paths under one version's folder.
#[derive(Clone, Default)]
pub struct Stored(pub BTreeMap<String, Vec<u8>>);

fn folder(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats").join(version)
}

/// The kinds of the frames in a stored data directory. Each must decode.
pub fn frame_kinds(version: &str, dir: &str) -> Vec<u8> {
    let mut kinds = BTreeSet::new();
    let note = |frame: Frame<'_>, _: &Bytes| {
        frame.content().unwrap();
        kinds.insert(frame.bytes()[8]);
        Ok(())
    };
    tierlog_local::readable_frames(&folder(version).join(dir), note).unwrap();
    Vec::from_iter(kinds)
}

fn write_file(path: &Path, bytes: &[u8]) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

impl Stored {
    pub fn read(version: &str) -> Self {
        let mut stored = Self::default();
        stored.add_tree(&folder(version), "");
        stored
    }

    /// Replaces the files of the newest format, which must not have been released. `suffix` ends the folder's name.
    pub fn write_unreleased(mut self, suffix: &str) {
        assert!(
            Format::NEWEST > LAST_RELEASED,
            "format {LAST_RELEASED} is released, so its files never change"
        );
        let version = &format!("{}{suffix}", Format::NEWEST);
        self.0.retain(|path, _| !["/spare/", "/set-aside/", "/lock"].iter().any(|part| path.contains(part)));
        // The folder may not exist yet.
        let _ = std::fs::remove_dir_all(folder(version));
        for (path, bytes) in &self.0 {
            write_file(&folder(version).join(path), bytes);
        }
    }

    /// An active segment is stored without its room, and without its tables, which a crash voids.
    pub fn drop_room_of_active_segments(&mut self) {
        self.0.retain(|path, bytes| {
            if path.contains("/commitlog/") && bytes.ends_with(&[0; 4096]) {
                bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 64));
            }
            let is_table = path.contains("/consumequeue/") || path.contains("/index/");
            !is_table || bytes.starts_with(b"TIERLOG")
        });
    }

    /// A hash of every path and byte.
    pub fn fingerprint(&self) -> u64 {
        let mut all = Vec::new();
        for (path, bytes) in &self.0 {
            all.extend(format!("{path} {}\n", bytes.len()).bytes());
            all.extend(bytes);
        }
        tierlog_core::batch::Term::key(&all).0
    }

    pub fn add_tree(&mut self, dir: &Path, prefix: &str) {
        for entry in std::fs::read_dir(dir).unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().display());
            if entry.path().is_dir() {
                self.add_tree(&entry.path(), &format!("{name}/"));
            } else {
                self.0.insert(name, std::fs::read(entry.path()).unwrap());
            }
        }
    }

    pub async fn add_bucket(&mut self, rig: &Rig) {
        for key in rig.keys("").await {
            self.0.insert(format!("bucket/{key}"), rig.get(&key).await);
        }
    }

    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Vec<u8>)> {
        self.0.iter().filter_map(move |(path, bytes)| Some((path.strip_prefix(prefix)?, bytes)))
    }

    pub async fn fill_bucket(&self, rig: &Rig) {
        for (key, bytes) in self.under("bucket/") {
            rig.put(key, bytes.clone()).await;
        }
    }

    pub fn disk(&self, prefix: &str) -> Arc<Disk> {
        let disk = Disk::new();
        for (path, bytes) in self.under(prefix) {
            write_file(&disk.path().join(path), bytes);
        }
        disk
    }
}
