//! Deciding, frame by frame, what one fetch from a source adds to a copy.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;

use super::{MirrorEvent, Source};
use crate::batch::{Batch, CheckedBatch};
use crate::mirror::{Lag, PartitionCopy, SourceBatches, Stage, Tip};
use crate::parts::transactions::PartitionTable;
use crate::{
    Aborted, Decision, Epoch, Error, Offset, OpenTransaction, PartitionId, ProducerIdAndEpoch, Result,
    TopicId, err, limits,
};

/// What to append next.
#[derive(Debug)]
pub enum Step<'a> {
    /// This event.
    Event(MirrorEvent),
    /// A trim. It moves an empty partition's end too.
    Trim(Offset),
    /// A batch, at the partition's end.
    Batch(Cow<'a, CheckedBatch>),
    /// The same for the marker of an open transaction. If that is aborted, its entry goes first.
    Marker {
        /// The marker.
        batch: Cow<'a, CheckedBatch>,
        /// Where the transaction starts.
        first: Offset,
        /// Its entry for the abort index.
        aborted: Option<Aborted>,
    },
}

/// One of the source's batches.
#[derive(Debug)]
struct Piece {
    offsets: Range<Offset>,
    epoch: Option<Epoch>,
    /// `None` if compaction has left it no record. Its producer is then of no use, and an empty marker stops some clients.
    batch: Option<CheckedBatch>,
    is_commit: bool,
}

/// One partition's import in progress.
#[derive(Debug)]
pub struct Importer {
    partition: PartitionId,
    topic: Option<TopicId>,
    from: Offset,
    abandoned: Vec<Offset>,
    pieces: Vec<Piece>,
    /// Why the batch after those is refused.
    refusal: Option<Error>,
    /// Where the copy ends, unless another mirror has written to it meanwhile.
    tip: Tip,
    /// Whether the copy was empty. It is known from the first step on.
    is_first: Option<bool>,
}

impl Importer {
    /// Checks the batches. For compressed ones this is slow.
    pub fn new(partition: PartitionId, fetched: SourceBatches) -> Self {
        let SourceBatches { after, topic, from, abandoned, batches } = fetched;
        let mut pieces = Vec::<Piece>::new();
        let add = |batch: Result<Batch<'_>>| {
            let batch = batch?;
            let earliest = pieces.last().map_or(Offset(0), |last| last.offsets.end);
            let piece = Piece::check(batch, &batches, earliest, from);
            pieces.push(
                piece.map_err(|error| error.context(format_args!("at offset {}", batch.base_offset())))?,
            );
            Ok(())
        };
        let refusal = Batch::each(&batches).try_for_each(add).err();
        if pieces.is_empty() {
            // The copy still moves up to where the source goes on.
            pieces.push(Piece { offsets: from..from, epoch: None, batch: None, is_commit: false });
        }
        Self { partition, topic, from, abandoned, pieces, refusal, tip: after, is_first: None }
    }

    /// The size of its largest batch.
    pub fn largest_batch_bytes(&self) -> usize {
        let batches = self.pieces.iter().filter_map(|piece| piece.batch.as_ref());
        batches.map(|batch| batch.batch().bytes().len()).max().unwrap_or(0)
    }

    /// Whether the copy is still where this import left it. Ask whenever the log's lock has been taken.
    pub fn continues(&mut self, offsets: Range<Offset>, table: &PartitionTable) -> bool {
        let copy = PartitionCopy::of(self.partition, offsets, table);
        let is_first = *self.is_first.get_or_insert(copy.stage == Stage::Empty);
        let is_open = match copy.stage {
            Stage::Empty => is_first,
            Stage::Mirrored => copy.topic.zip(self.topic).is_none_or(|(known, given)| known == given),
            Stage::Own | Stage::Promoted => false,
        };
        is_open && copy.tip == self.tip
    }

    /// Notes where the copy ends after this import's own frames, before the log's lock is let go.
    pub fn pause(&mut self, offsets: Range<Offset>, table: &PartitionTable) {
        self.tip = PartitionCopy::of(self.partition, offsets, table).tip;
    }

    /// What follows in a copy with these offsets, or `None` once it has everything.
    pub fn next_step(
        &self,
        offsets: Range<Offset>,
        table: &PartitionTable,
        now_ms: i64,
    ) -> Result<Option<Step<'_>>> {
        let is_first = self.is_first == Some(true);
        let known = table.source(self.partition);
        let Some(source) = known.filter(|source| !is_first || source.start == self.from) else {
            return Ok(Some(Step::Event(MirrorEvent::Start(self.from))));
        };
        let piece = self.pieces.get(self.pieces.partition_point(|piece| piece.offsets.end <= offsets.end));

        let topic = self.topic.or(source.topic);
        let epoch = piece.map_or(source.next_epoch, |piece| piece.epoch);
        if (topic, epoch) != (source.topic, source.next_epoch) {
            return Ok(Some(Step::Event(MirrorEvent::Source(topic, epoch))));
        }
        if is_first && offsets.end < self.first_stored_offset() {
            return Ok(Some(Step::Trim(self.first_stored_offset())));
        }
        // The first batch may have begun with records that the source had deleted.
        if offsets.start < source.start && source.start <= offsets.end {
            return Ok(Some(Step::Trim(source.start)));
        }
        match piece {
            Some(piece) => self.step_towards(piece, offsets.end, table, now_ms).map(Some),
            None => self.refusal.clone().map_or(Ok(None), Err),
        }
    }

    fn first_stored_offset(&self) -> Offset {
        let first = self.pieces.first().filter(|piece| piece.batch.is_some());
        first.map_or(self.from, |piece| piece.offsets.start.min(self.from))
    }

    fn step_towards<'a>(
        &self,
        piece: &'a Piece,
        end: Offset,
        table: &PartitionTable,
        now_ms: i64,
    ) -> Result<Step<'a>> {
        let Some(batch) = &piece.batch else {
            return self.fill(end..piece.offsets.end, table, now_ms);
        };
        if end < piece.offsets.start {
            return self.fill(end..piece.offsets.start, table, now_ms);
        }
        if end > piece.offsets.start {
            let start = piece.offsets.start;
            return Err(err!(
                InvalidBatch,
                "the batch at offset {start} overlaps the copy, which ends at {end}"
            ));
        }

        let header = batch.batch();
        let Some(sequence) = header.sequence().filter(|_| header.is_transactional()) else {
            return Ok(Step::Batch(Cow::Borrowed(batch)));
        };
        match table.get(self.partition, sequence.producer) {
            Some(open) if header.is_control() => Ok(ending(open, Cow::Borrowed(batch), piece.is_commit, end)),
            None if !header.is_control() => table.check_room().map(|()| Step::Batch(Cow::Borrowed(batch))),
            _ => Ok(Step::Batch(Cow::Borrowed(batch))),
        }
    }

    /// Covers the first of some offsets at which the source has no record.
    fn fill(&self, hole: Range<Offset>, table: &PartitionTable, now_ms: i64) -> Result<Step<'static>> {
        if hole.end - hole.start > limits::MIRROR_GAP_OFFSETS {
            let Range { start, end } = hole;
            return Err(err!(
                InvalidBatch,
                "the source's offsets jump from {start} to {end}, which is over the limit"
            ));
        }
        let abandoned = table.of(self.partition).filter(|open| self.abandoned.contains(&open.first));
        let Some(open) = abandoned.min_by_key(|open| self.urgency(open, hole.start)) else {
            return Ok(Step::Batch(Cow::Owned(CheckedBatch::gap_within(hole))));
        };
        let producer = ProducerIdAndEpoch { id: open.key.producer, epoch: open.producer_epoch };
        let marker = CheckedBatch::marker(producer, Decision::Abort, now_ms);
        Ok(ending(open, Cow::Owned(marker), false, hole.start))
    }

    /// Holes may be fewer than abandoned transactions. One whose producer goes on with records has surely lost its marker,
    /// and must end before those. One whose producer goes on with a marker may have lost nothing. The least comes first.
    fn urgency(&self, open: &OpenTransaction, from: Offset) -> (bool, Offset) {
        let later = self.pieces.iter().filter(|piece| piece.offsets.start >= from);
        let mut batches = later.filter_map(|piece| piece.batch.as_ref()).map(CheckedBatch::batch);
        let next = batches.find(|batch| batch.sequence().is_some_and(|it| it.producer == open.key.producer));
        next.map_or((false, Offset::MAX), |batch| (batch.is_control(), batch.base_offset()))
    }
}

fn ending<'a>(open: &OpenTransaction, batch: Cow<'a, CheckedBatch>, is_commit: bool, at: Offset) -> Step<'a> {
    let aborted = Aborted { first: open.first, last: at, producer: open.key.producer };
    Step::Marker { batch, first: open.first, aborted: (!is_commit).then_some(aborted) }
}

impl Piece {
    /// `earliest` is the end of the batch before it, and `from` the offset that was fetched.
    fn check(batch: Batch<'_>, owner: &Bytes, earliest: Offset, from: Offset) -> Result<Self> {
        let offsets = batch.base_offset()..batch.end_offset();
        if offsets.start < earliest || offsets.end <= from || i64::try_from(offsets.end.0).is_err() {
            return Err(err!(InvalidBatch, "the batch is out of order"));
        }
        let checked = CheckedBatch::check_stored(owner.slice_ref(batch.bytes()))?;
        Ok(Self {
            offsets,
            epoch: batch.known_leader_epoch(),
            is_commit: batch.is_commit_marker(owner)?,
            batch: (!batch.is_gap()).then_some(checked),
        })
    }
}

impl PartitionCopy {
    /// A partition with these offsets, but for its lag.
    pub fn of(partition: PartitionId, offsets: Range<Offset>, table: &PartitionTable) -> Self {
        let source = table.source(partition);
        let stage = match source {
            Some(source) if source.is_promoted => Stage::Promoted,
            // A crash came before its first batch.
            Some(source) if offsets.end < source.start => Stage::Empty,
            Some(_) => Stage::Mirrored,
            None if offsets.end == Offset(0) && table.of(partition).next().is_none() => Stage::Empty,
            None => Stage::Own,
        };
        let of_source = table.of(partition).filter(|open| open.key.is_mirrored());
        Self {
            stage,
            first: offsets.start,
            tip: Tip { offset: offsets.end, epoch: source.and_then(|source| source.epoch) },
            topic: source.and_then(|source| source.topic),
            open: of_source.map(Into::into).collect(),
            committed: source
                .iter()
                .flat_map(|Source { committed, .. }| committed.values().copied())
                .collect(),
            lag: Lag::default(),
        }
    }
}
