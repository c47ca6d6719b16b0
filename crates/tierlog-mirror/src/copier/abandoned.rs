//! Finding the copy's open transactions whose markers the source may have removed.
//!
//! Kafka's cleaner removes a marker some time after the last of its transaction's records. A mirror that had copied
//! those records and was then away would never see it. The transaction would hold up readers for ever, or be committed
//! by its producer's next marker although it was aborted.
//!
//! While the source has any of its records, it has the marker too. If it has none of those in the copy, each was aborted
//! or has been replaced, so aborting them leaves readers with what the source would give them. The transaction may have
//! later records, which are not looked for here: the target aborts it only before it takes one of them.

use std::time::Duration;

use bytes::Bytes;
use tierlog_core::batch::Batch;
use tierlog_core::mirror::SourceTransaction;
use tierlog_core::{Offset, Result, err};

use crate::source::Connection;
use crate::source::messages::fetch::{Fetch, Want};
use crate::source::messages::offsets::{Edge, ListOffsets, answer_for};

const SCAN_BYTES: usize = 256 << 10;
/// The id and epoch of a fetch that has no session.
const NO_SESSION: (i32, i32) = (0, -1);

/// Whether the source has removed all that the copy has of a transaction. The copy ends at `want.offset`.
pub(super) async fn is_abandoned(
    broker: &mut Connection,
    want: &Want,
    open: &SourceTransaction,
) -> Result<bool> {
    let partitions = &[(want.partition.clone(), want.leader_epoch)];
    let firsts = broker.ask(&ListOffsets { edge: Edge::LogStart, partitions }).await?;
    let first = answer_for(&want.partition, &firsts).map_err(|_| no_answer(open.first))?;
    let mut offset = open.first.max(first);
    while offset < want.offset {
        let bytes = fetch_one(broker, Want { offset, ..want.clone() }).await?;
        let from = offset;
        for batch in Batch::each(&bytes).map_while(Result::ok) {
            let is_its = batch.sequence().is_some_and(|sequence| sequence.producer == open.producer);
            if is_its && !batch.is_gap() && (open.first..want.offset).contains(&batch.base_offset()) {
                return Ok(false);
            }
            offset = offset.max(batch.end_offset());
        }
        if offset == from {
            return Err(no_answer(from));
        }
    }
    Ok(true)
}

async fn fetch_one(broker: &mut Connection, want: Want) -> Result<Bytes> {
    let offset = want.offset;
    let fetch = Fetch {
        max_wait: Duration::from_secs(1),
        max_bytes: SCAN_BYTES,
        partition_max_bytes: SCAN_BYTES,
        session: NO_SESSION,
        has_ids: want.topic_id.is_some(),
        wants: vec![want],
    };
    let answer = broker.ask(&fetch).await?.ok().and_then(|mut fetched| fetched.partitions.pop());
    match answer.map(|answer| (answer.outcome, answer.batches)) {
        Some((Ok(()), Some(batches))) => Ok(batches),
        _ => Err(no_answer(offset)),
    }
}

fn no_answer(offset: Offset) -> tierlog_core::Error {
    err!(Unavailable, "the source gives nothing for offset {offset}, where an open transaction is")
}
