//! The blocks that were compressed for tail chunks, kept until their segment's archive copies them.
//!
//! They lie in files without a name, which are never fsynced and go with the process. They only save time: a block
//! that is missing, or fails its checksum, is made again from the segment.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_bucket::archive::SealedBlock;
use tierlog_bucket::tree::Extent;
use tierlog_core::{Offset, PartitionId, Position};
use tierlog_local::DataDir;

use crate::local::space_for_a_segment;

/// While archiving is further behind than this, later segments' blocks are not kept.
const MAX_SEGMENTS: usize = 4;

pub(crate) struct KeptBlocks {
    dir: Arc<DataDir>,
    /// With less free space than this, the disk is left to the log.
    least_free_bytes: u64,
    /// By each segment's first position.
    segments: Mutex<BTreeMap<Position, Arc<KeptOfSegment>>>,
}

/// Those of one segment.
pub(crate) struct KeptOfSegment {
    file: File,
    directory: Mutex<Directory>,
}

#[derive(Default)]
struct Directory {
    /// By partition and first offset.
    blocks: BTreeMap<(PartitionId, Offset), Entry>,
    file_bytes: u64,
}

struct Entry {
    extent: Extent,
    /// Where it is in the file, unless it does not compress.
    in_file: Option<Range<u64>>,
}

/// What is known of a block that an archive needs.
pub(crate) enum Kept {
    Block(SealedBlock),
    /// Compressing it has been tried, and did not pay.
    Incompressible,
    Nothing,
}

impl KeptBlocks {
    pub fn new(dir: Arc<DataDir>, segment_bytes: u64) -> Arc<Self> {
        let least_free_bytes = 2 * space_for_a_segment(segment_bytes);
        Arc::new(Self { dir, least_free_bytes, segments: Mutex::default() })
    }

    /// Keeps blocks of the segment that starts at `base`, if there is room. This waits for the disk.
    pub fn keep(&self, base: Position, blocks: &[SealedBlock]) {
        if blocks.is_empty() || self.dir.free_bytes() < self.least_free_bytes {
            return;
        }
        if let Some(kept) = self.find_or_begin(base) {
            for block in blocks {
                kept.add(block);
            }
        }
    }

    fn find_or_begin(&self, base: Position) -> Option<Arc<KeptOfSegment>> {
        let mut segments = self.segments.lock();
        if !segments.contains_key(&base) && segments.len() < MAX_SEGMENTS {
            let file = tempfile::tempfile_in(self.dir.path()).ok()?;
            segments.insert(base, Arc::new(KeptOfSegment { file, directory: Mutex::default() }));
        }
        segments.get(&base).cloned()
    }

    /// Gives up those of the segment that starts at `base`, and drops any of earlier segments.
    pub fn take(&self, base: Position) -> Option<Arc<KeptOfSegment>> {
        let mut segments = self.segments.lock();
        segments.retain(|other, _| *other >= base);
        segments.remove(&base)
    }

    /// Gives their room back, for when archives fail and the disk has to hold the log for longer.
    pub fn clear(&self) {
        self.segments.lock().clear();
    }
}

impl KeptOfSegment {
    fn add(&self, block: &SealedBlock) {
        let mut in_file = None;
        if block.is_compressed() {
            let range = self.reserve(block.stored().len() as u64);
            if self.file.write_all_at(block.stored(), range.start).is_err() {
                return;
            }
            in_file = Some(range);
        }
        let extent = block.extent().clone();
        self.directory
            .lock()
            .blocks
            .insert((block.partition(), extent.offsets.start), Entry { extent, in_file });
    }

    fn reserve(&self, bytes: u64) -> Range<u64> {
        let mut directory = self.directory.lock();
        let start = directory.file_bytes;
        directory.file_bytes += bytes;
        start..directory.file_bytes
    }

    /// The offsets at which these blocks start or end, in order.
    pub fn boundaries(&self) -> Vec<(PartitionId, Offset)> {
        let directory = self.directory.lock();
        let of_block = |(&(partition, start), entry): (&_, &Entry)| {
            [(partition, start), (partition, entry.extent.offsets.end)]
        };
        directory.blocks.iter().flat_map(of_block).collect()
    }

    /// This waits for the disk.
    pub fn read(&self, partition: PartitionId, extent: &Extent) -> Kept {
        let in_file = match self.directory.lock().blocks.get(&(partition, extent.offsets.start)) {
            Some(entry) if entry.extent == *extent => entry.in_file.clone(),
            _ => return Kept::Nothing,
        };
        let Some(range) = in_file else { return Kept::Incompressible };
        let mut stored = vec![0; (range.end - range.start) as usize];
        if self.file.read_exact_at(&mut stored, range.start).is_err() {
            return Kept::Nothing;
        }
        SealedBlock::from_stored(partition, extent.clone(), stored.into()).map_or(Kept::Nothing, Kept::Block)
    }
}
