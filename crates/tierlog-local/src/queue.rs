//! The ConsumeQueue: for each partition, one fixed-width entry per batch. One file serves a whole segment, so
//! files, mappings and fsyncs do not grow with partitions.
//!
//! ```text
//! body     pages of entries, then the directory of every partition's pages in postcard's encoding
//! entry    0 base offset u64     8 offsets spanned u32     12 frame's place in the segment u32
//!          16 batch's size u32   20 min record time i64    28 max record time i64    36 broker time i64
//! ```
//!
//! A partition's pages hold 2, 4, ... 256, 256, ... entries, so a quiet partition wastes little. The table's extra
//! number is how many entries the pages have room for.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use tierlog_core::batch::TimeRange;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Offset, PartitionId, PartitionMap, Position, Result, err};

use crate::disk::Disk;
use crate::table::{FinalLayout, Table};

const KIND: Kind = Kind::new(*b"QUEU");
const ENTRY_BYTES: usize = 44;
const FULL_PAGE: u32 = 256;

/// Where one batch is, and what it spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// How many offsets it spans.
    pub span: u32,
    /// Its frame's distance from the segment's first position.
    pub place: u32,
    /// Its size, without the frame.
    pub size: u32,
    /// Its records' times.
    pub times: TimeRange,
    /// When the broker stored it.
    pub broker_ms: i64,
}

impl Entry {
    /// Its offsets.
    pub fn offsets(&self) -> Range<Offset> {
        self.base_offset..self.base_offset + u64::from(self.span)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Pages {
    /// The number of each page's first entry within the file.
    starts: Vec<u32>,
    count: u32,
    offsets: Range<Offset>,
    times: TimeRange,
    bytes: u64,
}

/// Where one of a partition's entries is.
#[derive(Debug, PartialEq, Eq)]
struct Location {
    page: usize,
    index_in_page: u32,
    /// How many entries that page holds.
    page_size: u32,
}

fn locate(index: u32) -> Location {
    // Counted from 2, each growing page starts at the power of two that is its size.
    let shifted = index + 2;
    if shifted < 2 * FULL_PAGE {
        let page_size = 1 << shifted.ilog2();
        return Location {
            page: shifted.ilog2() as usize - 1,
            index_in_page: shifted - page_size,
            page_size,
        };
    }
    let page = (FULL_PAGE.ilog2() + shifted / FULL_PAGE - 2) as usize;
    Location { page, index_in_page: shifted % FULL_PAGE, page_size: FULL_PAGE }
}

/// One segment's ConsumeQueue.
#[derive(Debug)]
pub struct Queue {
    pub(crate) table: Table,
    partitions: PartitionMap<Pages>,
    allotted: u32,
}

/// One partition's entries in one segment. There is at least one.
#[derive(Clone, Copy, Debug)]
pub struct PartitionQueue<'a> {
    pages: &'a Pages,
    body: &'a [u8],
}

impl Queue {
    /// The entries to make room for in a segment of this size.
    pub(crate) fn capacity_for(segment_bytes: u64) -> u32 {
        (segment_bytes / 8 / ENTRY_BYTES as u64) as u32 + FULL_PAGE
    }

    pub(crate) fn create(disk: &Disk, path: &Path, capacity: u32) -> Result<Self> {
        let table = Table::create(disk, path, capacity as usize * ENTRY_BYTES)?;
        Ok(Self { table, partitions: PartitionMap::default(), allotted: 0 })
    }

    pub(crate) fn open(disk: &Disk, path: &Path, span: &Range<Position>) -> Result<Self> {
        let (table, allotted) = Table::open(disk, path, KIND, span)?;
        let directory = table.body().get(allotted as usize * ENTRY_BYTES..);
        let within = |pages: &Pages| {
            let mut index = 0;
            let fit = pages.starts.iter().all(|start| {
                let size = locate(index).page_size;
                index = index.saturating_add(size).min(allotted);
                start.saturating_add(size) <= allotted
            });
            fit && (1..=index).contains(&pages.count)
        };
        match directory.and_then(|bytes| postcard::from_bytes::<PartitionMap<Pages>>(bytes).ok()) {
            Some(partitions) if partitions.values().all(within) => Ok(Self { table, partitions, allotted }),
            _ => Err(err!(Damaged, "its directory is malformed")),
        }
    }

    /// Whether any partition's next entry would fit.
    pub(crate) fn has_room(&self) -> bool {
        (self.allotted + FULL_PAGE) as usize * ENTRY_BYTES <= self.table.body().len()
    }

    pub(crate) fn push(&mut self, partition: PartitionId, entry: Entry) {
        let pages = self.partitions.entry(partition).or_insert_with(|| Pages {
            starts: Vec::new(),
            count: 0,
            offsets: entry.offsets(),
            times: TimeRange::EMPTY,
            bytes: 0,
        });
        let Location { page, index_in_page, page_size } = locate(pages.count);
        if index_in_page == 0 {
            pages.starts.push(self.allotted);
            self.allotted += page_size;
        }
        let mut out =
            &mut self.table.body_mut()[(pages.starts[page] + index_in_page) as usize * ENTRY_BYTES..];
        out.put_u64_le(entry.base_offset.0);
        out.put_u32_le(entry.span);
        out.put_u32_le(entry.place);
        out.put_u32_le(entry.size);
        out.put_i64_le(entry.times.min_ms);
        out.put_i64_le(entry.times.max_ms);
        out.put_i64_le(entry.broker_ms);
        pages.count += 1;
        pages.offsets.end = entry.offsets().end;
        pages.times = pages.times.join(entry.times);
        pages.bytes += u64::from(entry.size);
    }

    pub(crate) fn finish(&self, disk: &Disk, path: &Path, span: Range<Position>) -> Result<Self> {
        let trailer = &postcard::to_stdvec(&self.partitions).expect("a directory can be encoded");
        let used_bytes = self.allotted as usize * ENTRY_BYTES;
        let table = self.table.finish(
            disk,
            path,
            FinalLayout { kind: KIND, span, used_bytes, trailer, extra: self.allotted },
        )?;
        Ok(Self { table, partitions: self.partitions.clone(), allotted: self.allotted })
    }

    /// A partition's entries, if it has any here.
    pub fn partition(&self, partition: PartitionId) -> Option<PartitionQueue<'_>> {
        self.partitions.get(&partition).map(|pages| PartitionQueue { pages, body: self.table.body() })
    }

    /// Every partition that has entries here, in order.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, PartitionQueue<'_>)> {
        let mut partitions = Vec::from_iter(&self.partitions);
        partitions.sort_unstable_by_key(|(partition, _)| **partition);
        partitions
            .into_iter()
            .map(|(partition, pages)| (*partition, PartitionQueue { pages, body: self.table.body() }))
    }
}

impl<'a> PartitionQueue<'a> {
    /// The offsets of all the entries.
    pub fn offsets(self) -> Range<Offset> {
        self.pages.offsets.clone()
    }

    /// The record times of all the entries.
    pub fn times(self) -> TimeRange {
        self.pages.times
    }

    /// The size of all the batches.
    pub fn bytes(self) -> u64 {
        self.pages.bytes
    }

    /// The entries that end after `offset`, in order.
    pub fn from(self, offset: Offset) -> impl DoubleEndedIterator<Item = Entry> + use<'a> {
        self.from_first(move |entry| entry.offsets().end > offset)
    }

    /// The entries from the first that has `reached` something, as all later ones must have too.
    #[allow(clippy::wrong_self_convention, reason = "it converts nothing")]
    pub fn from_first<F: Fn(&Entry) -> bool>(
        self,
        reached: F,
    ) -> impl DoubleEndedIterator<Item = Entry> + use<'a, F> {
        let mut low = 0;
        let mut high = self.pages.count;
        while low < high {
            let middle = low.midpoint(high);
            if reached(&self.entry(middle)) {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        (low..self.pages.count).map(move |index| self.entry(index))
    }

    fn entry(self, index: u32) -> Entry {
        let Location { page, index_in_page, .. } = locate(index);
        let mut bytes =
            &self.body[(self.pages.starts[page] + index_in_page) as usize * ENTRY_BYTES..][..ENTRY_BYTES];
        Entry {
            base_offset: Offset(bytes.get_u64_le()),
            span: bytes.get_u32_le(),
            place: bytes.get_u32_le(),
            size: bytes.get_u32_le(),
            times: TimeRange { min_ms: bytes.get_i64_le(), max_ms: bytes.get_i64_le() },
            broker_ms: bytes.get_i64_le(),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn pages_double_and_leave_no_holes() {
        let mut page = 0;
        let mut place = 0;
        let mut size = 2;
        for index in 0..5000 {
            assert_eq!(super::locate(index), super::Location { page, index_in_page: place, page_size: size });
            place += 1;
            if place == size {
                page += 1;
                place = 0;
                size = (size * 2).min(256);
            }
        }
    }
}
