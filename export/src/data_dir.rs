//! A temporary directory for the segments of a reader that follows the bucket.
//!
//! Those are large, and a process that is killed cannot remove them. So each directory has a lock that its process
//! holds, and a new exporter removes those whose lock is free.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "tierlog-export-";
const LOCK: &str = "exporter.lock";

pub struct DataDir {
    dir: TempDir,
    _lock: File,
}

impl DataDir {
    pub fn create_in(parent: &Path) -> io::Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                // It may be another user's.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        // The file gets its name only once it is locked, or another exporter could find it free.
        let lock = tempfile::NamedTempFile::new_in(&dir)?;
        lock.as_file().lock()?;
        let lock = lock.persist(dir.path().join(LOCK))?;
        Ok(Self { dir, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_dead_exporter_left_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let unrelated = parent.path().join(format!("{PREFIX}notes"));
        fs::create_dir(&unrelated).unwrap();
        let running = DataDir::create_in(parent.path()).unwrap();
        let DataDir { dir, _lock: lock } = DataDir::create_in(parent.path()).unwrap();
        let left = dir.keep();
        drop(lock);
        DataDir::create_in(parent.path()).unwrap();
        assert_eq!([running.path(), &unrelated, &left].map(Path::exists), [true, true, false]);
    }
}
