//! Files that are read again when they change.
//!
//! Contents are compared, not times, so a swapped symbolic link or a copy that keeps its date counts too.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tierlog_core::{Result, err, text};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| err!(Config, "cannot read {path:?}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(err!(Config, "{path:?} is over the limit of {}", text::size(MAX_FILE_BYTES)));
    }
    Ok(bytes)
}

/// Files that are loaded together.
#[derive(Debug)]
pub(crate) struct Watched<const N: usize> {
    paths: [PathBuf; N],
    /// A digest of each as it was last loaded.
    loaded: Mutex<Vec<Vec<u8>>>,
}

impl<const N: usize> Watched<N> {
    pub(crate) fn new(paths: [PathBuf; N]) -> Self {
        Self { paths, loaded: Mutex::default() }
    }

    pub(crate) fn paths(&self) -> &[PathBuf; N] {
        &self.paths
    }

    /// Calls `load` with their contents, unless it has already succeeded with the same contents.
    pub(crate) fn refresh(&self, load: impl FnOnce(&[Vec<u8>]) -> Result<()>) -> Result<()> {
        let mut loaded = self.loaded.lock();
        let contents = self.paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        let digest = |bytes: &Vec<u8>| ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().to_vec();
        let digests: Vec<_> = contents.iter().map(digest).collect();
        if *loaded != digests {
            load(&contents)?;
            *loaded = digests;
        }
        Ok(())
    }
}
