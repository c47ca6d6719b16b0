//! The cache's disk tier: a file for each piece, as it is stored. Nothing is fsynced or kept across starts, and
//! a file that cannot be written or fails its checksum is just a miss.

use std::fs;
use std::path::{Path, PathBuf};

use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;

use super::Key;

const FILE_SYSTEM_BLOCK_BYTES: u32 = 4096;

#[derive(Debug)]
pub(super) struct DiskCache {
    dir: PathBuf,
    /// The room that each file takes.
    files: moka::sync::Cache<Key, u32>,
}

fn path(dir: &Path, Key { log, object, start }: &Key) -> PathBuf {
    dir.join(format!("{log}-{object}-{start}"))
}

impl DiskCache {
    /// Empties the directory, and uses it unless `max_bytes` is 0.
    pub(super) fn new(dir: PathBuf, max_bytes: u64) -> Option<Self> {
        // It fails if the directory is absent. Files that remain are never read.
        let _ = fs::remove_dir_all(&dir);
        if max_bytes == 0 {
            return None;
        }
        if let Err(error) = fs::create_dir_all(&dir) {
            tracing::warn!("no disk cache in {dir:?}: {error}");
            return None;
        }
        let evicted_from = dir.clone();
        let files = moka::sync::Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(max_bytes)
            .weigher(|_, size| *size)
            .eviction_listener(move |key, _, cause| {
                if cause != RemovalCause::Replaced {
                    // The file may have gone already.
                    let _ = fs::remove_file(path(&evicted_from, &key));
                }
            });
        Some(Self { dir, files: files.build() })
    }

    pub(super) fn get(&self, key: Key) -> Option<Vec<u8>> {
        self.files.get(&key)?;
        fs::read(path(&self.dir, &key)).ok()
    }

    pub(super) fn put(&self, key: Key, stored: &[u8]) {
        let path = path(&self.dir, &key);
        match fs::write(&path, stored) {
            Ok(()) => self.files.insert(key, (stored.len() as u32).next_multiple_of(FILE_SYSTEM_BLOCK_BYTES)),
            Err(_) => drop(fs::remove_file(path)),
        }
        self.files.run_pending_tasks();
    }

    pub(super) fn remove_if(&self, is_unwanted: impl Fn(&Key) -> bool) {
        for (key, _) in self.files.iter().filter(|(key, _)| is_unwanted(key)) {
            self.files.invalidate(&*key);
        }
        self.files.run_pending_tasks();
    }

    pub(super) fn size(&self) -> u64 {
        self.files.weighted_size()
    }
}
