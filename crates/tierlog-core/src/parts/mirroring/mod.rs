//! What a log knows of the partitions that are copies, and how a source's batches become frames.
//!
//! - A copy's offsets are its source's. So nothing else is appended to it, not even a marker, until it is promoted.
//! - The source's producer ids mean nothing here. They are in no table of producers, and every transaction of theirs
//!   has ended before a producer of ours can write.
//! - Any prefix of an import's frames is a state from which the next import carries on.

mod importer;
mod lag;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::importer::{Importer, Step};
pub use self::lag::LagTracker;
use crate::batch::Batch;
use crate::mirror::SourceTransaction;
use crate::{Epoch, Offset, OpenTransaction, ProducerId, TopicId};

/// How many of the source's producers a partition remembers the last commit of.
const REMEMBERED_COMMITS: usize = 32;

/// A change to a copy that a frame records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MirrorEvent {
    /// An empty partition becomes a copy, from this offset of the source's on.
    Start(Offset),
    /// The batches that follow are from this topic and this leader epoch of the source.
    Source(Option<TopicId>, Option<Epoch>),
    /// It takes no more of them.
    Promote,
}

/// What a partition that is or was a copy knows of its source. Format 2 stores it as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    topic: Option<TopicId>,
    /// The source's first offset when the copy began. That may be inside a batch.
    start: Offset,
    /// The source's leader epoch of the last batch.
    epoch: Option<Epoch>,
    /// That of the next. A crash may come between its event and that batch.
    next_epoch: Option<Epoch>,
    is_promoted: bool,
    committed: BTreeMap<ProducerId, SourceTransaction>,
}

impl Source {
    pub(super) fn is_promoted(&self) -> bool {
        self.is_promoted
    }

    pub(super) fn apply(&mut self, event: MirrorEvent) {
        match event {
            MirrorEvent::Start(start) => self.start = start,
            MirrorEvent::Source(topic, epoch) => {
                self.topic = topic;
                self.next_epoch = epoch;
            }
            MirrorEvent::Promote => {
                self.is_promoted = true;
                self.committed.clear();
            }
        }
    }

    /// Notes one of the source's batches. `open` is its producer's transaction.
    pub(super) fn add_batch(&mut self, batch: Batch<'_>, open: Option<&OpenTransaction>) {
        self.epoch = self.next_epoch;
        if let Some(open) = open
            && is_commit_marker(batch)
        {
            let committed = SourceTransaction { timestamp_ms: batch.max_timestamp_ms(), ..open.into() };
            self.committed.insert(committed.producer, committed);
        }
        if self.committed.len() > REMEMBERED_COMMITS
            && let Some(&oldest) = self.committed.values().min_by_key(|committed| committed.timestamp_ms)
        {
            self.committed.remove(&oldest.producer);
        }
    }
}

fn is_commit_marker(batch: Batch<'_>) -> bool {
    if !batch.is_control() {
        return false;
    }
    let owner = Bytes::copy_from_slice(batch.bytes());
    Batch::first_of(&owner).and_then(|marker| marker.is_commit_marker(&owner)) == Ok(true)
}

impl From<&OpenTransaction> for SourceTransaction {
    fn from(open: &OpenTransaction) -> Self {
        Self {
            producer: open.key.producer,
            producer_epoch: open.producer_epoch,
            first: open.first,
            timestamp_ms: open.began_ms,
        }
    }
}
