//! Checks incoming batches: at once when that is quick, and otherwise off the threads that serve the network.

use std::collections::VecDeque;
use std::num::NonZero;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tierlog_core::Result;
use tierlog_core::batch::{Batch, CheckedBatch, Codec, HEADER_BYTES};
use tokio::sync::Semaphore;

use crate::error::Disconnect;

/// The most bytes that one request may make a network thread go through.
const INLINE_BYTES: usize = 2 << 20;
/// How long one request keeps a thread while others may be waiting for it.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// One permit for each core, which also bounds the memory that decompression takes.
pub struct BatchValidator(Semaphore);

impl Default for BatchValidator {
    fn default() -> Self {
        Self(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)))
    }
}

impl BatchValidator {
    /// The result for each batch, in order.
    pub async fn check(&self, batches: Vec<Bytes>) -> Result<Vec<Result<CheckedBatch>>, Disconnect> {
        if batches.iter().map(|batch| max_decompressed_bytes(batch)).fold(0, usize::saturating_add)
            <= INLINE_BYTES
        {
            return Ok(batches.into_iter().map(CheckedBatch::check_and_number).collect());
        }
        let mut results = Vec::with_capacity(batches.len());
        let mut left = VecDeque::from(batches);
        while !left.is_empty() {
            let _permit = self.0.acquire().await.map_err(Disconnect::new)?;
            let work = tokio::task::spawn_blocking(move || {
                let start = Instant::now();
                while let Some(batch) = left.pop_front() {
                    results.push(CheckedBatch::check_and_number(batch));
                    if start.elapsed() > TIME_SLICE {
                        break;
                    }
                }
                (results, left)
            });
            (results, left) = work.await.map_err(Disconnect::new)?;
        }
        Ok(results)
    }
}

/// The largest size that a batch's records can decompress to, by the best ratio that its codec's format allows.
fn max_decompressed_bytes(batch: &[u8]) -> usize {
    let ratio = match Batch::first_of(batch).and_then(Batch::codec) {
        Ok(Codec::None) | Err(_) => 1,
        Ok(Codec::Snappy) => 32,
        Ok(Codec::Lz4) => 256,
        Ok(Codec::Gzip) => 1032,
        Ok(Codec::Zstd) => 32 << 10,
    };
    batch.len().saturating_sub(HEADER_BYTES).saturating_mul(ratio)
}
