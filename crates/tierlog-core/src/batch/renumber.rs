//! Numbering a batch's records from 0, for a producer that has not. Kafka takes such a batch, and some hand-written
//! producers leave every offset delta at 0.

use super::builder::{put_varint, varint_bytes};
use super::{Batch, Codec, HEADER_BYTES, LENGTH_END, Records, write_checksum};
use crate::{Result, err};

/// The batch with its offset deltas set to 0, 1, 2 and so on. All else stays, its codec too.
pub(super) fn renumber(batch: Batch<'_>, records: &Records) -> Result<Vec<u8>> {
    let mut body = Vec::with_capacity(records.size());
    for (delta, record) in (0..).zip(records.around_offset_deltas()) {
        let (before, after) = record?;
        let length = before.len() + varint_bytes(delta) + after.len();
        put_varint(&mut body, length as i64);
        body.extend_from_slice(before);
        put_varint(&mut body, delta);
        body.extend_from_slice(after);
    }

    let codec = batch.codec()?;
    if codec != Codec::None {
        body = codec.compress(&body).map_err(|error| err!(InvalidBatch, "compressing a batch: {error}"))?;
    }
    let mut bytes = [&batch.bytes()[..HEADER_BYTES], &body].concat();
    let length = (bytes.len() - LENGTH_END) as u32;
    bytes[8..LENGTH_END].copy_from_slice(&length.to_be_bytes());
    write_checksum(&mut bytes);
    Ok(bytes)
}
