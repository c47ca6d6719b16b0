//! One node of the tree of archives, and its stored form. Changing a whole tree is left to `tree`.
//!
//! A *node* has children, which are archives or pages, and a *row* for each partition in each child. The root is in
//! the manifest. Every other node is stored as an immutable *page*:
//!
//! ```text
//! envelope: the children          a piece for each partition: its rows
//! ```
//!
//! A row has the byte range in its child that describes that partition further, so finding an offset reads one small
//! piece for each level.

mod page;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::batch::TimeRange;
use tierlog_core::{Offset, PartitionId, Position};

use crate::layout::Object;

/// A run of one partition's records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Their offsets.
    pub offsets: Range<Offset>,
    /// Their timestamps.
    pub times: TimeRange,
    /// When the broker stored the newest.
    pub broker_ms: i64,
    /// The size of their batches.
    pub bytes: u64,
}

impl Extent {
    /// The extent that covers this one and a later one.
    pub fn join(&self, later: &Self) -> Self {
        Self {
            offsets: self.offsets.start..later.offsets.end,
            times: self.times.join(later.times),
            broker_ms: self.broker_ms.max(later.broker_ms),
            bytes: self.bytes.saturating_add(later.bytes),
        }
    }

    pub(crate) fn of_all<'a>(mut extents: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let first = extents.next()?.clone();
        Some(extents.fold(first, |all, next| all.join(next)))
    }
}

/// Whether an extent that a search visits has smaller ones inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// It has. If the search accepts it, it visits those next.
    Branch,
    /// It is one block or one batch. If the search accepts it, the search ends.
    Leaf,
}

/// What a row points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The partition's only block in an archive.
    Block,
    /// The partition's part of an archive's directory.
    Share,
    /// The partition's rows in a page.
    Rows,
}

/// What one child holds of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    /// The partition.
    pub partition: PartitionId,
    /// Its records.
    pub extent: Extent,
    /// The child.
    pub object: Object,
    /// What is at `range`.
    pub target: Target,
    /// The byte range of a piece in the child.
    pub range: Range<u64>,
}

/// Sums over archives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// How many.
    pub archives: u64,
    /// Their size in the bucket.
    pub stored_bytes: u64,
    /// The size of their batches.
    pub record_bytes: u64,
}

/// An archive or a page, as its parent lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    /// Its name.
    pub object: Object,
    /// Its size.
    pub size: u64,
    /// The positions that its records came from.
    pub positions: Range<Position>,
    /// The archives under it, or the archive that it is.
    pub totals: Totals,
    /// 0 for an archive. A page's children are one lower than the page.
    pub height: u8,
    /// An archive's retention class.
    pub class: u8,
    /// The size of a page's envelope.
    head_bytes: u32,
    /// Whether a page takes no more children.
    full: bool,
}

impl Child {
    /// An archive.
    pub fn archive(object: Object, positions: Range<Position>, class: u8, totals: Totals) -> Self {
        Self {
            object,
            size: totals.stored_bytes,
            positions,
            totals,
            height: 0,
            class,
            head_bytes: 0,
            full: false,
        }
    }

    /// Whether it is a page, and not an archive.
    pub(crate) fn is_page(&self) -> bool {
        self.height > 0
    }

    /// Whether it is a page that takes no more children.
    pub(crate) fn is_full(&self) -> bool {
        self.full
    }
}

/// The root, a page, or some archives that are about to be added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// In order of position.
    pub children: Vec<Child>,
    /// In order of partition and offset.
    pub rows: Vec<Row>,
}

impl Node {
    /// One partition's rows.
    pub fn rows_of(&self, partition: PartitionId) -> &[Row] {
        let start = self.rows.partition_point(|row| row.partition < partition);
        let end = self.rows.partition_point(|row| row.partition <= partition);
        &self.rows[start..end]
    }

    /// The rows of each child.
    pub fn rows_by_object(&self) -> BTreeMap<Object, Vec<&Row>> {
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            rows.entry(row.object).or_default().push(row);
        }
        rows
    }

    /// The offset after a partition's last archived record.
    pub fn end_of(&self, partition: PartitionId) -> Offset {
        self.rows_of(partition).last().map_or(Offset(0), |row| row.extent.offsets.end)
    }

    /// The size of a partition's archived batches.
    pub fn bytes_of(&self, partition: PartitionId) -> u64 {
        self.rows_of(partition).iter().fold(0, |sum, row| sum.saturating_add(row.extent.bytes))
    }

    /// The sums over every archive under it.
    pub fn totals(&self) -> Totals {
        self.children.iter().fold(Totals::default(), |sum, Child { totals, .. }| Totals {
            archives: sum.archives.saturating_add(totals.archives),
            stored_bytes: sum.stored_bytes.saturating_add(totals.stored_bytes),
            record_bytes: sum.record_bytes.saturating_add(totals.record_bytes),
        })
    }

    /// Adds later children.
    pub fn append(&mut self, later: Self) {
        self.insert(self.children.len(), later);
    }

    /// Puts the children of `other` at `index`, and adds their rows.
    pub(crate) fn insert(&mut self, index: usize, other: Self) {
        self.children.splice(index..index, other.children);
        self.rows.extend(other.rows);
        self.rows.sort_by_key(|row| (row.partition, row.extent.offsets.start));
    }

    /// Takes some children out, with their rows.
    pub(crate) fn split_off(&mut self, indexes: Range<usize>) -> Self {
        let children: Vec<_> = self.children.drain(indexes).collect();
        let objects: BTreeSet<_> = children.iter().map(|child| child.object).collect();
        let rows = self.rows.extract_if(.., |row| objects.contains(&row.object)).collect();
        Self { children, rows }
    }
}
