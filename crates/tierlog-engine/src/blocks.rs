//! Which batches share a block. A tail chunk and an archive group them alike, so that a block is compressed only once.

use tierlog_bucket::archive::BLOCK_BYTES;
use tierlog_bucket::tree::Extent;
use tierlog_core::is_from_the_future;

/// Whether two runs of one partition's batches can share a block. A block has one broker time, its newest, so records
/// that follow some from the future would lose their own.
pub(crate) fn fits_after(earlier: &Extent, later: &Extent) -> bool {
    earlier.offsets.end == later.offsets.start
        && !is_from_the_future(earlier.broker_ms, later.broker_ms)
        && earlier.bytes.saturating_add(later.bytes) <= BLOCK_BYTES as u64
}
