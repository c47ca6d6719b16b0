//! Packing plain records into the batches that a topic takes.

use crate::batch::BatchBuilder;
use crate::{Record, Result, Topic, err};

/// Smaller batches make for finer reads; larger ones gain nothing.
const TARGET_BYTES: usize = 256 << 10;

/// The records in order, in batches that are ready to be finished. Those with no time get `now_ms`. A record
/// that is too large for the topic ends them with an error.
pub fn pack(
    topic: &Topic,
    mut records: &[Record],
    now_ms: i64,
) -> impl Iterator<Item = Result<BatchBuilder>> {
    let max_bytes = topic.settings.max_batch_bytes();
    std::iter::from_fn(move || {
        let (first, rest) = std::mem::take(&mut records).split_first()?;
        let expected_bytes = (first.size() + 16).saturating_mul(1 + rest.len()).min(TARGET_BYTES);
        let mut builder = BatchBuilder::with_capacity(now_ms, expected_bytes);
        if !builder.push(first, max_bytes) {
            let size = first.size();
            let topic = &topic.name;
            return Some(Err(err!(
                TooLarge,
                "a record of {size} bytes does not fit {topic:?}'s limit of {max_bytes} (max.message.bytes)"
            )));
        }
        records = rest;
        while let Some((next, rest)) = records.split_first()
            && builder.push(next, max_bytes.min(TARGET_BYTES))
        {
            records = rest;
        }
        Some(Ok(builder))
    })
}
