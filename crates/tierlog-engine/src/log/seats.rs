//! Which shards a log serves, under which rules, and how much of each readers can see.

use tierlog_core::parts::WriteRules;
use tierlog_core::{Bounds, Error, Result, ShardId, Want, err};

use super::{Inner, Log};
use crate::ReaderMode;
use crate::state::ShardState;

#[derive(Clone, Copy)]
pub(super) struct Listed {
    rules: WriteRules,
    /// The catalog entry of the shard's present stay, if that is on this log.
    entry: Option<u64>,
}

/// A shard that a log serves.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub rules: WriteRules,
    /// Up to its last record, whether or not readers may see that.
    pub written: Bounds,
    pub is_closed: bool,
}

impl Log {
    fn listed(&self, inner: &mut Inner, shard: ShardId) -> Result<Listed> {
        let (known, known_version) = &mut inner.listed;
        let version = self.catalog.version();
        if std::mem::replace(known_version, version) != version {
            known.clear();
        }
        if let Some(listed) = known.get(&shard) {
            return Ok(*listed);
        }
        let rules = WriteRules::new(&self.catalog.read().topic_of(shard)?.settings, self.options.durability);
        let stay = self.catalog.placement().stay(shard);
        let listed = Listed { rules, entry: (stay.log == self.layout.0).then_some(stay.entry) };
        known.insert(shard, listed);
        Ok(listed)
    }

    /// The rules of a live shard, on whichever log.
    pub fn rules(&self, inner: &mut Inner, shard: ShardId) -> Result<WriteRules> {
        self.listed(inner, shard).map(|listed| listed.rules)
    }

    /// A live shard. An owner serves it only from its arrival until the catalog has it elsewhere.
    pub fn seat(&self, inner: &mut Inner, shard: ShardId) -> Result<Seat> {
        let Listed { rules, entry } = self.listed(inner, shard)?;
        let unwritten = ShardState::default();
        let state = inner.state.shards.get(&shard).unwrap_or(&unwritten);
        if self.reads.is_none() && entry != Some(state.entry) {
            return Err(moving(shard));
        }
        let mut first = state.first;
        if self.reads == Some(ReaderMode::Follow) {
            // A manifest can have a trim before any chunk does, and the archives then go.
            first = first.max(inner.view.manifest.state.offsets(shard).start.min(state.next));
        }
        let written = Bounds { first, end: state.next, epoch: state.leader_epoch(inner.epoch) };
        Ok(Seat { rules, written, is_closed: state.leaving.is_some() })
    }

    /// The same, for a change.
    pub fn open_seat(&self, inner: &mut Inner, shard: ShardId) -> Result<Seat> {
        self.seat(inner, shard).and_then(|seat| if seat.is_closed { Err(moving(shard)) } else { Ok(seat) })
    }

    /// What readers can see of a live shard.
    pub fn bounds(&self, inner: &mut Inner, shard: ShardId) -> Result<Bounds> {
        let written = self.seat(inner, shard)?.written;
        Ok(Bounds { end: inner.holds.first_held(shard).unwrap_or(written.end), ..written })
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

fn moving(shard: ShardId) -> Error {
    err!(NotOwner, "shard {shard} is moving between brokers")
}
