//! Checking one object from end to end, and noting what is sound in it and what is not.

use std::ops::Range;

use futures_util::{StreamExt, stream};
use tierlog_bucket::Store;
use tierlog_bucket::archive::{ArchiveReader, SealedBlock};
use tierlog_bucket::layout::{Layout, Object};
use tierlog_bucket::runs::{Run, RunReader};
use tierlog_bucket::tree::{Child, Row};
use tierlog_core::batch::Batch;
use tierlog_core::{Error, ErrorKind, Offset, PartitionId, Position, Result, err};
use tierlog_local::frame::Frames;

use crate::coverage::Coverage;
use crate::exposed::Exposed;
use crate::remote::{RemoteLog, RemoteTier};

pub(crate) const OBJECTS_AT_ONCE: usize = 4;

/// The outcome of reading some objects.
#[derive(Default)]
pub(crate) struct Seen {
    pub objects: u64,
    pub bytes: u64,
    /// The offsets of which a sound copy was read.
    pub sound: Coverage,
    /// How many of those hold no record: they are markers, or have been removed.
    pub empty_offsets: u64,
    /// The same for each block that has any, until it is merged.
    sparse_blocks: Vec<(PartitionId, Range<Offset>, u64)>,
    pub damage: Vec<Damage>,
    /// Counted from the state at which the bucket's unbroken run of chunks ends.
    pub exposed: Exposed,
}

pub(crate) struct Damage {
    pub error: Error,
    pub place: Place,
}

/// Where damage was found.
pub(crate) enum Place {
    /// An archive or a page, with its rows in its parent.
    Tree(Child, Vec<Row>),
    /// An index run.
    Run(Object),
    /// Tail chunks, up to this position.
    Tail(Position),
    /// Records that were never sent to the bucket, or a data directory's frames.
    Disk,
    Other,
}

impl Place {
    /// The archive, page or index run.
    pub fn object(&self) -> Option<Object> {
        match self {
            Self::Tree(child, _) => Some(child.object),
            Self::Run(object) => Some(*object),
            Self::Tail(_) | Self::Disk | Self::Other => None,
        }
    }
}

impl Seen {
    fn object(bytes: u64) -> Self {
        Self { objects: 1, bytes, ..Self::default() }
    }

    /// Notes a `Damaged` error and returns `None` for it. Any other error is passed on.
    pub fn note<T>(&mut self, outcome: Result<T>, place: impl FnOnce() -> Place) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.add_damage(error, place());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn add_damage(&mut self, error: Error, place: Place) {
        self.damage.push(Damage { error, place });
    }

    pub fn merge(&mut self, other: Self) {
        self.objects += other.objects;
        self.bytes += other.bytes;
        for (partition, offsets, empty) in other.sparse_blocks {
            // A block that is read again in a rewritten archive counts as it was first seen.
            if !self.sound.overlaps(partition, &offsets) {
                self.empty_offsets += empty;
            }
        }
        self.sound.add_all(&other.sound);
        self.damage.extend(other.damage);
    }
}

/// Reads the tail chunks, and notes those that are damaged and the gaps between them.
pub(super) async fn read_tail(remote: &RemoteTier, in_bucket: &RemoteLog) -> Result<Seen> {
    let store = remote.store();
    let mut seen = Seen::default();
    seen.exposed.add_open(&in_bucket.state);
    let mut at = in_bucket.manifest.contents.archived;
    let end = in_bucket.broken.as_ref().map_or(in_bucket.state.position, |broken| broken.reached);
    let listed = in_bucket
        .tail
        .chunks()
        .iter()
        .copied()
        .filter(|chunk| chunk.start < end || in_bucket.broken.is_some());
    let mut chunks = stream::iter(listed.collect::<Vec<_>>())
        .map(|listed| async move { (listed, remote.read_chunk(listed).await) })
        .buffered(OBJECTS_AT_ONCE)
        .boxed();
    let lost =
        |from, until| err!(Damaged, "{store} has lost the tail chunks from position {from} to {until}");
    while let Some((listed, chunk)) = chunks.next().await {
        if listed.start > at {
            seen.add_damage(lost(at, listed.start), Place::Tail(listed.start));
        }
        at = listed.end;
        seen.merge(Seen::object(listed.stored_bytes));
        let Some(chunk) = seen.note(chunk, || Place::Tail(listed.end))? else { continue };
        let mut frames = Frames::checked(&chunk.frames, chunk.start);
        for stored in frames.by_ref().filter_map(|frame| frame.batch().ok()?) {
            seen.sound.add(stored.partition, stored.batch.base_offset()..stored.batch.end_offset());
            seen.empty_offsets += u64::from(stored.batch.is_control());
            if listed.end > in_bucket.state.position {
                seen.exposed.add_batch(&stored);
            }
        }
        let finished = frames.finish().map_err(|error| store.in_object(&listed.key(remote.layout()), error));
        seen.note(finished, || Place::Tail(listed.end))?;
    }
    if at < end {
        seen.add_damage(lost(at, end), Place::Tail(end));
    }
    Ok(seen)
}

/// Reads an index run to its end, or to its first damage.
pub(crate) async fn read_run(store: &Store, layout: Layout, run: &Run) -> Result<Seen> {
    let mut seen = Seen::object(run.size);
    let mut reader = RunReader::new(store, layout, run);
    while let Some(Some(_)) = seen.note(reader.next_posting().await, || Place::Run(run.object))? {}
    Ok(seen)
}

/// Reads every block of an archive, even after a damaged one. Only the first damage is reported.
pub(crate) async fn read_archive(store: &Store, layout: Layout, child: &Child, rows: &[Row]) -> Result<Seen> {
    let mut seen = Seen::object(child.size);
    let place = || Place::Tree(child.clone(), rows.to_vec());
    let opened = ArchiveReader::open(store, layout, child.object, child.size).await;
    let Some(archive) = seen.note(opened, place)? else { return Ok(seen) };
    seen.note(archive.check_header().await, place)?;
    if archive.rows != rows {
        let error = archive.in_object(err!(Damaged, "it is not the archive that the manifest lists"));
        seen.add_damage(error, place());
        return Ok(seen);
    }
    let mut blocks = archive.blocks();
    for share in &archive.shares {
        for block in &share.blocks {
            let Some(sealed) = seen.note(blocks.read(share.partition, block).await, place)? else { continue };
            let checked = store.host().blocking(move || check_block(&sealed)).await;
            let Some(records) = seen.note(checked.map_err(|error| archive.in_object(error)), place)? else {
                continue;
            };
            let offsets = block.extent.offsets.clone();
            let empty = (offsets.end - offsets.start).saturating_sub(records);
            if empty > 0 {
                seen.sparse_blocks.push((share.partition, offsets.clone(), empty));
            }
            seen.sound.add(share.partition, offsets);
        }
    }
    seen.damage.truncate(1);
    Ok(seen)
}

/// Checks that a block's batches pass their own checksums, and have exactly the offsets that the block is listed with.
/// Gives the number of its records.
pub(super) fn check_block(block: &SealedBlock) -> Result<u64> {
    let batches = block.open()?;
    let offsets = &block.extent().offsets;
    let wrong =
        || err!(Damaged, "the block of offsets {} to {} holds other records", offsets.start, offsets.end);
    let mut next = offsets.start;
    let mut records = 0;
    for batch in Batch::each(&batches) {
        let batch =
            batch.ok().filter(|it| it.base_offset() == next && it.has_its_checksum()).ok_or_else(wrong)?;
        next = batch.end_offset();
        if !batch.is_control() {
            records += u64::from(batch.count());
        }
    }
    if next == offsets.end { Ok(records) } else { Err(wrong()) }
}
