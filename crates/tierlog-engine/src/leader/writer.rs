//! Appending batches, trims and group commits to the log, and saying when each is durable.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tierlog_core::batch::{Batch, CheckedBatch};
use tierlog_core::parts::{Skips, Verdict, WriteRules};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Durability, Epoch, Error, Offset, PartitionId, Placed, ProducerId,
    Result, err, text,
};
use tierlog_local::Spare;
use tierlog_local::frame::{BATCH_OVERHEAD_BYTES, Draft, Event, Origin};

use super::upload;
use crate::log::{Locked, Log, Outcome, Progress, SegmentKind, ServedPartition};

/// The largest frame that is not a batch. It gets a tail chunk to itself, and none may be larger.
const EVENT_BYTES: usize = 2 * tierlog_core::limits::BATCH_BYTES;
/// A producer id is a log in 12 bits, an epoch in 21 and a counter in 30.
const EPOCH_BITS: u32 = 21;
const COUNTER_BITS: u32 = 30;

pub(crate) struct Writer {
    log: Arc<Log>,
    epoch: Epoch,
    segment_bytes: u64,
    /// The log's last epoch that may have begun without records which had been fsynced and acknowledged.
    lossy: Option<Epoch>,
    skips: Skips,
    producer_ids_given: AtomicU64,
}

/// One produce request so far.
#[derive(Default)]
struct Request {
    /// The answer for each batch that has been dealt with, in order.
    places: Vec<Result<Placed>>,
    /// What must be durable before it is acknowledged.
    required: Progress,
    /// Whether a high watermark has risen, and consumers have not been woken since.
    has_risen: bool,
    /// The partitions with a batch that no segment takes. Their other batches are refused with it.
    too_large: BTreeMap<PartitionId, Error>,
}

impl Writer {
    pub(super) fn new(log: Arc<Log>, epoch: Epoch, segment_bytes: u64, lossy: Option<Epoch>) -> Arc<Self> {
        let producer_ids_given = AtomicU64::new(0);
        Arc::new(Self { log, epoch, segment_bytes, lossy, skips: Skips::default(), producer_ids_given })
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    /// Puts the batches in the page cache, and gives their offsets with an acknowledgement that is still to come.
    pub async fn append(&self, batches: &[impl Borrow<Append>]) -> Appended {
        let mut request = Request { places: Vec::with_capacity(batches.len()), ..Request::default() };
        for Append { shard: partition, batch } in batches.iter().map(Borrow::borrow) {
            if let Err(refusal) = self.check_size(BATCH_OVERHEAD_BYTES + batch.batch().bytes().len()) {
                request.too_large.insert(*partition, refusal);
            }
        }
        while self.append_while_they_fit(batches, &mut request) == Outcome::MustWait {
            if let Err(error) = self.log.wait_to_append(SegmentKind::Regular).await {
                request.places.resize(batches.len(), Err(error));
            }
        }
        Appended { places: request.places, durable: self.log.ack(request.required) }
    }

    /// Unless it must wait for a segment, a produce request takes the log's lock only here.
    fn append_while_they_fit(&self, batches: &[impl Borrow<Append>], request: &mut Request) -> Outcome {
        let origin = self.origin();
        let mut outcome = Outcome::Appended;
        let mut locked = self.log.lock();
        for append in batches[request.places.len()..].iter().map(Borrow::borrow) {
            let Some(place) = self.append_one(&mut locked, origin, append, request).transpose() else {
                outcome = Outcome::MustWait;
                break;
            };
            request.places.push(place);
        }
        locked.watermarks_mut().request(request.required);
        upload::wake_if_a_chunk_is_full(&locked);
        drop(locked);
        if std::mem::take(&mut request.has_risen) {
            // A consumer whose batch is still pending finds nothing new, and waits again.
            self.log.consumers().wake_each(batches.iter().map(|append| append.borrow().shard));
        }
        outcome
    }

    /// Gives `None` if the batch must wait for a segment.
    fn append_one(
        &self,
        locked: &mut Locked,
        origin: Origin,
        append: &Append,
        request: &mut Request,
    ) -> Result<Option<Placed>> {
        let partition = append.shard;
        if let Some(refusal) = request.too_large.get(&partition) {
            return Err(refusal.clone());
        }
        locked.health().check_writable()?;
        let ServedPartition { rules, written, .. } = locked.writable_partition(partition)?;
        let batch = rules.admit(&append.batch, origin.broker_ms)?;
        let append_time_ms = rules.stamps_append_time.then_some(origin.broker_ms);
        let placed = Placed { base_offset: written.end, first_offset: written.first, append_time_ms };

        let is_transactional = batch.batch().is_transactional();
        // A transaction that skipped lost batches would be committed without them.
        let lossy = if is_transactional {
            Epoch(0)
        } else {
            self.lossy_leader_epoch(rules.durability, written.epoch)
        };
        let required_now = |locked: &mut Locked| match is_transactional {
            true => locked.required_across_logs(rules.durability),
            false => Progress::required_by(rules.durability, locked.end()),
        };
        let verdict = self.skips.judge(&locked.state().producers, partition, batch.batch(), lossy)?;
        if let Verdict::Duplicate(base_offset) = verdict {
            // The original may not be durable yet, so its retry waits as a new batch would.
            request.required = request.required.max(required_now(locked));
            return Ok(Some(Placed { base_offset, ..placed }));
        }

        if is_transactional {
            check_begun(locked, partition, batch.batch())?;
        }
        let is_pending =
            rules.durability > Durability::Async || (is_transactional && locked.watermarks().is_in_cluster());
        if is_pending {
            locked.watermarks().check_room_for_a_batch()?;
        }
        let is_indexed = self.indexes(rules, &batch);
        let outcome =
            locked.append_batch(origin, partition, &batch, (written.end, written.epoch), is_indexed)?;
        if outcome == Outcome::MustWait {
            return Ok(None);
        }
        let required = required_now(locked);
        if is_pending {
            locked.watermarks_mut().hold_batch(partition, written.end, required);
        } else {
            request.has_risen = true;
        }
        request.required = request.required.max(required);
        Ok(Some(placed))
    }

    /// The last leader epoch of a partition that may have begun with a loss of acknowledged batches.
    ///
    /// After such a loss, a producer's next sequence number skips those that were lost, and refusing it would stall
    /// the producer for ever. Any other gap is a batch that is still on its way through the last leader, which the
    /// next must not overtake. So a gap is allowed only across this epoch.
    fn lossy_leader_epoch(&self, level: Durability, present: Epoch) -> Epoch {
        match self.lossy {
            _ if level == Durability::Async => present,
            Some(lossy) => {
                let epochs_ago = self.epoch.0.saturating_sub(lossy.0);
                Epoch(present.0.saturating_sub(epochs_ago))
            }
            None => Epoch(0),
        }
    }

    /// Moves a partition's first offset up, and waits until that would outlive a power cut at least.
    pub async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let trim = |locked: &mut Locked| {
            locked.writable_partition(partition)?;
            let bounds = locked.bounds(partition)?;
            Bounds { first: Offset(0), ..bounds }.check(before)?;
            Ok((before > bounds.first).then_some(Event::Trim(partition, before)))
        };
        let request = |locked: &mut Locked| {
            let required = required_by(locked, [partition]).max(Progress::fsynced(locked.end()));
            locked.watermarks_mut().request(required);
            (locked.state().offsets(partition).start, required)
        };
        let (first, required) = self.append_event_then(trim, request).await?;
        self.log.consumers().wake_each([partition].into_iter());
        self.log.ack(required).await?;
        Ok(first)
    }

    /// A commit is as durable as the records that it points into.
    pub async fn commit_group(
        &self,
        group: &str,
        commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        let partitions = || commits.iter().map(|(partition, _)| *partition);
        let commit = |locked: &mut Locked| {
            for partition in partitions() {
                locked.rules(partition)?;
            }
            locked.state().groups.check(group, &commits)?;
            Ok((!commits.is_empty()).then(|| Event::Commits(group.to_owned(), commits.clone())))
        };
        let request = |locked: &mut Locked| {
            let required = required_by(locked, partitions());
            if required != Progress::default() {
                locked.watermarks_mut().hold_commits(group, required);
                locked.watermarks_mut().request(required);
            }
            required
        };
        let required = self.append_event_then(commit, request).await?;
        Ok(self.log.ack(required))
    }

    /// Appends the event that `decide` gives, if any. That is asked under the lock, and again after any wait.
    pub async fn append_event(&self, decide: impl Fn(&mut Locked) -> Result<Option<Event>>) -> Result<()> {
        self.append_event_then(decide, |_| ()).await
    }

    /// The same, and calls `then` before the lock is let go.
    pub async fn append_event_then<T>(
        &self,
        decide: impl Fn(&mut Locked) -> Result<Option<Event>>,
        then: impl FnOnce(&mut Locked) -> T,
    ) -> Result<T> {
        loop {
            let needed = {
                let origin = self.origin();
                let locked = &mut *self.log.lock();
                locked.health().check_writable()?;
                let Some(event) = decide(locked)? else { return Ok(then(locked)) };
                let draft = Draft::event(origin, &event);
                self.check_size(draft.size())?;
                if draft.size() > EVENT_BYTES {
                    return Err(err!(TooLarge, "one change may have {}", text::size(EVENT_BYTES as u64)));
                }
                let needed = SegmentKind::for_event(&draft);
                if locked.append_event(origin, draft, event)? == Outcome::Appended {
                    return Ok(then(locked));
                }
                needed
            };
            self.log.wait_to_append(needed).await?;
        }
    }

    /// An id that no other log or epoch gives, so that none needs to be stored.
    pub fn new_producer_id(&self) -> Result<ProducerId> {
        self.log.check_running()?;
        self.next_producer_id()
    }

    /// The same, for a caller that has the log's lock.
    pub fn next_producer_id(&self) -> Result<ProducerId> {
        let log = u64::from(self.log.id().0);
        let epoch = u64::from(self.epoch.0);
        let count = self.producer_ids_given.fetch_add(1, Ordering::Relaxed);
        if count >> COUNTER_BITS != 0 || epoch >> EPOCH_BITS != 0 {
            return Err(err!(Unavailable, "epoch {epoch} has no producer ids left; restart tierlog"));
        }
        let id = (log << EPOCH_BITS | epoch) << COUNTER_BITS | count;
        Ok(ProducerId(id.cast_signed()))
    }

    /// Whether a batch's keys and tags go in the index.
    pub(super) fn indexes(&self, rules: WriteRules, batch: &CheckedBatch) -> bool {
        rules.indexes_keys && batch.terms().len() <= Spare::term_limit(self.segment_bytes)
    }

    pub(super) fn check_size(&self, frame_bytes: usize) -> Result<()> {
        if frame_bytes <= Spare::frame_limit(self.segment_bytes) {
            return Ok(());
        }
        let size = text::size(frame_bytes as u64);
        Err(err!(TooLarge, "a write of {size} does not fit in a segment; raise storage.segment_size"))
    }

    pub fn origin(&self) -> Origin {
        Origin { epoch: self.epoch, broker_ms: self.log.host().now_ms() }
    }
}

/// A batch that came after its marker would hold the last stable offset for ever, or join the next transaction.
fn check_begun(locked: &Locked, partition: PartitionId, batch: Batch<'_>) -> Result<()> {
    let is_begun = batch.sequence().is_some_and(|sequence| {
        let open = locked.state().transactions.partitions.get(partition, sequence.producer);
        open.is_some_and(|open| open.producer_epoch == sequence.epoch && !open.is_aborted)
    });
    if is_begun {
        Ok(())
    } else {
        Err(err!(InvalidTransactionState, "the batch's transaction is not open here"))
    }
}

/// What the durability levels of these partitions ask of the log so far.
pub(super) fn required_by(
    locked: &mut Locked,
    partitions: impl IntoIterator<Item = PartitionId>,
) -> Progress {
    let mut required = Progress::default();
    for partition in partitions {
        if let Ok(rules) = locked.rules(partition) {
            required = required.max(Progress::required_by(rules.durability, locked.end()));
        }
    }
    required
}
