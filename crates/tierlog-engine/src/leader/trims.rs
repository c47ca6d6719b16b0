//! Putting trims in a manifest ahead of their frames.
//!
//! A trim usually reaches a manifest by way of a tail chunk or an archive. A full bucket takes neither, and only a
//! trim in a manifest can make room in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Durability, Offset, PartitionId, Result};
use tierlog_local::frame::Event;
use tokio::time::Instant;

use super::{Leader, archive, ship};
use crate::log::Marks;
use crate::state::LogState;

/// How many times in each `delete_grace` the trims are noted while archiving fails.
const NOTES_PER_GRACE: u32 = 8;

/// Partitions' first offsets, by trims that are synced.
#[derive(Default)]
pub(crate) struct Trims(BTreeMap<PartitionId, Offset>);

impl Trims {
    pub fn first(&self, partition: PartitionId) -> Offset {
        self.0.get(&partition).copied().unwrap_or_default()
    }

    /// Trims an earlier state as far as it has records. Its ends stay, as later frames must still follow from it.
    pub fn apply_to(&self, state: &mut LogState) {
        for (&partition, &first) in &self.0 {
            let held = state.offsets(partition);
            let first = first.min(held.end);
            if first > held.start {
                state.add_event(Event::Trim(partition, first));
            }
        }
    }
}

impl Leader {
    /// The trims so far. They are synced first: after a power cut the disk would otherwise count records as live
    /// whose archives had been deleted.
    pub async fn synced_trims(&self) -> Result<Trims> {
        let (trims, written) = self.log.look(|inner| {
            let trimmed = inner.state.partitions.iter().filter(|(_, partition)| partition.first > Offset(0));
            (Trims(trimmed.map(|(id, partition)| (*id, partition.first)).collect()), inner.state.position)
        });
        self.log.make_durable(Marks::needed(Durability::Sync, written)).await?;
        Ok(trims)
    }

    /// Whether the last attempt to put frames in the bucket failed.
    pub fn uploads_fail(&self) -> bool {
        self.log.look(|inner| [ship::JOB, archive::JOB].iter().any(|job| inner.failures.contains_key(job)))
    }
}

/// The trims as they were at some moments, to tell which records have been dead for a whole `delete_grace`.
#[derive(Default)]
pub(super) struct TrimHistory {
    /// Oldest first.
    recent: VecDeque<(Instant, Trims)>,
    past_grace: Arc<Trims>,
}

impl TrimHistory {
    pub fn wants_note(&self, grace: Duration) -> bool {
        self.recent.back().is_none_or(|(at, _)| at.elapsed() >= grace / NOTES_PER_GRACE)
    }

    pub fn note(&mut self, trims: Trims) {
        self.recent.push_back((Instant::now(), trims));
    }

    /// The newest that were noted at least `grace` ago.
    pub fn past(&mut self, grace: Duration) -> Arc<Trims> {
        while let Some((_, trims)) = self.recent.pop_front_if(|(at, _)| at.elapsed() >= grace) {
            self.past_grace = Arc::new(trims);
        }
        self.past_grace.clone()
    }
}
