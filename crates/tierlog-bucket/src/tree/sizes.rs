//! How many bytes each partition takes in the bucket.
//!
//! A row has the size of its batches. It has their stored size only if it points at a single block. Other stored sizes
//! are read from the archives' directories, at two requests for an archive and one for a page.
//!
//! Objects never change, so what has been read is true for as long as they are listed. It is kept only for the root's
//! children and their children, which is enough for a new page to be measured without reading its archives again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tierlog_core::{ErrorKind, Offset, PartitionId, Result};
use tierlog_runtime::Backoff;

use crate::Store;
use crate::archive::ArchiveReader;
use crate::layout::{Layout, Object};
use crate::node::{Child, Node, Row, Target};

const DIRECTORIES_AT_ONCE: usize = 4;

/// The size of some blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The size of their batches.
    pub record_bytes: u64,
    /// Their size in the bucket.
    pub stored_bytes: u64,
}

impl Size {
    /// The sum of this and another.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            record_bytes: self.record_bytes.saturating_add(other.record_bytes),
            stored_bytes: self.stored_bytes.saturating_add(other.stored_bytes),
        }
    }
}

/// What has been read about the children of one log's root.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    children: BTreeMap<Object, Arc<Measured>>,
}

/// The sizes in one archive or page.
#[derive(Debug, Default)]
struct Measured {
    /// In order of partition: an archive's blocks, or a page's rows.
    parts: Vec<Part>,
    sums: Arc<Sums>,
    /// The sums of each of a page's children.
    children: BTreeMap<Object, Arc<Sums>>,
}

/// What a parent needs to know of a child.
#[derive(Debug, Default)]
struct Sums {
    /// Each partition's stored bytes, in order of partition.
    stored: Vec<(PartitionId, u64)>,
    /// The size of the pages under it, without its own.
    page_bytes: u64,
    /// Whether something under it could not be read.
    is_estimate: bool,
}

/// The size of one block, or of all that one row covers.
#[derive(Debug)]
struct Part {
    partition: PartitionId,
    offsets: Range<Offset>,
    size: Size,
    is_block: bool,
}

impl Part {
    /// `stored_bytes` counts only if the row does not point at a block.
    fn new(row: &Row, stored_bytes: u64) -> Self {
        let is_block = row.target == Target::Block;
        let stored_bytes =
            if is_block { row.range.end.saturating_sub(row.range.start) } else { stored_bytes };
        let size = Size { record_bytes: row.extent.bytes, stored_bytes };
        Self { partition: row.partition, offsets: row.extent.offsets.clone(), size, is_block }
    }

    /// For a child that has not been read. It assumes that every partition in it compresses equally well.
    fn estimate(row: &Row, child: &Child) -> Self {
        Self::new(row, portion(child.totals.stored_bytes, row.extent.bytes, child.totals.record_bytes))
    }

    /// The size of its blocks that end after `first`. If its blocks are not known, it assumes records of equal size.
    fn size_from(&self, first: Offset) -> Size {
        let Range { start, end } = self.offsets;
        if end <= first {
            return Size::default();
        }
        if self.is_block || first <= start {
            return self.size;
        }
        let live = |bytes| portion(bytes, end - first, end - start);
        Size { record_bytes: live(self.size.record_bytes), stored_bytes: live(self.size.stored_bytes) }
    }
}

fn portion(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64
}

impl Measured {
    fn new(mut parts: Vec<Part>, page_bytes: u64, is_estimate: bool) -> Self {
        parts.sort_by_key(|part| part.partition);
        let sum = |parts: &[Part]| {
            let size = parts.iter().fold(Size::default(), |sum, part| sum.plus(part.size));
            (parts[0].partition, size.stored_bytes)
        };
        let stored = parts.chunk_by(|one, next| one.partition == next.partition).map(sum).collect();
        Self { parts, sums: Arc::new(Sums { stored, page_bytes, is_estimate }), children: BTreeMap::new() }
    }

    fn parts_of(&self, partition: PartitionId) -> &[Part] {
        let start = self.parts.partition_point(|part| part.partition < partition);
        let end = self.parts.partition_point(|part| part.partition <= partition);
        &self.parts[start..end]
    }
}

impl Sizes {
    /// The size of a partition's blocks under `root` that end after `first`. It makes no request.
    pub fn of(&self, root: &Node, partition: PartitionId, first: Offset) -> Size {
        let mut size = Size::default();
        for row in root.rows_of(partition) {
            if let Some(measured) = self.children.get(&row.object) {
                for part in measured.parts_of(partition) {
                    size = size.plus(part.size_from(first));
                }
            } else if let Some(child) = root.children.iter().find(|child| child.object == row.object) {
                size = size.plus(Part::estimate(row, child).size_from(first));
            }
        }
        size
    }

    /// Whether some of the sizes under `root` are estimates.
    pub fn are_estimates(&self, root: &Node) -> bool {
        let is_estimate =
            |row: &Row| self.children.get(&row.object).is_none_or(|child| child.sums.is_estimate);
        root.rows.iter().filter(|row| row.target != Target::Block).any(is_estimate)
    }

    /// The size of the pages under `root`, as far as they are known.
    pub fn page_bytes(&self, root: &Node) -> u64 {
        let with_those_under = |page: &Child| {
            page.size.saturating_add(self.children.get(&page.object).map_or(0, |child| child.sums.page_bytes))
        };
        root.children
            .iter()
            .filter(|child| child.is_page())
            .map(with_those_under)
            .fold(0, u64::saturating_add)
    }

    /// The sizes under a later root. It waits for as long as the bucket is unreachable, and estimates what is damaged.
    pub async fn updated(&self, store: &Store, layout: Layout, root: &Node) -> Result<Self> {
        let mut known = BTreeMap::new();
        for (object, measured) in &self.children {
            known.insert(*object, measured.sums.clone());
            known.extend(measured.children.clone());
        }
        let reader = SizeReader { store, layout, known };
        let mut sizes = self.children.clone();
        sizes.retain(|object, _| root.children.iter().any(|child| child.object == *object));
        let mut new = reader.measure_children(root, |child| !self.children.contains_key(&child.object));
        while let Some((object, measured)) = new.try_next().await? {
            sizes.insert(object, Arc::new(measured));
        }
        Ok(Self { children: sizes })
    }
}

/// Reads the sizes of the objects that are not `known`.
struct SizeReader<'a> {
    store: &'a Store,
    layout: Layout,
    known: BTreeMap<Object, Arc<Sums>>,
}

impl SizeReader<'_> {
    /// Archives are read a few at a time, and pages one by one.
    fn measure_children<'b>(
        &'b self,
        node: &'b Node,
        is_wanted: impl Fn(&Child) -> bool,
    ) -> BoxStream<'b, Result<(Object, Measured)>> {
        let mut rows = node.rows_by_object();
        let mut measuring = Vec::new();
        for child in node.children.iter().filter(|child| is_wanted(child)) {
            measuring.push(self.measure(child, rows.remove(&child.object).unwrap_or_default()));
        }
        let has_pages = node.children.iter().any(|child| child.is_page());
        let at_once = if has_pages { 1 } else { DIRECTORIES_AT_ONCE };
        stream::iter(measuring).buffered(at_once).boxed()
    }

    /// `rows` are those that its parent has for it.
    fn measure<'b>(
        &'b self,
        child: &'b Child,
        rows: Vec<&'b Row>,
    ) -> BoxFuture<'b, Result<(Object, Measured)>> {
        async move {
            let read = if child.is_page() {
                self.measure_page(child).await
            } else if rows.iter().all(|row| row.target == Target::Block) {
                Ok(Measured::new(rows.iter().map(|row| Part::new(row, 0)).collect(), 0, false))
            } else {
                self.measure_archive(child).await
            };
            let measured = match read {
                Err(error) if error.kind() != ErrorKind::Closed => {
                    Measured::new(rows.iter().map(|row| Part::estimate(row, child)).collect(), 0, true)
                }
                read => read?,
            };
            Ok((child.object, measured))
        }
        .boxed()
    }

    async fn measure_archive(&self, archive: &Child) -> Result<Measured> {
        let open = || ArchiveReader::open(self.store, self.layout, archive.object, archive.size);
        let archive = retry_until_answered(open).await?;
        let blocks = archive.block_rows().map(|block| Part::new(&block, 0)).collect();
        Ok(Measured::new(blocks, 0, false))
    }

    async fn measure_page(&self, page: &Child) -> Result<Measured> {
        let node = retry_until_answered(|| page.read_page(self.store, self.layout)).await?;
        let mut new = self.measure_children(&node, |child| !self.known.contains_key(&child.object));
        let mut children = BTreeMap::new();
        while let Some((object, measured)) = new.try_next().await? {
            children.insert(object, measured.sums);
        }
        let mut page_bytes = 0_u64;
        for child in &node.children {
            if let Some(sums) = self.known.get(&child.object) {
                children.insert(child.object, sums.clone());
            }
            if child.is_page() {
                page_bytes =
                    page_bytes.saturating_add(child.size).saturating_add(children[&child.object].page_bytes);
            }
        }
        let stored_bytes = |row: &Row| {
            let stored = &children.get(&row.object)?.stored;
            let index = stored.binary_search_by_key(&row.partition, |(partition, _)| *partition).ok()?;
            let (_, bytes) = stored[index];
            Some(bytes)
        };
        let parts =
            node.rows.iter().map(|row| Part::new(row, stored_bytes(row).unwrap_or_default())).collect();
        let is_estimate = children.values().any(|sums| sums.is_estimate);
        Ok(Measured { children, ..Measured::new(parts, page_bytes, is_estimate) })
    }
}

/// Repeats a read until the bucket answers, so that an outage does not waste what was read of a long history.
async fn retry_until_answered<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match read().await {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Config) => {}
            answered => return answered,
        }
        backoff.pause().await;
    }
}
