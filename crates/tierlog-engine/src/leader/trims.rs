//! Putting trims in a manifest ahead of their frames.
//!
//! A trim usually reaches a manifest by way of a tail chunk or an archive. A full bucket takes neither, and only a
//! trim in a manifest can make room in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Offset, PartitionId, Result};
use tierlog_local::frame::Event;
use tokio::time::Instant;

use crate::log::{Log, Progress};
use crate::state::LogState;

/// How many times in each `delete_grace` the trims are noted while archiving fails.
const NOTES_PER_GRACE: u32 = 8;

/// Partitions' first offsets, by trims that are fsynced.
#[derive(Default)]
pub(crate) struct Trims(BTreeMap<PartitionId, Offset>);

impl Trims {
    /// The trims so far. They are fsynced first: after a power cut the disk would otherwise count records as live
    /// whose archives had been deleted.
    pub async fn fsynced(log: &Log) -> Result<Self> {
        let (trims, end) = {
            let locked = log.lock();
            let trimmed = locked.state().partitions.iter().filter(|(_, state)| state.first > Offset(0));
            (Self(trimmed.map(|(id, state)| (*id, state.first)).collect()), locked.end())
        };
        log.make_durable(Progress::fsynced(end)).await?;
        Ok(trims)
    }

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
