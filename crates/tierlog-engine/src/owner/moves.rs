//! Moving shards between logs, without their records.
//!
//! The old log closes a shard with a frame, archives up to that, and puts the shard's state in the catalog. The new
//! log finds it there, and writes it as a frame of its own. Each step follows from what is stored, so whoever owns
//! either log next carries on. Until the catalog entry has been sent, the old log can open the shard again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Move;
use tierlog_core::{Epoch, LogId, Result, ShardId, err};
use tierlog_local::frame::Event;
use tokio::time::{sleep, timeout};

use super::{Owner, archive, commit};
use crate::log::Inner;

/// Shards are closed once no more than this is left to archive, or after these rounds of archiving.
const LAST_BYTES: u64 = 16 << 20;
const ROUNDS: usize = 4;
/// Leaves room for the epochs of the next log, below Kafka's limit.
const LAST_LEADER_EPOCH: u32 = 1 << 30;
/// How often the bucket is tried while shards are closed, and how long it has to answer.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

impl Owner {
    pub async fn prepare_to_move(self: &Arc<Self>, moves: &[(ShardId, LogId)]) -> Result<()> {
        let log = &self.log;
        // With little to archive, nothing else would show that the bucket is gone before the shards were closed.
        self.probe_the_bucket().await?;
        for &(shard, to) in moves {
            self.check_move(&mut log.lock(), shard, to)?;
        }
        let is_ready = |inner: &Inner| {
            let is_failing = [archive::JOB, commit::JOB].iter().any(|job| inner.failures.contains_key(job));
            !is_failing && inner.state.position - inner.view.archived() <= LAST_BYTES
        };
        for _ in 0..ROUNDS {
            if log.look(is_ready) {
                break;
            }
            self.archive_all().await?;
        }
        Ok(())
    }

    fn check_move(&self, inner: &mut Inner, shard: ShardId, to: LogId) -> Result<()> {
        let log = &self.log;
        if to == log.layout.0 || !log.catalog.placement().logs().any(|known| known == to) {
            return Err(err!(InvalidRequest, "shard {shard} cannot move to log {to}"));
        }
        if log.open_seat(inner, shard)?.written.epoch.0 > LAST_LEADER_EPOCH {
            return Err(err!(
                LimitReached,
                "shard {shard} has moved too often: its leader epochs are used up"
            ));
        }
        Ok(())
    }

    async fn probe_the_bucket(self: &Arc<Self>) -> Result<()> {
        let owner = self.clone();
        let probe = self.log.for_caller(async move { owner.ownership.check().await });
        let late = |_| Err(err!(Unavailable, "{} gave no answer in {PROBE_PATIENCE:?}", self.log.store));
        timeout(PROBE_PATIENCE, probe).await.unwrap_or_else(late)
    }

    pub async fn close_shard(&self, shard: ShardId, to: LogId) -> Result<()> {
        let leave = |inner: &mut Inner| {
            self.check_move(inner, shard, to)?;
            Ok(Some(Event::Leave(shard, to)))
        };
        self.write_event(leave, |_| ()).await
    }

    /// Lets a closed shard arrive again by the entry that it came by, which changes nothing but that it is open.
    ///
    /// No catalog entry for its move may have been sent. One that landed later would start the next log at an offset
    /// that this one has given out since.
    pub async fn reopen_shard(&self, shard: ShardId) -> Result<()> {
        let arrive = |inner: &mut Inner| {
            let Some(state) = inner.state.shards.get(&shard) else { return Ok(None) };
            // An arrival's epoch is the base that the log's own epoch is added to, and that base must stay.
            let unchanged = inner.state.handover(shard, Epoch(0));
            Ok(Some(Event::Arrive(shard, state.entry, Box::new(unchanged))))
        };
        self.write_event(arrive, |_| ()).await
    }

    /// A large archive may take long, so it is the bucket's silence that ends the wait, and no deadline.
    pub async fn archive_while_the_bucket_answers(self: &Arc<Self>) -> Result<()> {
        let watch_the_bucket = async {
            loop {
                sleep(PROBE_INTERVAL).await;
                self.probe_the_bucket().await?;
            }
        };
        tokio::select! {
            biased;
            archived = self.archive_all() => archived,
            failure = watch_the_bucket => failure,
        }
    }

    /// Keeps trying until the catalog has these moves.
    pub async fn record_moves(&self, moves: &[Move], is_archived: bool) -> Result<()> {
        const JOB: &str = "moving partitions away";
        if !is_archived {
            self.log.persist(JOB, || self.archive_all()).await?;
        }
        self.log.persist(JOB, || self.log.catalog.record(moves)).await
    }

    /// The shards that are closed here, and that the catalog still has here.
    pub fn closed_shards(&self) -> Vec<ShardId> {
        let inner = self.log.lock();
        let shards = inner.state.shards.keys().copied();
        shards.filter(|shard| self.unrecorded_move(&inner, *shard).is_some()).collect()
    }

    pub fn unrecorded_moves(&self, shards: &[ShardId]) -> Vec<Move> {
        let inner = self.log.lock();
        shards.iter().filter_map(|shard| self.unrecorded_move(&inner, *shard)).collect()
    }

    fn unrecorded_move(&self, inner: &Inner, shard: ShardId) -> Option<Move> {
        let state = inner.state.shards.get(&shard)?;
        let to = state.leaving?;
        let is_dead = self.log.catalog.read().is_dead(shard);
        let is_recorded = self.log.catalog.placement().stay(shard).entry != state.entry;
        if is_dead || is_recorded {
            return None;
        }
        Some(Move { shard, after: state.entry, to, handover: inner.state.handover(shard, inner.epoch) })
    }

    pub fn start_arrivals(self: &Arc<Self>) {
        self.log.keep("taking partitions in", self, |owner| async move {
            let version = owner.log.catalog.version();
            owner.take_in().await?;
            owner.log.catalog.passes(version).await;
            Ok(())
        });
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
