//! Repairing transactions. A loss may take a marker, an entry of an abort index, or a transaction's beginning.
//!
//! 1. The manifest that accepts a loss also has every offset that the loss may bear on as in doubt. So a repair that is
//!    interrupted leaves too much in doubt, and never too little.
//! 2. Those offsets are read. Lost entries are made again from their markers, and transactions that nobody would end
//!    are ended.
//! 3. Once that is in the bucket, a manifest keeps in doubt only the transactions whose [outcome](Outcomes) is unknown.

use std::ops::Range;
use std::sync::Arc;

use tierlog_core::batch::Batch;
use tierlog_core::{Isolation, Offset, PartitionId, Result, Slice, Want, err};

use super::outcomes::Outcomes;
use crate::coverage::{Coverage, Spans};
use crate::leader::Leader;
use crate::retry::until_reachable;
use crate::transactions::Site;

const FETCH_BYTES: usize = 8 << 20;

/// Takes steps 2 and 3, and gives all that stays in doubt.
///
/// So does what an `earlier` repair left. It may have aborted those transactions, which then look like any others.
pub(super) async fn repair(leader: &Arc<Leader>, earlier: Spans) -> Result<Spans> {
    let site = Site::for_a_repair(leader);
    let spans = leader.log().manifest().contents.in_doubt.clone();
    let suspect = Coverage::from_iter(spans.clone());
    let mut in_doubt = Coverage::from_iter(earlier);
    for of_partition in spans.chunk_by(|one, next| one.0 == next.0) {
        let (partition, first) = &of_partition[0];
        let (_, last) = &of_partition[of_partition.len() - 1];
        let readable = readable_offsets(leader, *partition);
        for (_, offsets) in of_partition {
            in_doubt.add(*partition, offsets.start..offsets.end.min(readable.start));
        }
        let offsets = first.start.max(readable.start)..last.end.min(readable.end);
        if !offsets.is_empty() {
            in_doubt.add_all(&repair_partition(&site, *partition, offsets, &suspect).await?);
        }
    }
    site.end_stranded(&suspect).await?;
    until_reachable(leader.options(), || leader.make_safe()).await?;

    let in_doubt = in_doubt.spans();
    if in_doubt != spans {
        let mut next = leader.committer().begin().await?;
        next.contents.in_doubt = in_doubt.clone();
        next.commit().await?;
    }
    Ok(in_doubt)
}

/// The offsets that a partition has got since it came to this log. One that has left or is deleted has none.
fn readable_offsets(leader: &Leader, partition: PartitionId) -> Range<Offset> {
    let log = leader.log();
    let from = log.catalog().placement().assignment(partition).from;
    match log.lock().writable_partition(partition) {
        Ok(served) => served.written.first.max(from)..served.written.end,
        Err(_) => Offset::MAX..Offset::MAX,
    }
}

/// Reads `offsets`, and on to the markers of their transactions. Gives what is in doubt among them.
async fn repair_partition(
    site: &Site,
    partition: PartitionId,
    offsets: Range<Offset>,
    suspect: &Coverage,
) -> Result<Coverage> {
    let leader = &site.leader;
    let snapshot = leader.log().snapshot();
    let end = leader.log().lock().state().offsets(partition).end;
    let aborted =
        until_reachable(leader.options(), || leader.reader().aborted(partition, offsets.clone())).await?;
    let mut outcomes = Outcomes::new(partition, suspect, aborted);
    let mut at = offsets.start;
    while at < end && (at < offsets.end || outcomes.unended().next().is_some()) {
        let next_kept = snapshot.skip_lost(partition, at);
        if next_kept > at {
            outcomes.add_gap();
            at = next_kept;
            continue;
        }
        for slice in until_reachable(leader.options(), || fetch(leader, partition, at)).await? {
            let bytes = slice.into_bytes();
            for batch in Batch::each(&bytes) {
                let batch = batch?;
                if let Some(lost) = outcomes.add_batch(batch, &bytes)? {
                    site.restore_abort_entry(partition, lost).await?;
                }
                at = batch.end_offset();
            }
        }
    }
    for (producer, first) in outcomes.unended() {
        site.abort_if_never_begun(partition, producer, first).await?;
    }
    Ok(outcomes.finish())
}

/// Some batches from `offset` on, with no gap between them.
async fn fetch(leader: &Leader, partition: PartitionId, offset: Offset) -> Result<Vec<Slice>> {
    let wants = [Want::new(partition, offset, FETCH_BYTES)];
    let fetched = leader.reader().fetch(&wants, FETCH_BYTES, Isolation::Uncommitted).await.remove(0)?;
    if fetched.batches.is_empty() {
        return Err(err!(Unavailable, "offset {offset} of partition {partition} cannot be read yet"));
    }
    Ok(fetched.batches)
}
