//! Reading chosen blocks of archives in order, without the cache. It is for jobs, which would only flush that.

use tierlog_bucket::Store;
use tierlog_bucket::archive::{ArchiveReader, BlockRef};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::tree::{Child, Extent, Node, Row};
use tierlog_core::batch::{Batch, RecordView};
use tierlog_core::{Bytes, PartitionId, Result};

/// What is done with the blocks. It runs on a thread that may be kept busy.
pub(super) trait Visitor: Send + 'static {
    /// Whether it wants a block with this extent, or any block within it. A refusal must be final.
    fn wants(&self, partition: PartitionId, extent: &Extent) -> bool;

    fn visit(&mut self, partition: PartitionId, extent: &Extent, batches: &Bytes) -> Result<()>;
}

/// The archives under `root` that have a row which `is_wanted` accepts, oldest first.
pub(super) async fn archives_with(
    store: &Store,
    layout: Layout,
    root: &Node,
    is_wanted: &(dyn Fn(PartitionId, &Extent) -> bool + Sync),
) -> Result<Vec<Child>> {
    let mut archives = Vec::new();
    let is_wanted = |row: &Row| is_wanted(row.partition, &row.extent);
    root.visit_archives(store, layout, &is_wanted, &mut |archive, _| archives.push(archive)).await?;
    Ok(archives)
}

/// Shows a visitor the blocks that it wants of an archive, and gives it back.
pub(super) async fn blocks<V: Visitor>(
    store: &Store,
    layout: Layout,
    archive: &Child,
    visitor: V,
) -> Result<V> {
    let archive = ArchiveReader::open(store, layout, archive.object, archive.size).await?;
    blocks_of(store, &archive, visitor).await
}

/// The same, in one that is open.
pub(super) async fn blocks_of<V: Visitor>(
    store: &Store,
    archive: &ArchiveReader,
    mut visitor: V,
) -> Result<V> {
    let mut wanted = Vec::<(PartitionId, &BlockRef)>::new();
    for share in &archive.shares {
        let blocks = share.blocks.iter().filter(|block| visitor.wants(share.partition, &block.extent));
        wanted.extend(blocks.map(|block| (share.partition, block)));
    }
    let mut stream = archive.some_blocks(wanted.iter().map(|(_, block)| *block));
    for (partition, block) in wanted {
        if visitor.wants(partition, &block.extent) {
            let sealed = stream.read(partition, block).await?;
            let visit = move || visitor.visit(partition, sealed.extent(), &sealed.open()?).map(|()| visitor);
            visitor = store.host().blocking(visit).await.map_err(|error| archive.in_object(error))?;
        }
    }
    Ok(visitor)
}

/// Shows `visit` each record in some batches. A marker is no record.
pub(super) fn records(batches: &Bytes, mut visit: impl FnMut(&RecordView<'_>)) -> Result<()> {
    for batch in Batch::each(batches) {
        let batch = batch?;
        if !batch.is_control() {
            for record in batch.records(batches)?.iter() {
                visit(&record?);
            }
        }
    }
    Ok(())
}
