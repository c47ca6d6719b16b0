//! The IndexFile: one segment's hash index from keys and tags to the frames that hold them.
//!
//! ```text
//! body     slots, then entries in the order of their frames
//! slot     the number of the newest entry in it u32, counting from 1; 0 is none
//! entry    0 term u64     8 frame's place in the segment u32     12 the number of the entry before, in its slot
//! ```
//!
//! The table's extra number is how many slots there are, a power of two. A full segment of 1 GiB has 4 Mi slots
//! and 20 million entries, in 337 MB.

use std::ops::Range;
use std::path::Path;

use tierlog_core::batch::Term;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Position, Result, err};

use crate::disk::Disk;
use crate::table::{FinalLayout, Table};

const KIND: Kind = Kind::new(*b"INDX");
const SLOT_BYTES: usize = 4;
const ENTRY_BYTES: usize = 16;
/// A term with more frames than this in a segment is so common that scanning finds it as quickly.
const MAX_HITS: usize = 4096;
/// A longer chain has some very common term in it.
const MAX_CHAIN: usize = 16 * MAX_HITS;

/// A term, and a frame that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posting {
    /// The term.
    pub term: Term,
    /// The frame's distance from the segment's first position.
    pub place: u32,
}

/// One segment's IndexFile.
#[derive(Debug)]
pub struct Index {
    pub(crate) table: Table,
    slots: u32,
    count: u32,
}

impl Index {
    /// The entries to make room for in a segment of this size.
    pub(crate) fn capacity_for(segment_bytes: u64) -> u32 {
        ((segment_bytes * 20_000_000) >> 30).max(64) as u32
    }

    pub(crate) fn create(disk: &Disk, path: &Path, capacity: u32) -> Result<Self> {
        let slots = (capacity / 8).next_power_of_two();
        let table = Table::create(disk, path, slots as usize * SLOT_BYTES + capacity as usize * ENTRY_BYTES)?;
        Ok(Self { table, slots, count: 0 })
    }

    pub(crate) fn open(disk: &Disk, path: &Path, span: &Range<Position>) -> Result<Self> {
        let (table, slots) = Table::open(disk, path, KIND, span)?;
        let entries = table.body().get(slots as usize * SLOT_BYTES..).filter(|_| slots.is_power_of_two());
        let count = entries.and_then(|entries| u32::try_from(entries.len() / ENTRY_BYTES).ok());
        Ok(Self { count: count.ok_or_else(|| err!(Damaged, "its slots are malformed"))?, table, slots })
    }

    /// How many postings it has.
    pub fn count(&self) -> u32 {
        self.count
    }

    pub(crate) fn room(&self) -> usize {
        (self.table.body().len() - self.used_bytes()) / ENTRY_BYTES
    }

    /// Whether the slots, which cannot be truncated as unused entries can, are mostly a waste of disk.
    pub(crate) fn is_sparse(&self) -> bool {
        self.slots > 1024 && self.count < self.slots / 4
    }

    /// Adds the terms of one frame, for which there must be room.
    pub(crate) fn insert(&mut self, place: u32, terms: &[Term]) {
        let mask = self.slots as usize - 1;
        let (slots, entries) = self.table.body_mut().split_at_mut(self.slots as usize * SLOT_BYTES);
        let (slots, _) = slots.as_chunks_mut::<SLOT_BYTES>();
        let (entries, _) = entries.as_chunks_mut::<ENTRY_BYTES>();
        let before_frame = self.count;
        for term in terms {
            let slot = &mut slots[term.0 as usize & mask];
            let newest = u32::from_le_bytes(*slot);
            // A term that this frame has just added is not added again.
            if newest > before_frame && decode(&entries[newest as usize - 1]).posting.term == *term {
                continue;
            }
            let entry = u128::from(term.0) | u128::from(place) << 64 | u128::from(newest) << 96;
            entries[self.count as usize] = entry.to_le_bytes();
            self.count += 1;
            *slot = self.count.to_le_bytes();
        }
    }

    pub(crate) fn finish(&self, disk: &Disk, path: &Path, span: Range<Position>) -> Result<Self> {
        let layout =
            FinalLayout { kind: KIND, span, used_bytes: self.used_bytes(), trailer: &[], extra: self.slots };
        Ok(Self { table: self.table.finish(disk, path, layout)?, ..*self })
    }

    /// The places of the frames that have a term, in order, or `None` if it is too common to list.
    pub fn find(&self, term: Term) -> Option<Vec<u32>> {
        let (slots, _) = self.table.body().as_chunks::<SLOT_BYTES>();
        let mut number = u32::from_le_bytes(slots[term.0 as usize & (self.slots as usize - 1)]);
        let mut places = Vec::new();
        for _ in 0..MAX_CHAIN {
            let Some(index) = number.checked_sub(1) else {
                places.reverse();
                places.dedup();
                return Some(places);
            };
            if places.len() >= MAX_HITS {
                return None;
            }
            let Link { posting, previous } = decode(self.entries().get(index as usize)?);
            if posting.term == term {
                places.push(posting.place);
            }
            number = previous;
        }
        None
    }

    /// Every posting, in the order of their frames.
    pub fn postings(&self) -> impl Iterator<Item = Posting> {
        self.entries().iter().map(|entry| decode(entry).posting)
    }

    fn entries(&self) -> &[[u8; ENTRY_BYTES]] {
        let (entries, _) = self.table.body()[self.slots as usize * SLOT_BYTES..self.used_bytes()].as_chunks();
        entries
    }

    fn used_bytes(&self) -> usize {
        self.slots as usize * SLOT_BYTES + self.count as usize * ENTRY_BYTES
    }
}

/// One entry in a slot's chain.
struct Link {
    posting: Posting,
    /// The number of the entry before it, or 0.
    previous: u32,
}

fn decode(entry: &[u8; ENTRY_BYTES]) -> Link {
    let entry = u128::from_le_bytes(*entry);
    let posting = Posting { term: Term(entry as u64), place: (entry >> 64) as u32 };
    Link { posting, previous: (entry >> 96) as u32 }
}
