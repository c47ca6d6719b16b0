//! How far the log is synced, copied and shipped, and who waits for that: writers, and readers of what they wrote.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Ack, Durability, Error, ErrorKind, Offset, PartitionId, Position, Result, closed, err};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Inner, Log, PATIENCE};

/// The most batches that may wait for their level. It bounds memory while the bucket is down.
const MAX_HELD: usize = 1 << 20;

/// A position on the disk, one on the followers or in the bucket, and one in the bucket: how far the log has come, or how far it must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub synced: Position,
    pub replicated: Position,
    pub shipped: Position,
}

impl Marks {
    /// What `level` asks of the frames before `end`.
    pub fn needed(level: Durability, end: Position) -> Self {
        match level {
            Durability::Async => Self::default(),
            Durability::Sync => Self { synced: end, ..Self::default() },
            Durability::Replica => Self { replicated: end, ..Self::default() },
            // `bucket`, which is the most that any level can ask.
            _ => Self { shipped: end, ..Self::default() },
        }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            synced: self.synced.max(other.synced),
            replicated: self.replicated.max(other.replicated),
            shipped: self.shipped.max(other.shipped),
        }
    }

    fn covers(self, needed: Self) -> bool {
        self.join(needed) == self
    }
}

#[derive(Debug)]
pub(super) struct Progress {
    pub reached: Marks,
    pub failure: Option<Error>,
}

/// A job's place behind the end of the log. A write wakes the job only if that changes when it is due.
#[derive(Debug)]
pub(crate) struct Lag {
    /// It has finished with everything before this.
    pub done: Position,
    /// It has begun on everything before this.
    pub taken: Position,
    wanted: Position,
    /// When the oldest frame that it has not begun on was written.
    since: Option<Instant>,
    /// The end of each run that it has begun on, and when the run's first frame was written.
    begun: VecDeque<(Position, Instant)>,
    pub wake: Arc<Notify>,
}

impl Lag {
    pub(super) fn new(done: Position, end: Position) -> Self {
        let since = (end > done).then(Instant::now);
        Self { done, taken: done, wanted: end, since, begun: VecDeque::new(), wake: Arc::default() }
    }

    pub(super) fn note_write(&mut self) {
        if self.since.is_none() {
            self.since = Some(Instant::now());
            self.wake.notify_one();
        }
    }

    /// Asks for everything before `position` as soon as can be.
    pub fn want(&mut self, position: Position) {
        if !self.is_wanted() && position > self.taken {
            self.wake.notify_one();
        }
        self.wanted = self.wanted.max(position);
    }

    pub fn is_wanted(&self) -> bool {
        self.wanted > self.taken
    }

    /// The age of the oldest frame that it has not finished with, in a log that ends at `end`.
    pub fn age(&self, end: Position) -> Duration {
        let oldest = self.begun.iter().find(|(until, _)| *until > self.done).map(|(_, since)| *since);
        oldest.or(self.since).filter(|_| self.done < end).map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// When the job is due if nobody asks, given how long a frame may wait.
    pub fn deadline(&self, interval: Duration) -> Option<Instant> {
        self.since?.checked_add(interval)
    }

    /// Notes that the job has begun on everything before `position`, in a log that ends at `end`.
    pub fn take(&mut self, position: Position, end: Position) {
        self.begun.retain(|(until, _)| *until > self.done);
        self.begun.extend(self.since.filter(|_| position > self.taken).map(|since| (position, since)));
        self.taken = self.taken.max(position);
        self.since = self.since.filter(|_| self.taken < end);
    }
}

/// The writes that readers may not see yet.
#[derive(Debug, Default)]
pub(crate) struct Holds {
    /// What each batch needs, and its first offset.
    partitions: BTreeMap<PartitionId, VecDeque<(Marks, Offset)>>,
    count: usize,
    groups: BTreeMap<String, Marks>,
}

impl Holds {
    pub fn check_room(&self) -> Result<()> {
        if self.count < MAX_HELD {
            return Ok(());
        }
        Err(err!(Unavailable, "{MAX_HELD} batches are already waiting to become durable"))
    }

    pub fn hold(&mut self, partition: PartitionId, base_offset: Offset, needed: Marks) {
        self.partitions.entry(partition).or_default().push_back((needed, base_offset));
        self.count += 1;
    }

    pub fn hold_group(&mut self, group: &str, needed: Marks) {
        let held = self.groups.entry(group.to_owned()).or_default();
        *held = held.join(needed);
    }

    /// A partition's high watermark, unless that is its end.
    pub fn first_held(&self, partition: PartitionId) -> Option<Offset> {
        self.partitions.get(&partition)?.front().map(|(_, base_offset)| *base_offset)
    }

    /// What a group's commits still need.
    pub fn of_group(&self, group: &str) -> Marks {
        self.groups.get(group).copied().unwrap_or_default()
    }

    /// Gives the partitions whose high watermarks have risen.
    fn release(&mut self, reached: Marks) -> Vec<PartitionId> {
        let mut risen = Vec::new();
        self.groups.retain(|_, needed| !reached.covers(*needed));
        self.partitions.retain(|partition, held| {
            let met = held.iter().take_while(|(needed, _)| reached.covers(*needed)).count();
            held.drain(..met);
            self.count -= met;
            risen.extend((met > 0).then_some(*partition));
            !held.is_empty()
        });
        risen
    }
}

impl Inner {
    /// Asks for a sync, a chunk or both.
    pub fn ask(&mut self, needed: Marks) {
        self.flush.want(needed.synced);
        self.ship.want(if self.has_copies { needed.shipped } else { needed.shipped.max(needed.replicated) });
    }

    /// Says whether followers can be counted on. Writes that waited for them go to the bucket if not.
    pub fn count_on_copies(&mut self, has_copies: bool) {
        if std::mem::replace(&mut self.has_copies, has_copies) && !has_copies {
            self.ship.want(self.state.position);
        }
    }
}

impl Log {
    /// Notes that the log has come this far. Readers are let in before writers are told.
    pub fn reach(&self, marks: Marks) {
        let (reached, risen) = {
            let inner = &mut *self.lock();
            let synced = inner.flush.done;
            let shipped = inner.ship.done;
            let reached =
                Marks { synced, replicated: inner.replicated.max(marks.shipped), shipped }.join(marks);
            inner.flush.done = reached.synced;
            inner.replicated = reached.replicated;
            inner.ship.done = reached.shipped;
            inner.ship.take(reached.shipped, inner.state.position);
            (reached, inner.holds.release(reached))
        };
        risen.into_iter().for_each(|partition| self.waiters.wake(partition));
        self.progress.send_modify(|progress| progress.reached = progress.reached.join(reached));
    }

    pub fn reached_so_far(&self) -> Marks {
        self.progress.borrow().reached
    }

    /// A caller's wait for what has been [asked](Inner::ask) for.
    pub fn ack(&self, needed: Marks) -> Ack {
        if needed == Marks::default() {
            return Ack::done();
        }
        let reached = self.reached(needed);
        Ack::after(async move {
            let late = |_| Err(err!(Unavailable, "the write has not become durable in {PATIENCE:?}"));
            tokio::time::timeout(PATIENCE, reached).await.unwrap_or_else(late)
        })
    }

    /// Asks for `needed`, and waits for as long as it takes.
    pub async fn make_durable(&self, needed: Marks) -> Result<()> {
        self.lock().ask(needed);
        self.reached(needed).await
    }

    fn reached(&self, needed: Marks) -> impl Future<Output = Result<()>> + Send + use<> {
        let mut progress = self.progress.subscribe();
        async move {
            let ended = progress.wait_for(|now| now.failure.is_some() || now.reached.covers(needed)).await;
            let now = ended.map_err(|_| closed())?;
            match &now.failure {
                Some(why) if why.kind() == ErrorKind::SyncFailed || !now.reached.covers(needed) => {
                    Err(why.clone())
                }
                _ => Ok(()),
            }
        }
    }

    /// Ends every wait, now and from now on.
    pub(super) fn fail_waits(&self, why: Error) {
        self.progress.send_modify(|progress| _ = progress.failure.get_or_insert(why));
    }
}
