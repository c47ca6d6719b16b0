//! Walking one partition's archived records, through the cache.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tierlog_core::{Bytes, Offset, PartitionId, Result, err};

use crate::archive::{BlockRef, Share};
use crate::cache::{Cache, Piece, Urgency};
use crate::layout::Object;
use crate::piece::Salt;
use crate::tree::{Extent, Level, Node, Row, Target};

/// No real tree is this deep. It stops a damaged one that points at itself.
const MAX_DEPTH: u8 = 32;

/// A block, and the archive that it is in.
#[derive(Clone, Debug)]
pub struct Block {
    /// The archive.
    pub object: Object,
    /// What it holds.
    pub extent: Extent,
    range: std::ops::Range<u64>,
}

/// One partition's archived records.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    cache: &'a Cache,
    root: &'a Node,
    partition: PartitionId,
    urgency: Urgency,
}

/// Is shown each extent on the way down, and says whether to look inside it.
type Wanted<'a> = dyn FnMut(&Extent, Level) -> bool + Send + 'a;

impl<'a> History<'a> {
    /// A view for a reader that waits.
    pub fn new(cache: &'a Cache, root: &'a Node, partition: PartitionId) -> Self {
        Self { cache, root, partition, urgency: Urgency::Waited }
    }

    /// The same view, for a reader of another kind.
    pub fn with(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    /// The first block that ends after `from` and that `wanted` accepts, as it did every extent around it.
    pub async fn seek(
        self,
        from: Offset,
        mut wanted: impl FnMut(&Extent) -> bool + Send,
    ) -> Result<Option<Block>> {
        self.seek_by_level(from, |extent, _| wanted(extent)).await
    }

    /// The same, for a search that tells blocks from what is around them.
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
        let mut shares = Vec::new();
        self.shares_in(
            self.root.rows_of(self.partition),
            from..until,
            &mut { max_bytes },
            &mut shares,
            MAX_DEPTH,
        )
        .await?;
        let mut loading = Vec::new();
        for row in &shares {
            loading.push(self.blocks_of(row, from));
        }
        let mut bytes = 0;
        let all = try_join_all(loading).await?.into_iter().flatten();
        let within = all.take_while(|block| {
            let wanted = bytes < max_bytes && block.extent.offsets.start < until;
            bytes = bytes.saturating_add(block.extent.bytes);
            wanted
        });
        Ok(within.collect())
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
                        self.seek_in(&self.rows_under(row, depth).await?, from, wanted, depth - 1).await?
                    }
                    Target::Share => self
                        .blocks_of(row, from)
                        .await?
                        .into_iter()
                        .find(|block| wanted(&block.extent, Level::Leaf)),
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

    /// Gathers rows that point into archives, until they are sure to hold `room` bytes.
    fn shares_in<'b>(
        self,
        rows: &'b [Row],
        offsets: std::ops::Range<Offset>,
        room: &'b mut u64,
        shares: &'b mut Vec<Row>,
        depth: u8,
    ) -> BoxFuture<'b, Result<()>>
    where
        'a: 'b,
    {
        /// A walk over tiny shares ends after this many, each of which is a request.
        const MAX_SHARES: usize = 64;
        async move {
            for row in rows {
                let held = &row.extent.offsets;
                if *room == 0 || held.start >= offsets.end || shares.len() == MAX_SHARES {
                    break;
                } else if held.end <= offsets.start {
                    continue;
                } else if row.target == Target::Rows {
                    self.shares_in(
                        &self.rows_under(row, depth).await?,
                        offsets.clone(),
                        room,
                        shares,
                        depth - 1,
                    )
                    .await?;
                } else {
                    let part =
                        (held.end - held.start.max(offsets.start)) as f64 / (held.end - held.start) as f64;
                    *room = room.saturating_sub((row.extent.bytes as f64 * part).ceil() as u64);
                    shares.push(row.clone());
                }
            }
            Ok(())
        }
        .boxed()
    }

    async fn rows_under(self, row: &Row, depth: u8) -> Result<std::sync::Arc<Vec<Row>>> {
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
