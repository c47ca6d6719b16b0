//! Checks incoming batches: at once when that is quick, and otherwise off the threads that serve the network.

use std::collections::VecDeque;
use std::num::NonZero;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tierlog_core::Result;
use tierlog_core::batch::{Batch, CheckedBatch, Codec, HEADER_BYTES};
use tokio::sync::Semaphore;

use crate::refusal::Hangup;

/// The most bytes that one request may make a network thread go through.
const QUICK_BYTES: usize = 2 << 20;
/// How long one request keeps a thread while others may be waiting for it.
const TURN: Duration = Duration::from_millis(10);

/// One turn for each core, which also bounds the memory that decompression takes.
pub struct Checker(Semaphore);

impl Default for Checker {
    fn default() -> Self {
        Self(Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)))
    }
}

impl Checker {
    /// The verdict on each batch, in order.
    pub async fn check(&self, batches: Vec<Bytes>) -> Result<Vec<Result<CheckedBatch>>, Hangup> {
        if batches.iter().map(|batch| most_bytes(batch)).fold(0, usize::saturating_add) <= QUICK_BYTES {
            return Ok(batches.into_iter().map(CheckedBatch::check_and_number).collect());
        }
        let mut verdicts = Vec::with_capacity(batches.len());
        let mut left = VecDeque::from(batches);
        while !left.is_empty() {
            let _turn = self.0.acquire().await.map_err(Hangup::new)?;
            let work = tokio::task::spawn_blocking(move || {
                let start = Instant::now();
                while let Some(batch) = left.pop_front() {
                    verdicts.push(CheckedBatch::check_and_number(batch));
                    if start.elapsed() > TURN {
                        break;
                    }
                }
                (verdicts, left)
            });
            (verdicts, left) = work.await.map_err(Hangup::new)?;
        }
        Ok(verdicts)
    }
}

/// The most that a batch's records can come to, by the best ratio that its codec's format allows.
fn most_bytes(batch: &[u8]) -> usize {
    let ratio = match Batch::first_of(batch).and_then(Batch::codec) {
        Ok(Codec::None) | Err(_) => 1,
        Ok(Codec::Snappy) => 32,
        Ok(Codec::Lz4) => 256,
        Ok(Codec::Gzip) => 1032,
        Ok(Codec::Zstd) => 32 << 10,
    };
    batch.len().saturating_sub(HEADER_BYTES).saturating_mul(ratio)
}
