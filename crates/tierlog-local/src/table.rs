//! What queue files and index files have in common: a mapped body that is filled in place, and a header that
//! is written last.
//!
//! ```text
//! 0 envelope: the segment's first position u64, its end u64, the body's length u64, the body's CRC-32 u32,
//!             and an extra u32, which each kind defines  64 body
//! ```
//!
//! Until the segment is sealed the header is zeros, so after a crash the file counts as missing.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut};
use memmap2::MmapMut;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Position, Result, err};

use crate::disk::{Disk, failure};
use crate::mapping;

const HEADER_BYTES: usize = 64;

#[derive(Debug)]
pub(crate) struct Table {
    map: MmapMut,
    /// Open until the table is finished.
    file: Option<File>,
}

impl Table {
    pub(crate) fn create(disk: &Disk, path: &Path, body_bytes: usize) -> Result<Self> {
        let file = disk.create(path, (HEADER_BYTES + body_bytes) as u64)?;
        let map = mapping::exclusive(&file).map_err(|error| failure("map", path, error))?;
        Ok(Self { map, file: Some(file) })
    }

    /// Opens and checks a finished table of the segment at `span`, and gives its extra number.
    pub(crate) fn open(disk: &Disk, path: &Path, kind: Kind, span: &Range<Position>) -> Result<(Self, u32)> {
        let map = mapping::exclusive(&disk.open(path)?).map_err(|error| failure("map", path, error))?;
        let (header, body) = kind.unwrap(&map)?;
        let extra = header.get(28..).and_then(|mut extra| extra.try_get_u32_le().ok()).unwrap_or_default();
        if header != header_body(span, body, extra) {
            return Err(err!(Damaged, "it fails its checksum, or belongs to another segment"));
        }
        Ok((Self { map, file: None }, extra))
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.file.is_none()
    }

    pub(crate) fn body(&self) -> &[u8] {
        &self.map[HEADER_BYTES..]
    }

    pub(crate) fn body_mut(&mut self) -> &mut [u8] {
        &mut self.map[HEADER_BYTES..]
    }

    /// Durably ends the file after `used_bytes` of the body and then `trailer`. Nothing beyond `used_bytes` may
    /// be read afterwards. Gives the finished table, to put in this one's place.
    pub(crate) fn finish(&self, disk: &Disk, path: &Path, layout: FinalLayout<'_>) -> Result<Self> {
        let file = self.file.as_ref().expect("a table is finished once");
        let end = HEADER_BYTES + layout.used_bytes;
        // Truncating first frees the room that the trailer needs.
        disk.truncate(path, file, end as u64)?;
        disk.write(path, file, end as u64, layout.trailer)?;
        let map = mapping::exclusive(file).map_err(|error| failure("map", path, error))?;
        let header = layout.kind.wrap(&header_body(&layout.span, &map[HEADER_BYTES..], layout.extra));
        disk.write(path, file, 0, &header)?;
        // A failed fsync may have dropped pages, even if the cause was a full disk. Reporting it as `Full` would have
        // the caller keep using this table, so it is always `Unavailable`.
        disk.fsync(path, file).map_err(|error| err!(Unavailable, "{error}"))?;
        Ok(Self { map, file: None })
    }
}

/// What a table needs in order to be finished.
pub(crate) struct FinalLayout<'a> {
    pub(crate) kind: Kind,
    pub(crate) span: Range<Position>,
    pub(crate) used_bytes: usize,
    pub(crate) trailer: &'a [u8],
    pub(crate) extra: u32,
}

fn header_body(span: &Range<Position>, body: &[u8], extra: u32) -> Vec<u8> {
    let mut header = Vec::new();
    header.put_u64_le(span.start.0);
    header.put_u64_le(span.end.0);
    header.put_u64_le(body.len() as u64);
    header.put_u32_le(crc32fast::hash(body));
    header.put_u32_le(extra);
    header
}
