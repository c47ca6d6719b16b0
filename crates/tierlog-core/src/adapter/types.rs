//! The arguments and results of appends, descriptions and index lookups.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::batch::CheckedBatch;
use crate::parts::{EpochHistory, ProducerDetails};
use crate::{Bounds, Offset, Result, ShardId};

/// A batch, and the partition to put it in.
#[derive(Clone, Debug)]
pub struct Append {
    /// The partition.
    pub shard: ShardId,
    /// The batch.
    pub batch: CheckedBatch,
}

/// Where a batch was stored. A duplicate from an idempotent producer gets the offset of its original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placed {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The partition's first offset.
    pub first_offset: Offset,
    /// The time that its records were given, in a topic that uses the broker's clock.
    pub append_time_ms: Option<i64>,
}

/// The outcome of an append. No offset may be reported to a client until `durable` has succeeded.
#[derive(Debug)]
pub struct Appended {
    /// For each batch in turn, where it was stored or why it was refused.
    pub places: Vec<Result<Placed>>,
    /// Resolves once every placed batch has met its topic's durability.
    pub durable: Ack,
}

/// The wait for a write to become durable. The write goes on whether or not this is polled.
#[must_use = "a write is not durable until this has succeeded"]
pub struct Ack(Option<BoxFuture<'static, Result<()>>>);

impl Ack {
    /// For a write that is durable already.
    pub fn done() -> Self {
        Self(None)
    }

    /// For a write that is durable when `wait` succeeds.
    pub fn after(wait: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self(Some(Box::pin(wait)))
    }

    /// Whether there was nothing to wait for.
    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }
}

impl Future for Ack {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.as_mut().map_or(Poll::Ready(Ok(())), |wait| wait.as_mut().poll(context))
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("done", &self.is_done()).finish()
    }
}

/// Everything about a partition that is too costly to put in [`Bounds`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShardDetails {
    /// Its bounds.
    pub bounds: Bounds,
    /// Where each of its leader epochs began.
    pub epochs: EpochHistory,
    /// The bytes of batches that it holds. Trimmed ones may count until their space is returned.
    pub bytes: u64,
    /// Those of them that are in archives, without the blocks that are wholly trimmed.
    pub archived_bytes: u64,
    /// What those take in the bucket, after the archives' compression.
    pub stored_bytes: u64,
    /// The idempotent producers that it remembers.
    pub producers: Vec<ProducerDetails>,
}

/// Offsets of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The partition.
    pub shard: ShardId,
    /// The offsets.
    pub offsets: Range<Offset>,
}

/// Where records with some term may be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidates {
    /// In order of partition and offset, not overlapping. Up to `resume`, no match lies outside them.
    pub spans: Vec<Span>,
    /// Where to ask again, if these are not all. It is past the place that was asked for.
    pub resume: Option<(ShardId, Offset)>,
}

impl Candidates {
    /// Where any of these has a match, as far as all of them are complete. Their spans may be in any order.
    #[doc(hidden)]
    pub fn union(answers: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for Self { spans, resume } in answers {
            all.spans.extend(spans);
            all.resume = all.resume.into_iter().chain(resume).min();
        }
        if let Some((partition, end)) = all.resume {
            all.spans.retain(|span| (span.shard, span.offsets.start) < (partition, end));
            for span in all.spans.iter_mut().filter(|span| span.shard == partition) {
                span.offsets.end = span.offsets.end.min(end);
            }
        }
        all.spans.sort_unstable_by_key(|span| (span.shard, span.offsets.start));
        all.spans.dedup_by(|next, kept| {
            let joins = next.shard == kept.shard && next.offsets.start <= kept.offsets.end;
            if joins {
                kept.offsets.end = kept.offsets.end.max(next.offsets.end);
            }
            joins
        });
        all
    }
}
