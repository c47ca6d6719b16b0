//! What one broker tells another of a partition.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Epochs;
use crate::format::Frozen;
use crate::{Epoch, Offset, ProducerId, ShardId};

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    first: Offset,
    end: Offset,
    epoch: Epoch,
}

impl Frozen for crate::Bounds {
    type V1 = Bounds;

    fn freeze(&self) -> Bounds {
        Bounds { first: self.first, end: self.end, epoch: self.epoch }
    }

    fn thaw(Bounds { first, end, epoch }: Bounds) -> Self {
        Self { first, end, epoch }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ShardDetails {
    bounds: Bounds,
    epochs: Epochs,
    bytes: u64,
    archived_bytes: u64,
    stored_bytes: u64,
    producers: Vec<ProducerDetails>,
}

#[derive(Serialize, Deserialize)]
struct ProducerDetails {
    id: ProducerId,
    epoch: i16,
    last_sequence: i32,
    last_write_ms: i64,
}

impl Frozen for crate::ShardDetails {
    type V1 = ShardDetails;

    fn freeze(&self) -> ShardDetails {
        let producer = |&crate::ProducerDetails { id, epoch, last_sequence, last_write_ms }| {
            ProducerDetails { id, epoch, last_sequence, last_write_ms }
        };
        ShardDetails {
            bounds: self.bounds.freeze(),
            epochs: self.epochs.freeze(),
            bytes: self.bytes,
            archived_bytes: self.archived_bytes,
            stored_bytes: self.stored_bytes,
            producers: self.producers.iter().map(producer).collect(),
        }
    }

    fn thaw(stored: ShardDetails) -> Self {
        let producer = |ProducerDetails { id, epoch, last_sequence, last_write_ms }| crate::ProducerDetails {
            id,
            epoch,
            last_sequence,
            last_write_ms,
        };
        Self {
            bounds: Frozen::thaw(stored.bounds),
            epochs: Frozen::thaw(stored.epochs),
            bytes: stored.bytes,
            archived_bytes: stored.archived_bytes,
            stored_bytes: stored.stored_bytes,
            producers: stored.producers.into_iter().map(producer).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Candidates {
    spans: Vec<(ShardId, Range<Offset>)>,
    resume: Option<(ShardId, Offset)>,
}

impl Frozen for crate::Candidates {
    type V1 = Candidates;

    fn freeze(&self) -> Candidates {
        let spans = self.spans.iter().map(|span| (span.shard, span.offsets.clone())).collect();
        Candidates { spans, resume: self.resume }
    }

    fn thaw(Candidates { spans, resume }: Candidates) -> Self {
        let spans = spans.into_iter().map(|(shard, offsets)| crate::Span { shard, offsets }).collect();
        Self { spans, resume }
    }
}
