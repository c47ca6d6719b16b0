//! A manifest that also lists the trimmed records which the bucket has not deleted yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::ObjectKind;
use tierlog_bucket::tree::Row;
use tierlog_core::{ErrorKind, Offset, PartitionId, Result};

use super::RemoteTier;
use crate::state::Manifest;

/// Puts in front of each partition's rows the blocks of archives that await deletion, and lead up to them with no gap.
pub(crate) async fn with_trimmed(remote: &RemoteTier, manifest: &Manifest) -> Result<Arc<Manifest>> {
    let mut contents = manifest.contents.clone();
    // For each partition, those blocks by the offset at which they end. Later archives win.
    let mut blocks = BTreeMap::<PartitionId, BTreeMap<Offset, Row>>::new();
    for pending in &contents.pending_deletions {
        if !pending.was_committed || pending.object.kind != ObjectKind::Archive {
            continue;
        }
        let opening = ArchiveReader::open(remote.store(), remote.layout(), pending.object, pending.size);
        let archive = match opening.await {
            // Its grace is over, and it has been deleted.
            Err(error) if error.kind() == ErrorKind::Damaged => continue,
            opened => opened?,
        };
        for row in archive.block_rows() {
            blocks.entry(row.partition).or_default().insert(row.extent.offsets.end, row);
        }
    }

    let root = Arc::make_mut(&mut contents.archives);
    let mut found = Vec::new();
    for (partition, blocks) in blocks {
        let listed = root.rows_of(partition).first().map(|row| row.extent.offsets.start);
        let mut start = listed.or(blocks.keys().next_back().copied()).unwrap_or_default();
        // A purge may have cut a block short, so the one that leads up to `start` may also go past it.
        while let Some((_, row)) = blocks.range(start..).find(|(_, row)| row.extent.offsets.start < start) {
            start = row.extent.offsets.start;
            found.push(row.clone());
        }
    }
    root.rows.extend(found);
    root.rows.sort_by_key(|row| (row.partition, row.extent.offsets.start));
    let Manifest { format, epoch, number, claim, .. } = *manifest;
    Ok(Arc::new(Manifest { format, epoch, number, claim, contents, state: manifest.state.clone() }))
}
