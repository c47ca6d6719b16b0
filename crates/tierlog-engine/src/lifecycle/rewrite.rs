//! Copying the live blocks of some archives into one, through a filter if there is one.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Leadership;
use tierlog_bucket::archive::{ArchiveReader, ArchiveWriter, BlockRef, SealedBlock};
use tierlog_bucket::tree::{Child, Extent, Node};
use tierlog_core::batch::{Batch, Sifter};
use tierlog_core::{Bytes, PartitionId, Position, Result};

use super::dead::DeadRecords;
use super::filter::Filter;
use super::millis;
use crate::blocks::fits_after;
use crate::options::Options;

/// A block expires with its newest record, and compaction joins old blocks to new ones again and again. So with
/// `compact,delete`, blocks are joined only within one of this many periods of the retention.
const PERIODS_PER_RETENTION: i64 = 4;

/// The positions that some archives, in order, came from.
pub(super) fn positions(archives: &[Child]) -> Range<Position> {
    archives[0].positions.start..archives.iter().map(|child| child.positions.end).max().unwrap_or_default()
}

/// What one new archive is made of.
pub(super) struct Copy<'a> {
    pub leadership: &'a Leadership,
    pub options: &'a Options,
    pub dead: &'a DeadRecords,
    pub sources: &'a [ArchiveReader],
    pub positions: Range<Position>,
    pub filter: Option<&'a Arc<dyn Filter>>,
}

enum Block {
    AsStored(SealedBlock),
    Changed(Extent, Bytes),
}

/// The new archive, which begins with its first block.
struct Output<'a> {
    copy: &'a Copy<'a>,
    class: u8,
    writer: Option<ArchiveWriter>,
    /// Consecutive blocks of one partition that will be one, and their extent together.
    joining: Option<(PartitionId, Extent, Vec<Block>)>,
}

impl Copy<'_> {
    pub fn partitions(&self) -> BTreeSet<PartitionId> {
        self.sources.iter().flat_map(|archive| &archive.shares).map(|share| share.partition).collect()
    }

    /// Writes an archive of some partitions, unless nothing of them is live, and counts the records that the filter has
    /// removed. Small blocks of one partition are joined. Others are copied as they are, unless the filter changes them.
    pub async fn write(&self, partitions: &BTreeSet<PartitionId>, class: u8) -> Result<(Node, u64)> {
        let mut streams = Vec::from_iter(self.sources.iter().map(ArchiveReader::blocks));
        let mut output = Output { copy: self, class, writer: None, joining: None };
        let mut removed = 0;
        for &partition in partitions {
            let period_ms = self.period_ms(partition);
            for (source, block) in self.blocks_of(partition) {
                if block.extent.offsets.end > self.dead.before(partition) {
                    let filtered = self.filter(streams[source].read(partition, block).await?).await;
                    let (block, removed_here) =
                        filtered.map_err(|error| self.sources[source].in_object(error))?;
                    removed += removed_here;
                    output.add(partition, block, period_ms).await?;
                }
            }
        }
        Ok((output.finish().await?, removed))
    }

    /// A partition's blocks in order of offset, each with the index of its source.
    ///
    /// That need not be the order of the sources. A merged archive takes its first part's place, and so may stand before
    /// one of another class that has a partition's earlier records. Compaction can then put both in one class.
    fn blocks_of(&self, partition: PartitionId) -> Vec<(usize, &BlockRef)> {
        let mut blocks = Vec::new();
        for (source, archive) in self.sources.iter().enumerate() {
            if let Ok(share) = archive.shares.binary_search_by_key(&partition, |share| share.partition) {
                blocks.extend(archive.shares[share].blocks.iter().map(|block| (source, block)));
            }
        }
        blocks.sort_by_key(|(_, block)| block.extent.offsets.start);
        blocks
    }

    async fn filter(&self, block: SealedBlock) -> Result<(Block, u64)> {
        let may_change =
            |filter: &&Arc<dyn Filter>| filter.may_change(block.partition(), &block.extent().offsets);
        let Some(filter) = self.filter.filter(may_change).cloned() else {
            return Ok((Block::AsStored(block), 0));
        };
        let apply = move || {
            Ok(match filter.rules(block.partition()).apply(block.extent(), &block.open()?)? {
                Some(changed) => (Block::Changed(changed.extent, changed.batches), changed.removed),
                None => (Block::AsStored(block), 0),
            })
        };
        self.leadership.store.host().blocking(apply).await
    }

    fn period_ms(&self, partition: PartitionId) -> Option<i64> {
        let settings = &self.dead.catalog().topic_of(partition).ok()?.settings;
        let retention = settings.compaction().and(settings.retention(self.options.retention))?;
        Some((millis(retention) / PERIODS_PER_RETENTION).max(1))
    }
}

impl Block {
    fn extent(&self) -> &Extent {
        match self {
            Self::AsStored(block) => block.extent(),
            Self::Changed(extent, _) => extent,
        }
    }

    fn open(&self) -> Result<Bytes> {
        match self {
            Self::AsStored(block) => block.open(),
            Self::Changed(_, batches) => Ok(batches.clone()),
        }
    }
}

impl Output<'_> {
    async fn add(&mut self, partition: PartitionId, block: Block, period_ms: Option<i64>) -> Result<()> {
        let period = |extent: &Extent| period_ms.map(|period_ms| extent.broker_ms.div_euclid(period_ms));
        if let Some((joined_partition, joined, blocks)) = &mut self.joining
            && *joined_partition == partition
            && fits_after(joined, block.extent())
            && period(joined) == period(block.extent())
        {
            *joined = joined.join(block.extent());
            blocks.push(block);
            return Ok(());
        }
        self.flush().await?;
        self.joining = Some((partition, block.extent().clone(), vec![block]));
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let Some((partition, extent, blocks)) = self.joining.take() else { return Ok(()) };
        let Copy { leadership, options, positions, .. } = self.copy;
        let compress = options.compress;
        let sealed = match &blocks[..] {
            [Block::AsStored(only)] => only.clone(),
            _ => leadership.store.host().blocking(move || join(partition, extent, &blocks, compress)).await?,
        };
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(ArchiveWriter::begin(leadership, positions.clone(), self.class).await?),
        };
        writer.push(sealed).await
    }

    async fn finish(mut self) -> Result<Node> {
        self.flush().await?;
        match self.writer {
            Some(writer) => writer.finish().await,
            None => Ok(Node::default()),
        }
    }
}

/// Gaps that meet become one.
fn join(partition: PartitionId, extent: Extent, blocks: &[Block], compress: bool) -> Result<SealedBlock> {
    let mut sifter = Sifter::starting_at(extent.offsets.start);
    for block in blocks {
        for batch in Batch::each(&block.open()?) {
            sifter.keep(batch?);
        }
    }
    let batches = sifter.finish().batches;
    Ok(SealedBlock::new(partition, Extent { bytes: batches.len() as u64, ..extent }, &batches, compress))
}
