//! Checking one object from end to end, and noting what is sound in it and what is not.

use futures_util::{StreamExt, stream};
use tierlog_bucket::Store;
use tierlog_bucket::archive::{ArchiveReader, SealedBlock};
use tierlog_bucket::layout::{Layout, Object};
use tierlog_bucket::runs::{Run, RunReader};
use tierlog_bucket::tree::{Child, Extent, Row};
use tierlog_core::batch::Batch;
use tierlog_core::{Bytes, Error, ErrorKind, Position, Result, err};
use tierlog_local::frame::Frames;

use super::coverage::Coverage;
use crate::start::Shipped;

pub(super) const OBJECTS_AT_ONCE: usize = 4;

/// The outcome of reading some objects.
#[derive(Default)]
pub(super) struct Seen {
    pub objects: u64,
    pub bytes: u64,
    pub sound: Coverage,
    pub faults: Vec<Damage>,
}

pub(super) struct Damage {
    pub error: Error,
    pub place: Place,
}

pub(super) enum Place {
    /// An archive or a page, with its rows in its parent.
    Tree(Child, Vec<Row>),
    Run(Object),
    /// Tail chunks, up to this position.
    Tail(Position),
    /// Records that were never sent to the bucket.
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

    /// Notes damage, and passes any other error on.
    pub fn note<T>(&mut self, outcome: Result<T>, place: impl FnOnce() -> Place) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.faults.push(Damage { error, place: place() });
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects = self.objects + other.objects;
        self.bytes = self.bytes + other.bytes;
        other.sound.spans().into_iter().for_each(|(partition, offsets)| self.sound.add(partition, offsets));
        self.faults.extend(other.faults);
    }
}

pub(super) async fn read_tail(store: &Store, layout: Layout, shipped: &Shipped) -> Result<Seen> {
    let mut seen = Seen::default();
    let mut at = shipped.manifest.contents.archived;
    let end = shipped.broken.as_ref().map_or(shipped.state.position, |(promised, _)| *promised);
    let listed = shipped
        .tail
        .beyond(Position(0))
        .iter()
        .copied()
        .filter(|chunk| chunk.start < end || shipped.broken.is_some());
    let mut chunks = stream::iter(listed.collect::<Vec<_>>())
        .map(|listed| async move { (listed, listed.read(store, layout).await) })
        .buffered(OBJECTS_AT_ONCE)
        .boxed();
    let lost = |from, until| {
        Err::<(), _>(err!(Damaged, "{store} has lost the tail chunks from position {from} to {until}"))
    };
    while let Some((listed, chunk)) = chunks.next().await {
        if listed.start > at {
            seen.note(lost(at, listed.start), || Place::Tail(listed.start))?;
        }
        at = listed.end;
        seen.absorb(Seen::object(listed.end - listed.start));
        let Some(chunk) = seen.note(chunk, || Place::Tail(listed.end))? else { continue };
        let mut frames = Frames::checked(&chunk.frames, chunk.start);
        for stored in frames.by_ref().filter_map(|frame| frame.batch().ok()?) {
            seen.sound.add(stored.partition, stored.batch.base_offset()..stored.batch.end_offset());
        }
        seen.note(frames.finish().map_err(|error| store.blame(&listed.key(layout), error)), || {
            Place::Tail(listed.end)
        })?;
    }
    if at < end {
        seen.note(lost(at, end), || Place::Tail(end))?;
    }
    Ok(seen)
}

pub(super) async fn read_run(store: &Store, layout: Layout, run: &Run) -> Result<Seen> {
    let mut seen = Seen::object(run.size);
    let mut reader = RunReader::new(store, layout, run);
    while let Some(Some(_)) = seen.note(reader.next_posting().await, || Place::Run(run.object))? {}
    Ok(seen)
}

/// Goes on past a damaged block, and notes the first.
pub(super) async fn read_archive(store: &Store, layout: Layout, child: &Child, rows: &[Row]) -> Result<Seen> {
    let mut seen = Seen::object(child.size);
    let place = || Place::Tree(child.clone(), rows.to_vec());
    let opened = ArchiveReader::open(store, layout, child.object, child.size).await;
    let Some(archive) = seen.note(opened, place)? else { return Ok(seen) };
    seen.note(archive.check_header().await, place)?;
    if archive.rows != rows {
        seen.note(
            Err::<(), _>(archive.blame(err!(Damaged, "it is not the archive that the manifest lists"))),
            place,
        )?;
        return Ok(seen);
    }
    let mut blocks = archive.blocks();
    for share in &archive.shares {
        for block in &share.blocks {
            let Some(sealed) = seen.note(blocks.read(share.partition, block).await, place)? else { continue };
            let checked = store.host().blocking(move || check_block(&sealed)).await;
            if seen.note(checked.map_err(|error| archive.blame(error)), place)?.is_some() {
                seen.sound.add(share.partition, block.extent.offsets.clone());
            }
        }
    }
    seen.faults.truncate(1);
    Ok(seen)
}

/// Checks that a block's batches have their own checksums right, and are the offsets that it is listed with.
pub(super) fn check_block(block: &SealedBlock) -> Result<()> {
    let batches: Bytes = block.open()?;
    let Extent { offsets, .. }: _ = block.extent();
    let wrong =
        || err!(Damaged, "the block of offsets {} to {} holds other records", offsets.start, offsets.end);
    let follow = |at, batch: Result<Batch<'_>>| {
        batch
            .ok()
            .filter(|batch| batch.base_offset() == at && batch.has_its_checksum())
            .map(Batch::end_offset)
    };
    (Batch::each(&batches).try_fold(offsets.start, follow) == Some(offsets.end))
        .then_some(())
        .ok_or_else(wrong)
}
