//! Copying the live blocks of some archives into one.

use std::collections::BTreeSet;
use std::ops::Range;

use tierlog_bucket::Leadership;
use tierlog_bucket::archive::{ArchiveReader, ArchiveWriter, SealedBlock};
use tierlog_bucket::tree::{Child, Node};
use tierlog_core::{PartitionId, Position, Result};
use tierlog_runtime::Host;

use super::dead::DeadRecords;
use crate::blocks::fits_after;

/// The positions that some archives, in order, came from.
pub(super) fn positions(archives: &[Child]) -> Range<Position> {
    archives[0].positions.start..archives.iter().map(|child| child.positions.end).max().unwrap_or_default()
}

/// Small blocks of one partition are joined. The others are copied as they are.
pub(super) async fn live_blocks(
    leadership: &Leadership,
    old: &[Child],
    dead: &DeadRecords,
    compress: bool,
) -> Result<Node> {
    let open =
        |child: &Child| ArchiveReader::open(&leadership.store, leadership.layout, child.object, child.size);
    let archives = futures_util::future::try_join_all(old.iter().map(open)).await?;
    let mut streams: Vec<_> = archives.iter().map(ArchiveReader::blocks).collect();
    let partitions: BTreeSet<_> =
        archives.iter().flat_map(|archive| &archive.shares).map(|share| share.partition).collect();

    let host = leadership.store.host();
    let mut writer = ArchiveWriter::begin(leadership, positions(old), old[0].class).await?;
    for partition in partitions {
        let mut joining = Vec::<SealedBlock>::new();
        let mut joined = None;
        for (archive, stream) in archives.iter().zip(&mut streams) {
            let Ok(share) = archive.shares.binary_search_by_key(&partition, |share| share.partition) else {
                continue;
            };
            for block in &archive.shares[share].blocks {
                if block.extent.offsets.end <= dead.before(partition) {
                    continue;
                }
                joined = match joined.take().filter(|earlier| fits_after(earlier, &block.extent)) {
                    Some(earlier) => Some(earlier.join(&block.extent)),
                    None => {
                        push(host, &mut writer, partition, std::mem::take(&mut joining), compress).await?;
                        Some(block.extent.clone())
                    }
                };
                joining.push(stream.read(partition, block).await?);
            }
        }
        push(host, &mut writer, partition, joining, compress).await?;
    }
    writer.finish().await
}

/// Adds some blocks as one.
async fn push(
    host: &Host,
    writer: &mut ArchiveWriter,
    partition: PartitionId,
    mut blocks: Vec<SealedBlock>,
    compress: bool,
) -> Result<()> {
    if let [first, _, ..] = &blocks[..] {
        let extent = blocks[1..].iter().fold(first.extent().clone(), |all, next| all.join(next.extent()));
        let join = move || {
            let batches = blocks.iter().map(SealedBlock::open).collect::<Result<Vec<_>>>()?;
            Ok(vec![SealedBlock::new(partition, extent, &batches.concat(), compress)])
        };
        blocks = host.blocking(join).await?;
    }
    for block in blocks {
        writer.push(block).await?;
    }
    Ok(())
}
