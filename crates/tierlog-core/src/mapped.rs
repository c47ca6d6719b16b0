//! Which slices lie in a mapped file, so that a server can have the kernel send them without a copy.
//!
//! Reads give plain [`Bytes`](crate::Bytes) whatever the back end. So the mappings are listed here, by address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use parking_lot::RwLock;

static MAPPINGS: RwLock<BTreeMap<usize, Mapping>> = RwLock::new(BTreeMap::new());

struct Mapping {
    end: usize,
    path: PathBuf,
    identity: (u64, u64),
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Lists a mapping until it is dropped, which must be before the mapping goes.
#[derive(Debug)]
pub struct Listing(usize);

impl Listing {
    /// `length` bytes at `start` show `file` from its beginning, and never change once they are lent out. The
    /// file is at `path`, or will be.
    pub fn new(start: *const u8, length: usize, file: &File, path: PathBuf) -> io::Result<Self> {
        let mapping = Mapping { end: start.addr() + length, path, identity: identity(file)? };
        MAPPINGS.write().insert(start.addr(), mapping);
        Ok(Self(start.addr()))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        MAPPINGS.write().remove(&self.0);
    }
}

fn find<T>(bytes: &[u8], found: impl FnOnce(&Mapping, usize) -> T) -> Option<T> {
    let mappings = MAPPINGS.read();
    let at = bytes.as_ptr().addr();
    let (start, mapping) = mappings.range(..=at).next_back().filter(|(_, it)| at + bytes.len() <= it.end)?;
    Some(found(mapping, at - start))
}

/// Whether `bytes` lie in a mapping that is listed.
pub fn has(bytes: &[u8]) -> bool {
    find(bytes, |_, _| ()).is_some()
}

/// The file that `bytes` lie in and their offset there, if it can be opened. No file is kept open for this.
pub fn open(bytes: &[u8]) -> Option<(File, u64)> {
    let (path, expected, offset) =
        find(bytes, |mapping, offset| (mapping.path.clone(), mapping.identity, offset))?;
    let file = File::open(path).ok()?;
    (identity(&file).ok()? == expected).then_some((file, offset as u64))
}
