//! What a log's one lock guards, and the changes that must touch several of its parts at once.

use std::ops::Range;
use std::sync::Arc;

use tierlog_core::batch::{CheckedBatch, Term};
use tierlog_core::mirror::PartitionCopy;
use tierlog_core::parts::WriteRules;
use tierlog_core::parts::erasures::Erasures;
use tierlog_core::{Bounds, Durability, Epoch, Error, Offset, PartitionId, Position, RawBounds, Result, err};
use tierlog_local::frame::{Content, Draft, Event, Frame, Origin, StoredBatch};
use tierlog_local::{Segment, Spare};
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::appender::{Appender, Attempt, SegmentKind};
use super::chunks::ChunkLedger;
use super::health::Health;
use super::partitions::PartitionCache;
use super::pause::Pause;
use super::progress::Progress;
use super::watermarks::Watermarks;
use super::{Role, Setup};
use crate::snapshot::Snapshot;
use crate::state::{LogState, Manifest, PartitionState};

pub(crate) struct Locked {
    role: Role,
    /// The epoch of the log's leader.
    epoch: Epoch,
    /// The state after the last frame.
    state: LogState,
    appender: Appender,
    watermarks: Watermarks,
    /// For a leader that numbers its tail chunks.
    ledger: Option<ChunkLedger>,
    snapshot: Arc<Snapshot>,
    health: Health,
    pause: Pause,
    partitions: PartitionCache,
    /// Whether the frames that only tail chunks have are to be brought to the disk.
    is_restore_wanted: bool,
    /// Set by whoever waits for the next append.
    appended: Option<Arc<Notify>>,
    /// Wakes jobs.
    changed: Arc<Notify>,
}

/// A partition that a log serves.
#[derive(Clone, Copy)]
pub(crate) struct ServedPartition {
    pub rules: WriteRules,
    /// Up to its log end offset, which may be above the high watermark.
    pub written: Bounds,
    /// Whether it is closed for a move to another log.
    is_leaving: bool,
}

/// What came of an append.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Outcome {
    Appended,
    /// A frame was not written, though earlier ones may have been: no segment has room, or the log is paused.
    /// [Wait](super::Log::wait_to_append), and go on.
    MustWait,
}

/// Its parts.
impl Locked {
    pub(super) fn new(setup: Setup<'_>, changed: Arc<Notify>) -> Self {
        let Setup { id, role, options, catalog, mut state, snapshot, .. } = setup;
        state.forget_erasures(snapshot.removed());
        let epoch = snapshot.manifest().epoch;
        let numbered = snapshot.manifest().contents.numbered_in(epoch).filter(|_| role == Role::Leader);
        Self {
            role,
            epoch,
            ledger: numbered.map(|numbered| ChunkLedger::new(epoch, numbered.start)),
            appender: Appender::new(options.segment_size, changed.clone()),
            watermarks: Watermarks::new(snapshot.manifest().state.position, state.position),
            state,
            snapshot: Arc::new(snapshot),
            health: Health::default(),
            pause: Pause::default(),
            partitions: PartitionCache::new(catalog, id, options.durability),
            is_restore_wanted: false,
            appended: None,
            changed,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The position after the last frame.
    pub fn end(&self) -> Position {
        self.state.position
    }

    pub fn state(&self) -> &LogState {
        &self.state
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub(super) fn health_mut(&mut self) -> &mut Health {
        &mut self.health
    }

    pub fn pause(&self) -> &Pause {
        &self.pause
    }

    pub fn appender(&self) -> &Appender {
        &self.appender
    }

    pub fn appender_mut(&mut self) -> &mut Appender {
        &mut self.appender
    }

    pub fn watermarks(&self) -> &Watermarks {
        &self.watermarks
    }

    pub fn watermarks_mut(&mut self) -> &mut Watermarks {
        &mut self.watermarks
    }

    pub fn ledger(&self) -> Option<&ChunkLedger> {
        self.ledger.as_ref()
    }

    pub fn ledger_mut(&mut self) -> Option<&mut ChunkLedger> {
        self.ledger.as_mut()
    }

    /// Whether batches are refused for want of disk space.
    pub fn is_disk_full(&self) -> bool {
        self.health.is_out_of_space() && !self.appender.active_takes(SegmentKind::Regular)
    }
}

/// Its partitions.
impl Locked {
    /// The rules of a live partition, whichever log it is on.
    pub fn rules(&mut self, partition: PartitionId) -> Result<WriteRules> {
        self.partitions.get(partition).map(|config| config.rules)
    }

    /// A live partition. A leader serves it only from its arrival until the catalog assigns it to another log.
    pub fn partition(&mut self, partition: PartitionId) -> Result<ServedPartition> {
        let config = self.partitions.get(partition)?;
        let unwritten = PartitionState::default();
        let state = self.state.partitions.get(&partition).unwrap_or(&unwritten);
        if self.role == Role::Leader && config.assigned_by != Some(state.entry) {
            return Err(moving(partition));
        }
        let mut first = state.first;
        if self.role == Role::Follower {
            // A manifest can have a trim before any chunk does, and the archives then go.
            let trimmed = self.snapshot.manifest().state.offsets(partition).start;
            first = first.max(trimmed.min(state.next));
        }
        let mut rules = config.rules;
        // Taking the setting off is no promotion: the source's transactions would stay open.
        rules.is_mirrored |= self.state.transactions.partitions.is_mirrored(partition);
        Ok(ServedPartition {
            rules,
            written: Bounds { first, end: state.next, epoch: state.leader_epoch(self.epoch) },
            is_leaving: state.leaving.is_some(),
        })
    }

    /// The same, unless it is closed for a move.
    pub fn writable_partition(&mut self, partition: PartitionId) -> Result<ServedPartition> {
        let served = self.partition(partition)?;
        if served.is_leaving { Err(moving(partition)) } else { Ok(served) }
    }

    /// What consumers can see of a live partition: from its log start offset to its high watermark.
    pub fn bounds(&mut self, partition: PartitionId) -> Result<Bounds> {
        let written = self.partition(partition)?.written;
        // A copy may start inside its first batch, and is trimmed to there while that is still pending.
        let end = self.watermarks.high_watermark(partition, written.end).max(written.first);
        Ok(Bounds { end, ..written })
    }

    /// The same, with its last stable offset.
    pub fn raw_bounds(&mut self, partition: PartitionId) -> Result<RawBounds> {
        let bounds = self.bounds(partition)?;
        let open = [
            self.state.transactions.partitions.first_open(partition),
            self.watermarks.first_ending(partition),
        ];
        let stable = open.into_iter().flatten().fold(bounds.end, Offset::min).max(bounds.first);
        let has_gaps = self.state.transactions.partitions.has_gaps(partition)
            || self.snapshot.removed().partitions.contains_key(&partition)
            || (self.state.partitions.get(&partition).is_some_and(|it| it.entry > 0)
                && self.rules(partition)?.is_compacted);
        Ok(RawBounds { bounds, stable, has_gaps })
    }

    /// A partition as a mirror's copy, but for its lag.
    pub fn describe_copy(&self, partition: PartitionId) -> PartitionCopy {
        PartitionCopy::of(partition, self.state.offsets(partition), &self.state.transactions.partitions)
    }

    /// The erasures whose records the snapshot may still have. Once the archives are rewritten, only a reader of
    /// trimmed records reaches the old ones.
    pub fn erasures_to_hide(&self) -> Option<Erasures> {
        let erasures = &self.state.erasures;
        let reads_old_archives = self.role == Role::PointInTime { with_trimmed: true };
        let is_stored = reads_old_archives || erasures.last_position() > self.snapshot.removed().erased_until;
        (is_stored && !erasures.is_empty()).then(|| erasures.clone())
    }

    /// The offset after a partition's last aborted transaction. One that has yet to arrive would seem to have none.
    pub fn aborted_until(&mut self, partition: PartitionId) -> Result<Offset> {
        self.partition(partition)?;
        Ok(self.state.transactions.partitions.aborted_until(partition))
    }

    /// Checks that a partition is open on this log, even if its topic is deleted. Gives the entry that it came by.
    pub fn check_carries(&self, partition: PartitionId) -> Result<u64> {
        let catalog = self.partitions.catalog();
        let assignment = catalog.placement().assignment(partition);
        let state = self.state.partitions.get(&partition);
        let is_open =
            state.map_or(assignment.entry == 0, |it| it.entry == assignment.entry && it.leaving.is_none());
        if assignment.log == self.partitions.log() && is_open {
            Ok(assignment.entry)
        } else {
            Err(moving(partition))
        }
    }

    /// For corrections that no frame records: those of a read-only broker's own view, and those of a repair.
    pub fn correct_partition(&mut self, partition: PartitionId, correct: impl FnOnce(&mut PartitionState)) {
        if let Some(state) = self.state.partitions.get_mut(&partition) {
            correct(state);
        }
    }

    pub fn forget_dead_partitions(&mut self) {
        self.state.forget_dead(&self.partitions.catalog().read());
    }
}

/// Appending. The state changes only once its frame is written.
impl Locked {
    /// Appends a leader's batch, with the base offset and leader epoch that it has been given.
    pub fn append_batch(
        &mut self,
        origin: Origin,
        partition: PartitionId,
        batch: &CheckedBatch,
        (base_offset, leader_epoch): (Offset, Epoch),
        is_indexed: bool,
    ) -> Result<Outcome> {
        let mut draft = Draft::batch(origin, partition, batch, (base_offset, leader_epoch), is_indexed);
        let outcome = self.append_in_epoch(origin, &mut draft, SegmentKind::Regular)?;
        if outcome == Outcome::Appended {
            self.state.add_batch(origin, partition, batch.batch(), base_offset, is_indexed);
        }
        Ok(outcome)
    }

    /// Appends a leader's event, of which `draft` is the frame.
    pub fn append_event(&mut self, origin: Origin, mut draft: Draft<'_>, event: Event) -> Result<Outcome> {
        let needed = SegmentKind::for_event(&draft);
        let outcome = self.append_in_epoch(origin, &mut draft, needed)?;
        if outcome == Outcome::Appended {
            self.state.add_event(event);
        }
        Ok(outcome)
    }

    /// Appends a frame of the leader's to a follower's log, byte for byte. Segments end where the leader's do.
    pub fn append_copy(&mut self, copy: CopiedFrame<'_>) -> Result<Outcome> {
        let CopiedFrame { frame, content, batch, terms, begins_segment } = copy;
        let origin = frame.origin();
        self.health.check_writable()?;
        self.state.check_next(frame, &content)?;
        // Truncation after a failover relies on each segment having frames of one epoch.
        if begins_segment || origin.epoch != self.state.epoch() {
            self.seal();
        }
        let outcome =
            self.append_frame(origin, &mut Draft::copy(frame, batch, terms), SegmentKind::Regular)?;
        if outcome == Outcome::Appended {
            self.state.add(origin, content);
            self.seal_if_archived();
        }
        Ok(outcome)
    }

    /// Appends a frame that changes nothing but the log's last epoch.
    pub fn append_epoch_start(&mut self, origin: Origin, needed: SegmentKind) -> Result<Outcome> {
        self.append_frame(origin, &mut Draft::event(origin, &Event::EpochStart), needed)
    }

    /// An epoch's start is written with its first frame, so an idle leader writes nothing.
    fn append_in_epoch(
        &mut self,
        origin: Origin,
        draft: &mut Draft<'_>,
        needed: SegmentKind,
    ) -> Result<Outcome> {
        if self.pause.holds_appends() {
            return Ok(Outcome::MustWait);
        }
        if self.state.epoch() != origin.epoch && self.append_epoch_start(origin, needed)? == Outcome::MustWait
        {
            return Ok(Outcome::MustWait);
        }
        self.append_frame(origin, draft, needed)
    }

    /// The frame must fit in an empty segment.
    fn append_frame(
        &mut self,
        origin: Origin,
        draft: &mut Draft<'_>,
        needed: SegmentKind,
    ) -> Result<Outcome> {
        loop {
            match self.appender.append(draft, needed, self.state.position)? {
                Attempt::Written => break,
                Attempt::SegmentFull => self.seal(),
                Attempt::NoSegment => {}
            }
            let Some(spare) = self.appender.take_spare() else { return Ok(Outcome::MustWait) };
            self.roll(spare, SegmentKind::Regular);
        }
        self.state.advance(origin, draft.size());
        self.watermarks.note_append();
        if let Some(appended) = self.appended.take() {
            appended.notify_waiters();
        }
        Ok(Outcome::Appended)
    }

    /// Appends a batch that the leader has made, at the end of a partition or of its abort index.
    pub fn append_own_batch(
        &mut self,
        origin: Origin,
        partition: PartitionId,
        batch: &CheckedBatch,
    ) -> Result<Outcome> {
        let unwritten = PartitionState::default();
        let state = self.state.partitions.get(&partition).unwrap_or(&unwritten);
        self.append_batch(origin, partition, batch, (state.next, state.leader_epoch(self.epoch)), true)
    }

    /// Resolves at the next append.
    pub fn next_append(&mut self) -> OwnedNotified {
        self.appended.get_or_insert_default().clone().notified_owned()
    }

    /// Seals the active segment, if there is one with anything in it.
    pub fn seal(&mut self) {
        self.appender.seal(&self.state);
    }

    /// Seals it, and makes `spare` the active segment.
    pub fn roll(&mut self, spare: Spare, kind: SegmentKind) {
        let segment = self.appender.roll(spare, kind, &self.state);
        self.add_segment(segment);
    }

    pub fn pause_appends(&mut self) {
        self.pause.begin(self.state.position);
    }

    pub fn resume_appends(&mut self) {
        self.pause.end();
    }

    /// Refuses writes from now on.
    pub fn begin_closing(&mut self) {
        self.health.begin_closing();
    }
}

/// Becoming durable.
impl Locked {
    /// Gives the positions that an fsync which begins now makes durable.
    pub fn begin_fsync(&mut self) -> Range<Position> {
        self.watermarks.begin_fsync(self.state.position);
        self.appender.note_fsync_began();
        self.watermarks.fsync().finished()..self.state.position
    }

    /// See [`Watermarks::required_across_logs`]. It is for the log so far.
    pub fn required_across_logs(&mut self, level: Durability) -> Progress {
        let wanted_replica = self.watermarks.wants_replica();
        let required = self.watermarks.required_across_logs(level, self.state.position);
        if self.watermarks.wants_replica() && !wanted_replica {
            self.changed.notify_waiters();
        }
        required
    }

    /// Asks for [`Self::required_across_logs`], and gives it to wait on.
    pub fn request_across_logs(&mut self, level: Durability) -> Progress {
        let required = self.required_across_logs(level);
        self.watermarks_mut().request(required);
        required
    }

    pub fn begin_upload(&mut self, until: Position) {
        self.watermarks.begin_upload(until, self.state.position);
    }

    /// Has the chunks that are cut from now on numbered.
    pub fn begin_numbering(&mut self) {
        self.ledger = Some(ChunkLedger::new(self.epoch, self.watermarks.upload().begun()));
    }

    pub fn set_followers_keep_up(&mut self, followers_keep_up: bool) {
        self.watermarks.set_followers_keep_up(followers_keep_up, self.state.position);
    }

    pub(super) fn advance(&mut self, reached: Progress) -> Vec<PartitionId> {
        self.watermarks.advance(reached, self.state.position)
    }
}

/// Replacing the snapshot. Whoever holds the old one keeps it as it was.
impl Locked {
    pub fn add_segment(&mut self, segment: Arc<Segment>) {
        Arc::make_mut(&mut self.snapshot).add_segment(segment);
    }

    /// Says whether the snapshot had it.
    pub fn remove_segment(&mut self, segment: &Arc<Segment>) -> bool {
        Arc::make_mut(&mut self.snapshot).remove_segment(segment)
    }

    pub(super) fn drop_all_segments(&mut self) {
        self.appender.clear();
        Arc::make_mut(&mut self.snapshot).clear_segments();
    }

    /// Takes the manifest that this log's leader has just committed.
    pub fn set_manifest(&mut self, manifest: Arc<Manifest>) {
        if let Some(ledger) = &mut self.ledger
            && let Some(numbered) = manifest.contents.numbered_in(self.epoch)
        {
            ledger.count_from(numbered.first);
        }
        self.state.forget_erasures(&manifest.contents.removed);
        Arc::make_mut(&mut self.snapshot).set_manifest(manifest);
    }

    /// Takes a manifest that another broker has committed, unless this log has a later one.
    pub fn adopt_manifest(&mut self, manifest: Arc<Manifest>) {
        let known = self.snapshot.manifest();
        if (manifest.epoch, manifest.number) > (known.epoch, known.number) {
            // Such a log gets no more frames, so it hears of later erasures only here.
            if matches!(self.role, Role::PointInTime { .. }) {
                for (position, erasure) in manifest.state.erasures.iter() {
                    self.state.erasures.add(position, erasure.clone());
                }
            }
            // The same goes for trims. Trimmed records may outlast the entries that say which of them were aborted.
            if self.role == (Role::PointInTime { with_trimmed: false }) {
                for (id, state) in &mut self.state.partitions {
                    state.first = state.first.max(manifest.state.offsets(*id).start.min(state.next));
                }
            }
            self.set_manifest(manifest);
            self.seal_if_archived();
            // A cluster's follower has nothing else that forgets them, for as long as it follows.
            self.forget_dead_partitions();
        }
    }

    /// A follower hears of a seal with the next frame, which an idle log may never write. Its copy of the segment, with
    /// any erased records, would then never be evicted.
    fn seal_if_archived(&mut self) {
        if self.state.position == self.snapshot.archived() {
            self.seal();
        }
    }

    pub fn note_leader_epoch(&mut self, epoch: Epoch) {
        self.epoch = self.epoch.max(epoch);
    }

    /// Takes a manifest's state in place of frames whose chunks have gone.
    pub fn skip_to(&mut self, manifest: &Arc<Manifest>) {
        self.seal();
        let skipped = self.state.position.max(manifest.contents.archived)..manifest.state.position;
        self.state = LogState::clone(&manifest.state);
        Arc::make_mut(&mut self.snapshot).add_unrestored(skipped);
        // That state may have forgotten an erasure, whose records the last manifest's archives still have.
        self.adopt_manifest(manifest.clone());
        self.watermarks.request(Progress::fsynced(manifest.state.position));
    }

    /// Leaders and followers ask at once. A read-only broker asks only when a read needs those frames.
    pub fn request_restore(&mut self) {
        self.is_restore_wanted = true;
    }

    pub fn is_restore_wanted(&self) -> bool {
        self.is_restore_wanted
    }
}

/// A frame from the leader that has been checked, with what was read from it outside the lock.
pub(crate) struct CopiedFrame<'a> {
    pub frame: Frame<'a>,
    pub content: Content<'a>,
    pub batch: Option<StoredBatch<'a>>,
    /// The keys and tags to index.
    pub terms: &'a [Term],
    /// Whether it is the first of one of the leader's segments.
    pub begins_segment: bool,
}

fn moving(partition: PartitionId) -> Error {
    err!(NotOwner, "partition {partition} is moving between brokers")
}
