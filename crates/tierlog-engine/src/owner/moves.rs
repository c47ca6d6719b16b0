//! Moving shards between logs, without their records.
//!
//! The old log closes a shard with a frame, archives up to that, and puts the shard's state in the catalog. The new
//! log finds it there, and writes it as a frame of its own. Each step follows from what is stored, so whoever owns
//! either log next carries on.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_bucket::Move;
use tierlog_core::{LogId, Result, ShardId, err};
use tierlog_local::frame::Event;

use super::Owner;
use crate::log::Inner;

/// Shards are closed once no more than this is left to archive, or after these rounds of archiving.
const LAST_BYTES: u64 = 16 << 20;
const ROUNDS: usize = 4;
/// Leaves room for the epochs of the next log, below Kafka's limit.
const LAST_LEADER_EPOCH: u32 = 1 << 30;

impl Owner {
    /// Closes shards, each for another log, and waits until the catalog has them there.
    pub async fn move_out(&self, moves: &[(ShardId, LogId)]) -> Result<()> {
        let log = &self.log;
        let check = |inner: &mut Inner, (shard, to): (ShardId, LogId)| {
            if to == log.layout.0 || !log.catalog.placement().logs().any(|known| known == to) {
                return Err(err!(InvalidRequest, "shard {shard} cannot move to log {to}"));
            } else if log.open_seat(inner, shard)?.written.epoch.0 > LAST_LEADER_EPOCH {
                return Err(err!(
                    LimitReached,
                    "shard {shard} has moved too often: its leader epochs are used up"
                ));
            }
            Ok(Some(Event::Leave(shard, to)))
        };
        moves.iter().try_for_each(|it| check(&mut log.lock(), *it).map(drop))?;
        for _ in 0..ROUNDS {
            if log.look(|inner| inner.state.position - inner.view.archived() <= LAST_BYTES) {
                break;
            }
            self.archive_all().await?;
        }
        let close_all = async {
            for it in moves {
                self.write_event(|inner| check(inner, *it), |_| ()).await?;
            }
            Ok(())
        };
        let closed = close_all.await;
        log.update(|_| ());
        closed.and(self.moved_out().await)
    }

    /// Waits until no shard is closed here and still listed here.
    pub async fn moved_out(&self) -> Result<()> {
        let outcome = |inner: &mut Inner| match inner.stopped.clone() {
            None => self.leaving(inner).is_empty().then_some(Ok(())),
            stopped => stopped.map(Err),
        };
        self.log.until(outcome).await
    }

    pub fn start_departures(self: &Arc<Self>) {
        self.log.keep("moving partitions away", self, |owner| async move {
            let any = |inner: &mut Inner| Some(owner.leaving(inner)).filter(|moves| !moves.is_empty());
            let moves = owner.log.until(any).await;
            owner.archive_all().await?;
            let recorded = owner.log.catalog.record(&moves).await;
            owner.log.update(|_| recorded)
        });
    }

    pub fn start_arrivals(self: &Arc<Self>) {
        self.log.keep("taking partitions in", self, |owner| async move {
            let version = owner.log.catalog.version();
            owner.take_in().await?;
            owner.log.catalog.passes(version).await;
            Ok(())
        });
    }

    fn leaving(&self, inner: &Inner) -> Vec<Move> {
        let (catalog, placement) = (self.log.catalog.read(), self.log.catalog.placement());
        let unrecorded = inner.state.shards.iter().filter_map(|(&shard, state)| {
            let to = state
                .leaving
                .filter(|_| placement.stay(shard).entry == state.entry && !catalog.is_dead(shard))?;
            Some(Move { shard, after: state.entry, to, handover: inner.state.handover(shard, inner.epoch) })
        });
        unrecorded.collect()
    }

    async fn take_in(&self) -> Result<()> {
        let log = &self.log;
        let is_due =
            |inner: &Inner, shard, entry| inner.state.shards.get(&shard).is_none_or(|it| it.entry < entry);
        let mut due = BTreeMap::<u64, Vec<ShardId>>::new();
        log.look(|inner| {
            let placement = log.catalog.placement();
            let here = placement.moved().filter(|(_, stay)| stay.log == log.layout.0);
            for (shard, stay) in here.filter(|(shard, stay)| is_due(inner, *shard, stay.entry)) {
                due.entry(stay.entry).or_default().push(shard);
            }
        });
        for (entry, shards) in due {
            let moves = log.catalog.moves_in(entry).await?;
            for Move { shard, handover, .. } in moves.into_iter().filter(|it| shards.contains(&it.shard)) {
                let arrive =
                    |_: &mut Inner| Ok(Some(Event::Arrive(shard, entry, Box::new(handover.clone()))));
                self.write_event(arrive, |_| ()).await?;
            }
        }
        Ok(())
    }
}
