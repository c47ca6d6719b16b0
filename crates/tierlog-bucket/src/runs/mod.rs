//! Index runs: sorted postings that say which offsets of which partitions may hold a key or a tag.
//!
//! ```text
//! envelope          pieces, each a leaf or a branch, with the root last
//! leaf              0, then about 16 KiB of postings: term minus the previous term, partition, first offset, count
//! branch            1, then up to 1,024 entries: the last key under a piece, and that piece's byte range
//! ```
//!
//! Numbers are varints. Postings point at offsets and not at bytes, so they stay true when an archive is
//! rewritten. A lookup reads a piece at each level: two for a run of 16 MiB, three for one of 16 GiB.

mod lookup;
mod merge;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Offset, PartitionId, Position, Result, err};

pub use self::lookup::{cost_of_finding, find, find_each};
pub use self::merge::{RunMerge, RunReader, due_for_merging};
pub use self::writer::RunWriter;
use crate::layout::Object;

const KIND: Kind = Kind::new(*b"IRUN");
const LEAF: u8 = 0;
const BRANCH: u8 = 1;

/// An index run, as the manifest lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Its name.
    pub object: Object,
    /// Its size.
    pub size: u64,
    /// What it indexes.
    pub scope: Scope,
    /// How many of the scope's bytes have since been dropped, which tells when rewriting it is worthwhile.
    pub dropped_bytes: u64,
    /// The byte range of its root piece.
    root: Range<u64>,
}

/// The records that a run indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// Their positions.
    pub positions: Range<Position>,
    /// Their times.
    pub times: TimeRange,
    /// The size of their batches.
    pub record_bytes: u64,
    /// How many rounds of merging they have been through.
    pub level: u8,
}

/// The 48 bits of a term that runs keep. Among a trillion keys, one lookup in 280 reads a block that has no match.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ShortTerm(pub u64);

impl From<Term> for ShortTerm {
    fn from(term: Term) -> Self {
        Self(term.short())
    }
}

/// Says that some record in these offsets may have this term. Runs are sorted in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Posting {
    /// The term.
    pub term: ShortTerm,
    /// The partition.
    pub partition: PartitionId,
    /// The first offset.
    pub start: Offset,
    /// The offset after the last.
    pub end: Offset,
}

/// What a lookup searches a run by. Keys sort in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    term: ShortTerm,
    partition: PartitionId,
    /// The offset after a posting's last.
    end: Offset,
}

impl Posting {
    fn key(&self) -> Key {
        Key { term: self.term, partition: self.partition, end: self.end }
    }
}

/// Points from a branch to a piece one level down.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct BranchEntry {
    /// The last key under that piece.
    last: Key,
    range: Range<u64>,
}

enum Content {
    Leaf(Vec<Posting>),
    Branch(Vec<BranchEntry>),
}

impl Content {
    fn decode(plain: &[u8]) -> Result<Self> {
        match plain.split_first() {
            Some((&BRANCH, entries)) => crate::piece::parse(entries).map(Self::Branch),
            Some((&LEAF, mut rest)) => {
                let mut postings = Vec::with_capacity(rest.len() / 8);
                let mut term = 0u64;
                while !rest.is_empty() {
                    let (numbers, after) = postcard::take_from_bytes::<[u64; 4]>(rest)
                        .map_err(|_| err!(Damaged, "a posting is malformed"))?;
                    rest = after;
                    let [step, partition, start, count] = numbers;
                    term = term.wrapping_add(step);
                    postings.push(Posting {
                        term: ShortTerm(term),
                        partition: PartitionId(partition),
                        start: Offset(start),
                        end: Offset(start) + count,
                    });
                }
                Ok(Self::Leaf(postings))
            }
            _ => Err(err!(Damaged, "a part of it is neither a leaf nor a branch")),
        }
    }
}
