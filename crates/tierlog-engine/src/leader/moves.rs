//! Moving partitions between logs, without their records.
//!
//! The old log closes a partition with a frame, archives up to that, and puts the partition's state in the catalog. The new
//! log finds it there, and writes it as a frame of its own. Each step follows from what is stored, so whoever owns
//! either log next carries on. Until the catalog entry has been sent, the old log can open the partition again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Move;
use tierlog_core::{Epoch, LogId, PartitionId, Result, err};
use tierlog_local::frame::Event;
use tokio::time::{sleep, timeout};

use super::{Leader, archive, commit};
use crate::log::Inner;

/// Partitions are closed once no more than this is left to archive, or after these rounds of archiving.
const LAST_BYTES: u64 = 16 << 20;
const ROUNDS: usize = 4;
/// Leaves room for the epochs of the next log, below Kafka's limit.
const LAST_LEADER_EPOCH: u32 = 1 << 30;
/// How often the bucket is tried while partitions are closed, and how long it has to answer.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

impl Leader {
    pub async fn prepare_to_move(self: &Arc<Self>, moves: &[(PartitionId, LogId)]) -> Result<()> {
        let log = &self.log;
        // With little to archive, nothing else would show that the bucket is gone before the partitions were closed.
        self.probe_the_bucket().await?;
        for &(partition, to) in moves {
            self.check_move(&mut log.lock(), partition, to)?;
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

    fn check_move(&self, inner: &mut Inner, partition: PartitionId, to: LogId) -> Result<()> {
        let log = &self.log;
        if to == log.layout.0 || !log.catalog.placement().logs().any(|known| known == to) {
            return Err(err!(InvalidRequest, "partition {partition} cannot move to log {to}"));
        }
        if log.open_seat(inner, partition)?.written.epoch.0 > LAST_LEADER_EPOCH {
            return Err(err!(
                LimitReached,
                "partition {partition} has moved too often: its leader epochs are used up"
            ));
        }
        Ok(())
    }

    async fn probe_the_bucket(self: &Arc<Self>) -> Result<()> {
        let leader = self.clone();
        let probe = self.log.for_caller(async move { leader.leadership.check().await });
        let late = |_| Err(err!(Unavailable, "{} gave no answer in {PROBE_PATIENCE:?}", self.log.store));
        timeout(PROBE_PATIENCE, probe).await.unwrap_or_else(late)
    }

    pub async fn close_partition(&self, partition: PartitionId, to: LogId) -> Result<()> {
        let leave = |inner: &mut Inner| {
            self.check_move(inner, partition, to)?;
            Ok(Some(Event::Leave(partition, to)))
        };
        self.write_event(leave, |_| ()).await
    }

    /// Lets a closed partition arrive again by the entry that it came by, which changes nothing but that it is open.
    ///
    /// No catalog entry for its move may have been sent. One that landed later would start the next log at an offset
    /// that this one has given out since.
    pub async fn reopen_partition(&self, partition: PartitionId) -> Result<()> {
        let arrive = |inner: &mut Inner| {
            let Some(state) = inner.state.partitions.get(&partition) else { return Ok(None) };
            // An arrival's epoch is the base that the log's own epoch is added to, and that base must stay.
            let unchanged = inner.state.handover(partition, Epoch(0));
            Ok(Some(Event::Arrive(partition, state.entry, Box::new(unchanged))))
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

    /// The partitions that are closed here, and that the catalog still has here.
    pub fn closed_partitions(&self) -> Vec<PartitionId> {
        let inner = self.log.lock();
        let partitions = inner.state.partitions.keys().copied();
        partitions.filter(|partition| self.unrecorded_move(&inner, *partition).is_some()).collect()
    }

    pub fn unrecorded_moves(&self, partitions: &[PartitionId]) -> Vec<Move> {
        let inner = self.log.lock();
        partitions.iter().filter_map(|partition| self.unrecorded_move(&inner, *partition)).collect()
    }

    fn unrecorded_move(&self, inner: &Inner, partition: PartitionId) -> Option<Move> {
        let state = inner.state.partitions.get(&partition)?;
        let to = state.leaving?;
        let is_dead = self.log.catalog.read().is_dead(partition);
        let is_recorded = self.log.catalog.placement().assignment(partition).entry != state.entry;
        if is_dead || is_recorded {
            return None;
        }
        Some(Move {
            partition,
            after: state.entry,
            to,
            handover: inner.state.handover(partition, inner.epoch),
        })
    }

    pub fn start_arrivals(self: &Arc<Self>) {
        self.log.keep("taking partitions in", self, |leader| async move {
            let version = leader.log.catalog.version();
            leader.take_in().await?;
            leader.log.catalog.passes(version).await;
            Ok(())
        });
    }

    async fn take_in(&self) -> Result<()> {
        let log = &self.log;
        let is_due = |inner: &Inner, partition, entry| {
            inner.state.partitions.get(&partition).is_none_or(|it| it.entry < entry)
        };
        let mut due = BTreeMap::<u64, Vec<PartitionId>>::new();
        log.look(|inner| {
            let placement = log.catalog.placement();
            let here = placement.moved().filter(|(_, assignment)| assignment.log == log.layout.0);
            for (partition, assignment) in
                here.filter(|(partition, assignment)| is_due(inner, *partition, assignment.entry))
            {
                due.entry(assignment.entry).or_default().push(partition);
            }
        });
        for (entry, partitions) in due {
            let moves = log.catalog.moves_in(entry).await?;
            for Move { partition, handover, .. } in
                moves.into_iter().filter(|it| partitions.contains(&it.partition))
            {
                let arrive =
                    |_: &mut Inner| Ok(Some(Event::Arrive(partition, entry, Box::new(handover.clone()))));
                self.write_event(arrive, |_| ()).await?;
            }
        }
        Ok(())
    }
}
