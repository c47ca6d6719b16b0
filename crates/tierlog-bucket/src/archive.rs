//! Archives: a segment's batches, regrouped so that each partition's are one range of bytes.
//!
//! ```text
//! envelope     blocks     directory     trailer: where the directory starts u64, and that with its bits flipped
//! block        a piece: whole batches of one partition, about 1 MiB before compression
//! directory    a piece for each partition: its id, and the extent and byte range of each of its blocks
//! ```
//!
//! The manifest points straight at a partition's part of the directory, or at its block if it has just one. The
//! trailer is for reading a whole archive, even one that the manifest no longer lists.

use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Error, PartitionId, Position, Result, err};

use crate::layout::{Layout, Object, ObjectKind};
use crate::node::{Child, Extent, Node, Row, Target, Totals};
use crate::piece::{self, Salt};
use crate::upload::LeaderUpload;
use crate::{Leadership, Store};

const KIND: Kind = Kind::new(*b"ARCH");
const TRAILER_BYTES: u64 = 16;
/// The size of a block before compression. It is a usual fetch's limit, so that one fetch takes a whole block.
pub const BLOCK_BYTES: usize = 1 << 20;
/// The most that is downloaded at once when a whole archive is read.
const READ_BYTES: u64 = 8 << 20;

/// A block in a directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockRef {
    /// What it holds.
    pub extent: Extent,
    /// Where it is in its archive.
    pub range: Range<u64>,
}

/// One partition's part of a directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The partition.
    pub partition: PartitionId,
    /// Its blocks, in order.
    pub blocks: Vec<BlockRef>,
}

/// A block in its stored form.
#[derive(Clone, Debug)]
pub struct SealedBlock {
    partition: PartitionId,
    extent: Extent,
    piece: Bytes,
}

impl SealedBlock {
    /// Seals batches that lie back to back. With `compress` this is slow.
    pub fn new(partition: PartitionId, extent: Extent, batches: &[u8], compress: bool) -> Self {
        Self {
            piece: piece::seal(batches, Salt::of_block(partition, extent.offsets.start), compress),
            partition,
            extent,
        }
    }

    /// The block whose [stored form](Self::stored) this is, if it passes its checksum.
    pub fn from_stored(partition: PartitionId, extent: Extent, piece: Bytes) -> Result<Self> {
        piece::check(&piece, Salt::of_block(partition, extent.offsets.start))?;
        Ok(Self { partition, extent, piece })
    }

    /// Its bytes, which are the same in a chunk and in any archive.
    pub fn stored(&self) -> &Bytes {
        &self.piece
    }

    /// Whether compressing it was asked for, and paid.
    pub fn is_compressed(&self) -> bool {
        piece::is_compressed(&self.piece)
    }

    /// Its partition.
    pub fn partition(&self) -> PartitionId {
        self.partition
    }

    /// What it holds.
    pub fn extent(&self) -> &Extent {
        &self.extent
    }

    /// Its batches.
    pub fn open(&self) -> Result<Bytes> {
        piece::open(&self.piece, Salt::of_block(self.partition, self.extent.offsets.start))
    }
}

/// An archive on its way to the bucket.
pub struct ArchiveWriter {
    object: Object,
    positions: Range<Position>,
    class: u8,
    upload: LeaderUpload,
    shares: Vec<Share>,
}

impl ArchiveWriter {
    /// Begins an archive, under a new name, of one retention class's records from these positions.
    pub async fn begin(leader: &Leadership, positions: Range<Position>, class: u8) -> Result<Self> {
        let object = leader.new_object(ObjectKind::Archive, positions.start);
        let mut upload = LeaderUpload::new(leader, object);
        upload.write(KIND.wrap(&[]).into()).await?;
        Ok(Self { object, positions, class, upload, shares: Vec::new() })
    }

    /// Adds a block. They come in order of partition and offset.
    pub async fn push(&mut self, SealedBlock { partition, extent, piece }: SealedBlock) -> Result<()> {
        let start = self.upload.size();
        let block = BlockRef { extent, range: start..start + piece.len() as u64 };
        match self.shares.last_mut().filter(|share| share.partition == partition) {
            Some(share) => share.blocks.push(block),
            None => self.shares.push(Share { partition, blocks: vec![block] }),
        }
        self.upload.write(piece).await
    }

    /// Completes it, and gives its entries for the manifest.
    pub async fn finish(mut self) -> Result<Node> {
        let object = self.object;
        let directory_start = self.upload.size();
        let mut directory = Vec::new();
        let mut rows = Vec::new();
        for share in &self.shares {
            let start = directory_start + directory.len() as u64;
            directory.extend_from_slice(&piece::seal_value(share, Salt::at(object, start)));
            let end = directory_start + directory.len() as u64;
            rows.extend(share.row(object, start..end));
        }
        directory.extend([directory_start, !directory_start].map(u64::to_le_bytes).as_flattened());
        self.upload.write(directory.into()).await?;
        let size = self.upload.finish().await?;
        let totals = Totals {
            archives: 1,
            stored_bytes: size,
            record_bytes: rows.iter().map(|row| row.extent.bytes).sum(),
        };
        Ok(Node { children: vec![Child::archive(object, self.positions, self.class, totals)], rows })
    }
}

impl Share {
    /// Its row in a manifest. `in_directory` is the byte range of this part of the directory.
    fn row(&self, object: Object, in_directory: Range<u64>) -> Option<Row> {
        let extent = Extent::of_all(self.blocks.iter().map(|block| &block.extent))?;
        let (target, range) = match &self.blocks[..] {
            [only] => (Target::Block, only.range.clone()),
            _ => (Target::Share, in_directory),
        };
        Some(Row { partition: self.partition, extent, object, target, range })
    }
}

/// Reads a whole archive, without the cache.
#[derive(Clone, Debug)]
pub struct ArchiveReader {
    store: Store,
    object: Object,
    key: String,
    /// Its directory, in order of partition.
    pub shares: Vec<Share>,
    /// The rows that describe it in a manifest.
    pub rows: Vec<Row>,
}

impl ArchiveReader {
    /// Reads the directory.
    pub async fn open(store: &Store, layout: Layout, object: Object, size: u64) -> Result<Self> {
        let key = layout.key(object);
        let end = size.saturating_sub(TRAILER_BYTES);
        let mut trailer = store.get_range(&key, end..end + TRAILER_BYTES).await?;
        let start = trailer.get_u64_le();
        let flipped_start = trailer.get_u64_le();
        if start != !flipped_start {
            return Err(store.in_object(&key, err!(Damaged, "its trailer is damaged")));
        }
        let directory = store.get_range(&key, start..end).await?;
        let shares = piece::values::<Share>(&directory, object, start)
            .map_err(|error| store.in_object(&key, error))?;
        let rows = shares.iter().filter_map(|(range, share)| share.row(object, range.clone())).collect();
        Ok(Self {
            store: store.clone(),
            object,
            key,
            rows,
            shares: shares.into_iter().map(|(_, share)| share).collect(),
        })
    }

    /// A row for each block, in order.
    pub fn block_rows(&self) -> impl Iterator<Item = Row> {
        self.shares.iter().flat_map(|share| {
            share.blocks.iter().cloned().map(|BlockRef { extent, range }| Row {
                partition: share.partition,
                extent,
                object: self.object,
                target: Target::Block,
                range,
            })
        })
    }

    /// Checks its header.
    pub async fn check_header(&self) -> Result<()> {
        let header = self.store.get_range(&self.key, 0..KIND.wrap(&[]).len() as u64).await?;
        KIND.unwrap(&header).map_err(|error| self.in_object(error))?;
        Ok(())
    }

    /// Puts its name in front of an error.
    pub fn in_object(&self, error: Error) -> Error {
        self.store.in_object(&self.key, error)
    }

    /// Reads blocks in order, several megabytes at a time.
    pub fn blocks(&self) -> BlockStream<'_> {
        self.some_blocks(self.shares.iter().flat_map(|share| &share.blocks))
    }

    /// The same, for a reader that wants only these. No download goes past the last of them that it reaches.
    pub fn some_blocks<'b>(&self, wanted: impl Iterator<Item = &'b BlockRef>) -> BlockStream<'_> {
        let ends = wanted.map(|block| block.range.end).collect();
        BlockStream { reader: self, ends, window: Bytes::new(), window_start: 0 }
    }
}

/// A forward read through an archive's blocks.
#[derive(Debug)]
pub struct BlockStream<'a> {
    reader: &'a ArchiveReader,
    /// Where each block that is wanted ends.
    ends: Vec<u64>,
    /// The bytes that were downloaded last, from `window_start` on.
    window: Bytes,
    window_start: u64,
}

impl BlockStream<'_> {
    /// One block, checked against its checksum.
    pub async fn read(&mut self, partition: PartitionId, block: &BlockRef) -> Result<SealedBlock> {
        let reader = self.reader;
        let range = &block.range;
        let window_end = self.window_start + self.window.len() as u64;
        if range.is_empty() || range.start < self.window_start || range.end > window_end {
            let within_reach =
                self.ends.partition_point(|end| *end <= range.start.saturating_add(READ_BYTES));
            let end = self.ends[..within_reach].last().map_or(range.end, |end| range.end.max(*end));
            self.window = reader.store.get_range(&reader.key, range.start..end).await?;
            self.window_start = range.start;
        }
        let at = |offset: u64| offset.saturating_sub(self.window_start) as usize;
        let piece = Bytes::copy_from_slice(&self.window[at(range.start)..at(range.end)]);
        SealedBlock::from_stored(partition, block.extent.clone(), piece)
            .map_err(|error| reader.in_object(error))
    }
}
