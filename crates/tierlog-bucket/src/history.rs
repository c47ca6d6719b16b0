//! Finding and reading one partition's archived blocks, through the cache. Decoding batches is left to the engine.

use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tierlog_core::{Bytes, Offset, PartitionId, Result, err};

use crate::archive::{BlockRef, Share};
use crate::cache::{Cache, Piece, Urgency};
use crate::layout::Object;
use crate::node::{Extent, Level, Node, Row, Target};
use crate::piece::Salt;

/// No real tree is this deep. It stops a damaged one that points at itself.
const MAX_DEPTH: u8 = 32;
/// One read gathers at most this many rows, however few bytes they hold, since each costs a request.
const MAX_ROWS_PER_READ: usize = 64;

/// A block, and the archive that it is in.
#[derive(Clone, Debug)]
pub struct Block {
    /// The archive.
    pub object: Object,
    /// What it holds.
    pub extent: Extent,
    range: Range<u64>,
}

/// One partition's archived records.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    cache: &'a Cache,
    root: &'a Node,
    partition: PartitionId,
    urgency: Urgency,
}

/// A search calls this with each extent on the way down, and looks inside only those that it accepts.
type Wanted<'a> = dyn FnMut(&Extent, Level) -> bool + Send + 'a;

impl<'a> History<'a> {
    /// A view whose reads are [`Urgency::Waited`].
    pub fn new(cache: &'a Cache, root: &'a Node, partition: PartitionId) -> Self {
        Self { cache, root, partition, urgency: Urgency::Waited }
    }

    /// The same view, with reads of another urgency.
    pub fn with(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// The first block that ends after `from` and that `wanted` accepts. It must also accept each larger extent
    /// that contains the block.
    pub async fn seek(
        self,
        from: Offset,
        mut wanted: impl FnMut(&Extent) -> bool + Send,
    ) -> Result<Option<Block>> {
        self.seek_by_level(from, |extent, _| wanted(extent)).await
    }

    /// The same, for a search that needs to know whether an extent is a block or contains several.
    pub async fn seek_by_level(
        self,
        from: Offset,
        mut wanted: impl FnMut(&Extent, Level) -> bool + Send,
    ) -> Result<Option<Block>> {
        self.seek_in(self.root.rows_of(self.partition), from, &mut wanted, MAX_DEPTH).await
    }

    /// The blocks from the one that holds `from`: enough for `max_bytes`, and none that starts at `until` or
    /// later. The directories of several archives are loaded together.
    pub async fn blocks(self, from: Offset, until: Offset, max_bytes: u64) -> Result<Vec<Block>> {
        let root_rows = self.root.rows_of(self.partition);
        let mut wanted_bytes = max_bytes;
        let mut rows = Vec::new();
        self.gather_rows(root_rows, from..until, &mut wanted_bytes, &mut rows, MAX_DEPTH).await?;
        let mut loading = Vec::new();
        for row in &rows {
            loading.push(self.blocks_of(row, from));
        }
        let mut blocks = Vec::new();
        let mut bytes = 0;
        for block in try_join_all(loading).await?.into_iter().flatten() {
            if bytes >= max_bytes || block.extent.offsets.start >= until {
                break;
            }
            bytes = bytes.saturating_add(block.extent.bytes);
            blocks.push(block);
        }
        Ok(blocks)
    }

    /// Whether a block is in memory.
    pub fn is_cached(self, block: &Block) -> bool {
        self.cache.has(block.object, block.range.start)
    }

    /// A block's batches. If it is not cached its download starts at once, whether or not this is awaited.
    pub fn read(self, block: &Block) -> impl Future<Output = Result<Bytes>> + Send + use<> {
        let salt = Salt::of_block(self.partition, block.extent.offsets.start);
        let piece =
            Piece { object: block.object, range: block.range.clone(), salt, plain_bytes: block.extent.bytes };
        self.cache.bytes(piece, self.urgency)
    }

    fn seek_in<'b>(
        self,
        rows: &'b [Row],
        from: Offset,
        wanted: &'b mut Wanted<'_>,
        depth: u8,
    ) -> BoxFuture<'b, Result<Option<Block>>>
    where
        'a: 'b,
    {
        async move {
            for row in rows {
                let level = if row.target == Target::Block { Level::Leaf } else { Level::Branch };
                if row.extent.offsets.end <= from || !wanted(&row.extent, level) {
                    continue;
                }
                let found = match row.target {
                    Target::Rows => {
                        let rows = self.rows_under(row, depth).await?;
                        self.seek_in(&rows, from, wanted, depth - 1).await?
                    }
                    Target::Share => {
                        let blocks = self.blocks_of(row, from).await?;
                        blocks.into_iter().find(|block| wanted(&block.extent, Level::Leaf))
                    }
                    Target::Block => self.blocks_of(row, from).await?.pop(),
                };
                if found.is_some() {
                    return Ok(found);
                }
            }
            Ok(None)
        }
        .boxed()
    }

    /// Gathers the rows that point into archives, until they are estimated to hold `wanted_bytes` within `offsets`.
    fn gather_rows<'b>(
        self,
        rows: &'b [Row],
        offsets: Range<Offset>,
        wanted_bytes: &'b mut u64,
        gathered: &'b mut Vec<Row>,
        depth: u8,
    ) -> BoxFuture<'b, Result<()>>
    where
        'a: 'b,
    {
        async move {
            for row in rows {
                let held = &row.extent.offsets;
                if *wanted_bytes == 0 || held.start >= offsets.end || gathered.len() == MAX_ROWS_PER_READ {
                    break;
                }
                if held.end <= offsets.start {
                    continue;
                }
                if row.target == Target::Rows {
                    let rows = self.rows_under(row, depth).await?;
                    self.gather_rows(&rows, offsets.clone(), wanted_bytes, gathered, depth - 1).await?;
                } else {
                    let wanted_records = held.end - held.start.max(offsets.start);
                    let fraction = wanted_records as f64 / (held.end - held.start) as f64;
                    let bytes = (row.extent.bytes as f64 * fraction).ceil() as u64;
                    *wanted_bytes = wanted_bytes.saturating_sub(bytes);
                    gathered.push(row.clone());
                }
            }
            Ok(())
        }
        .boxed()
    }

    async fn rows_under(self, row: &Row, depth: u8) -> Result<Arc<Vec<Row>>> {
        if depth == 0 {
            return Err(err!(Damaged, "page {} of the manifest is part of a loop", row.object));
        }
        self.cache.value(Piece::at(row.object, row.range.clone()), self.urgency).await
    }

    /// The blocks of a row that points into an archive, from the one that holds `from`.
    async fn blocks_of(self, row: &Row, from: Offset) -> Result<Vec<Block>> {
        let block = |block: &BlockRef| Block {
            object: row.object,
            extent: block.extent.clone(),
            range: block.range.clone(),
        };
        if row.target == Target::Block {
            return Ok(vec![block(&BlockRef { extent: row.extent.clone(), range: row.range.clone() })]);
        }
        let share = self.cache.value::<Share>(Piece::at(row.object, row.range.clone()), self.urgency).await?;
        Ok(share.blocks.iter().skip_while(|block| block.extent.offsets.end <= from).map(block).collect())
    }
}
