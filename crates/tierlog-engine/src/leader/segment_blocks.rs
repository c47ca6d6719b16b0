//! Making an archive's blocks of a closed segment: which batches each has, and its bytes.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tierlog_bucket::archive::{BLOCK_BYTES, SealedBlock};
use tierlog_bucket::tree::Extent;
use tierlog_core::{Offset, PartitionId, Result};
use tierlog_local::{Entry, Queue, Segment};
use tierlog_runtime::Host;

use super::kept_blocks::{Kept, KeptOfSegment};
use crate::blocks::fits_after;
use crate::snapshot::extent_of;

/// The batches that one thread seals at a time.
const STEP_BYTES: u64 = 4 << 20;
const STEPS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub(crate) struct PlannedBlock {
    pub partition: PartitionId,
    pub extent: Extent,
}

impl PlannedBlock {
    /// Its batches' entries in its segment's queue.
    pub fn entries<'a>(&self, queue: &'a Queue) -> impl Iterator<Item = Entry> + use<'a> {
        let Range { start, end } = self.extent.offsets;
        let entries =
            queue.partition(self.partition).into_iter().flat_map(move |entries| entries.from(start));
        entries.take_while(move |entry| entry.base_offset < end)
    }
}

/// Groups the wanted batches into blocks, in order of partition and offset. No block goes across one of the
/// `boundaries`, which are in that order too.
pub(crate) fn plan(
    segment: &Segment,
    is_wanted: impl Fn(PartitionId, &Entry) -> bool,
    boundaries: &[(PartitionId, Offset)],
) -> Result<Vec<PlannedBlock>> {
    let queue = segment.queue()?;
    let mut blocks = Vec::<PlannedBlock>::new();
    let mut boundaries = boundaries.iter().copied().peekable();
    for (partition, entries) in queue.partitions() {
        let entries = entries.from(Offset(0)).filter(|entry| is_wanted(partition, entry));
        for extent in entries.map(extent_of) {
            let start = (partition, extent.offsets.start);
            while boundaries.next_if(|boundary| *boundary < start).is_some() {}
            let is_at_boundary = boundaries.peek() == Some(&start);
            match blocks.last_mut().filter(|last| last.partition == partition && !is_at_boundary) {
                Some(last) if fits_after(&last.extent, &extent) => last.extent = last.extent.join(&extent),
                _ => blocks.push(PlannedBlock { partition, extent }),
            }
        }
    }
    Ok(blocks)
}

/// What a segment's blocks are made from.
#[derive(Clone)]
pub(crate) struct BlockSource {
    segment: Arc<Segment>,
    kept: Option<Arc<KeptOfSegment>>,
    compress: bool,
}

impl BlockSource {
    /// The segment's frames alone.
    pub fn new(segment: Arc<Segment>, compress: bool) -> Self {
        Self { segment, kept: None, compress }
    }

    /// The same, and the blocks that its tail chunks have left.
    pub(super) fn with_kept(self, kept: Option<Arc<KeptOfSegment>>) -> Self {
        Self { kept, ..self }
    }

    pub(super) fn seal_all(
        &self,
        host: &Host,
        blocks: Vec<PlannedBlock>,
    ) -> stream::BoxStream<'static, Result<Vec<SealedBlock>>> {
        let mut steps = Vec::<Vec<PlannedBlock>>::new();
        let mut bytes = STEP_BYTES;
        for block in blocks {
            if bytes >= STEP_BYTES {
                bytes = 0;
                steps.push(Vec::new());
            }
            bytes += block.extent.bytes;
            steps.last_mut().expect("a step was begun").push(block);
        }
        let host = host.clone();
        let source = self.clone();
        let start = move |step: Vec<PlannedBlock>| {
            let host = host.clone();
            let source = source.clone();
            async move { host.blocking(move || source.seal(step)).await }
        };
        stream::iter(steps).map(start).buffered(STEPS_AT_ONCE).boxed()
    }

    /// This is slow, unless tail chunks have left these blocks.
    pub fn seal(&self, blocks: Vec<PlannedBlock>) -> Result<Vec<SealedBlock>> {
        let mut batches = Vec::new();
        let seal = |block: PlannedBlock| {
            let kept =
                self.kept.as_ref().map_or(Kept::Nothing, |kept| kept.read(block.partition, &block.extent));
            let compress = match kept {
                Kept::Block(sealed) => return Ok(sealed),
                Kept::Incompressible => false,
                Kept::Nothing => self.compress,
            };
            self.gather(&block, &mut batches)?;
            Ok(SealedBlock::new(block.partition, block.extent, &batches, compress))
        };
        blocks.into_iter().map(seal).collect()
    }

    /// Puts a block's batches in `batches`, and checks them on the way.
    fn gather(&self, block: &PlannedBlock, batches: &mut Vec<u8>) -> Result<()> {
        let frames = self.segment.frames();
        let queue = self.segment.queue()?;
        batches.clear();
        batches.reserve(BLOCK_BYTES);
        for entry in block.entries(&queue) {
            batches.extend_from_slice(self.segment.batch(&frames, block.partition, &entry)?.batch.bytes());
        }
        Ok(())
    }
}
