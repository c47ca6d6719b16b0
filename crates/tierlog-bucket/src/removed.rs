//! What a manifest says about the records that have been taken out of its archives.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::{Offset, PartitionId, Position};

/// How far compaction, erasure and purging have come in one log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    /// The partitions that have been compacted, or had a key erased.
    pub partitions: BTreeMap<PartitionId, Rewritten>,
    /// A segment that starts before this may hold erased or purged records, and no disk keeps it.
    pub evict_before: Position,
    /// Rises when erased or purged records have gone, so that caches drop what they have of this log.
    pub generation: u64,
    /// Since when there have been dead records that no purge has reached.
    pub dead_since_ms: Option<i64>,
    /// No live archive or index run has anything of the erasures up to this position.
    pub erased_until: Position,
    /// Nor has any other object of those up to this one, which are forgotten.
    pub deleted_until: Position,
    /// The erasures between the two, oldest first.
    pub awaiting_deletion: Vec<AwaitingDeletion>,
}

/// Erasures whose records may still be in objects that are marked for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwaitingDeletion {
    /// The position of the last of them.
    pub until: Position,
    /// No such object was marked later than this.
    pub marked_by_ms: i64,
}

/// How far one partition's archives have been rewritten.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewritten {
    /// No record before this, in whichever log, supersedes one in this log's archives.
    pub clean_until: Offset,
    /// The furthest that a finished erasure held.
    pub erased_until: Offset,
    /// The tombstones before this have had their grace.
    pub expired_until: Offset,
    /// Where the later ones are, oldest first.
    pub tombstones: Vec<Tombstones>,
}

/// Compacted offsets that have tombstones, or markers that may outlast their transactions' records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstones {
    /// The offsets.
    pub offsets: Range<Offset>,
    /// When their grace began: once no log had an older value of their keys.
    pub since_ms: Option<i64>,
}

impl Removed {
    /// A partition's offsets before this are read from the archives alone. A segment may have an older form of them,
    /// with an erased record, or with a value whose tombstone has gone.
    pub fn rewritten_until(&self, partition: PartitionId) -> Offset {
        self.partitions.get(&partition).map_or(Offset(0), |it| it.clean_until.max(it.erased_until))
    }

    /// See [`Rewritten::clean_until`].
    pub fn clean_until(&self, partition: PartitionId) -> Offset {
        self.partitions.get(&partition).map_or(Offset(0), |it| it.clean_until)
    }
}
