//! Bytes that know which file they lie in, so that a server can send them with `sendfile`.
//!
//! A segment makes the [`Slice`], [`fetch_raw`](crate::Transactions::fetch_raw) passes it up, and the
//! Kafka server queues it on the socket. When to call `sendfile` is left to the server.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};

/// From this size, sending from the file saves more than its system calls cost.
const SENDFILE_MIN_BYTES: usize = 64 << 10;

/// A way to open one file again. It holds no file descriptor.
#[derive(Debug)]
pub struct FileRef {
    path: PathBuf,
    id: FileId,
}

#[derive(Debug, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { device: metadata.dev(), inode: metadata.ino() })
    }
}

impl FileRef {
    /// Refers to `file`, which is at `path` or will be renamed to it.
    pub fn new(file: &File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { path, id: FileId::of(file)? })
    }

    /// Opens the file, unless its path now leads nowhere or to another file.
    ///
    /// A segment can be deleted, and another written under its name, while a reply still holds its bytes. Sending
    /// from the path would then send other records. So the device and inode must match. They cannot have been
    /// reused, because the slice's mapping keeps the old inode alive.
    fn open(&self) -> Option<File> {
        let file = File::open(&self.path).ok()?;
        let id = FileId::of(&file).ok()?;
        (id == self.id).then_some(file)
    }
}

/// Bytes in memory, and where the same bytes are in a file, if they are worth sending from there.
#[derive(Clone, Debug)]
pub struct Slice {
    bytes: Bytes,
    location: Option<Location>,
}

#[derive(Clone, Debug)]
struct Location {
    file: Arc<FileRef>,
    offset: u64,
}

impl Slice {
    /// `bytes` are a mapping of `file` from `offset`, and never change. A small slice does not keep the file, so
    /// it costs no reference count.
    #[inline]
    pub fn in_file(bytes: Bytes, file: &Arc<FileRef>, offset: u64) -> Self {
        let is_large = bytes.len() >= SENDFILE_MIN_BYTES;
        let location = is_large.then(|| Location { file: file.clone(), offset });
        Self { bytes, location }
    }

    /// Whether it is worth sending from a file.
    #[inline]
    pub fn has_file(&self) -> bool {
        self.location.is_some()
    }

    /// Opens its file, and gives the offset of its first byte there. With `None`, send it from memory.
    pub fn open_file(&self) -> Option<(File, u64)> {
        let location = self.location.as_ref()?;
        Some((location.file.open()?, location.offset))
    }

    /// Drops its first `count` bytes, which have been sent.
    pub fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if self.bytes.len() < SENDFILE_MIN_BYTES {
            self.location = None;
        } else if let Some(location) = &mut self.location {
            location.offset += count as u64;
        }
    }

    /// Its bytes alone.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}

impl From<Bytes> for Slice {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self { bytes, location: None }
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reference to a file of the crate, under the path of `name`.
    fn manifest_as(name: &str) -> Arc<FileRef> {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let file = File::open(root.join("Cargo.toml")).unwrap();
        Arc::new(FileRef::new(&file, root.join(name)).unwrap())
    }

    fn zeros(length: usize) -> Bytes {
        vec![0; length].into()
    }

    #[test]
    fn a_slice_keeps_its_file_and_its_offset_only_while_it_is_large() {
        let file = manifest_as("Cargo.toml");
        assert!(!Slice::in_file(zeros(SENDFILE_MIN_BYTES - 1), &file, 0).has_file());

        let mut slice = Slice::in_file(zeros(SENDFILE_MIN_BYTES + 10), &file, 100);
        slice.advance(10);
        let (_, offset) = slice.open_file().unwrap();
        assert_eq!(offset, 110);
        slice.advance(1);
        assert!(!slice.has_file());
    }

    #[test]
    fn a_path_that_leads_nowhere_or_to_another_file_is_not_opened() {
        for name in ["missing", "src/lib.rs"] {
            let slice = Slice::in_file(zeros(SENDFILE_MIN_BYTES), &manifest_as(name), 0);
            assert!(slice.open_file().is_none(), "{name}");
        }
    }
}
