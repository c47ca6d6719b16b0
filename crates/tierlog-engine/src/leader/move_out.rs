//! The first half of moving partitions to other logs. No record is copied.
//!
//! The old log closes a partition with a frame, archives up to that, and puts the partition's state in the catalog.
//! Each step follows from what is stored, so whoever leads the log next carries on. Until the catalog entry has been
//! sent, the old log can open the partition again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tierlog_bucket::Move;
use tierlog_core::{Epoch, LogId, PartitionId, Result, err};
use tierlog_local::frame::Event;
use tokio::time::{sleep, timeout};

use super::Leader;
use crate::job::Job;
use crate::log::{Locked, Log};

/// Partitions are closed once no more than this is left to archive, or after these rounds of archiving.
const LAST_BYTES: u64 = 16 << 20;
const ROUNDS: usize = 4;
/// Leaves room for the epochs of the next log, below Kafka's limit.
const LAST_LEADER_EPOCH: u32 = 1 << 30;
/// How often the bucket is tried while partitions are closed, and how long it has to answer.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Partitions on their way to other logs. Once any is closed, call [`reopen`](Self::reopen) or
/// [`finish`](Self::finish).
pub struct OutgoingMove {
    leader: Arc<Leader>,
    closed: Vec<PartitionId>,
    is_archived: bool,
}

impl OutgoingMove {
    pub(crate) fn new(leader: Arc<Leader>) -> Self {
        Self { leader, closed: Vec::new(), is_archived: false }
    }

    /// With the partitions that an earlier leader closed, and that the catalog still has on this log.
    pub(crate) fn inherited(leader: Arc<Leader>) -> Self {
        let locked = leader.log.lock();
        let is_closed = |partition: &PartitionId| unrecorded_move(&leader.log, &locked, *partition).is_some();
        let closed = locked.state().partitions.keys().copied().filter(is_closed).collect();
        drop(locked);
        Self { leader, closed, is_archived: false }
    }

    /// Whether it has no partition closed.
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty()
    }

    /// Checks the moves and the bucket, and archives most of the log while the partitions still take writes.
    pub fn prepare<'a>(&'a self, moves: &'a [(PartitionId, LogId)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let log = &self.leader.log;
            // With little to archive, nothing else would show that the bucket is gone before the partitions were
            // closed.
            self.probe_bucket().await?;
            for &(partition, to) in moves {
                check_move(log, &mut log.lock(), partition, to)?;
            }
            for _ in 0..ROUNDS {
                if is_nearly_archived(&log.lock()) {
                    break;
                }
                self.leader.archive_all().await?;
            }
            Ok(())
        })
    }

    /// Closes partitions, each for another log, and archives the rest. It fails soon if the bucket stops answering.
    pub fn close<'a>(&'a mut self, moves: &'a [(PartitionId, LogId)]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let leader = &self.leader;
            for &(partition, to) in moves {
                let leave = |locked: &mut Locked| {
                    check_move(&leader.log, locked, partition, to)?;
                    Ok(Some(Event::Leave(partition, to)))
                };
                leader.writer.append_event(leave).await?;
                self.closed.push(partition);
            }
            // A large archive may take long, so it is the bucket's silence that ends the wait, and no deadline.
            tokio::select! {
                biased;
                archived = self.leader.archive_all() => archived?,
                failure = self.probe_bucket_until_it_fails() => failure?,
            }
            self.is_archived = true;
            Ok(())
        })
    }

    /// Gives the move up. After an error, some partitions are still closed.
    ///
    /// A catalog entry that landed after this would start the next log at an offset which this one has given out
    /// since. So it must not be called once the entry may have been sent.
    pub async fn reopen(&mut self) -> Result<()> {
        while let Some(&partition) = self.closed.last() {
            // It arrives again by the entry that it came by, which changes nothing but that it is open.
            let arrive = |locked: &mut Locked| {
                let Some(state) = locked.state().partitions.get(&partition) else { return Ok(None) };
                // An arrival's epoch is the base that the log's own epoch is added to, and that base must stay.
                let unchanged = locked.state().handover(partition, Epoch(0));
                Ok(Some(Event::Arrive(partition, state.entry, Box::new(unchanged))))
            };
            self.leader.writer.append_event(arrive).await?;
            self.closed.pop();
        }
        Ok(())
    }

    /// What the catalog is to be told, if that is safe yet. Ask once, for the reason in [`finish`](Self::finish).
    pub fn archived_moves(&self) -> Option<Vec<Move>> {
        self.is_archived.then(|| self.unrecorded_moves())
    }

    /// Keeps trying until the catalog has the moves or the log stops, whether or not it is waited for.
    ///
    /// While it tries, another broker may record these moves, and a partition come back and be closed again. Worked
    /// out anew, the moves would be that later one, which may yet be given up. So they are worked out once, and each
    /// names the assignment that it ends.
    pub fn finish(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let leader = self.leader.clone();
            let moves = self.unrecorded_moves();
            let is_archived = self.is_archived;
            let record = async move {
                let Leader { log, options, .. } = &*leader;
                if !is_archived {
                    log.retry(Job::MoveOut, options, || leader.archive_all()).await?;
                }
                log.retry(Job::MoveOut, options, || log.catalog().record_moves(&moves)).await
            };
            self.leader.log.host().run(record).await
        })
    }

    fn unrecorded_moves(&self) -> Vec<Move> {
        let log = &self.leader.log;
        let locked = log.lock();
        self.closed.iter().filter_map(|partition| unrecorded_move(log, &locked, *partition)).collect()
    }

    async fn probe_bucket(&self) -> Result<()> {
        let leadership = self.leader.leadership().clone();
        let probe = self.leader.reader.for_caller(async move { leadership.check().await });
        let store = &self.leader.leadership().store;
        let late = |_| Err(err!(Unavailable, "{store} gave no answer in {PROBE_TIMEOUT:?}"));
        timeout(PROBE_TIMEOUT, probe).await.unwrap_or_else(late)
    }

    async fn probe_bucket_until_it_fails(&self) -> Result<()> {
        loop {
            sleep(PROBE_INTERVAL).await;
            self.probe_bucket().await?;
        }
    }
}

fn check_move(log: &Log, locked: &mut Locked, partition: PartitionId, to: LogId) -> Result<()> {
    if to == log.id() || !log.catalog().placement().logs().any(|known| known == to) {
        return Err(err!(InvalidRequest, "partition {partition} cannot move to log {to}"));
    }
    if locked.writable_partition(partition)?.written.epoch.0 > LAST_LEADER_EPOCH {
        return Err(err!(
            LimitReached,
            "partition {partition} has moved too often: its leader epochs are used up"
        ));
    }
    Ok(())
}

fn is_nearly_archived(locked: &Locked) -> bool {
    let is_failing = locked.health().first_failure_of(&[Job::Archive, Job::CommitManifest]).is_some();
    !is_failing && locked.end() - locked.snapshot().archived() <= LAST_BYTES
}

/// The move of a partition that is closed here, if the catalog still has it here.
fn unrecorded_move(log: &Log, locked: &Locked, partition: PartitionId) -> Option<Move> {
    let state = locked.state().partitions.get(&partition)?;
    let to = state.leaving?;
    let is_dead = log.catalog().read().is_dead(partition);
    let is_recorded = log.catalog().placement().assignment(partition).entry != state.entry;
    if is_dead || is_recorded {
        return None;
    }
    let handover = locked.state().handover(partition, locked.epoch());
    Some(Move { partition, after: state.entry, to, handover })
}
