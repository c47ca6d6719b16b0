//! Which partitions a log serves, under which rules, and how much of each readers can see.

use tierlog_core::parts::WriteRules;
use tierlog_core::{Bounds, Error, PartitionId, Result, Want, err};

use super::{Inner, Log};
use crate::ReaderMode;
use crate::state::PartitionState;

#[derive(Clone, Copy)]
pub(super) struct Listed {
    rules: WriteRules,
    /// The catalog entry of the partition's present stay, if that is on this log.
    entry: Option<u64>,
}

/// A partition that a log serves.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub rules: WriteRules,
    /// Up to its last record, whether or not readers may see that.
    pub written: Bounds,
    pub is_closed: bool,
}

impl Log {
    fn listed(&self, inner: &mut Inner, partition: PartitionId) -> Result<Listed> {
        let (known, known_version) = &mut inner.listed;
        let version = self.catalog.version();
        if std::mem::replace(known_version, version) != version {
            known.clear();
        }
        if let Some(listed) = known.get(&partition) {
            return Ok(*listed);
        }
        let rules =
            WriteRules::new(&self.catalog.read().topic_of(partition)?.settings, self.options.durability);
        let assignment = self.catalog.placement().assignment(partition);
        let listed = Listed { rules, entry: (assignment.log == self.layout.0).then_some(assignment.entry) };
        known.insert(partition, listed);
        Ok(listed)
    }

    /// The rules of a live partition, on whichever log.
    pub fn rules(&self, inner: &mut Inner, partition: PartitionId) -> Result<WriteRules> {
        self.listed(inner, partition).map(|listed| listed.rules)
    }

    /// A live partition. A leader serves it only from its arrival until the catalog has it elsewhere.
    pub fn seat(&self, inner: &mut Inner, partition: PartitionId) -> Result<Seat> {
        let Listed { rules, entry } = self.listed(inner, partition)?;
        let unwritten = PartitionState::default();
        let state = inner.state.partitions.get(&partition).unwrap_or(&unwritten);
        if self.reads.is_none() && entry != Some(state.entry) {
            return Err(moving(partition));
        }
        let mut first = state.first;
        if self.reads == Some(ReaderMode::Follow) {
            // A manifest can have a trim before any chunk does, and the archives then go.
            first = first.max(inner.view.manifest.state.offsets(partition).start.min(state.next));
        }
        let written = Bounds { first, end: state.next, epoch: state.leader_epoch(inner.epoch) };
        Ok(Seat { rules, written, is_closed: state.leaving.is_some() })
    }

    /// The same, for a change.
    pub fn open_seat(&self, inner: &mut Inner, partition: PartitionId) -> Result<Seat> {
        self.seat(inner, partition)
            .and_then(|seat| if seat.is_closed { Err(moving(partition)) } else { Ok(seat) })
    }

    /// What readers can see of a live partition.
    pub fn bounds(&self, inner: &mut Inner, partition: PartitionId) -> Result<Bounds> {
        let written = self.seat(inner, partition)?.written;
        Ok(Bounds { end: inner.holds.first_held(partition).unwrap_or(written.end), ..written })
    }

    pub async fn wait_for_records(&self, wants: &[Want]) {
        let idle = || {
            let Ok(mut inner) = self.serving() else { return false };
            wants.iter().all(|want| {
                let offset = inner.view.manifest.contents.past_losses(want.shard, want.offset);
                self.bounds(&mut inner, want.shard).is_ok_and(|bounds| bounds.end == offset)
            })
        };
        self.waiters.wait_while(wants, idle).await;
    }
}

fn moving(partition: PartitionId) -> Error {
    err!(NotOwner, "partition {partition} is moving between brokers")
}
