//! Everything that follows from a log's frames, but for the records themselves.
//!
//! Checkpoints and manifests store it, in the forms of [`stored`].

mod stored;

use std::ops::Range;

use tierlog_bucket::Removed;
use tierlog_core::batch::Batch;
use tierlog_core::parts::erasures::Erasures;
use tierlog_core::parts::group_records::{GroupRecords, GroupTable};
use tierlog_core::parts::transactions::TransactionTables;
use tierlog_core::parts::{Catalog, EpochHistory, GroupOffsets, Handover, Producers};
use tierlog_core::{Epoch, LogId, Offset, PartitionId, PartitionMap, Position, Result, err};
use tierlog_local::frame::{Content, Event, Frame, Frames, Origin};

pub(crate) type Manifest = tierlog_bucket::Manifest<LogState>;

/// The state after every frame before `position`.
#[derive(Clone, Debug, Default)]
pub(crate) struct LogState {
    pub position: Position,
    /// The first position of each epoch that wrote a frame.
    pub epochs: Vec<(Epoch, Position)>,
    pub partitions: PartitionMap<PartitionState>,
    pub producers: Producers,
    pub groups: GroupOffsets,
    pub transactions: TransactionTables,
    pub group_records: GroupRecords,
    pub erasures: Erasures,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PartitionState {
    /// Its log start offset.
    pub first: Offset,
    /// Its log end offset.
    pub next: Offset,
    pub epochs: EpochHistory,
    /// Holds every batch whose terms are in no index. Lookups scan it.
    pub unindexed: Option<Range<Offset>>,
    /// The catalog entry by which it last came to this log, or 0 if it began here.
    pub entry: u64,
    /// Its leader epoch is this plus the log's.
    pub epoch_base: Epoch,
    /// The log that it goes on in, once it is closed here.
    pub leaving: Option<LogId>,
}

impl PartitionState {
    pub fn leader_epoch(&self, log_epoch: Epoch) -> Epoch {
        Epoch(self.epoch_base.0.saturating_add(log_epoch.0))
    }

    pub fn note_unindexed(&mut self, offsets: Range<Offset>) {
        let old = self.unindexed.take().unwrap_or(offsets.clone());
        self.unindexed = Some(old.start.min(offsets.start)..old.end.max(offsets.end));
    }
}

impl LogState {
    /// A partition's first offset and its next.
    pub fn offsets(&self, partition: PartitionId) -> Range<Offset> {
        self.partitions
            .get(&partition)
            .map_or(Offset(0)..Offset(0), |partition| partition.first..partition.next)
    }

    /// The epoch of the last frame.
    pub fn epoch(&self) -> Epoch {
        self.epochs.last().map_or(Epoch(0), |(epoch, _)| *epoch)
    }

    /// The epoch of the frame at a position, or of the last one before it.
    pub fn epoch_at(&self, position: Position) -> Epoch {
        self.epochs.iter().rfind(|(_, start)| *start <= position).map_or(Epoch(0), |(epoch, _)| *epoch)
    }

    /// The position after the last frame of `epoch`, if it wrote any.
    pub fn end_of_epoch(&self, epoch: Epoch) -> Option<Position> {
        let index = self.epochs.iter().position(|(written, _)| *written == epoch)?;
        Some(self.epochs.get(index + 1).map_or(self.position, |(_, start)| *start))
    }

    /// Checks and applies the frames that lie past this state, in `bytes`, which starts at `start`.
    pub fn replay(&mut self, bytes: &[u8], start: Position) -> Result<()> {
        let Some(rest) = bytes.get((self.position - start) as usize..) else { return Ok(()) };
        let mut frames = Frames::checked(rest, self.position.max(start));
        frames.by_ref().try_for_each(|frame| self.apply(frame))?;
        frames.finish()
    }

    fn apply(&mut self, frame: Frame<'_>) -> Result<()> {
        let content = frame.content()?;
        self.check_next(frame, &content)?;
        self.advance(frame.origin(), frame.bytes().len());
        self.add(frame.origin(), content);
        Ok(())
    }

    /// Checks that a frame can come next. Offsets may skip ahead, as they do over what a repair gave up, but never
    /// go back.
    pub fn check_next(&self, frame: Frame<'_>, content: &Content<'_>) -> Result<()> {
        let reuses_offsets = matches!(content, Content::Batch(stored)
            if stored.batch.base_offset() < self.offsets(stored.partition).end);
        if frame.position != self.position || frame.origin().epoch < self.epoch() || reuses_offsets {
            return Err(err!(Damaged, "the frame at position {} is from another history", frame.position));
        }
        Ok(())
    }

    pub fn add(&mut self, origin: Origin, content: Content<'_>) {
        match content {
            Content::Batch(it) => {
                self.add_batch(origin, it.partition, it.batch, it.batch.base_offset(), it.indexed)
            }
            Content::Event(event) => self.add_event(event),
        }
    }

    /// Moves over a frame of this size.
    pub fn advance(&mut self, origin: Origin, frame_bytes: usize) {
        if origin.epoch > self.epoch() {
            self.epochs.push((origin.epoch, self.position));
        }
        self.position = self.position + frame_bytes as u64;
    }

    pub fn add_batch(
        &mut self,
        origin: Origin,
        id: PartitionId,
        batch: Batch<'_>,
        base: Offset,
        indexed: bool,
    ) {
        let partition = self.partitions.entry(id).or_default();
        partition.next = base + u64::from(batch.span());
        let leader_epoch = partition.leader_epoch(origin.epoch);
        partition.epochs.record(leader_epoch, base);
        if !indexed {
            partition.note_unindexed(base..partition.next);
        }
        if self.transactions.partitions.is_mirrored(id) {
            // Its producer is the source's. One of ours may get the same id, and must not be taken for it.
            self.transactions.partitions.add_mirrored_batch(id, batch, base);
        } else {
            self.producers.record(id, batch, base, leader_epoch, origin.broker_ms);
        }
        if batch.is_control()
            && let Some(sequence) = batch.sequence()
        {
            self.transactions.partitions.end(id, sequence.producer);
        } else if id.is_abort_index()
            && let Ok(aborted) = batch.as_abort_entry()
        {
            self.transactions.partitions.note_aborted(id.visible(), aborted);
        }
    }

    pub fn add_event(&mut self, event: Event) {
        match event {
            Event::EpochStart | Event::Filler(_) => {}
            Event::Trim(id, first) => {
                let partition = self.partitions.entry(id).or_default();
                partition.first = partition.first.max(first);
                partition.next = partition.next.max(first);
                partition.epochs.forget_before(partition.first);
            }
            Event::Commits(group, commits) => {
                self.transactions.offsets.supersede(&group, &commits);
                self.groups.apply(&group, commits);
            }
            Event::Transaction(event) => self.transactions.apply(event, &mut self.groups),
            Event::Group(change) => self.group_records.apply(change),
            Event::Erase(erasure) => {
                for partition in erasure.until.keys() {
                    self.transactions.partitions.note_gaps(*partition);
                }
                self.erasures.add(self.position, erasure);
            }
            Event::Mirror(id, event) => self.transactions.partitions.apply_mirror_event(id, event),
            Event::Leave(id, to) => self.partitions.entry(id).or_default().leaving = Some(to),
            Event::Arrive(id, entry, handover) => {
                let Handover { first, next, epoch, epochs, producers, transactions_and_source } = *handover;
                let partition = self.partitions.entry(id).or_default();
                let first = first.max(partition.first);
                let unindexed = partition.unindexed.take();
                *partition = PartitionState {
                    first,
                    next,
                    epochs,
                    unindexed,
                    entry,
                    epoch_base: epoch,
                    leaving: None,
                };
                partition.epochs.forget_before(first);
                self.producers.take_over(id, producers);
                self.transactions.partitions.take_over(id, transactions_and_source);
            }
        }
    }

    /// What a closed partition takes to its next log from this one, which is in `log_epoch`.
    pub fn handover(&self, id: PartitionId, log_epoch: Epoch) -> Handover {
        let partition = self.partitions.get(&id).cloned().unwrap_or_default();
        let epoch = partition.leader_epoch(log_epoch);
        let producers = self.producers.hand_over(id);
        let transactions_and_source = self.transactions.partitions.hand_over(id);
        let PartitionState { first, next, epochs, .. } = partition;
        Handover { first, next, epoch, epochs, producers, transactions_and_source }
    }

    /// Forgets the leader epochs of trimmed records. A trim does that itself, but an earlier release kept them all.
    pub fn forget_trimmed_epochs(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.epochs.forget_before(partition.first);
        }
    }

    /// Forgets the partitions that are gone for good.
    pub fn forget_dead(&mut self, catalog: &Catalog) {
        let live = |partition| !catalog.is_dead(partition);
        self.partitions.retain(|partition, _| live(*partition));
        self.producers.retain_shards(live);
        self.groups.retain_shards(live);
        self.transactions.partitions.retain(live);
    }

    /// Forgets the erasures whose bytes are gone.
    pub fn forget_erasures(&mut self, removed: &Removed) {
        self.erasures = self.erasures.after(removed.deleted_until);
    }

    /// The groups and transactional ids that the log has anything of.
    pub fn coordinated_names(&self) -> Vec<String> {
        let ids = self.transactions.ids.iter().map(|(id, _)| id);
        let tables =
            [GroupTable::Members, GroupTable::Settings].map(|table| self.group_records.groups(table));
        let others = ids.chain(self.transactions.offsets.groups()).chain(tables.into_iter().flatten());
        others.cloned().chain(self.groups.names(|_| true)).collect()
    }

    /// Checks that the catalog knows every partition here. If not, it would hand their ids out again.
    pub fn check_against(&self, catalog: &Catalog) -> Result<()> {
        let is_unknown = |id: &&PartitionId| catalog.owner(id.visible()).is_none() && !catalog.is_dead(**id);
        match self.partitions.keys().find(is_unknown) {
            None => Ok(()),
            Some(partition) => Err(err!(
                Damaged,
                "the log has records of partition {partition}, which the catalog does not know; put back the newest \
                 objects of meta/catalog/"
            )),
        }
    }
}
