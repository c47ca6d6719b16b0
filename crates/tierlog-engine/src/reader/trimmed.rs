//! A second chance: seeing the trimmed records that archives, listed or condemned, still have.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_bucket::Store;
use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::{Layout, ObjectKind};
use tierlog_bucket::tree::Row;
use tierlog_core::{ErrorKind, Offset, PartitionId, Result};

use super::Retries;
use crate::log::{Blame, Log, RESTORING, View};
use crate::site::Site;
use crate::state::Manifest;

/// Puts in front of each partition's rows the blocks of condemned archives that lead up to them with no gap.
pub(crate) async fn widen(store: &Store, layout: Layout, manifest: &Arc<Manifest>) -> Result<Arc<Manifest>> {
    let mut contents = manifest.contents.clone();
    // For each partition, the condemned blocks by the offset at which they end. Later archives win.
    let mut blocks = BTreeMap::<PartitionId, BTreeMap<Offset, Row>>::new();
    for condemned in
        contents.condemned.iter().filter(|it| it.was_committed && it.object.kind == ObjectKind::Archive)
    {
        let archive = match ArchiveReader::open(store, layout, condemned.object, condemned.size).await {
            // Its time is up.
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
        while let Some(row) = blocks.get(&start).filter(|row| row.extent.offsets.start < start) {
            start = row.extent.offsets.start;
            found.push(row.clone());
        }
    }
    root.rows.extend(found);
    root.rows.sort_by_key(|row| (row.partition, row.extent.offsets.start));
    let Manifest { format, epoch, number, claim, .. } = **manifest;
    Ok(Arc::new(Manifest { format, epoch, number, claim, contents, state: manifest.state.clone() }))
}

/// Moves each partition's first offset back to the oldest record that the bucket has.
pub(crate) async fn untrim(log: &Arc<Log>) -> Result<()> {
    let mut retries = Retries::default();
    while let view = log.view()
        && !view.backlog.is_empty()
    {
        let failed_before = log.store.requests().failed;
        match log.await_backlog(&view.backlog).await {
            // A long download that goes well runs out of patience too.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let failure = log.lock().failures.get(RESTORING).cloned();
                if let Some(failure) = failure.filter(|_| log.store.requests().failed > failed_before) {
                    retries.pause(&log.options, &failure).await?;
                }
            }
            restored => {
                restored?;
                retries = Retries::default();
            }
        }
    }
    let find = |view: &Arc<View>| {
        let mut oldest = BTreeMap::new();
        for segment in view.segments.iter().rev() {
            oldest.extend(
                segment.queue().of(segment)?.partitions().map(|(id, entries)| (id, entries.offsets().start)),
            );
        }
        oldest.extend(view.archives().rows.iter().rev().map(|row| (row.partition, row.extent.offsets.start)));
        Ok(oldest)
    };
    for (id, oldest) in log.on_disk(find).await? {
        if let Some(partition) =
            log.lock().state.partitions.get_mut(&id).filter(|partition| oldest < partition.first)
        {
            // Index runs may have been pruned of them.
            partition.note_unindexed(oldest..partition.first);
            partition.first = oldest;
        }
    }
    Ok(())
}

/// Does the same for the partitions that have moved to this log, as far back as the earlier logs lead with no gap.
pub(super) async fn untrim_moved(site: &Arc<Site>, log: &Log) -> Result<()> {
    let arrived = Vec::from_iter(
        site.catalog.placement().moved().filter(|(_, assignment)| assignment.log == log.layout.0),
    );
    for (id, present) in arrived {
        let mut first = log.lock().state.offsets(id).start.max(present.from);
        for (earlier, offsets) in site.stays_before(id, present).into_iter().rev() {
            if first == offsets.end {
                let oldest = site.past(earlier, present.entry).await?.lock().state.offsets(id).start;
                first = oldest.clamp(offsets.start, offsets.end);
            }
        }
        if let Some(partition) =
            log.lock().state.partitions.get_mut(&id).filter(|it| it.entry == present.entry)
        {
            partition.first = first;
        }
    }
    Ok(())
}
