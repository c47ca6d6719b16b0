//! Memory mappings, and so all of tierlog's `unsafe`.
//!
//! Every mapping rests on the data directory's lock: no other process changes or truncates its files.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use memmap2::{MmapMut, MmapRaw};

/// Maps a file for a single owner, so that Rust's borrowing rules govern all access to it.
pub(crate) fn exclusive(file: &File) -> io::Result<MmapMut> {
    // SAFETY: each queue or index file has one mapping in use, and is not otherwise written while that is
    // borrowed. It is truncated only down to the part that its owner still reads.
    unsafe { MmapMut::map_mut(file) }
}

/// A file of which a growing prefix is published. Published bytes never change, so readers need no lock.
#[derive(Debug)]
pub(crate) struct Published {
    map: MmapRaw,
    length: AtomicUsize,
}

/// The one right to write beyond a [`Published`] prefix.
#[derive(Debug)]
pub(crate) struct Appender {
    target: Arc<Published>,
    file: Arc<File>,
}

impl Published {
    /// All of a file that nobody writes to.
    pub(crate) fn whole(file: &File) -> io::Result<Arc<Self>> {
        let map = memmap2::MmapOptions::new().map_raw_read_only(file)?;
        Ok(Arc::new(Self { length: map.len().into(), map }))
    }

    /// Where `bytes` are in the file, if they lie in this mapping.
    pub(crate) fn offset_of(&self, bytes: &[u8]) -> Option<u64> {
        let offset = bytes.as_ptr().addr().checked_sub(self.map.as_ptr().addr())?;
        (offset + bytes.len() <= self.map.len()).then_some(offset as u64)
    }

    /// Brings in the pages that the next `bytes` will be stored in.
    pub(crate) fn prefault(&self, bytes: usize) {
        let start = self.len();
        let length = bytes.min(self.map.len() - self.len());
        // If this fails, the pages are faulted in by the writes.
        #[cfg(target_os = "linux")]
        let _ = self.map.advise_range(memmap2::Advice::PopulateRead, start, length);
    }

    pub(crate) fn len(&self) -> usize {
        self.length.load(Ordering::Acquire)
    }

    /// What is published now. The bytes keep the mapping alive, and so the file's disk space.
    pub(crate) fn bytes(self: &Arc<Self>) -> Bytes {
        Bytes::from_owner(Prefix { published: self.clone(), length: self.len() })
    }
}

struct Prefix {
    published: Arc<Published>,
    length: usize,
}

impl AsRef<[u8]> for Prefix {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the length was published, so it is within the mapping and the file, and the `Appender`
        // never writes below it. The mapping lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.published.map.as_ptr(), self.length) }
    }
}

impl Appender {
    /// Maps a preallocated file, with nothing published.
    pub(crate) fn new(file: Arc<File>) -> io::Result<Self> {
        let map = MmapRaw::map_raw(&*file)?;
        // Where the file system has large folios, one fault then brings 2 MiB. Elsewhere this fails, or does nothing.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let target = Published { map, length: 0.into() };
        Ok(Self { target: Arc::new(target), file })
    }

    pub(crate) fn published(&self) -> &Arc<Published> {
        &self.target
    }

    pub(crate) fn room(&self) -> usize {
        self.target.map.len() - self.target.len()
    }

    /// Appends by storing into the mapping.
    pub(crate) fn store(&mut self, parts: &[&[u8]]) {
        let mut end = self.target.len();
        for part in parts {
            assert!(part.len() <= self.target.map.len() - end, "the caller checked for room");
            // SAFETY: the range is within the mapping, and beyond all that is published, so no reader has it
            // and `part` cannot lie in it. `&mut self` makes this the only writer.
            unsafe {
                self.target.map.as_mut_ptr().add(end).copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
            end += part.len();
        }
        self.target.length.store(end, Ordering::Release);
    }

    /// Appends with a system call, into the same page cache that the mapping shows.
    pub(crate) fn write<const N: usize>(&mut self, parts: [&[u8]; N]) -> io::Result<()> {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        assert!(total <= self.room(), "the caller checked for room");
        let mut at = self.target.len();
        let end = self.target.len() + total;
        let mut slices = parts.map(IoSlice::new);
        let mut slices = &mut slices[..];
        while at < end {
            match rustix::io::retry_on_intr(|| rustix::io::pwritev(&*self.file, slices, at as u64))? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => {
                    at += written;
                    IoSlice::advance_slices(&mut slices, written);
                }
            }
        }
        self.target.length.store(end, Ordering::Release);
        Ok(())
    }
}
